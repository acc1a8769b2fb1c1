//! A checkpoint's config.json, with its other documents and the shapes of its weights.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use super::bundle;

/// The input is a bundle. Anything else stands for config.json itself.
pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    match serde_json::from_slice(input) {
        Ok(files @ Json::Object(_)) => bundle::write(&files, folder.path())?,
        _ => std::fs::write(folder.path().join("config.json"), input)?,
    }
    bundle::read_last_rows(&bundle::open(folder.path())?);
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let mut bundles = bundle::fixtures()?;
    bundles.extend([bundle::tiny(), bundle::tiny_with_everything(), indexed()?, fp8(), multimodal(), mistral()]);
    bundles.extend(quantized()?.into_iter().chain(encoders()?).chain([with_vocabulary_files()]));
    Ok(bundles.iter().map(|bundle| bundle.to_string().into()).collect())
}

fn quantized() -> Result<Vec<Json>> {
    let folder = Path::new(crate::FIXTURES).with_file_name("quantized");
    let all = bundle::read_json(&folder.join("cases.json"))?;
    let make = |(name, case): (&String, &Json)| {
        let mut config = all["config"].clone();
        config["quantization_config"] = case["section"].clone();
        bundle::small_model(config, &["rest", name].map(|file| folder.join(format!("{file}.safetensors"))))
    };
    all["cases"].as_object().context("the cases have names")?.iter().map(make).collect()
}

fn encoders() -> Result<Vec<Json>> {
    let make = |name: &str| {
        let mut bundle = bundle::fixture(&Path::new(crate::FIXTURES).with_file_name("encoders").join(name))?;
        if name.contains("bert") {
            bundle.as_object_mut().map(|files| files.remove("tokenizer.json"));
            bundle["vocab.txt"] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##b\n".into();
        }
        Ok(bundle)
    };
    ["bert", "bert-reranker", "distilbert", "modern-bert", "nomic-bert", "gemma-embedding", "qwen3-classifier", "t5"]
        .into_iter()
        .map(make)
        .collect()
}

fn with_vocabulary_files() -> Json {
    let mut bundle = bundle::tiny();
    bundle.as_object_mut().map(|files| files.remove("tokenizer.json"));
    bundle["vocab.json"] = json!({"a": 0, "b": 1, "<|endoftext|>": 2, "ab": 3, "Ġ": 4});
    bundle["merges.txt"] = "#version: 0.2\na b\n".into();
    bundle["added_tokens.json"] = json!({"<|end|>": 5});
    bundle["tokenizer_config.json"] = json!({"tokenizer_class": "GPT2Tokenizer"});
    bundle
}

fn indexed() -> Result<Json> {
    let mut bundle = bundle::tiny();
    let tensors = bundle.as_object_mut().and_then(|files| files.remove("model.safetensors")).unwrap_or_default();
    for (name, tensor) in tensors.as_object().context("the tiny model has tensors")? {
        let file = if name.contains("layers") { "a.safetensors" } else { "b.safetensors" };
        bundle[file][name] = tensor.clone();
        bundle["model.safetensors.index.json"]["weight_map"][name] = file.into();
    }
    Ok(bundle)
}

fn fp8() -> Json {
    let mut bundle = bundle::tiny();
    bundle["config.json"]["quantization_config"] = json!({"quant_method": "fp8", "weight_block_size": [2, 1]});
    bundle["model.safetensors"]["model.layers.0.mlp.up_proj.weight"] = json!(["F8_E4M3", 2, 2]);
    bundle["model.safetensors"]["model.layers.0.mlp.up_proj.weight_scale_inv"] = json!(["F32", 1, 2]);
    bundle
}

fn multimodal() -> Json {
    let mut bundle = bundle::tiny();
    bundle["config.json"] = json!({"model_type": "llama", "text_config": bundle["config.json"]});
    bundle["model.safetensors"]["vision_tower.weight"] = json!(["F32", 1]);
    bundle
}

fn mistral() -> Json {
    let params = json!({
        "dim": 2, "n_layers": 1, "n_heads": 1, "n_kv_heads": 1, "hidden_dim": 2, "vocab_size": bundle::VOCABULARY, "tied_embeddings": true,
        "yarn": {"factor": 4, "original_max_position_embeddings": 8, "apply_scale": false, "beta": 32, "alpha": 1},
        "llama_4_scaling": {"beta": 0.1},
    });
    let mut weights = json!({"tok_embeddings.weight": ["F32", bundle::VOCABULARY, 2]});
    for norm in ["norm", "layers.0.attention_norm", "layers.0.ffn_norm"] {
        weights[format!("{norm}.weight")] = json!(["F32", 2]);
    }
    let matrices = ["wq", "wk", "wv", "wo"].map(|name| ("attention", name));
    for (module, name) in matrices.into_iter().chain(["w1", "w2", "w3"].map(|name| ("feed_forward", name))) {
        weights[format!("layers.0.{module}.{name}.weight")] = json!(["F32", 2, 2]);
    }
    json!({"params.json": params, "consolidated.safetensors": weights, "tokenizer.json": bundle::tiny()["tokenizer.json"]})
}
