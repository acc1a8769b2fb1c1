//! The tokenizer's keys, against one another and against the embedding.

use std::collections::HashSet;

use super::model::missing_key;
use super::{Finding, NEEDS_NEWER, RECONVERT};
use crate::charsmap::Charsmap;
use crate::keys;
use crate::metadata::Metadata;
use crate::pretokenizers::{LATER_NAMES, Scheme};
use crate::tensor::TensorInfo;
use crate::value::Value;

/// The values of `tokenizer.ggml.model` that llama.cpp 9222 knows, without and with tokens.
const WITHOUT_TOKENS: &[&str] = &["none", "no_vocab"];
const WITH_TOKENS: &[&str] = &["llama", "gpt2", "bert", "t5", "rwkv", "gemma4", "plamo2"];

/// The value in `tokenizer.ggml.token_type` for a token that stands for one byte.
const BYTE_TYPE: u64 = 6;
/// llama.cpp looks these up in any model whose name holds one of [`PHI3_NAMES`].
pub(crate) const PHI3_TOKENS: [&str; 4] = ["<unk>", "<s>", "</s>", "<|endoftext|>"];
pub(crate) const PHI3_NAMES: [&str; 2] = ["phi3", "phi-3"];

pub(super) fn check(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let Some(kind) = metadata.text(keys::TOKENIZER_MODEL).filter(|kind| !WITHOUT_TOKENS.contains(&&**kind)) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    if !WITH_TOKENS.contains(&&*kind) {
        let message = format!("{} is {kind}; llama.cpp knows {}", keys::TOKENIZER_MODEL, WITH_TOKENS.join(", "));
        findings.push(Finding::error("unknown-tokenizer", message, RECONVERT));
    }
    let pre = metadata.text(keys::TOKENIZER_PRE).unwrap_or_default();
    if (kind == "gpt2" && pre != "kimi-k2") || kind == "gemma4" {
        findings.extend(metadata.get(keys::MERGES).is_none().then(|| missing_key(keys::MERGES)));
    }
    if kind == "gpt2" {
        findings.extend(check_pre_tokenizer(metadata));
    }
    if kind == "bert" {
        findings.extend(check_normalizer(metadata));
    }
    if kind == "t5" {
        let error = Charsmap::from_metadata(metadata).err();
        findings.extend(error.map(|error| Finding::error("bad-charsmap", error.to_string(), RECONVERT)));
    }
    match metadata.optional::<Vec<&[u8]>>(keys::TOKENS) {
        Ok(Some(tokens)) => {
            findings.extend(check_lengths(metadata, tensors, tokens.len()));
            findings.extend(check_duplicates(&tokens));
            findings.extend(check_special_ids(metadata, tokens.len()));
            findings.extend(check_unstated_ids(metadata, &kind, &pre, tokens.len()));
            findings.extend(check_fallback_ids(metadata, &kind, tokens.len()));
            findings.extend(check_byte_types(metadata, &kind, &tokens));
            findings.extend(check_byte_coverage(&kind, &tokens));
            findings.extend(check_name(metadata, &tokens));
        }
        Ok(None) => findings.push(missing_key(keys::TOKENS)),
        // Reported with the other keys' types.
        Err(_) => {}
    }
    findings
}

fn check_pre_tokenizer(metadata: &Metadata) -> Option<Finding> {
    let key = keys::TOKENIZER_PRE;
    let remedy = "set the name that fits the model's tokenizer with `ggufkit edit`";
    match metadata.text(key).filter(|name| !name.is_empty()) {
        None => Some(Finding::warning(
            "missing-pre-tokenizer",
            format!("{key} is missing, so text may be split wrongly"),
            remedy,
        )),
        Some(name) if LATER_NAMES.contains(&&*name) => {
            let message = format!("{key} is {name}, which llama.cpp knows only after build 9222");
            Some(Finding::error(NEEDS_NEWER, message, "use a later llama.cpp"))
        }
        Some(name) if Scheme::named(&name).is_some() => None,
        Some(name) => {
            let message = format!("{key} is {name}, which llama.cpp 9222 does not know");
            Some(Finding::error(
                "unknown-pre-tokenizer",
                message,
                format!("use a llama.cpp that knows it, or {remedy}"),
            ))
        }
    }
}

