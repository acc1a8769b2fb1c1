//! Choosing `tokenizer.ggml.pre` from the way that a tokenizer says it splits text.
//!
//! The vocabulary and merges play no part, so a fine-tuned or retrained tokenizer is recognised.

use serde_json::Value as Json;

use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::Result;
use crate::pretokenizers::SCHEMES;
use crate::pretokenizers::published::{Cut, GPT2};

/// The steps of one stage of a tokenizer, with any sequence (listed under `members`) flattened.
pub(in crate::checkpoint) fn steps<'a>(stage: Option<&'a Json>, members: &str) -> Vec<&'a Json> {
    match stage.and_then(|stage| stage[members].as_array()) {
        Some(sequence) => sequence.iter().flat_map(|step| steps(Some(step), members)).collect(),
        None => stage.into_iter().collect(),
    }
}

fn splitting_steps(tokenizer: &Document) -> Vec<&Json> {
    steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
}

pub(in crate::checkpoint) fn is_byte_level(tokenizer: &Document) -> bool {
    splitting_steps(tokenizer).iter().any(|step| step["type"] == "ByteLevel")
}

/// The name under which llama.cpp splits text as `tokenizer` does.
pub(in crate::checkpoint) fn identify(tokenizer: &Document, folder: &mut Folder) -> Result<&'static str> {
    let recognised = || SCHEMES.iter().filter(|scheme| !scheme.published.is_empty());
    let unknown = |key: &str| {
        let value = tokenizer.get(key).unwrap_or(&Json::Null);
        let known = recognised().map(|scheme| scheme.names[0]);
        tokenizer.error(format!(
            "its {key}, {value}, matches none of {}; if llama.cpp has a name for it, give that with --tokenizer-pre",
            known.collect::<Vec<_>>().join(", ")
        ))
    };
    for step in steps(tokenizer.get("normalizer"), "normalizers") {
        if step["type"] != "NFC" {
            return Err(unknown("normalizer"));
        }
        folder
            .warn("tokenizer.json normalises text to NFC and GGUF tokenizers do not: decomposed accents get other ids");
    }
    for key in ["model.continuing_subword_prefix", "model.end_of_word_suffix"] {
        if tokenizer.text(key)?.is_some_and(|affix| !affix.is_empty()) {
            return Err(unknown(key));
        }
    }
    let cuts = cuts(tokenizer);
    let skips_merges = tokenizer.flag("model.ignore_merges")?.unwrap_or(false);
    let candidates = || recognised().filter(|scheme| Some(scheme.published) == cuts.as_deref());
    if let Some(scheme) = candidates().find(|scheme| scheme.whole_words == skips_merges) {
        return Ok(customary_name(scheme.names[0], tokenizer));
    }
    let name = candidates().next().ok_or_else(|| unknown("pre_tokenizer"))?.names[0];
    folder.warn(format!(
        "tokenizer.json splits text as {name} does, but with ignore_merges {skips_merges}: rare words may get other ids"
    ));
    Ok(name)
}

/// llama.cpp has several names for some splits. This picks the one that a family's files usually carry.
fn customary_name(name: &'static str, tokenizer: &Document) -> &'static str {
    match name {
        "gpt-2" if !steps(tokenizer.get("normalizer"), "normalizers").is_empty() => "olmo",
        "smollm" if tokenizer.list("added_tokens").iter().any(|token| token["content"] == "<fim_prefix>") => "refact",
        _ => name,
    }
}

/// `None` if a step does something that no [`Cut`] describes.
fn cuts(tokenizer: &Document) -> Option<Vec<Cut<'_>>> {
    let mut cuts = Vec::new();
    for step in splitting_steps(tokenizer) {
        // Removing all but the matches equals isolating them, for patterns that match any text.
        let isolates = step["behavior"] == if step["invert"] == true { "Removed" } else { "Isolated" };
        match step["type"].as_str()? {
            "ByteLevel" if step["add_prefix_space"] != true => {
                cuts.extend((step["use_regex"] != false).then_some(GPT2))
            }
            "Digits" if step["individual_digits"] == true => cuts.push(Cut::Digits),
            "Split" if isolates => cuts.push(Cut::Pattern(step["pattern"]["Regex"].as_str()?)),
            _ => return None,
        }
    }
    Some(cuts)
}
