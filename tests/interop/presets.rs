//! Every preset against llama-quantize's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ggufkit_gguf::{Gguf, MemoryModel, Sharding, TensorInfo, TensorSource};
use ggufkit_quant::ImatrixFormat;
use serde_json::Value;

use crate::common::{Llama, assert_near, made_up_imatrix, number, presets};
use crate::models::{GPT2, SMOLLM2, f16, fixtures, quantize_with_both, scratch};
use crate::tools::{ggufkit, json, llama, number_after, run, run_whole, wikitext};

type Types = BTreeMap<String, String>;

/// Those that build 9222 has. Q2_0 came later.
fn stock_presets() -> Vec<String> {
    presets().into_iter().filter(|preset| preset != "Q2_0").collect()
}

fn our_types(source: &Path, flags: &[&str], preset: &str) -> Types {
    let plan: Value = json(ggufkit("quantize --dry-run --json").args(flags).arg(source).arg(preset));
    let text = |value: &Value| value.as_str().unwrap().to_string();
    plan["tensors"].as_array().unwrap().iter().map(|tensor| (text(&tensor["name"]), text(&tensor["type"]))).collect()
}

/// Reads lines such as `[ 1/ 9] NAME - [SHAPE], type = f16, size = 2 MiB -> 1 MiB (q4_K)`. A tensor
/// that is copied has no arrow.
fn stock_types(source: &Path, flags: &[&str], preset: &str) -> Types {
    let log = run(llama("quantize --dry-run").args(flags).arg(source).arg(preset)).concat();
    let tensor = |line: &str| {
        let name = line.strip_prefix('[')?.split_once(']')?.1.split_whitespace().next()?;
        let (old, sizes) = line.split_once("type =")?.1.split_once(',')?;
        let ty = sizes.rsplit_once('(').map_or(old, |(_, new)| new.trim_end_matches(')'));
        Some((name.to_string(), ty.trim().to_uppercase()))
    };
    log.lines().filter_map(tensor).collect()
}

fn assert_same_types(source: &Path, flags: &[&str], preset: &str) {
    let (ours, stock) = (our_types(source, flags, preset), stock_types(source, flags, preset));
    assert_eq!(ours.len(), stock.len(), "{preset} {flags:?} of {source:?}");
    for (name, ty) in &stock {
        assert_eq!(ours.get(name), Some(ty), "{name} in {preset} {flags:?} of {source:?}");
    }
}

/// Every preset but the `excepted`, with and without an importance matrix.
fn assert_same_presets(source: &Path, excepted: &[&str]) {
    let folder = scratch();
    let imatrix = folder.path().join("imatrix.gguf");
    made_up_imatrix(&Gguf::open(source).unwrap(), |_| 512).write(&imatrix, ImatrixFormat::Gguf).unwrap();
    for preset in stock_presets().into_iter().filter(|preset| !excepted.contains(&preset.as_str())) {
        assert_same_types(source, &[], &preset);
        assert_same_types(source, &["--imatrix", imatrix.to_str().unwrap()], &preset);
    }
}

#[test]
fn each_flag_gives_the_stock_types() {
    let folder = scratch();
    let untied = folder.path().join("untied.gguf");
    Llama { layers: 17, feed_forward: 256, ..Llama::default() }.build().save(&untied, &Sharding::default()).unwrap();
    for source in [untied, f16(GPT2)] {
        for flags in [
            "--pure",
            "--leave-output-tensor",
            "--output-tensor-type q5_0",
            "--token-embedding-type q8_0",
            "--output-tensor-type q5_0 --token-embedding-type q8_0",
            r"--tensor-type blk\.[13]\.(attn_v|attn_qkv|ffn_down)=q8_0 --tensor-type ffn_=q3_k",
            "--prune-layers 1,4",
            "--override-kv general.name=str:Other",
        ] {
            for preset in ["Q4_K_M", "Q3_K_M"] {
                assert_same_types(&source, &flags.split(' ').collect::<Vec<_>>(), preset);
            }
        }
    }
}

/// A copy of `model` in which each matrix has rows that suit every type. Neither tool holds shapes against settings.
fn with_long_rows(model: &Gguf) -> MemoryModel {
    let mut copy = MemoryModel::default();
    copy.metadata = model.metadata().clone();
    for tensor in model.tensors() {
        let mut shape = tensor.shape().to_vec();
        if shape.len() > 1 && shape[0] > 1 {
            shape[0] = 256;
        }
        let info = TensorInfo::new(tensor.name(), &shape, tensor.ty()).unwrap();
        copy.push(info.clone(), vec![0; info.byte_len() as usize]).unwrap();
    }
    copy
}

