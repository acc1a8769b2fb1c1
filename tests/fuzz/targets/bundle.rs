//! A whole checkpoint as one JSON object, from file names to contents.
//!
//! A string is a file's text. Safetensors files are given as `{NAME: [DTYPE, DIMENSION...]}`, and get made-up data.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use ggufkit_gguf::validate::{Severity, check_model};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, MemoryModel, TensorSource};
use serde_json::{Map, Value as Json, json};

/// The only names that are written, so that no input reaches outside its folder.
#[rustfmt::skip]
const FILES: &[&str] = &[
    "config.json", "generation_config.json", "README.md", "model.safetensors", "model.safetensors.index.json",
    "a.safetensors", "b.safetensors", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json", "params.json", "consolidated.safetensors",
];
const MOST_DATA: usize = 1 << 20;
/// Rows in the embedding of every seed.
pub const VOCABULARY: usize = 15;

pub fn write(bundle: &Json, folder: &Path) -> Result<()> {
    for name in FILES {
        let bytes = match bundle.get(name) {
            None => continue,
            Some(Json::String(text)) => text.clone().into_bytes(),
            Some(Json::Object(tensors)) if name.ends_with(".safetensors") => {
                safetensors(tensors).context("the tensors are too large, or not in the form of a bundle")?
            }
            Some(document) => serde_json::to_vec(document)?,
        };
        fs::write(folder.join(name), bytes)?;
    }
    Ok(())
}

/// Opens a checkpoint. One that is accepted must have used only its own files, and convert to a valid model.
pub fn open(folder: &Path) -> Result<Checkpoint> {
    let model = Checkpoint::open(folder, &CheckpointOptions::default())?;
    assert!(model.files().iter().all(|file| file.parent() == Some(folder)), "{:?}", model.files());
    for finding in check_model(model.metadata(), model.tensors()) {
        // Templates are copied unread.
        assert!(finding.severity != Severity::Error || finding.code == "chat-template", "{finding:?}");
    }
    Ok(model)
}

pub fn convert(bundle: &Json) -> Result<MemoryModel> {
    let (folder, mut model) = (tempfile::tempdir()?, MemoryModel::default());
    write(bundle, folder.path())?;
    let source = open(folder.path())?;
    model.metadata = source.metadata().clone();
    for (index, tensor) in source.tensors().iter().enumerate() {
        model.push(tensor.clone(), source.load(index)?.into())?;
    }
    Ok(model)
}

fn safetensors(tensors: &Map<String, Json>) -> Option<Vec<u8>> {
    let (mut header, mut end) = (Map::new(), 0);
    for (name, tensor) in tensors {
        let (dtype, shape) = tensor.as_array()?.split_first()?;
        let size: usize = match dtype.as_str()? {
            "I64" => 8,
            "F32" | "I32" => 4,
            "F16" | "BF16" => 2,
            _ => 1,
        };
        let len = shape.iter().try_fold(size, |len, dim| len.checked_mul(dim.as_u64()?.try_into().ok()?))?;
        let start = end;
        end = len.checked_add(start).filter(|&end| end <= MOST_DATA)?;
        header.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
    }
    let header = serde_json::to_vec(&header).ok()?;
    // Any run of these bytes is a modest number in every float type.
    let data = [0x3c, 0x3f, 0x3d, 0x3e, 0x3b, 0x3f, 0x3e].repeat(end.div_ceil(7));
    Some([&(header.len() as u64).to_le_bytes()[..], &header, &data[..end]].concat())
}

