//! The tokenizer that transformers makes of a checkpoint's files, in the form of a tokenizer.json.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use ggufkit_gguf::internal::to_first_tokenizer_layout;
use serde_json::{Value as Json, json};

use super::source::{content, listed, read_json, read_text, token_text};

/// How Qwen2's tokenizer splits a text, as its authors publish it.
const QWEN2_PATTERN: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// The keys of the tokenizer's config that name special tokens.
const SPECIAL_KEYS: [&str; 5] = ["bos_token", "eos_token", "unk_token", "pad_token", "additional_special_tokens"];
const SENTENCEPIECE_MODELS: [&str; 3] = ["tokenizer.model", "spiece.model", "sentencepiece.bpe.model"];
/// The keys of the tokenizer's config that outrank a setting of BERT's normaliser.
const BERT_SETTINGS: [(&str, &str); 3] = [
    ("do_lower_case", "lowercase"),
    ("strip_accents", "strip_accents"),
    ("tokenize_chinese_chars", "handle_chinese_chars"),
];

/// `config` is the tokenizer's, and `model_type` that of config.json.
pub fn read(folder: &Path, config: &Json, model_type: &str) -> Result<Option<Json>> {
    let mut tokenizer = read_json(folder, "tokenizer.json")?;
    if tokenizer.is_null() && !folder.join("tokenizer.model").exists() {
        tokenizer = from_vocabulary_files(folder, config, model_type)?;
    }
    if tokenizer.is_null() && !SENTENCEPIECE_MODELS.iter().any(|name| folder.join(name).exists()) {
        tokenizer = from_word_list(folder, config)?;
    }
    if !tokenizer.is_object() {
        return Ok(None);
    }
    to_first_tokenizer_layout(&mut tokenizer);
    tokenizer["truncation"] = Json::Null;
    tokenizer["padding"] = Json::Null;
    if tokenizer["normalizer"]["type"] == "BertNormalizer" {
        for (key, setting) in BERT_SETTINGS.into_iter().filter(|(key, _)| config[key].is_boolean()) {
            tokenizer["normalizer"][setting] = config[key].clone();
        }
    }
    let configured = config["added_tokens_decoder"].as_object().into_iter().flatten();
    let configured = configured.filter_map(|(id, token)| Some(added_token(id.parse().ok()?, content(token)?, token)));
    add_tokens(&mut tokenizer, configured.collect());
    Ok(Some(tokenizer))
}

/// An entry of `added_tokens`. It matches as plain text, unless `rules` says otherwise.
pub fn added_token(id: u64, text: &str, rules: &Json) -> Json {
    let mut token = json!({"id": id, "content": text});
    for rule in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
        token[rule] = (rules[rule] == true).into();
    }
    token
}

/// Adds those of `tokens` that `tokenizer` lacks, in place of any other added token with their id.
fn add_tokens(tokenizer: &mut Json, mut tokens: Vec<Json>) {
    let present = tokenizer["added_tokens"].as_array().into_iter().flatten();
    let mut by_id: BTreeMap<_, _> = present.map(|token| (token["id"].as_u64(), token.clone())).collect();
    tokens.retain(|token| by_id.get(&token["id"].as_u64()).is_none_or(|known| known["content"] != token["content"]));
    if tokens.is_empty() {
        return;
    }
    by_id.extend(tokens.into_iter().map(|token| (token["id"].as_u64(), token)));
    // The crate numbers added tokens in order, unless it finds them in the vocabulary.
    if let Some(vocabulary) = tokenizer.pointer_mut("/model/vocab").and_then(Json::as_object_mut) {
        vocabulary.extend(by_id.values().filter_map(|token| Some((content(token)?.to_owned(), token["id"].clone()))));
    }
    tokenizer["added_tokens"] = by_id.into_values().collect();
}

/// From vocab.json and merges.txt, where the tokenizer's class says how a text is split. Null for an unknown class.
fn from_vocabulary_files(folder: &Path, config: &Json, model_type: &str) -> Result<Json> {
    let vocabulary = read_json(folder, "vocab.json")?;
    let Some(merges) = read_text(folder, "merges.txt")?.filter(|_| vocabulary.is_object()) else {
        return Ok(Json::Null);
    };
    let byte_level = |splits: bool| {
        let add_prefix_space = config["add_prefix_space"] == true;
        json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": false, "use_regex": splits})
    };
    let class = config["tokenizer_class"].as_str().map(|class| class.trim_end_matches("Fast"));
    let mut tokenizer = match (class, model_type) {
        // Qwen3.5 names Qwen2's class, and splits otherwise.
        _ if model_type.starts_with("qwen3_5") => return Ok(Json::Null),
        (Some("Qwen2Tokenizer"), _) | (None, "qwen2" | "qwen3" | "qwen3_moe") => {
            let split =
                json!({"type": "Split", "pattern": {"Regex": QWEN2_PATTERN}, "behavior": "Isolated", "invert": false});
            json!({
                "normalizer": {"type": "NFC"},
                "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level(false)]},
            })
        }
        (Some("GPT2Tokenizer"), _) | (None, "gpt2") => json!({"pre_tokenizer": byte_level(true)}),
        _ => return Ok(Json::Null),
    };

    let listed_tokens = read_json(folder, "added_tokens.json")?;
    let listed_tokens = listed_tokens.as_object().into_iter().flatten().map(|(text, id)| (text.as_str(), id));
    // Both classes have this special token by default.
    let special = SPECIAL_KEYS.iter().flat_map(|key| listed(&config[key])).filter_map(content).chain(["<|endoftext|>"]);
    let added = listed_tokens.chain(special.map(|text| (text, &vocabulary[text])));
    let added = added.filter_map(|(text, id)| Some(added_token(id.as_u64()?, text, &Json::Null))).collect();

    let merges: Json = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    tokenizer["added_tokens"] = json!([]);
    tokenizer["model"] = json!({"type": "BPE"});
    tokenizer["model"]["vocab"] = vocabulary;
    tokenizer["model"]["merges"] = merges;
    add_tokens(&mut tokenizer, added);
    Ok(tokenizer)
}

/// From WordPiece's vocab.txt. Null if there is none.
fn from_word_list(folder: &Path, config: &Json) -> Result<Json> {
    let Some(words) = read_text(folder, "vocab.txt")? else { return Ok(Json::Null) };
    let vocabulary: Json = words.lines().zip(0u32..).collect();
    let [unknown, first, last, padding, mask] =
        [("unk", "[UNK]"), ("cls", "[CLS]"), ("sep", "[SEP]"), ("pad", "[PAD]"), ("mask", "[MASK]")]
            .map(|(role, usual)| token_text(config, role).unwrap_or(usual));
    let listed_tokens = read_json(folder, "added_tokens.json")?;
    let listed_tokens = listed_tokens.as_object().into_iter().flatten().map(|(text, id)| (text.as_str(), id));
    let added = listed_tokens.chain([unknown, first, last, padding, mask].map(|text| (text, &vocabulary[text])));
    let added = added.filter_map(|(text, id)| Some(added_token(id.as_u64()?, text, &Json::Null))).collect();
    let mut tokenizer = json!({
        "added_tokens": [],
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": [first, vocabulary[first]], "sep": [last, vocabulary[last]]},
        "model": {
            "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    });
    tokenizer["model"]["vocab"] = vocabulary;
    add_tokens(&mut tokenizer, added);
    Ok(tokenizer)
}