fn check_normalizer(metadata: &Metadata) -> Option<Finding> {
    let is_off = |key: &&str| metadata.get(key).and_then(Value::as_bool) == Some(false);
    let key = [keys::LOWERCASE, keys::STRIP_ACCENTS].into_iter().find(is_off)?;
    let message = format!("{key} is false, which llama.cpp heeds only after build 9222");
    Some(Finding::warning(NEEDS_NEWER, message, "use a later llama.cpp"))
}

fn check_lengths(metadata: &Metadata, tensors: &[TensorInfo], count: usize) -> Vec<Finding> {
    let arrays = [keys::TOKEN_TYPES, keys::SCORES].into_iter().filter_map(|key| {
        let len = metadata.get(key)?.as_array()?.len();
        (len != count).then(|| format!("{key} has {len} entries"))
    });
    let embedding = tensors.iter().find(|tensor| tensor.name() == "token_embd.weight" && tensor.rows() != count as u64);
    let rows = embedding.map(|tensor| format!("{} has {} rows", tensor.name(), tensor.rows()));
    let finding = |problem| {
        Finding::error("vocabulary-size", format!("the vocabulary has {count} tokens, but {problem}"), RECONVERT)
    };
    arrays.chain(rows).map(finding).collect()
}

fn check_duplicates(tokens: &[&[u8]]) -> Option<Finding> {
    let mut seen = HashSet::with_capacity(tokens.len());
    // llama.cpp reads a token up to its first zero byte, and gives each empty one a name of its own.
    let mut as_read = tokens.iter().map(|token| token.split(|&byte| byte == 0).next().unwrap_or_default());
    let id = as_read.position(|token| !token.is_empty() && !seen.insert(token))?;
    let message = format!(
        "token {id}, {:?}, repeats an earlier one, on which llama.cpp aborts",
        String::from_utf8_lossy(tokens[id])
    );
    Some(Finding::error(
        "duplicate-token",
        message,
        format!("rename it with `ggufkit edit --set '{}[{id}]=TEXT'`", keys::TOKENS),
    ))
}

fn check_special_ids(metadata: &Metadata, count: usize) -> Vec<Finding> {
    let ids = metadata.iter().filter(|(key, _)| keys::is_token_id(key));
    let check = |(key, value): (&str, &Value)| {
        // Some converters write −1 as an unsigned number, for "none".
        let id = value.as_u64().filter(|&id| id >= count as u64 && id != u64::from(u32::MAX))?;
        let message = format!("{key} is {id}, and the vocabulary has {count} tokens");
        Some(Finding::error("special-token-id", message, format!("correct it with `ggufkit edit --set {key}=ID`")))
    };
    ids.filter_map(check).collect()
}

/// The ids that llama.cpp assumes for BOS and EOS where no key gives them.
fn default_ids(kind: &str, pre: &str) -> [Option<usize>; 2] {
    match kind {
        "llama" | "plamo2" => [Some(1), Some(2)],
        "gpt2" if ["glm4", "chatglm-bpe"].contains(&pre) => [None, Some(11)],
        "gpt2" => [Some(11), Some(11)],
        "bert" => [Some(101), None],
        "t5" => [None, Some(1)],
        _ => [None, None],
    }
}

fn check_unstated_ids(metadata: &Metadata, kind: &str, pre: &str, count: usize) -> Vec<Finding> {
    let roles = [("bos", keys::ADD_BOS), ("eos", keys::ADD_EOS)].into_iter().zip(default_ids(kind, pre));
    let check = |((role, add_key), default): ((&str, &str), Option<usize>)| {
        let key = keys::token_id(role);
        if metadata.get(&key).is_some_and(|id| id.as_u64() != Some(u32::MAX.into())) {
            return None;
        }
        let remedy = format!("set it with `ggufkit edit --set {key}=ID`");
        let is_asked_for = metadata.get(add_key).and_then(Value::as_bool) == Some(true);
        // RWKV adds neither, and BERT ends a text with its separator. Gemma 4 adds BOS whatever the key says.
        let is_added = (is_asked_for && kind != "rwkv" && kind != "bert") || (kind == "gemma4" && role == "bos");
        match default {
            None if is_added => {
                let message = format!("{key} names no token, and llama.cpp aborts when it adds one to a text");
                Some(Finding::error("missing-special-token", message, remedy))
            }
            Some(id) if id >= count => {
                let message = format!("{key} names no token, and llama.cpp's default, {id}, is outside the vocabulary");
                Some(Finding::error("special-token-id", message, remedy))
            }
            Some(id) if kind == "gpt2" && (is_added || role == "eos") => {
                let message = format!("{key} names no token, so llama.cpp takes token {id}, whatever its text");
                Some(Finding::warning("missing-special-token", message, remedy))
            }
            _ => None,
        }
    };
    roles.filter_map(check).collect()
}