/// A llama of one layer and width 2.
pub fn tiny() -> Json {
    let mut tensors = json!({"model.embed_tokens.weight": ["F32", VOCABULARY, 2], "model.norm.weight": ["F32", 2]});
    for norm in ["input", "post_attention"] {
        tensors[format!("model.layers.0.{norm}_layernorm.weight")] = json!(["F32", 2]);
    }
    for matrix in ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"] {
        tensors[format!("model.layers.0.{matrix}_proj.weight")] = json!(["F32", 2, 2]);
    }
    let config = json!({
        "model_type": "llama", "hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1,
        "num_attention_heads": 1, "vocab_size": VOCABULARY, "max_position_embeddings": 8, "tie_word_embeddings": true,
        "bos_token_id": 1, "eos_token_id": 2,
    });
    json!({"config.json": config, "model.safetensors": tensors, "tokenizer.json": sentencepiece_tokenizer()})
}

/// Each checkpoint of tests/fixtures, with a small vocabulary.
pub fn fixtures() -> Result<Vec<Json>> {
    let mut folders: Vec<_> = fs::read_dir(crate::FIXTURES)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    folders.sort();
    folders.iter().filter(|folder| folder.join("config.json").exists()).map(|folder| fixture(folder)).collect()
}

fn fixture(folder: &Path) -> Result<Json> {
    let mut config: Json = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let text = if config.get("text_config").is_some() { &mut config["text_config"] } else { &mut config };
    let rows = std::mem::replace(&mut text["vocab_size"], VOCABULARY.into());
    let weights = fs::read(folder.join("model.safetensors"))?;
    let (len, rest) = weights.split_first_chunk().context("a safetensors file")?;
    let header: Map<String, Json> = serde_json::from_slice(&rest[..u64::from_le_bytes(*len) as usize])?;
    let describe = |(name, tensor): (String, Json)| {
        let is_global = !name.contains(char::is_numeric) || name.ends_with("tid2eid");
        let shrink = |dim: &Json| if is_global && *dim == rows { VOCABULARY.into() } else { dim.clone() };
        let shape = tensor["shape"].as_array()?.iter().map(shrink);
        let entry: Json = [tensor["dtype"].clone()].into_iter().chain(shape).collect();
        Some((name, entry))
    };
    let tensors: Json = header.into_iter().filter_map(describe).collect();
    Ok(json!({"config.json": config, "model.safetensors": tensors, "tokenizer.json": sentencepiece_tokenizer()}))
}

pub const PIECES: [&str; 11] = ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "ab", "▁a", "<0x3C>", "<|end|>"];
/// What else it takes to spell the text of `use_tokenizer`.
pub const LETTERS: [&str; 3] = ["s", ">", "/"];

fn sentencepiece_tokenizer() -> Json {
    let vocab: Json = PIECES.into_iter().chain(LETTERS).zip(0..).collect();
    json!({
        "added_tokens": [{"id": 1, "content": "<s>", "special": true}],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        "model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>", "vocab": vocab, "merges": ["a b", "▁ a"]},
    })
}

/// [`tiny`] with a byte-level tokenizer, and every optional file.
pub fn tiny_with_everything() -> Json {
    let mut bundle = tiny();
    bundle["tokenizer.json"] = json!({
        "added_tokens": [{"id": 1, "content": "<s>", "special": true}, {"id": 6, "content": "<|end|>"}],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel", "add_prefix_space": false}]},
        "post_processor": {"single": [{"SpecialToken": {"id": "<s>"}, "ids": [1]}, {"seq": "A"}]},
        "model": {"vocab": {"a": 0, "b": 3, "ab": 4, "Ġ": 5}, "merges": [["a", "b"]]},
        "version": "1.0",
    });
    bundle["tokenizer_config.json"] = json!({
        "added_tokens_decoder": {"2": {"content": "</s>", "special": true}}, "bos_token": "<s>", "add_eos_token": true,
        "chat_template": [{"name": "default", "template": "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"}],
    });
    bundle["special_tokens_map.json"] = json!({"eos_token": {"content": "</s>"}});
    bundle["generation_config.json"] = json!({"eos_token_id": [2, 6]});
    bundle["README.md"] = "---\nlicense: mit\nbase_model: a/b\ntags: [x, y]\n---\n".into();
    bundle
}
