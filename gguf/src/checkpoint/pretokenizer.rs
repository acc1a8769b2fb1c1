//! Choosing `tokenizer.ggml.pre` from the way that a tokenizer says it splits text.
//!
//! The vocabulary and merges play no part, so a fine-tuned or retrained tokenizer is recognised.

use serde_json::Value as Json;

use super::folder::{Document, Folder};
use crate::error::Result;

/// One pass that cuts text into smaller pieces.
#[derive(PartialEq)]
enum Cut<'a> {
    Digits,
    Pattern(&'a str),
}

// The patterns are those in the tokenizer.json files published with GPT-2, Llama 3, Qwen2, Qwen3.5,
// Mistral Nemo and gpt-oss.
const GPT2: Cut = Cut::Pattern(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+");
const LLAMA3: Cut = Cut::Pattern(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: Cut = Cut::Pattern(QWEN2_PATTERN);
pub(super) const QWEN2_PATTERN: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN35: Cut = Cut::Pattern(QWEN35_PATTERN);
pub(super) const QWEN35_PATTERN: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|",
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: Cut = Cut::Pattern(concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
));
const TEKKEN: Cut = Cut::Pattern(concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
));

/// llama.cpp's name, the cuts, and whether a piece that is itself a token skips the merges.
const KNOWN: &[(&str, &[Cut], bool)] = &[
    ("gpt-2", &[GPT2], false),
    ("smollm", &[Cut::Digits, GPT2], false),
    ("llama-bpe", &[LLAMA3], true),
    ("dbrx", &[LLAMA3], false),
    ("qwen2", &[QWEN2], false),
    ("qwen35", &[QWEN35], false),
    ("tekken", &[TEKKEN], true),
    ("gpt-4o", &[GPT4O], false),
];

/// The steps of one stage of a tokenizer, with any sequence (listed under `members`) flattened.
pub(super) fn steps<'a>(stage: Option<&'a Json>, members: &str) -> Vec<&'a Json> {
    match stage.and_then(|stage| stage[members].as_array()) {
        Some(sequence) => sequence.iter().flat_map(|step| steps(Some(step), members)).collect(),
        None => stage.into_iter().collect(),
    }
}

fn splitting_steps(tokenizer: &Document) -> Vec<&Json> {
    steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
}

pub(super) fn is_byte_level(tokenizer: &Document) -> bool {
    splitting_steps(tokenizer).iter().any(|step| step["type"] == "ByteLevel")
}

/// The name under which llama.cpp splits text as `tokenizer` does.
pub(super) fn identify(tokenizer: &Document, folder: &mut Folder) -> Result<&'static str> {
    let unknown = |key: &str| {
        let (value, known) = (tokenizer.get(key).unwrap_or(&Json::Null), KNOWN.iter().map(|row| row.0));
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
    let (cuts, skips_merges) = (cuts(tokenizer), tokenizer.flag("model.ignore_merges")?.unwrap_or(false));
    let candidates = || KNOWN.iter().filter(|row| Some(row.1) == cuts.as_deref());
    if let Some(row) = candidates().find(|row| row.2 == skips_merges) {
        return Ok(customary_name(row.0, tokenizer));
    }
    let name = candidates().next().ok_or_else(|| unknown("pre_tokenizer"))?.0;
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
