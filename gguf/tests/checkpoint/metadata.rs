//! The keys that a checkpoint presents, with the types that llama.cpp requires.

use ggufkit_gguf::{Array, Checkpoint, CheckpointOptions, TensorSource, Value};
use serde_json::json;

use crate::sample::{Sample, assert_warns};

#[track_caller]
pub fn assert_key(model: &Checkpoint, key: &str, expected: impl Into<Value>) {
    assert_eq!(model.metadata().get(key), Some(&expected.into()), "{key}");
}

#[test]
fn llama_settings() {
    let model = Sample::llama().save().open();
    assert_key(&model, "general.architecture", "llama");
    for (key, count) in [
        ("block_count", 1u32),
        ("context_length", 32),
        ("embedding_length", 12),
        ("feed_forward_length", 10),
        ("attention.head_count", 4),
        ("attention.head_count_kv", 2),
        ("attention.key_length", 6),
        ("attention.value_length", 6),
        ("rope.dimension_count", 6),
        ("vocab_size", 8),
    ] {
        assert_key(&model, &format!("llama.{key}"), count);
    }
    assert_key(&model, "llama.rope.freq_base", 500f32);
    assert_key(&model, "llama.attention.layer_norm_rms_epsilon", 1e-6f32);
    assert_eq!(model.warnings(), [""; 0]);
}

#[test]
fn gpt2_defaults_to_four_times_its_width() {
    let mut sample = Sample::gpt2(24, 4);
    sample.config["n_inner"] = json!(null);
    let model = sample.save().open();
    assert_key(&model, "gpt2.feed_forward_length", 24u32);
    assert_key(&model, "gpt2.attention.layer_norm_epsilon", 1e-5f32);
}

#[test]
fn linear_rope_scaling_in_either_layout() {
    for (section, kind) in [("rope_scaling", "type"), ("rope_parameters", "rope_type")] {
        let mut sample = Sample::llama();
        sample.config[section] = json!({kind: "linear", "factor": 4, "rope_theta": 7000.0});
        let model = sample.save().open();
        assert_key(&model, "llama.rope.scaling.type", "linear");
        assert_key(&model, "llama.rope.scaling.factor", 4f32);
        assert_key(&model, "llama.rope.freq_base", 7000f32);
    }
}

#[test]
fn mistral_warns_of_its_window() {
    let mut sample = Sample::llama();
    sample.config["architectures"] = json!(["MistralForCausalLM"]);
    sample.config["sliding_window"] = json!(16);
    assert_warns(&sample.save().open(), "differ beyond 16 tokens");
}

#[test]
fn json_may_have_a_byte_order_mark_and_crlf() {
    let sample = Sample::llama();
    let plain = sample.save().open();
    for (name, document) in [("config.json", &sample.config), ("tokenizer.json", &sample.tokenizer)] {
        sample.write(name, format!("\u{feff}{document:#}").replace('\n', "\r\n"));
    }
    assert_eq!(sample.open().metadata(), plain.metadata());
}

#[test]
fn tokens_are_typed_and_padded_to_the_embedding() {
    let model = Sample::llama().save().open();
    let tokens = ["a", "b", "ab", "<s>", "<|im_end|>", "[PAD5]", "<tool>", "[PAD7]"];
    assert_key(&model, "tokenizer.ggml.model", "gpt2");
    assert_key(&model, "tokenizer.ggml.tokens", Array::of_strings(tokens));
    assert_key(&model, "tokenizer.ggml.token_type", Array::from(&[1i32, 1, 1, 3, 3, 5, 4, 5][..]));
    assert_key(&model, "tokenizer.ggml.add_bos_token", false);
}

#[test]
fn merges_in_either_format() {
    for merges in [json!(["a b", "ab Ġa"]), json!([["a", "b"], ["ab", " a"]])] {
        let mut sample = Sample::llama();
        sample.tokenizer["model"]["merges"] = merges;
        assert_key(&sample.save().open(), "tokenizer.ggml.merges", Array::of_strings(["a b", "ab Ġa"]));
    }
}

#[test]
fn the_pre_tokenizer_follows_from_the_structure() {
    let pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": use_regex});
    for (steps, ignore_merges, expected) in [
        (json!([bytes(true)]), false, "gpt-2"),
        (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), false, "smollm"),
        (json!([split, bytes(false)]), true, "llama-bpe"),
        (json!([split, bytes(false)]), false, "dbrx"),
    ] {
        let mut sample = Sample::llama();
        sample.tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
        sample.tokenizer["model"]["ignore_merges"] = json!(ignore_merges);
        assert_key(&sample.save().open(), "tokenizer.ggml.pre", expected);
    }
}

#[test]
fn options_name_the_model_and_an_unknown_pre_tokenizer() {
    let mut sample = Sample::llama();
    sample.tokenizer["pre_tokenizer"]["add_prefix_space"] = json!(true);
    sample.save().assert_refused("--tokenizer-pre");
    let mut options = CheckpointOptions::default();
    (options.name, options.tokenizer_pre) = (Some("owner/Tiny-1".into()), Some("olmo".into()));
    let model = Checkpoint::open(sample.folder(), &options).unwrap();
    assert_key(&model, "tokenizer.ggml.pre", "olmo");
    assert_key(&model, "general.name", "Tiny-1");
    assert_key(&model, "general.organization", "owner");
    // Matrices of 1,416 values, and vectors of 72.
    assert_key(&model, "general.size_label", "1.5K");
}

