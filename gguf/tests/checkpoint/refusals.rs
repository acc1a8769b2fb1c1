//! Checkpoints that cannot be converted faithfully, and what the error says.

use std::fs;

use ggufkit_gguf::{Checkpoint, TensorSource};
use safetensors::Dtype;
use serde_json::json;

use crate::sample::Sample;

#[test]
fn configs_that_would_change_the_maths() {
    for (key, value, expected) in [
        (
            "architectures",
            json!(["MambaForCausalLM"]),
            "MambaForCausalLM is not supported. Convert it with llama.cpp's convert_hf_to_gguf.py, then quantize",
        ),
        ("hidden_act", json!("gelu"), r#"hidden_act is "gelu""#),
        ("rope_scaling", json!({"rope_type": "dynamic", "factor": 8.0}), "dynamic rope scaling"),
        ("rope_parameters", json!([1e6]), "must be an object"),
        ("partial_rotary_factor", json!(0.5), "partial_rotary_factor is 0.5"),
        ("quantization_config", json!({"quant_method": "gptq"}), "already quantized with gptq"),
        ("hidden_size", json!(null), "hidden_size is missing"),
        ("num_attention_heads", json!(0), "num_attention_heads must be an integer from 1"),
        ("num_attention_heads", json!(5), "do not make 5 heads"),
        ("num_hidden_layers", json!(2), "tensor blk.1.attn_norm.weight is missing"),
        ("num_hidden_layers", json!(4_000_000_000u32), "above the limit"),
        ("intermediate_size", json!(11), "has shape [12, 10]"),
        ("vocab_size", json!(9), "vocab_size is 9, but the token embedding has 8 rows"),
    ] {
        let mut sample = Sample::llama();
        sample.config[key] = value;
        sample.save().assert_refused(expected);
    }
    for (key, value) in [("activation_function", json!("relu")), ("scale_attn_by_inverse_layer_idx", json!(true))] {
        let mut sample = Sample::gpt2(24, 4);
        sample.config[key] = value;
        sample.save().assert_refused(key);
    }
}

#[test]
fn tensors_without_a_place() {
    let cases: [(&str, &[usize], &str); 5] = [
        ("model.layers.0.self_attn.q_norm.weight", &[6], "q_norm.weight is not part of a llama model"),
        ("model.layers.1.input_layernorm.weight", &[12], "blk.1.attn_norm.weight is not part"),
        ("lm_head.bias", &[8], "output.bias is not part"),
        ("norm.weight", &[12], "names the same weights as model.norm.weight"),
        ("model.embed_tokens.weight", &[1 << 30, 0], "a vector or a matrix is expected"),
    ];
    for (name, shape, expected) in cases {
        let mut sample = Sample::llama();
        sample.add(name, shape);
        sample.save().assert_refused(expected);
    }
}

#[test]
fn an_untied_model_without_a_head() {
    let mut sample = Sample::llama();
    sample.tensors.remove("lm_head.weight");
    sample.save().assert_refused("lm_head.weight is missing");
}

#[test]
fn integer_weights() {
    let mut sample = Sample::llama();
    sample.dtype = Dtype::I32;
    sample.save().assert_refused("tensor lm_head.weight has type I32");
}

#[test]
fn tokenizers_that_gguf_cannot_hold() {
    for (pointer, value, expected) in [
        ("/model/type", json!("Unigram"), "not a list of tokens with their scores"),
        ("/model/type", json!("WordPiece"), "unknown token \"[UNK]\" is not in the vocabulary"),
        ("/model/type", json!("WordLevel"), "not byte-level BPE"),
        ("/pre_tokenizer", json!(null), "not byte-level BPE"),
        ("/model/merges", json!([["a"]]), "not a pair"),
        ("/model/vocab/b", json!(0), "share the id 0"),
        ("/added_tokens/2/id", json!(8), r#"ids 8 ("<tool>") to 8 have no row"#),
        ("/added_tokens/2/content", json!("ab"), r#""ab" has two ids"#),
    ] {
        let mut sample = Sample::llama();
        *sample.tokenizer.pointer_mut(pointer).unwrap() = value;
        sample.save().assert_refused(expected);
    }
}

#[test]
fn missing_files() {
    for (name, stand_in, expected) in [
        ("config.json", "notes.txt", "config.json is missing"),
        ("tokenizer.json", "vocab.json", "tokenizer.json is missing"),
        ("tokenizer.json", "tokenizer.model", "SentencePiece"),
        ("model.safetensors", "pytorch_model.bin", "pickles such as pytorch_model.bin are never loaded"),
        ("model.safetensors", "model-00001-of-00002.safetensors", "nor model.safetensors.index.json"),
    ] {
        let sample = Sample::llama();
        fs::rename(sample.save().path(name), sample.path(stand_in)).unwrap();
        sample.assert_refused(expected);
    }
}

#[test]
fn files_that_are_something_else() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    for (name, contents, expected) in [
        ("model.safetensors", pointer, "model.safetensors: this is a Git LFS pointer"),
        ("tokenizer.json", pointer, "tokenizer.json: this is a Git LFS pointer"),
        ("model.safetensors", "<!doctype html>", "not a safetensors file"),
        ("config.json", "{\"a\": ", "config.json: this is not valid JSON"),
    ] {
        let sample = Sample::llama();
        sample.save().write(name, contents);
        sample.assert_refused(expected);
    }
}

#[test]
fn truncated_weights() {
    let sample = Sample::llama();
    let path = sample.save().path("model.safetensors");
    let bytes = fs::read(&path).unwrap();
    for len in (0..bytes.len()).step_by(97).chain([7, bytes.len() - 1]) {
        fs::write(&path, &bytes[..len]).unwrap();
        sample.assert_refused("model.safetensors: the file is truncated");
    }
}

#[test]
fn a_changed_header_byte_gives_an_error_or_a_readable_model() {
    let sample = Sample::llama();
    let path = sample.save().path("model.safetensors");
    let bytes = fs::read(&path).unwrap();
    let header_len = 8 + u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
    for position in 0..header_len {
        let mut changed = bytes.clone();
        changed[position] ^= 1;
        fs::write(&path, changed).unwrap();
        match Checkpoint::open(sample.folder(), &Default::default()) {
            Ok(model) => assert!((0..model.tensors().len()).all(|tensor| model.load(tensor).is_ok())),
            Err(error) => assert!(error.to_string().starts_with(sample.folder().to_str().unwrap()), "{error}"),
        }
    }
}

#[test]
fn an_index_that_points_astray() {
    let (sample, neighbour) = (Sample::llama(), Sample::llama());
    let outside = neighbour.save().path("model.safetensors");
    let relative = format!("../{}/model.safetensors", neighbour.folder().file_name().unwrap().display());
    for (tensor, file, expected) in [
        ("lm_head.weight", json!(outside), "not a file inside its folder"),
        ("lm_head.weight", json!(relative), "not a file inside its folder"),
        ("lm_head.weight", json!("absent.safetensors"), "absent.safetensors"),
        ("extra.weight", json!("rest.safetensors"), "does not hold it"),
    ] {
        let mut index = sample.save_indexed();
        index["weight_map"][tensor] = file;
        sample.write("model.safetensors.index.json", index);
        sample.assert_refused(expected);
    }
    sample.save_indexed();
    sample.write_weights("rest.safetensors", |_| true);
    sample.assert_refused("is also in");
}
