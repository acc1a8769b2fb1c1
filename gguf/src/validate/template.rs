//! Chat templates must parse. They are not compiled, since that evaluates their constant expressions.

use minijinja::machinery::ast::Stmt;
use minijinja::machinery::{parse, tokenize};

use super::Finding;
use crate::metadata::Metadata;
use crate::{Value, keys, limits};

/// The parser may go a level deeper with each token.
const STACK_BYTES: usize = limits::TEMPLATE_TOKENS as usize * 2048;

pub(super) fn check(metadata: &Metadata) -> Vec<Finding> {
    let is_template =
        |key: &str| key.strip_prefix(keys::CHAT_TEMPLATE).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let check = |(key, value): (&str, &Value)| {
        let message = format!("{key} {}", with_syntax_tree(&value.as_text()?, |_| ()).err()?);
        Some(Finding::error("chat-template", message, format!("replace it with `ggufkit edit --set-file {key}=FILE`")))
    };
    metadata.iter().filter(|(key, _)| is_template(key)).filter_map(check).collect()
}

/// Calls `read` with the syntax tree of `template`. An error completes a sentence about the template.
pub(crate) fn with_syntax_tree<T: Send>(template: &str, read: impl FnOnce(&Stmt) -> T + Send) -> Result<T, String> {
    if template.len() as u64 > limits::TEMPLATE_BYTES {
        return Err(format!("is above the limit of {} bytes", limits::TEMPLATE_BYTES));
    }
    let source = without_generation_tags(template);
    let tokens = tokenize(&source, false, Default::default(), Default::default()).map_while(Result::ok);
    if tokens.count() as u64 > limits::TEMPLATE_TOKENS {
        return Err(format!("is above the limit of {} Jinja tokens", limits::TEMPLATE_TOKENS));
    }
    let work = || parse(&source, "", Default::default(), Default::default()).map(|tree| read(&tree));
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let parser = parser.map_err(|cause| format!("cannot be checked, since no thread can be started: {cause}"))?;
        parser.join().map_err(|_| "does not parse")?.map_err(syntax_error)
    })
}

fn syntax_error(error: minijinja::Error) -> String {
    let place = error.line().map_or(String::new(), |line| format!(" at line {line}"));
    format!("does not parse{place}: {}", error.detail().unwrap_or("syntax error"))
}

/// `template` in plain Jinja: transformers adds a `generation` block, which only marks the assistant's text.
pub fn without_generation_tags(template: &str) -> String {
    let rewrite = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag.trim_matches(['-', '+', ' ']));
        match tag {
            "generation" => piece.replacen(tag, "if true", 1),
            "endgeneration" => piece.replacen(tag, "endif", 1),
            _ => piece.into(),
        }
    };
    template.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}
