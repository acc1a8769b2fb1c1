//! The `Modelfile`. Its syntax has quotes but no escapes, and its reader drops what Go does not call printable.

use std::path::Path;

use ggufkit_gguf::parse_shard_path;
use serde_json::{Map, Value as Json};
use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use super::Ollama;

/// For these architectures, `ollama create` chooses a renderer of Ollama's own, whatever the template.
const OWN_RENDERERS: [&str; 5] = ["gemma4", "laguna", "nemotron_h", "nemotron_h_moe", "nemotron_h_omni"];
/// Beside a projector, Ollama runs a model in an older llama.cpp, which cannot load these architectures.
const WITHOUT_PROJECTOR: [&str; 4] = ["gemma4", "lfm2", "qwen35", "qwen35moe"];
const QUOTES: &str = r#"""""#;

pub fn text(ollama: &Ollama, model: &str, projector: Option<&str>) -> String {
    let mut lines = vec![comment("To import the model: ollama create NAME -f Modelfile")];
    let merged = parse_shard_path(Path::new(model)).map(|(prefix, ..)| format!("{}.gguf", prefix.display()));
    if let Some(merged) = &merged {
        lines.push(comment(&format!(
            "Ollama 0.24 cannot load shards, so join them first: ggufkit merge {model} {merged}"
        )));
    }
    lines.push(from(merged.as_deref().unwrap_or(model)));
    lines.extend(projector.map(|path| {
        if WITHOUT_PROJECTOR.contains(&&*ollama.architecture) {
            comment(&format!("{path} is left out: Ollama 0.24 cannot load this architecture beside a projector."))
        } else {
            from(path)
        }
    }));

    let has_own_renderer = OWN_RENDERERS.contains(&&*ollama.architecture);
    if has_own_renderer {
        lines.push(comment(
            "Ollama 0.24 writes this architecture's prompts with code of its own, and uses no TEMPLATE.",
        ));
    }
    lines.extend(ollama.template.iter().map(|template| command("TEMPLATE", template)));
    if let Some(reason) = &ollama.why_no_template {
        lines.push(comment(&format!("There is no TEMPLATE, because {reason}.")));
        if !has_own_renderer {
            lines.push(comment("Ollama will guess one or use none, so its prompts may not be the model's."));
        }
    }
    for (name, value) in serde_json::from_str::<Map<String, Json>>(&ollama.params).unwrap_or_default() {
        for value in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            lines.push(command(&format!("PARAMETER {name}"), &text));
        }
    }
    lines.join("\n") + "\n"
}

fn from(path: &str) -> String {
    // Without the dot, Ollama expands a tilde, and takes a file that is missing for a model to download.
    let is_anchored = path.starts_with(['/', '\\']) || path.starts_with("./") || path.starts_with("../");
    command("FROM", &if is_anchored { path.into() } else { format!("./{path}") })
}

fn comment(text: &str) -> String {
    format!("# {}", text.replace(char::is_control, " "))
}

/// A line that gives `value` to Ollama unchanged, or else a comment that says that none can.
fn command(name: &str, value: &str) -> String {
    let is_kept = |character| is_visible(character) || matches!(character, ' ' | '\t' | '\n');
    let closes_early = value.split('\n').rev().skip(1).any(|line| line.trim_end().ends_with(QUOTES));
    if closes_early || !value.chars().all(is_kept) {
        comment(&format!("A Modelfile cannot spell this: {name} {value:?}"))
    } else if value.chars().all(|character| is_visible(character) && character != '"') {
        format!("{name} {value}")
    } else {
        format!("{name} {QUOTES}{value}{QUOTES}")
    }
}

fn is_visible(character: char) -> bool {
    !matches!(character.general_category_group(), GeneralCategoryGroup::Separator | GeneralCategoryGroup::Other)
}
