//! Mistral's own format gives the model that its twin for transformers does.

use ggufkit_gguf::{Checkpoint, TensorSource};
use serde_json::{Value as Json, json};

use crate::sample::{Sample, data};

/// Parts of names in transformers, and in Mistral's format.
const NAMES: &[(&str, &str)] = &[
    ("model.", ""),
    ("embed_tokens", "tok_embeddings"),
    ("lm_head", "output"),
    ("input_layernorm", "attention_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn", "attention"),
    ("kv_a_proj_with_mqa", "wkv_a_with_mqa"),
    ("kv_b_proj", "wkv_b"),
    ("q_a_proj", "wq_a"),
    ("q_b_proj", "wq_b"),
    ("_a_layernorm", "_a_norm"),
    ("q_proj", "wq"),
    ("k_proj", "wk"),
    ("v_proj", "wv"),
    ("o_proj", "wo"),
    ("mlp.shared_experts", "shared_experts"),
    ("mlp.experts", "experts"),
    ("mlp.gate.", "gate."),
    ("mlp", "feed_forward"),
    ("block_sparse_moe", "feed_forward"),
    ("gate_proj", "w1"),
    ("up_proj", "w3"),
    ("down_proj", "w2"),
];
const HEAD_SIZE: usize = 16;

/// `sample` under Mistral's names, with `params` beside the sizes that all fixtures share.
fn open_natively(mut sample: Sample, mut params: Json) -> Checkpoint {
    for (name, mut tensor) in std::mem::take(&mut sample.tensors) {
        // transformers' conversion moved the two values of each rotated pair half a head apart.
        if name.contains("q_proj") || name.contains("k_proj") {
            let rows: Vec<_> = tensor.values.chunks(tensor.shape[1]).collect();
            let moved = |row: usize| row / HEAD_SIZE * HEAD_SIZE + row % HEAD_SIZE / 2 + row % 2 * HEAD_SIZE / 2;
            tensor.values = (0..rows.len()).flat_map(|row| rows[moved(row)]).copied().collect();
        }
        sample.tensors.insert(NAMES.iter().fold(name, |name, (from, to)| name.replace(from, to)), tensor);
    }
    let shared = json!({
        "dim": 64, "n_heads": 4, "hidden_dim": 32, "vocab_size": 384, "rope_theta": 500.0, "max_position_embeddings": 512,
        "norm_eps": sample.config["rms_norm_eps"], "n_layers": sample.config["num_hidden_layers"],
        "n_kv_heads": sample.config["num_key_value_heads"], "tied_embeddings": sample.config["tie_word_embeddings"],
    });
    params.as_object_mut().unwrap().extend(shared.as_object().unwrap().clone());
    sample.write("params.json", params);
    sample.write("tokenizer.json", &sample.tokenizer);
    sample.write_weights("consolidated.safetensors", |_| true);
    sample.open()
}

#[track_caller]
fn assert_same_model(model: &Checkpoint, twin: &Checkpoint) {
    let family = twin.metadata().text("general.architecture").unwrap();
    let settings = |model: &Checkpoint| -> Vec<_> {
        let own = model.metadata().iter().filter(|(key, _)| key.starts_with(&*family));
        own.map(|(key, value)| (key.to_owned(), value.clone())).collect()
    };
    assert_eq!(settings(model), settings(twin));
    assert_eq!(model.tensors(), twin.tensors());
    assert!(twin.tensors().iter().all(|tensor| data(model, tensor.name()) == data(twin, tensor.name())));
    assert!(!model.warnings().iter().any(|warning| warning.contains("unused")), "{:?}", model.warnings());
}

fn long_context() -> Json {
    json!({
        "yarn": {"original_max_position_embeddings": 16, "factor": 32, "apply_scale": false, "beta": 32, "alpha": 1},
        "llama_4_scaling": {"original_max_position_embeddings": 16, "beta": 0.3},
    })
}

#[test]
fn ministral_3() {
    let mut params = long_context();
    params["kv_lora_rank"] = Json::Null;
    assert_same_model(&open_natively(Sample::fixture("mistral3"), params), &Sample::fixture("mistral3").save().open());
}

#[test]
fn mixtral() {
    let params = json!({"moe": {"num_experts": 4, "num_experts_per_tok": 2}});
    assert_same_model(&open_natively(Sample::fixture("mixtral"), params), &Sample::fixture("mixtral").save().open());
}

#[test]
fn mistral_4() {
    // Mistral stores experts one by one.
    let apart = || {
        let mut sample = Sample::fixture("mistral4");
        for (stack, parts) in [("gate_up_proj", &["gate_proj", "up_proj"][..]), ("down_proj", &["down_proj"])] {
            let mut tensor = sample.tensors.remove(&format!("model.layers.0.mlp.experts.{stack}")).unwrap();
            let shape = vec![tensor.shape[1] / parts.len(), tensor.shape[2]];
            for (index, values) in std::mem::take(&mut tensor.values).chunks(shape[0] * shape[1]).enumerate() {
                let name =
                    format!("model.layers.0.mlp.experts.{}.{}.weight", index / parts.len(), parts[index % parts.len()]);
                sample.tensors.insert(name, crate::sample::Tensor { shape: shape.clone(), values: values.into() });
            }
        }
        sample
    };
    let mut params = long_context();
    let sizes = json!({
        "q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "v_head_dim": 16,
        "moe": {
            "expert_parallel": 1, "route_every_n": 1, "first_k_dense_replace": 0, "num_experts": 4, "num_experts_per_tok": 2,
            "num_expert_groups": 1, "num_expert_groups_per_tok": 1, "routed_scale": 1.7, "expert_hidden_dim": 32,
            "num_shared_experts": 1,
        },
    });
    params.as_object_mut().unwrap().extend(sizes.as_object().unwrap().clone());
    assert_same_model(&open_natively(apart(), params), &apart().save().open());
}
