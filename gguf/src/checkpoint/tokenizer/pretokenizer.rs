//! Choosing `tokenizer.ggml.pre` from the way that a tokenizer says it splits text.
//!
//! The vocabulary and merges play no part, so a fine-tuned or retrained tokenizer is recognised.

use serde_json::Value as Json;

use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::TEKKEN;
use crate::document::Document;
use crate::error::Result;
use crate::pretokenizers::published::{Cut, GPT2};
use crate::pretokenizers::{SCHEMES, Scheme};

/// llama.cpp has several names for some rules. An added token tells which one a family's files usually carry.
const CUSTOMARY_NAMES: &[(&str, &str)] = &[
    ("[|endofturn|]", "exaone4"),
    ("[|endofturn|]", "exaone"),
    ("<|START_OF_TURN_TOKEN|>", "command-r"),
    ("[CLS]", "modern-bert"),
    ("<repo_name>", "starcoder"),
    ("<fim_prefix>", "refact"),
    ("[gMASK]", "glm4"),
    ("<|tool_list_start|>", "lfm2"),
    ("<|header_start|>", "llama4"),
    ("]~b]", "minimax-m2"),
    ("<｜hy_begin▁of▁sentence｜>", "hunyuan-dense"),
];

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
        let changed = match step["type"].as_str() {
            Some("NFC") => "NFC and GGUF tokenizers do not: decomposed accents",
            Some("NFKC") => "NFKC and GGUF tokenizers do not: decomposed accents, ligatures and wide forms",
            _ => return Err(unknown("normalizer")),
        };
        folder.warn(format!("the tokenizer normalises text to {changed} get other ids"));
    }
    for key in ["model.continuing_subword_prefix", "model.end_of_word_suffix"] {
        if tokenizer.text(key)?.is_some_and(|affix| !affix.is_empty()) {
            return Err(unknown(key));
        }
    }
    let cuts = cuts(tokenizer).ok_or_else(|| unknown("pre_tokenizer"))?;
    let skips_merges = tokenizer.flag("model.ignore_merges")?.unwrap_or(false);
    let candidates = recognised().filter(|scheme| is_published_as(scheme, &cuts));
    let scheme = candidates.min_by_key(|scheme| scheme.whole_words != skips_merges);
    let scheme = scheme.ok_or_else(|| unknown("pre_tokenizer"))?;
    let name = customary_name(scheme, tokenizer);
    if scheme.whole_words != skips_merges {
        folder.warn(format!(
            "the tokenizer splits text as {name} does, but with ignore_merges {skips_merges}: \
             rare words may get other ids"
        ));
    }
    if name != "tekken" && folder.has(TEKKEN) {
        folder.warn(format!(
            "tokenizer.json splits text as {name} does, though there is a {TEKKEN}; some of Mistral's checkpoints \
             have the wrong pattern there, and need --tokenizer-pre tekken"
        ));
    }
    Ok(name)
}

fn is_published_as(scheme: &Scheme, cuts: &[Cut]) -> bool {
    scheme.published.len() == cuts.len()
        && scheme.published.iter().zip(cuts).all(|(ours, found)| ours.is_spelled(found))
}

/// One of the names of `scheme`, which all give the same ids.
fn customary_name(scheme: &Scheme, tokenizer: &Document) -> &'static str {
    let has = |text: &str| tokenizer.list("added_tokens").iter().any(|token| token["content"] == text);
    let normalizes = !steps(tokenizer.get("normalizer"), "normalizers").is_empty();
    match CUSTOMARY_NAMES.iter().find(|(token, name)| scheme.names.contains(name) && has(token)) {
        Some((_, name)) => name,
        None if scheme.names[0] == "gpt-2" && tokenizer.root["post_processor"]["type"] == "RobertaProcessing" => {
            "roberta-bpe"
        }
        None if scheme.names[0] == "gpt-2" && normalizes => "olmo",
        None => scheme.names[0],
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
            "Split" if step["behavior"] == "MergedWithNext" && step["invert"] != true => {
                cuts.push(Cut::Before(step["pattern"]["Regex"].as_str()?))
            }
            _ => return None,
        }
    }
    Some(cuts)
}
