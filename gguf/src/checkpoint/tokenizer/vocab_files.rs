//! Byte-level BPE as vocab.json and merges.txt, the files from before tokenizer.json.
//!
//! They do not say how text is split. As in transformers, that follows from the tokenizer's class.

use serde_json::{Value as Json, json};

use crate::arch::dialect::TokenizerClass;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::{MERGES, VOCAB};
use crate::document::Document;
use crate::error::Result;
use crate::pretokenizers::published::{QWEN2_PATTERN, QWEN35_PATTERN};

/// The keys of tokenizer_config.json and special_tokens_map.json that name special tokens.
#[rustfmt::skip]
const SPECIAL: &[&str] = &[
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
    "additional_special_tokens", "extra_special_tokens",
];
/// Special in every class but RoBERTa's, unless a config says otherwise.
const END_OF_TEXT: &str = "<|endoftext|>";
const ROBERTA_SPECIAL: &[&str] = &["<s>", "<pad>", "</s>", "<unk>", "<mask>"];

/// The tokenizer.json that transformers would build. `config` is tokenizer_config.json.
pub(in crate::checkpoint) fn read(folder: &mut Folder, config: &Document, class: TokenizerClass) -> Result<Document> {
    let mut tokenizer = folder.json(VOCAB)?;
    let vocab = tokenizer.root.take();
    let text = folder.text(MERGES)?.unwrap_or_default();
    let merges: Vec<_> = text.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    if let Some(line) = merges.iter().find(|line| line.split(' ').filter(|half| !half.is_empty()).count() != 2) {
        return Err(folder.error(format!("the line {line:?} of {MERGES} is not a pair of tokens")));
    }

    let adds_space = config.flag("add_prefix_space")?.unwrap_or(false);
    let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": adds_space, "use_regex": use_regex});
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"});
    let nfc = json!({"type": "NFC"});
    let class = class_name(config, class)?;
    let is_roberta = class == "RobertaTokenizer";
    let (normalizer, steps) = match class {
        "GPT2Tokenizer" | "CodeGenTokenizer" | "RobertaTokenizer" => (Json::Null, json!([bytes(true)])),
        "GPTNeoXTokenizer" => (nfc, json!([bytes(true)])),
        "Qwen2Tokenizer" => (nfc, json!([split(QWEN2_PATTERN), bytes(false)])),
        "Qwen3_5Tokenizer" => (nfc, json!([split(QWEN35_PATTERN), bytes(false)])),
        // This step matches no known split, so the user is asked to name one.
        other => (Json::Null, json!([{"tokenizer_class": other}, bytes(false)])),
    };
    tokenizer.root = json!({
        "added_tokens": added_tokens(folder, config, &vocab, if is_roberta { ROBERTA_SPECIAL } else { &[END_OF_TEXT] })?,
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": is_roberta.then(|| json!({"type": "RobertaProcessing", "cls": ["<s>"], "sep": ["</s>"]})),
        "model": {"type": "BPE", "merges": merges},
    });
    tokenizer.root["model"]["vocab"] = vocab;
    Ok(tokenizer)
}

fn class_name(config: &Document, class: TokenizerClass) -> Result<&str> {
    Ok(match (class, config.text("tokenizer_class")?) {
        (TokenizerClass::Always(name), _) | (TokenizerClass::Usually(name), None) => name,
        (_, Some(stated)) => stated.trim_end_matches("Fast"),
        (TokenizerClass::Stated, None) => "unstated",
    })
}

/// Those of added_tokens.json, the tokens that a config names as special, and the `usual` special ones of the class.
pub(super) fn added_tokens(folder: &mut Folder, config: &Document, vocab: &Json, usual: &[&str]) -> Result<Vec<Json>> {
    let listed = folder.json("added_tokens.json")?.root;
    let map = folder.json("special_tokens_map.json")?;
    let named = SPECIAL.iter().flat_map(|key| config.list(key).iter().chain(map.list(key)));
    let special = named.filter_map(|token| token.get("content").unwrap_or(token).as_str()).chain(usual.iter().copied());

    let token = |text: &str, id: &Json, special: bool| json!({"id": id, "content": text, "special": special});
    let mut tokens: Vec<_> =
        listed.as_object().into_iter().flatten().map(|(text, id)| token(text, id, false)).collect();
    tokens.extend(special.filter_map(|text| Some(token(text, listed.get(text).or(vocab.get(text))?, true))));
    Ok(tokens)
}
