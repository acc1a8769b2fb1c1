//! Headers that the recorded models do not cover.

use ggufkit_exec::plan::{Allocator, Machine, MemoryPlan, Settings, Shape, Verdict, predict};
use ggufkit_gguf::{Array, Metadata, TensorInfo, TensorType, Value};

use crate::headers::header;

fn gpu() -> Machine {
    let mut machine = Machine::new(Some(1 << 32), vec![Some(1 << 30)]);
    machine.max_buffer = Some(1 << 29);
    machine
}

/// Four layers of width 256, with four heads unless `settings` say otherwise.
fn made_up(architecture: &str, settings: &[(&str, Value)], part: &str) -> Result<MemoryPlan, String> {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", architecture);
    let usual =
        [("block_count", 4u32), ("embedding_length", 256), ("context_length", 8192), ("attention.head_count", 4)];
    for (key, value) in usual.map(|(key, value)| (key, value.into())).iter().chain(settings) {
        metadata.set(format!("{architecture}.{key}"), value.clone());
    }
    let tensor = |layer| TensorInfo::new(format!("blk.{layer}.{part}.weight"), &[256, 256], TensorType::F16).unwrap();
    let shape = Shape::read(&metadata, &[0, 1, 2, 3].map(tensor)).map_err(|error| error.to_string())?;
    Ok(predict(&shape, &Settings::new(8192), &gpu(), Allocator::Blocks).unwrap())
}

#[test]
fn a_window_applies_only_where_the_header_or_the_architecture_says() {
    // 256 keys and 256 values of two bytes; the window of 200 and a batch of 512 round up to 768 cells.
    let (full, sliding) = (8192 * 1024, 768 * 1024);
    let window = ("attention.sliding_window", Value::from(200u32));
    let pattern = |value: Value| [window.clone(), ("attention.sliding_window_pattern", value)];
    let caches = |architecture, settings: &[_]| made_up(architecture, settings, "attn_q").unwrap().layer_caches;
    assert_eq!(caches("novel", &pattern(2u32.into())), [sliding, full, sliding, full]);
    assert_eq!(caches("novel", &pattern(Array::from(&[0, 1, 1, 0][..]).into())), [full, sliding, sliding, full]);
    assert_eq!(caches("cohere2", std::slice::from_ref(&window)), [sliding, sliding, sliding, full]);
    let fixed = (4096 + 512) * 1024;
    assert_eq!(caches("smallthinker", std::slice::from_ref(&window)), [full, fixed, fixed, fixed]);

    let unplaced = made_up("novel", &[window], "attn_q").unwrap();
    assert_eq!(unplaced.layer_caches, [full; 4]);
    assert!(unplaced.approximations.iter().any(|reason| reason.contains("which layers")));
}

#[test]
fn recurrent_models_and_encoders_have_no_growing_cache() {
    let counts = |pairs: &[(&'static str, u32)]| pairs.iter().map(|&(key, n)| (key, n.into())).collect::<Vec<_>>();
    let mamba = [("attention.head_count", 0), ("ssm.conv_kernel", 4), ("ssm.inner_size", 512), ("ssm.state_size", 16)];
    let sum = made_up("mamba", &counts(&mamba), "ssm_in").unwrap().sum();
    assert_eq!((sum.cache, sum.state), (0, 4 * (3 * 512 + 16 * 512) * 4));
    let sum = made_up("rwkv7", &counts(&[("wkv.head_size", 64)]), "time_mix_key").unwrap().sum();
    assert_eq!((sum.cache, sum.state), (0, 4 * (2 * 256 + 4 * 64 * 64) * 4));
    assert_eq!(made_up("bert", &[("attention.causal", false.into())], "attn_q").unwrap().layer_caches, [0; 4]);
}

#[test]
fn a_bad_setting_is_named() {
    for (key, value, problem) in [
        ("block_count", Value::from(0u32), "must be above zero"),
        ("block_count", 5000u32.into(), "is above the limit"),
        ("embedding_length", "wide".into(), "must be an integer"),
        ("attention.head_count", 0u32.into(), "is missing or zero"),
        ("attention.head_count_kv", Array::from(&[1, 1][..]).into(), "has 2 values for 4 layers"),
        ("attention.key_length", u64::MAX.into(), "must be an integer"),
    ] {
        let error = made_up("novel", &[(key, value)], "attn_q").unwrap_err();
        assert!(error.contains(&format!("novel.{key} {problem}")), "{error}");
    }
}

#[test]
fn absurd_sizes_do_not_overflow_into_fitting() {
    for model in ["gpt-oss-120b", "qwen3.5-35b-a3b", "deepseek-v2-lite", "gpt2"] {
        let (mut metadata, mut tensors) = header(model);
        tensors.retain(|tensor| tensor.layer().is_none_or(|layer| layer < 4));
        let counts = metadata.iter().filter(|(_, value)| value.as_u64().is_some()).map(|(key, _)| key.to_string());
        for key in counts.collect::<Vec<_>>() {
            let is_structural = ["block_count", "interval"].iter().any(|end| key.ends_with(end));
            metadata.set(
                &key,
                if key.ends_with("predict_layers") {
                    0
                } else if is_structural {
                    4
                } else {
                    u32::MAX
                },
            );
        }
        let shape = Shape::read(&metadata, &tensors).unwrap();
        for flash_attention in [true, false] {
            let mut settings = Settings::new(u64::MAX);
            (settings.batch, settings.flash_attention) = (u64::MAX, flash_attention);
            let engine = |settings: &Settings| predict(&shape, settings, &gpu(), Allocator::Blocks);
            let verdict = Verdict::reach(&shape, &settings, &gpu(), engine).unwrap();
            assert!(verdict.problem.is_some() && verdict.max_context == 0 && verdict.remedies.is_empty(), "{model}");
        }
    }
}
