//! Chat templates must parse. They are compiled here, never run.

use minijinja::Environment;

use super::Finding;
use crate::keys;
use crate::metadata::Metadata;

pub(super) fn check(metadata: &Metadata) -> Vec<Finding> {
    let is_template =
        |key: &str| key.strip_prefix(keys::CHAT_TEMPLATE).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let check = |(key, value): (&str, &crate::Value)| {
        let error = Environment::new().template_from_str(&without_generation_tags(&value.as_text()?)).err()?;
        let place = error.line().map_or(String::new(), |line| format!(" at line {line}"));
        let message = format!("{key} does not parse{place}: {}", error.detail().unwrap_or("syntax error"));
        Some(Finding::error("chat-template", message, format!("replace it with `ggufkit edit --set-file {key}=FILE`")))
    };
    metadata.iter().filter(|(key, _)| is_template(key)).filter_map(check).collect()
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