/// WordPiece and Unigram need an unknown token, and WordPiece a separator. llama.cpp has a default id for each.
fn check_fallback_ids(metadata: &Metadata, kind: &str, count: usize) -> Vec<Finding> {
    let defaults: &[(&str, usize)] = match kind {
        "bert" => &[("unknown", 100), (keys::SEPARATOR, 102)],
        "t5" => &[("unknown", 2)],
        _ => &[],
    };
    let check = |&(role, id): &(&str, usize)| {
        let key = keys::token_id(role);
        let is_stated = metadata.get(&key).is_some_and(|id| id.as_u64() != Some(u32::MAX.into()));
        let message = format!("{key} names no token, and llama.cpp's default, {id}, is outside the vocabulary");
        let remedy = format!("set it with `ggufkit edit --set {key}=ID`");
        (!is_stated && id >= count).then(|| Finding::error("special-token-id", message, remedy))
    };
    defaults.iter().filter_map(check).collect()
}

/// llama.cpp reads the digits of `<0x0A>` from each byte token as it loads. WordPiece may have none.
fn check_byte_types(metadata: &Metadata, kind: &str, tokens: &[&[u8]]) -> Option<Finding> {
    let types = metadata.get(keys::TOKEN_TYPES)?.as_array()?;
    let is_unreadable = |token: &[u8]| match kind {
        "bert" => true,
        "rwkv" | "plamo2" => false,
        _ => (1.."<0x".len()).contains(&token.len()),
    };
    let id = types.iter().zip(tokens).position(|(ty, token)| ty.as_u64() == Some(BYTE_TYPE) && is_unreadable(token))?;
    let text = String::from_utf8_lossy(tokens[id]);
    let message = format!("token {id}, {text:?}, has the type of a byte token, and llama.cpp cannot read it as one");
    let remedy = format!("make it an ordinary token with `ggufkit edit --set '{}[{id}]=1'`", keys::TOKEN_TYPES);
    Some(Finding::error("bad-token", message, remedy))
}

/// SentencePiece spells in bytes what no token covers.
fn check_byte_coverage(kind: &str, tokens: &[&[u8]]) -> Option<Finding> {
    if kind != "llama" && kind != "plamo2" {
        return None;
    }
    let short: HashSet<&[u8]> = tokens.iter().copied().filter(|token| [1, 6].contains(&token.len())).collect();
    let has = |byte: u8| short.contains(format!("<0x{byte:02X}>").as_bytes()) || short.contains(&[byte][..]);
    let missing = (0..=u8::MAX).filter(|&byte| !has(byte)).count();
    let message = format!("the vocabulary lacks {missing} of the 256 byte tokens, and llama.cpp");
    match kind {
        _ if missing == 0 => None,
        "llama" => {
            Some(Finding::warning("missing-byte-tokens", message + " aborts on a text that needs one", RECONVERT))
        }
        _ => Some(Finding::error("missing-byte-tokens", message + " needs them all", RECONVERT)),
    }
}

fn check_name(metadata: &Metadata, tokens: &[&[u8]]) -> Option<Finding> {
    let name = metadata.text(keys::NAME)?.to_ascii_lowercase();
    let spelling = PHI3_NAMES.into_iter().find(|spelling| name.contains(spelling))?;
    let token = PHI3_TOKENS.into_iter().find(|token| !tokens.contains(&token.as_bytes()))?;
    let message = format!("{} holds {spelling:?}, so llama.cpp needs the token {token}, which is absent", keys::NAME);
    Some(Finding::error("missing-special-token", message, "change the name with `ggufkit edit`"))
}
