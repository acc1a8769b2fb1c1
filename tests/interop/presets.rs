//! Every preset against llama-quantize's.

use std::collections::BTreeMap;
use std::path::Path;

use ggufkit_gguf::Sharding;
use serde_json::Value;

use crate::common::{Llama, number, presets};
use crate::models::{GPT2, SMOLLM2, f16, quantize_with_both, scratch};
use crate::tools::{ggufkit, json, llama, run, wikitext};

type Types = BTreeMap<String, String>;

fn our_types(source: &Path, preset: &str) -> Types {
    let plan: Value = json(ggufkit("quantize --dry-run --json").arg(source).arg(preset));
    let text = |value: &Value| value.as_str().unwrap().to_string();
    plan["tensors"].as_array().unwrap().iter().map(|tensor| (text(&tensor["name"]), text(&tensor["type"]))).collect()
}

/// Reads lines such as `[ 1/ 9] NAME - [SHAPE], type = f16, size = 2 MiB -> 1 MiB (q4_K)`. A tensor
/// that is copied has no arrow.
fn stock_types(source: &Path, preset: &str) -> Types {
    let log = run(llama("quantize --dry-run").arg(source).arg(preset)).concat();
    let tensor = |line: &str| {
        let name = line.strip_prefix('[')?.split_once(']')?.1.split_whitespace().next()?;
        let (old, sizes) = line.split_once("type =")?.1.split_once(',')?;
        let ty = sizes.rsplit_once('(').map_or(old, |(_, new)| new.trim_end_matches(')'));
        Some((name.to_string(), ty.trim().to_uppercase()))
    };
    log.lines().filter_map(tensor).collect()
}

fn assert_same_types(source: &Path) {
    for preset in presets() {
        let (ours, stock) = (our_types(source, &preset), stock_types(source, &preset));
        assert_eq!(ours.len(), stock.len(), "{preset} of {source:?}");
        for (name, ty) in &stock {
            assert_eq!(ours.get(name), Some(ty), "{name} in {preset} of {source:?}");
        }
    }
}

#[test]
fn real_models_get_the_stock_types() {
    for model in [GPT2, SMOLLM2] {
        assert_same_types(&f16(model));
    }
}

#[test]
fn grouped_queries_experts_and_depth_get_the_stock_types() {
    let (folder, base) = (scratch(), Llama { layers: 17, feed_forward: 256, ..Llama::default() });
    for (name, model) in [
        ("grouped", Llama { kv_heads: 2, ..base }),
        ("eight-experts", Llama { layers: 9, experts: 8, ..base }),
        ("four-experts", Llama { layers: 9, experts: 4, ..base }),
        ("eighty-layers", Llama { layers: 80, kv_heads: 1, ..base }),
    ] {
        let path = folder.path().join(format!("{name}.gguf"));
        model.build().save(&path, &Sharding::default()).unwrap();
        assert_same_types(&path);
    }
}

#[test]
fn no_preset_diverges_more_than_the_stock_one() {
    // llama-quantize refuses Q2_K_S without an importance matrix, and floats involve no search.
    let mut presets = presets();
    presets.retain(|preset| !["F32", "F16", "BF16", "Q2_K_S"].contains(&preset.as_str()));
    let (folder, reference) = (scratch(), f16(GPT2));
    let files = presets.iter().flat_map(|preset| quantize_with_both(&reference, preset, folder.path()));
    let mut verify = ggufkit("verify --json --chunks 4 -f");
    let report: Value = json(verify.arg(wikitext()).arg("--against").arg(&reference).args(files));

    let mut worse = Vec::new();
    for (index, preset) in presets.iter().enumerate() {
        let [ours, stock] = [0, 1].map(|side| number(&report["models"][2 * index + side]["kld_mean"]));
        println!("{preset}: KLD {ours:.5} against {stock:.5} ({:.3}×)", ours / stock);
        if ours > 1.03 * stock {
            worse.push((preset, ours / stock));
        }
    }
    assert!(worse.is_empty(), "above 1.03 times llama-quantize's KLD: {worse:?}");
}
