//! Chat templates must parse. They are not compiled, since that evaluates their constant expressions.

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
        let message = format!("{key} {}", problem(&value.as_text()?)?);
        Some(Finding::error("chat-template", message, format!("replace it with `ggufkit edit --set-file {key}=FILE`")))
    };
    metadata.iter().filter(|(key, _)| is_template(key)).filter_map(check).collect()
}

fn problem(template: &str) -> Option<String> {
    if template.len() as u64 > limits::TEMPLATE_BYTES {
        return Some(format!("is above the limit of {} bytes", limits::TEMPLATE_BYTES));
    }
    let source = without_generation_tags(template);
    let tokens = tokenize(&source, false, Default::default(), Default::default()).map_while(Result::ok);
    if tokens.count() as u64 > limits::TEMPLATE_TOKENS {
        return Some(format!("is above the limit of {} Jinja tokens", limits::TEMPLATE_TOKENS));
    }
    std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || syntax_error(&source)) {
            Ok(parser) => parser.join().unwrap_or_else(|_| Some("does not parse".into())),
            Err(cause) => Some(format!("cannot be checked, since no thread can be started: {cause}")),
        }
    })
}

fn syntax_error(source: &str) -> Option<String> {
    let error = parse(source, "", Default::default(), Default::default()).err()?;
    let place = error.line().map_or(String::new(), |line| format!(" at line {line}"));
    Some(format!("does not parse{place}: {}", error.detail().unwrap_or("syntax error")))
}

/// `template` in plain Jinja: transformers adds a `generation` block, which only marks the assistant's text.
#[doc(hidden)]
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