#[test]
fn every_family_gets_the_stock_types() {
    let folder = scratch();
    for fixture in fixtures() {
        let source = folder.path().join(format!("{}.gguf", fixture.name));
        with_long_rows(&Gguf::open(&fixture.model).unwrap()).save(&source, &Sharding::default()).unwrap();
        for preset in ["Q4_K_M", "Q3_K_L", "Q2_K", "IQ4_XS", "IQ2_M", "MXFP4_MOE"] {
            assert_same_types(&source, &["--allow-requantize"], preset);
        }
    }
}

#[test]
fn real_models_get_the_stock_types() {
    assert_same_presets(&f16(GPT2), &[]);
    // llama-quantize has no fallback for Q1_0, and fails on these rows.
    assert_same_presets(&f16(SMOLLM2), &["Q1_0"]);
}

#[test]
fn every_preset_gives_the_same_perplexity_in_llama_cpp() {
    let folder = scratch();
    let [source, imatrix, text, output] =
        ["source.gguf", "imatrix.gguf", "text", "out.gguf"].map(|name| folder.path().join(name));
    std::fs::write(&text, std::fs::read_to_string(wikitext()).unwrap().chars().take(4000).collect::<String>()).unwrap();
    // Only experts get MXFP4.
    for (experts, presets) in [(0, stock_presets()), (4, vec!["MXFP4_MOE".into()])] {
        let model = Llama { experts, ..Llama::default() }.build();
        model.save(&source, &Sharding::default()).unwrap();
        made_up_imatrix(&model, |_| 512).write(&imatrix, ImatrixFormat::Gguf).unwrap();
        for preset in presets {
            run(ggufkit("quantize --imatrix").args([&imatrix, &source, &output]).arg(&preset));
            let [mut ours, mut theirs] = [ggufkit, llama].map(|tool| tool("perplexity -t 1 -c 128 --chunks 2 -f"));
            let score = |command: &mut std::process::Command| {
                number_after(
                    &run_whole(command.arg(&text).arg("-m").arg(&output), "Final estimate"),
                    "Final estimate: PPL =",
                )
            };
            assert_near(&preset, score(&mut ours), score(&mut theirs), 0.01);
        }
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
        assert_same_presets(&path, &[]);
    }
}

/// One preset for each type.
#[test]
fn no_type_diverges_more_than_the_stock_one() {
    let presets = ["Q8_0", "Q6_K", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_S", "Q4_1", "Q4_0", "Q3_K_S", "Q2_K"];
    assert_no_worse(&presets, None, "-c 256 --chunks 1");
}

/// llama-quantize's grid searches take minutes, so a few presets stand for all.
#[test]
fn nor_with_the_same_importance_matrix() {
    let folder = scratch();
    assert_no_worse(&["Q4_K_M", "IQ2_XXS"], Some(&gpt2_imatrix(folder.path(), 4)), "-c 256 --chunks 1");
}

#[test]
#[ignore = "slow; run with --ignored"]
fn nor_with_more_presets_on_more_text() {
    // Floats involve no search, and the rest need an importance matrix or a model trained for them.
    let (all, folder) = (presets(), scratch());
    let plain =
        all.iter().map(String::as_str).filter(|name| name.starts_with('Q') && !["Q2_K_S", "Q1_0"].contains(name));
    assert_no_worse(&Vec::from_iter(plain), None, "--chunks 2");
    let imatrix = gpt2_imatrix(folder.path(), 8);
    assert_no_worse(&["Q4_K_M", "Q2_K_S", "IQ4_XS", "IQ3_S", "IQ2_XXS"], Some(&imatrix), "--chunks 2");
}

/// Its chunks lie beyond those that are scored.
fn gpt2_imatrix(folder: &Path, chunks: usize) -> PathBuf {
    let path = folder.join("imatrix.gguf");
    let mut collect = ggufkit(&format!("imatrix --from-chunk 100 --chunks {chunks} --no-ppl -f"));
    run(collect.arg(wikitext()).arg("-m").arg(f16(GPT2)).arg("-o").arg(&path));
    path
}

/// `scored` has the flags that say how much text is scored.
fn assert_no_worse(presets: &[&str], imatrix: Option<&Path>, scored: &str) {
    let (folder, reference) = (scratch(), f16(GPT2));
    let files = presets.iter().flat_map(|preset| quantize_with_both(&reference, preset, imatrix, folder.path()));
    let mut verify = ggufkit(&format!("verify --json {scored} -f"));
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
