//! A whole checkpoint as one JSON object, from file names to contents.
//!
//! A string is a file's text. Safetensors files are given as `{NAME: [DTYPE, DIMENSION...]}`, and get made-up data,
//! unless a list of bytes follows the dimensions.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use ggufkit_gguf::validate::{Severity, check_model};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, MemoryModel, TensorSource};
use serde_json::{Map, Value as Json, json};

/// The only names that are written, so that no input reaches outside its folder.
#[rustfmt::skip]
const FILES: &[&str] = &[
    "config.json", "generation_config.json", "README.md", "model.safetensors", "model.safetensors.index.json",
    "a.safetensors", "b.safetensors", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json", "params.json", "consolidated.safetensors", "hf_quant_config.json",
    "quantize_config.json", "vocab.json", "merges.txt", "vocab.txt", "added_tokens.json", "modules.json",
    "1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors", "3_Dense/config.json",
    "3_Dense/model.safetensors", "preprocessor_config.json", "processor_config.json", "adapter/adapter_config.json",
    "adapter/adapter_model.safetensors",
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
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, bytes)?;
    }
    Ok(())
}

/// Opens a checkpoint. One that is accepted must have used only its own files, and convert to a valid model.
pub fn open(folder: &Path) -> Result<Checkpoint> {
    let model = Checkpoint::open(folder, &CheckpointOptions::default())?;
    for file in model.files() {
        assert!(file.starts_with(folder) && file.components().all(|part| part != Component::ParentDir), "{file:?}");
    }
    for finding in check_model(model.metadata(), model.tensors()) {
        // These leave a faithful model, which is written with a warning.
        let is_tolerated = ["chat-template", "special-token-id", "layer-pattern"].contains(&finding.code);
        assert!(finding.severity != Severity::Error || is_tolerated, "{finding:?}");
    }
    Ok(model)
}

/// What has been opened must be readable, unless a value is out of range.
pub fn read_last_rows(model: &dyn TensorSource) {
    for (index, tensor) in model.tensors().iter().enumerate() {
        let mut row = vec![0; (tensor.byte_len() / tensor.rows()) as usize];
        if let Err(error) = model.read(index, tensor.byte_len() - row.len() as u64, &mut row) {
            assert!(error.to_string().contains("cannot hold"), "{error}");
        }
    }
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
    let (mut header, mut data) = (Map::new(), Vec::new());
    for (name, tensor) in tensors {
        let (dtype, rest) = tensor.as_array()?.split_first()?;
        let (shape, pattern) = match rest {
            [shape @ .., bytes @ Json::Array(_)] => (shape, serde_json::from_value(bytes.clone()).ok()?),
            // Any run of these bytes is a modest number in every float type.
            shape => (shape, vec![0x3c_u8, 0x3f, 0x3d, 0x3e, 0x3b, 0x3f, 0x3e]),
        };
        let size: usize = match dtype.as_str()? {
            "I64" => 8,
            "F32" | "I32" | "U32" => 4,
            "F16" | "BF16" => 2,
            _ => 1,
        };
        let len = shape.iter().try_fold(size, |len, dim| len.checked_mul(dim.as_u64()?.try_into().ok()?))?;
        let end = len.checked_add(data.len()).filter(|&end| end <= MOST_DATA)?;
        header.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [data.len(), end]}));
        data.extend(pattern.repeat(len.div_ceil(pattern.len().max(1))));
        data.resize(end, 0);
    }
    let header = serde_json::to_vec(&header).ok()?;
    Some([&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())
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

/// The folders in `tests/KIND` that have a file called `name`.
pub fn folders(kind: &str, name: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(Path::new(crate::FIXTURES).with_file_name(kind))?;
    let mut folders: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    folders.retain(|folder| folder.join(name).exists());
    folders.sort();
    Ok(folders)
}

/// Each checkpoint of tests/fixtures, with a small vocabulary.
pub fn fixtures() -> Result<Vec<Json>> {
    folders("fixtures", "config.json")?.iter().map(|folder| fixture(folder)).collect()
}

pub fn read_json(path: &Path) -> Result<Json> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// The checkpoint in `folder`, with a small vocabulary.
pub fn fixture(folder: &Path) -> Result<Json> {
    let mut bundle = small_model(read_json(&folder.join("config.json"))?, &[folder.join("model.safetensors")])?;
    let is_extra = |name: &&&str| name.contains('/') || ["modules.json", "preprocessor_config.json"].contains(name);
    for name in FILES.iter().filter(is_extra).filter(|name| folder.join(name).exists()) {
        let path = folder.join(name);
        bundle[name] = if name.ends_with(".json") { read_json(&path)? } else { describe(&path, &Json::Null)?.into() };
    }
    Ok(bundle)
}

pub fn small_model(mut config: Json, weights: &[PathBuf]) -> Result<Json> {
    let text = if config.get("text_config").is_some() { &mut config["text_config"] } else { &mut config };
    let rows = std::mem::replace(&mut text["vocab_size"], VOCABULARY.into());
    let mut tensors = Map::new();
    for file in weights {
        tensors.extend(describe(file, &rows)?);
    }
    Ok(json!({"config.json": config, "model.safetensors": tensors, "tokenizer.json": sentencepiece_tokenizer()}))
}

/// A safetensors file in the form of a bundle, with its vocabulary of `rows` made small.
pub fn describe(file: &Path, rows: &Json) -> Result<Map<String, Json>> {
    let weights = fs::read(file)?;
    let (len, rest) = weights.split_first_chunk().context("a safetensors file")?;
    let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
    let describe = |(name, tensor): (String, Json)| {
        let is_global = !name.contains(char::is_numeric) || name.ends_with("tid2eid");
        let shrink = |dim: &Json| if is_global && dim == rows { VOCABULARY.into() } else { dim.clone() };
        let shape = tensor["shape"].as_array()?.iter().map(shrink);
        let [start, end]: [usize; 2] = serde_json::from_value(tensor["data_offsets"].clone()).ok()?;
        let is_parsed = ["quant_state", "weight_shape", "weight_format", "g_idx"].iter().any(|it| name.contains(it));
        let bytes = is_parsed.then(|| json!(data[start..end]));
        let entry: Json = [tensor["dtype"].clone()].into_iter().chain(shape).chain(bytes).collect();
        Some((name, entry))
    };
    Ok(serde_json::from_slice::<Map<String, Json>>(header)?.into_iter().filter_map(describe).collect())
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
