//! Each family's checkpoint, and the other layouts in which it is found. The executor's tests hold
//! the same fixtures to transformers' logits.

use std::collections::BTreeMap;

use ggufkit_gguf::{Array, Checkpoint, CheckpointOptions, TensorSource, TensorType};
use safetensors::Dtype;
use serde_json::{Value as Json, json};

use crate::metadata::assert_key;
use crate::sample::{Sample, Tensor, assert_warns, data, encode, fixtures};
use crate::tensors::{assert_holds, assert_same_tensors};

fn fixture_names() -> Vec<String> {
    let folders = fixtures().read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let names: Vec<_> = folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert!(names.len() >= ggufkit_gguf::arch::FAMILIES.len());
    names
}

/// A fixture with `changes` made to its config. A null removes a key.
pub fn changed(name: &str, changes: Json) -> Sample {
    let mut sample = Sample::fixture(name);
    let config = sample.config.as_object_mut().unwrap();
    for (key, value) in changes.as_object().unwrap() {
        _ = if value.is_null() { config.remove(key) } else { config.insert(key.clone(), value.clone()) };
    }
    sample
}

#[track_caller]
pub fn assert_converts_as(sample: &Sample, fixture: &str) -> Checkpoint {
    let (model, original) = (sample.save().open(), Sample::fixture(fixture));
    let expected = original.save().open();
    assert_same_tensors(&model, &expected);
    let settings = |model: &Checkpoint| -> BTreeMap<_, _> {
        let own = model.metadata().iter().filter(|(key, _)| !key.starts_with("general."));
        own.map(|(key, value)| (key.to_owned(), value.clone())).collect()
    };
    assert_eq!(settings(&model), settings(&expected), "{fixture}");
    assert_eq!(model.unused_config_keys(), [""; 0], "{fixture}");
    model
}

#[test]
fn every_fixture_converts_without_a_warning_and_reads_alike_in_any_pieces() {
    for name in &fixture_names() {
        let model = Checkpoint::open(&fixtures().join(name), &Default::default()).unwrap();
        let has_tower = model.warnings().iter().any(|warning| warning.contains("only its text model"));
        assert_eq!(model.warnings().len(), usize::from(has_tower), "{name}: {:?}", model.warnings());
        assert!(model.skipped_tensors().iter().all(|tensor| has_tower && tensor.contains("vis")), "{name}");
        for tensor in model.tensors().iter().filter(|tensor| tensor.layer() == Some(0)) {
            assert_holds(&model, tensor.name(), tensor.shape(), tensor.ty(), &data(&model, tensor.name()));
        }
    }
}

#[test]
fn configs_of_transformers_4() {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64,
    });
    let long = json!({"type": "su", "long_factor": [1.5, 2, 3, 5, 8, 12], "short_factor": [1, 1, 1.1, 1.2, 1.3, 1.4]});
    let yarn = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 128, "beta_fast": 32});
    let gemma = json!({
        "rope_theta": 5000, "rope_local_base_freq": 500, "rope_scaling": {"rope_type": "linear", "factor": 4},
        "layer_types": null, "sliding_window_pattern": 2, "tie_word_embeddings": null,
    });
    for (name, mut changes) in [
        ("llama3", json!({"rope_theta": 500, "rope_scaling": llama3})),
        ("phi3", json!({"rope_theta": 500, "partial_rotary_factor": 0.75, "rope_scaling": long})),
        ("gpt-oss", json!({"rope_theta": 500, "rope_scaling": yarn, "layer_types": null, "experts_per_token": 2})),
        ("gptneox", json!({"rotary_emb_base": 500, "rotary_pct": 0.5})),
        ("qwen2", json!({"rope_theta": 500, "sliding_window": 8, "layer_types": null})),
        ("gemma3", gemma),
        ("smollm3", json!({"rope_theta": 500, "max_window_layers": 28, "pretraining_tp": 2})),
        (
            "smollm3",
            json!({"rope_theta": 500, "no_rope_layers": null, "layer_types": null, "tie_word_embeddings": null}),
        ),
        (
            "smollm3",
            json!({"rope_theta": 500, "no_rope_layer_interval": 2, "use_sliding_window": true, "sliding_window": 8}),
        ),
    ] {
        changes["rope_parameters"] = Json::Null;
        let model = assert_converts_as(&changed(name, changes), name);
        assert!(!model.warnings().iter().any(|warning| warning.contains("results differ")), "{:?}", model.warnings());
    }
}