#[test]
fn differing_end_tokens_become_eos_and_end_of_turn() {
    let mut sample = Sample::llama();
    sample.config["pad_token_id"] = json!(99);
    sample.write("tokenizer_config.json", json!({"eos_token": {"content": "<s>"}}));
    sample.write("generation_config.json", json!({"eos_token_id": [6, 3]}));
    let model = sample.save().open();
    assert_key(&model, "tokenizer.ggml.eos_token_id", 3u32);
    assert_key(&model, "tokenizer.ggml.eot_token_id", 6u32);
    assert_eq!(model.metadata().get("tokenizer.ggml.padding_token_id"), None);
    assert_warns(&model, "pad token 99");
}

#[test]
fn a_terminator_that_does_not_stop_is_recorded_with_a_warning() {
    let mut sample = Sample::llama();
    sample.config["eos_token_id"] = json!(3);
    sample.write("chat_template.jinja", "{{ text }}<|im_end|>");
    let model = sample.save().open();
    assert_key(&model, "tokenizer.ggml.eot_token_id", 4u32);
    assert_warns(&model, "<|im_end|>");
}

#[test]
fn the_post_processor_adds_bos_unless_the_config_objects() {
    let mut sample = Sample::llama();
    let frame =
        json!({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]});
    sample.tokenizer["post_processor"] = json!({"type": "Sequence", "processors": [{"type": "ByteLevel"}, frame]});
    let model = sample.save().open();
    assert_key(&model, "tokenizer.ggml.bos_token_id", 3u32);
    assert_key(&model, "tokenizer.ggml.add_bos_token", true);
    assert_key(&model, "tokenizer.ggml.add_eos_token", false);
    sample.write("tokenizer_config.json", json!({"bos_token": "<s>", "add_bos_token": false}));
    assert_key(&sample.open(), "tokenizer.ggml.add_bos_token", false);
}

#[test]
fn chat_templates_from_a_string_a_list_or_a_file() {
    let sample = Sample::llama();
    sample.save().write("tokenizer_config.json", json!({"chat_template": "one"}));
    assert_key(&sample.open(), "tokenizer.chat_template", "one");

    let list = json!([{"name": "default", "template": "two"}, {"name": "tool use", "template": "three"}]);
    sample.write("tokenizer_config.json", json!({"chat_template": list}));
    let model = sample.open();
    assert_key(&model, "tokenizer.chat_template", "two");
    assert_key(&model, "tokenizer.chat_template.tool_use", "three");
    assert_key(&model, "tokenizer.chat_templates", Array::of_strings(["tool_use"]));

    sample.write("chat_template.jinja", "four\n");
    assert_key(&sample.open(), "tokenizer.chat_template", "four\n");
}

#[test]
fn the_model_card() {
    let sample = Sample::llama();
    let card = "---\nlicense: mit\nlanguage: [en, no]\ntags:\n- tiny\npipeline_tag: text-generation\n\
                base_model: owner/base\ndatasets: [owner/data, c4]\n---\n# Title\nlicense: other\n";
    sample.save().write("README.md", card.replace('\n', "\r\n"));
    let model = sample.open();
    assert_key(&model, "general.license", "mit");
    assert_key(&model, "general.languages", Array::of_strings(["en", "no"]));
    assert_key(&model, "general.tags", Array::of_strings(["tiny", "text-generation"]));
    assert_key(&model, "general.base_model.count", 1u32);
    assert_key(&model, "general.base_model.0.repo_url", "https://huggingface.co/owner/base");
    assert_key(&model, "general.dataset.count", 2u32);
    assert_key(&model, "general.dataset.1.name", "c4");
}

#[test]
fn a_broken_model_card_is_only_a_warning() {
    for yaml in ["tags: [a".to_owned(), "a: &a [x]\nb: [*a, *a]".into(), "- ".repeat(100_000)] {
        let sample = Sample::llama();
        sample.save().write("README.md", format!("---\n{yaml}\n---\n"));
        assert_warns(&sample.open(), "README.md is ignored");
    }
}

#[test]
fn an_added_control_token_that_ends_turns_is_recorded() {
    let mut sample = Sample::llama();
    sample.config["eos_token_id"] = json!(3);
    sample.tokenizer["added_tokens"][2] = json!({"id": 6, "content": "<done>", "special": true});
    sample
        .write("chat_template.jinja", "{% for m in messages %}{{ m.role + ': ' + m.content + '<done>' }}{% endfor %}");
    let model = sample.save().open();
    assert_key(&model, "tokenizer.ggml.eot_token_id", 6u32);
    assert_warns(&model, "<done>");
}

#[test]
fn the_authors_sampling_settings_are_recorded() {
    let sample = Sample::llama();
    sample.write("generation_config.json", json!({"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": "low"}));
    let model = sample.save().open();
    assert_key(&model, "general.sampling.temp", 0.6f32);
    assert_key(&model, "general.sampling.top_k", 20i32);
    assert_key(&model, "general.sampling.top_p", 0.95f32);
    assert_eq!(model.metadata().get("general.sampling.min_p"), None);
    assert_warns(&model, "min_p in generation_config.json");
}
