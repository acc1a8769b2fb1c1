//! Each limit of docs/limits.md on a checkpoint.

use std::fs::{self, File};

use ggufkit_gguf::TensorSource;
use serde_json::json;

use crate::sample::{Sample, assert_warns};

const FILE_BYTES: u64 = 256 << 20;

/// Writes `start`, followed by a hole of `more` bytes.
fn write_sparse(sample: &Sample, name: &str, start: &[u8], more: u64) {
    fs::write(sample.path(name), start).unwrap();
    File::options().write(true).open(sample.path(name)).unwrap().set_len(start.len() as u64 + more).unwrap();
}

#[test]
fn the_size_of_files_and_headers() {
    for name in ["config.json", "tokenizer.json", "chat_template.jinja", "README.md"] {
        let sample = Sample::llama();
        write_sparse(sample.save(), name, b"{", FILE_BYTES);
        sample.assert_refused(&format!("{name}: it has 268435457 bytes, above the limit of 268435456"));
    }
    let sample = Sample::llama();
    write_sparse(sample.save(), "model.safetensors", &(FILE_BYTES + 1).to_le_bytes(), FILE_BYTES + 1);
    sample.assert_refused("its header is above the limit of 268435456");
}

#[test]
fn the_nesting_of_json() {
    let mut sample = Sample::llama();
    sample.config["_deep"] = (1..127).fold(json!(0), |inner, _| json!([inner]));
    sample.save().open();
    sample.config["_deep"] = json!([sample.config["_deep"]]);
    sample.save().assert_refused("recursion limit exceeded");
}

#[test]
fn layers_and_rotated_values() {
    for (key, value, expected) in [
        ("num_hidden_layers", 4096, "blk.1.attn_norm.weight is missing"),
        ("num_hidden_layers", 4097, "above the limit of 4096 layers"),
        ("head_dim", 65_536, "the weights do not match"),
        ("head_dim", 65_537, "where 2 to 65536 are possible"),
    ] {
        let mut sample = Sample::llama();
        sample.config[key] = json!(value);
        sample.save().assert_refused(expected);
    }
}

#[test]
fn the_rows_of_the_embedding() {
    let (mut sample, rows) = (Sample::llama(), 4_194_305);
    (sample.config["vocab_size"], sample.config["tie_word_embeddings"]) = (json!(rows), json!(true));
    let entry = json!({"dtype": "F16", "shape": [rows, 1], "data_offsets": [0, 2 * rows]});
    let header = json!({"model.embed_tokens.weight": entry}).to_string();
    let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    write_sparse(sample.save(), "model.safetensors", &start, 2 * rows);
    sample.assert_refused("4194305 rows, above the limit of 4194304");
}

#[test]
fn the_number_of_chat_templates() {
    let sample = Sample::llama();
    let write = |count| {
        let list: Vec<_> = (0..count).map(|n| json!({"name": format!("t{n}"), "template": "x"})).collect();
        sample.save().write("tokenizer_config.json", json!({"chat_template": list}));
    };
    write(1000);
    assert_eq!(sample.open().metadata().text("tokenizer.chat_template.t999").as_deref(), Some("x"));
    write(1001);
    sample.assert_refused("1001 chat templates, above the limit of 1000");
}

#[test]
fn a_model_card_past_its_limits_is_used_in_part_or_not_at_all() {
    let sample = Sample::llama();
    let open = |yaml: String| {
        sample.save().write("README.md", format!("---\nlicense: mit\n{yaml}\n---\n"));
        sample.open()
    };
    let nested = |levels: usize| open(format!("a: {}{}", "[".repeat(levels - 1), "]".repeat(levels - 1)));
    assert_eq!(nested(32).metadata().text("general.license").as_deref(), Some("mit"));
    assert_warns(&nested(33), "more than 32 levels");
    let listed = open(format!("datasets: [{}]", ["a"; 1001].join(",")));
    assert_eq!(listed.metadata().required::<u32>("general.dataset.count").unwrap(), 1000);
}
