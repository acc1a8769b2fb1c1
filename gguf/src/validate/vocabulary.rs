//! The tokenizer's keys, against one another and against the embedding.

use std::collections::HashSet;

use super::model::missing_key;
use super::{Finding, RECONVERT};
use crate::keys;
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;

/// The values of `tokenizer.ggml.model` that llama.cpp 9222 knows, without and with tokens.
const WITHOUT_TOKENS: &[&str] = &["none", "no_vocab"];
const WITH_TOKENS: &[&str] = &["llama", "gpt2", "bert", "t5", "rwkv", "gemma4", "plamo2"];

/// The values of `tokenizer.ggml.pre` that llama.cpp 9222 knows.
const PRE_TOKENIZERS: &str = "\
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder \
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 \
    gemma4 gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 \
    jina-de jina-es jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo \
    lfm2 llada-moe llama-bpe llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt \
    olmo phi-2 pixtral poro-chat qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe smollm \
    solar-open stablelm2 starcoder superbpe tekken tiny_aya trillion viking youtu";

pub(super) fn check(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let Some(kind) = metadata.text(keys::TOKENIZER_MODEL).filter(|kind| !WITHOUT_TOKENS.contains(&&**kind)) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    if !WITH_TOKENS.contains(&&*kind) {
        let message = format!("{} is {kind}; llama.cpp knows {}", keys::TOKENIZER_MODEL, WITH_TOKENS.join(", "));
        findings.push(Finding::error("unknown-tokenizer", message, RECONVERT));
    }
    if kind == "gpt2" {
        findings.extend(metadata.get(keys::MERGES).is_none().then(|| missing_key(keys::MERGES)));
        findings.extend(check_pre_tokenizer(metadata));
    }
    match metadata.optional::<Vec<&[u8]>>(keys::TOKENS) {
        Ok(Some(tokens)) => {
            findings.extend(check_lengths(metadata, tensors, tokens.len()));
            findings.extend(check_duplicates(&tokens));
            findings.extend(check_special_ids(metadata, tokens.len()));
        }
        Ok(None) => findings.push(missing_key(keys::TOKENS)),
        // Reported with the other keys' types.
        Err(_) => {}
    }
    findings
}

fn check_pre_tokenizer(metadata: &Metadata) -> Option<Finding> {
    let (key, remedy) = (keys::TOKENIZER_PRE, "set the name that fits the model's tokenizer with `ggufkit edit`");
    match metadata.text(key).filter(|name| !name.is_empty()) {
        None => Some(Finding::warning(
            "missing-pre-tokenizer",
            format!("{key} is missing, so text may be split wrongly"),
            remedy,
        )),
        Some(name) if PRE_TOKENIZERS.split_whitespace().any(|known| known == name) => None,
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
    // llama.cpp gives each empty token a name of its own.
    let id = tokens.iter().position(|token| !token.is_empty() && !seen.insert(token))?;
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
    let check = |(key, value): (&str, &crate::Value)| {
        // Some converters write −1 as an unsigned number, for "none".
        let id = value.as_u64().filter(|&id| id >= count as u64 && id != u64::from(u32::MAX))?;
        let message = format!("{key} is {id}, and the vocabulary has {count} tokens");
        Some(Finding::error("special-token-id", message, format!("correct it with `ggufkit edit --set {key}=ID`")))
    };
    ids.filter_map(check).collect()
}
