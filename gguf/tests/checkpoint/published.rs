//! Configs as publishers write them convert as those that transformers 5 saves do.

use serde_json::{Value as Json, json};

use crate::families::{assert_converts_as, changed};
use crate::metadata::assert_key;
use crate::sample::Sample;

/// `changes` to the fixture called `name`, with rope's settings in their old places.
#[track_caller]
fn assert_same_when_published(name: &str, mut changes: Json) {
    changes["rope_parameters"] = Json::Null;
    changes["rope_theta"] = 500.into();
    let sample = changed(name, changes);
    assert_eq!(assert_converts_as(&sample, name).warnings(), [""; 0], "{name}");
}

#[test]
fn layers_may_be_stated_in_other_words() {
    assert_same_when_published("gemma2", json!({"layer_types": null}));
    assert_same_when_published("cohere2", json!({"layer_types": null, "sliding_window_pattern": 2, "rotary_pct": 1.0}));
    assert_same_when_published("lfm2", json!({"layer_types": null, "full_attn_idxs": [1], "block_ff_dim": 80}));
    assert_same_when_published("granitehybrid", json!({"layer_types": ["mamba", "attention"]}));
    let letters = json!({"layers_block_type": null, "hybrid_override_pattern": "M*-", "num_hidden_layers": 3});
    assert_same_when_published("nemotron_h", letters);
    let interval = json!({"layer_types": null, "full_attention_interval": 2, "partial_rotary_factor": 0.5});
    assert_same_when_published("qwen3next", interval);
}

#[test]
fn rope_may_be_stated_in_other_words() {
    assert_same_when_published("minimax-m2", json!({"rotary_dim": 16, "partial_rotary_factor": null}));
    assert_same_when_published("hunyuan-dense", json!({"rope_scaling": {"type": "dynamic", "alpha": 4, "factor": 1}}));
    let yarn =
        json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 128, "mscale": 1, "mscale_all_dim": 1});
    assert_same_when_published(
        "deepseek3",
        json!({"rope_scaling": yarn, "scoring_func": "sigmoid", "topk_method": "noaux_tc"}),
    );
}

#[test]
fn gemma_4_may_state_the_heads_of_its_full_layers_either_way() {
    let heads = json!({"per_layer_config": null, "global_head_dim": 32, "num_global_key_value_heads": 1});
    assert_converts_as(&changed("gemma4-moe", heads), "gemma4-moe");
}

/// Without these keys llama.cpp would assume other values than transformers does.
#[test]
fn what_a_saved_config_leaves_to_its_class_is_stated() {
    let open = |name| Sample::fixture(name).save().open();
    assert_key(&open("deepseek3"), "deepseek2.expert_gating_func", 2u32);
    assert_key(&open("minimax-m2"), "minimax-m2.expert_gating_func", 2u32);
    assert_key(&open("gemma4-moe"), "gemma4.final_logit_softcapping", 0f32);
}

#[test]
fn pythons_infinity_is_read_and_the_same_word_in_a_string_is_left_alone() {
    let sample = changed("nemotron_h", json!({"time_step_limit": [0.0, "LIMIT"], "mlp_hidden_act": "a \" Infinity"}));
    let config = sample.config.to_string().replace("\"LIMIT\"", "Infinity");
    sample.save().write("config.json", &config);
    sample.assert_refused(r#"mlp_hidden_act is "a \" Infinity""#);
    sample.write("config.json", config.replace(r#"a \" Infinity"#, "relu2"));
    assert_eq!(sample.open().warnings(), [""; 0]);
}
