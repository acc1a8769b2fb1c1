//! A release's manifest, which may come from the hub or from someone else's folder.

use std::path::{Component, Path};

use anyhow::Result;
use ggufkit_exec::internal::card_and_chart;
use ggufkit_gguf::Metadata;
use serde_json::{Value, json};

pub fn run(input: &[u8]) -> Result<()> {
    let text = str::from_utf8(input)?;
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "llama");
    metadata.set("llama.block_count", 1u32);
    let (_, chart) = card_and_chart(text, &metadata)?;
    assert!(chart.trim_end().ends_with("</svg>"));

    // A release deletes by these names.
    let manifest: Value = serde_json::from_str(text)?;
    for part in items(&manifest["parts"]) {
        let paths = items(&part["files"]).map(|file| &file["path"]);
        for name in paths.chain([&part["tag"]]).filter_map(Value::as_str) {
            let stays_inside = Path::new(name).components().all(|step| matches!(step, Component::Normal(_)));
            assert!(stays_inside && !name.is_empty(), "{name}");
        }
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn part(kind: &str, tag: &str, paths: &[&str], size_bytes: u64) -> Value {
    let files = Vec::from_iter(paths.iter().map(|path| json!({"path": path, "size_bytes": size_bytes, "sha256": "0"})));
    json!({"kind": kind, "tag": tag, "source_key": "s", "key": "k", "files": files, "has_fallbacks": true})
}

fn quant(tag: &str, paths: &[&str], size_bytes: u64, distance: f64) -> Value {
    let failures = Vec::from_iter(paths.is_empty().then_some("too far"));
    let mut part = part("quant", tag, paths, size_bytes);
    part["judgement"] = json!({
        "key": "j", "failures": failures, "rounding": "calibrated", "bpw": 4.5, "measure": "KL divergence",
        "distance": distance, "distance_error": 0.001, "same_top": 0.9, "text": "a text",
        "memory_bytes": 9000, "memory_context": 4096,
    });
    part
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let parts = [
        quant("Q4_0", &["m-Q4_0.gguf"], 4000, 0.2),
        quant("Q8_0", &["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"], 4000, 0.002),
        quant("Q2_K", &[], 0, 3.0),
        part("projector", "mmproj", &["mmproj-m-F16.gguf"], 500),
    ];
    let manifest = json!({
        "version": 1, "source": {"name": "m", "repository": "o/m", "commit": "0123456789", "key": "s"},
        "repository": "o/m-GGUF", "prompt_format": "{prompt}", "parts": parts, "documents": {"params": "0"},
    });
    Ok(vec![manifest.to_string().into()])
}