#[test]
fn keys_that_only_llama_cpp_reads() {
    let open = |name| Checkpoint::open(&fixtures().join(name), &Default::default()).unwrap();
    assert_key(&open("qwen35"), "qwen35.rope.dimension_sections", Array::from(&[3i32, 3, 2, 0][..]));
    assert_key(&open("phi3"), "phi3.attention.sliding_window", 0u32);
}

#[test]
fn experts_may_be_stacked() {
    for (name, block, [gate, up, down]) in [
        ("qwen3moe", "mlp", ["gate_proj", "up_proj", "down_proj"]),
        ("mixtral", "block_sparse_moe", ["w1", "w3", "w2"]),
    ] {
        let mut sample = Sample::fixture(name);
        for layer in 0..2 {
            for (stack, parts, shape) in
                [("gate_up_proj", &[gate, up][..], [4, 64, 64]), ("down_proj", &[down], [4, 64, 32])]
            {
                let names = (0..4).flat_map(|expert| {
                    parts.iter().map(move |part| format!("model.layers.{layer}.{block}.experts.{expert}.{part}.weight"))
                });
                let values = names.flat_map(|name| sample.tensors.remove(&name).expect(&name).values).collect();
                sample.tensors.insert(
                    format!("model.layers.{layer}.mlp.experts.{stack}"),
                    Tensor { shape: shape.into(), values },
                );
            }
        }
        assert_converts_as(&sample, name);
    }
}

#[test]
fn experts_stack_in_numeric_order_and_none_may_be_missing() {
    let mut sample = changed("mixtral", json!({"num_local_experts": 12}));
    let name = |layer, expert, part| format!("model.layers.{layer}.block_sparse_moe.experts.{expert}.{part}.weight");
    for layer in 0..2 {
        sample.add(&format!("model.layers.{layer}.block_sparse_moe.gate.weight"), &[12, 64]);
        for expert in 4..12 {
            for (part, shape) in [("w1", [32, 64]), ("w3", [32, 64]), ("w2", [64, 32])] {
                sample.add(&name(layer, expert, part), &shape);
            }
        }
    }
    let values: Vec<_> = (0..12).flat_map(|expert| sample.tensors[&name(1, expert, "w3")].values.clone()).collect();
    let expected = encode(&values, Dtype::BF16);
    assert_holds(&sample.save().open(), "blk.1.ffn_up_exps.weight", &[64, 32, 12], TensorType::BF16, &expected);
    sample.tensors.remove(&name(1, 7, "w3"));
    sample.save().assert_refused("expert 7 is missing");
}

#[test]
fn a_multimodal_checkpoint_gives_its_text_model() {
    for (name, class, root, tower) in [
        ("gemma3", "Gemma3ForConditionalGeneration", "language_model.model.", "vision_tower.patch.weight"),
        ("qwen35", "Qwen3_5ForConditionalGeneration", "model.language_model.", "model.visual.patch.weight"),
    ] {
        let mut sample = Sample::fixture(name);
        sample.config = json!({"architectures": [class], "text_config": sample.config, "vision_config": {"depth": 1}});
        let tensors = std::mem::take(&mut sample.tensors).into_iter();
        sample.tensors = tensors
            .map(|(name, tensor)| (name.replace("language_model.", "").replacen("model.", root, 1), tensor))
            .collect();
        sample.add(tower, &[2, 2, 2, 2, 2]);
        let model = assert_converts_as(&sample, name);
        assert_warns(&model, "only its text model");
        assert_eq!(model.skipped_tensors(), [tower]);
    }
}

#[test]
fn unused_keys_are_named_and_count_only_if_transformers_follows_them() {
    let rope = json!({"rope_type": "yarn", "factor": 2, "extrapolation_factor": 0.7});
    let extra = json!({"rope_parameters": rope, "full_attn_mod": 4, "attention_dropout": 0.1, "use_mup": false});
    let mut sample = changed("qwen2", extra);
    let model = sample.save().open();
    assert_eq!(model.unused_config_keys(), [""; 0]);
    assert_warns(&model, "full_attn_mod, rope_parameters.extrapolation_factor");

    sample.config["per_layer_config"] = json!({"1": {"sliding_window": 4}});
    assert_eq!(sample.save().open().unused_config_keys(), ["per_layer_config"]);
}

#[test]
fn what_runtimes_do_differently_is_a_warning() {
    for (name, changes, expected) in [
        ("gptneox", json!({"hidden_act": "gelu"}), "exact GELU"),
        ("qwen3moe", json!({"norm_topk_prob": null}), "always renormalise"),
        ("gpt-oss", json!({"rope_parameters": null}), "round the ramp's ends"),
        ("qwen3", json!({"rope_scaling": {"type": "yarn", "factor": 2, "beta_slow": 2}}), "beta_slow to 2"),
        ("phi3", json!({"sliding_window": 100}), "beyond 100 tokens"),
        ("olmoe", json!({"norm_topk_prob": true}), "never renormalise"),
        ("glm-dsa", json!({"index_topk": 100}), "beyond 100 tokens"),
        ("deepseek2", json!({"topk_method": "group_limited_greedy", "n_group": 2}), "by its best two"),
        ("nemotron_h", json!({"time_step_limit": [0.1, 100]}), "time_step_limit"),
    ] {
        assert_warns(&changed(name, changes).save().open(), expected);
    }
}

#[test]
fn what_gguf_cannot_express_is_refused() {
    for (name, changes, expected) in [
        ("gemma3", json!({"query_pre_attn_scalar": 64}), "GGUF runtimes use 32"),
        (
            "gemma3",
            json!({"layer_types": ["sliding_attention", "full_attention", "full_attention"]}),
            "regular interval",
        ),
        ("qwen3moe", json!({"mlp_only_layers": [0]}), "mlp_only_layers is [0]"),
        ("qwen35", json!({"linear_num_key_heads": 4}), "6 value heads between 4 key heads"),
        ("qwen35", json!({"output_gate_type": "sigmoid"}), "output_gate_type"),
        ("gpt-oss", json!({"swiglu_limit": 5}), "swiglu_limit is 5"),
        ("qwen2", json!({"rope_scaling": {"rope_type": "llama3"}}), "only with linear or yarn"),
        ("phi3", json!({"rope_scaling": {"type": "longrope", "long_factor": [1]}}), "long_factor must be 6 numbers"),
        ("smollm3", json!({"no_rope_layers": [1, 1, 1, 1, 1]}), "otherwise for layer 3"),
        ("smollm3", json!({"no_rope_layers": null, "no_rope_layer_interval": 2}), "otherwise for layer 1"),
        ("smollm3", json!({"layer_types": null, "use_sliding_window": true, "sliding_window": 8}), "has no window"),
        ("smollm3", json!({"layer_types": vec!["sliding_attention"; 5], "sliding_window": 8}), "has no window"),
        ("smollm3", json!({"attention_bias": true}), "attention_bias is true"),
        ("smollm3", json!({"mlp_bias": true}), "mlp_bias is true"),
        ("gemma2", json!({"query_pre_attn_scalar": 64}), "GGUF runtimes use 16"),
        ("gemma4", json!({"per_layer_config": {"0": {"head_dim": 32}}}), "per_layer_config changes more"),
        ("gemma4", json!({"num_kv_shared_layers": 3}), "shared_kv_layers"),
        ("command-r", json!({"use_qk_norm": true}), "use_qk_norm is true in a model of 1 layers"),
        ("exaone4", json!({"sliding_window": 12}), "a sliding window and 1 layers"),
        ("llama4", json!({"attention_chunk_size": 4096}), "attention_chunk_size is 4096"),
        ("deepseek3", json!({"rope_interleave": false}), "rope_interleave is false"),
        ("deepseek3", json!({"v_head_dim": 8}), "where 40 for each of 4 heads"),
        ("glm-dsa", json!({"mlp_layer_types": ["sparse", "dense"]}), "a dense layer after one with experts"),
        ("qwen3vl", json!({"vision_config": {"deepstack_visual_indexes": [0, 1]}}), "n_deepstack_layers must be below"),
        ("lfm2", json!({"layer_types": ["conv"]}), "1 entries for 2 layers"),
        ("nemotron_h", json!({"layers_block_type": ["mamba", "rwkv", "mlp"]}), "of the kind rwkv"),
        ("laguna", json!({"layer_types": ["sliding_attention", "full_attention"]}), "regular interval"),
        ("deepseek4", json!({"hc_mult": 2}), "hyper_connection.count must be 4"),
        ("smollm3", json!({"rope_scaling": {"rope_type": "llama3"}}), "only with linear or yarn"),
    ] {
        changed(name, changes).save().assert_refused(expected);
    }
}

#[test]
fn a_name_does_not_promise_tokens_that_the_model_lacks() {
    let mut options = CheckpointOptions::default();
    options.name = Some("Phi-3-tuned-phi3".into());
    assert_key(&Checkpoint::open(&fixtures().join("phi3"), &options).unwrap(), "general.name", "Phi 3-tuned-phi 3");
}

/// The stack is larger than the windows that reading works in.
#[test]
fn float_gpt_oss_experts_are_transposed_and_parted() {
    const INNER: usize = 4200;
    let mut sample =
        changed("gpt-oss", json!({"intermediate_size": INNER, "num_hidden_layers": 1, "layer_types": null}));
    sample.tensors.retain(|name, _| !name.contains("layers.1."));
    let name = |part| format!("model.layers.0.mlp.experts.{part}");
    sample.add(&name("gate_up_proj"), &[4, 64, 2 * INNER]);
    sample.add(&name("gate_up_proj_bias"), &[4, 2 * INNER]);
    sample.add(&name("down_proj"), &[4, INNER, 64]);
    let stored = &sample.tensors[&name("gate_up_proj")].values;
    let value = |index: usize| {
        let (expert, row, column) = (index / 64 / INNER, index / 64 % INNER, index % 64);
        stored[(expert * 64 + column) * 2 * INNER + 2 * row + 1]
    };
    let expected = encode(&(0..4 * INNER * 64).map(value).collect::<Vec<_>>(), Dtype::BF16);
    assert!(data(&sample.save().open(), "blk.0.ffn_up_exps.weight") == expected);
}

/// Qwen3.5 as mlx-lm saves it. The norms get values to which one can be added exactly.
fn saved_by_mlx() -> [Sample; 2] {
    let mut original = Sample::fixture("qwen35");
    let mut saved = Sample::fixture("qwen35");
    for (name, tensor) in &mut saved.tensors {
        if name.ends_with("conv1d.weight") {
            tensor.shape.swap(1, 2);
        } else if name.ends_with("norm.weight") && !name.contains("linear_attn") {
            original.add(name, &tensor.shape);
            tensor.values = original.tensors[name].values.iter().map(|value| value + 1.0).collect();
        }
    }
    [original, saved]
}

#[test]
fn what_mlx_changed_in_qwen35_is_undone() {
    let [original, saved] = saved_by_mlx();
    let model = saved.save().open();
    assert_same_tensors(&model, &original.save().open());
    assert_warns(&model, "MLX's layout");
}

#[test]
fn a_kernel_of_the_right_size_and_another_shape_is_refused() {
    let mut sample = Sample::fixture("qwen35");
    let kernel = sample.tensors.iter_mut().find(|(name, _)| name.ends_with("conv1d.weight")).unwrap().1;
    kernel.shape.swap(0, 1);
    sample.save().assert_refused("conv1d");
}

#[test]
fn wrappers_may_repeat_in_names() {
    let mut sample = Sample::fixture("qwen35");
    let wrapped = "model.language_model.language_model.language_model.";
    let tensors = std::mem::take(&mut sample.tensors).into_iter();
    sample.tensors = tensors
        .map(|(name, tensor)| (name.replace("language_model.", "").replacen("model.", wrapped, 1), tensor))
        .collect();
    assert_converts_as(&sample, "qwen35");
}

/// The fixture `qwen2-yarn` holds `mscale` to transformers' logits.
#[test]
fn vllms_attn_factor_is_recorded() {
    let rope = json!({"rope_type": "yarn", "factor": 4, "attn_factor": 0.875});
    let sample = changed("qwen2", json!({"rope_parameters": rope}));
    let model = sample.save().open();
    assert_key(&model, "qwen2.rope.scaling.attn_factor", 0.875f32);
    assert_eq!(model.warnings(), [""; 0]);
}
