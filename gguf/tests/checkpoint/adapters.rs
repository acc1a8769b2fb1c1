//! LoRA adapters, against checkpoints merged by plain loops. The samples' values are small multiples
//! of 1/64, so F32 sums are exact in any order.

use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource};
use safetensors::Dtype;
use serde_json::{Value as Json, json};

use crate::metadata::assert_key;
use crate::sample::{Sample, data};
use crate::tensors::assert_holds;

const QUERY: &str = "model.layers.0.self_attn.q_proj";
const DOWN: &str = "model.layers.0.mlp.down_proj";

fn adapter(mut config: Json) -> Sample {
    for (key, value) in
        [("peft_type", json!("LORA")), ("r", json!(4)), ("lora_alpha", json!(8)), ("use_dora", json!(false))]
    {
        config.as_object_mut().unwrap().entry(key).or_insert(value);
    }
    Sample::new(config)
}

/// Gives `adapter` matrices for `module`, and adds their product to the weight in `merged`.
fn adapt(adapter: &mut Sample, merged: &mut Sample, module: &str, rank: usize, scale: f32) {
    let is_embedding = module.contains("embed");
    let is_transposed = is_embedding || module.contains(".c_");
    let weight = merged.tensors.get_mut(&format!("{}.weight", module.trim_start_matches("transformer."))).unwrap();
    let (outputs, inputs) = (weight.shape[usize::from(is_transposed)], weight.shape[usize::from(!is_transposed)]);
    let ends = if is_embedding { ["lora_embedding_A", "lora_embedding_B"] } else { ["lora_A.weight", "lora_B.weight"] };
    let [a, b] = ends.map(|end| format!("base_model.model.{module}.{end}"));
    adapter.add(&a, &[rank, inputs]);
    adapter.add(&b, &[outputs, rank]);
    let (a, b) = (&adapter.tensors[&a].values, &adapter.tensors[&b].values);
    for (output, input) in (0..outputs).flat_map(|output| (0..inputs).map(move |input| (output, input))) {
        let index = if is_transposed { input * outputs + output } else { output * inputs + input };
        weight.values[index] += scale * (0..rank).map(|k| b[output * rank + k] * a[k * inputs + input]).sum::<f32>();
    }
}

fn merge(base: &Sample, adapter: &Sample) -> Result<Checkpoint, String> {
    adapter.write("adapter_config.json", &adapter.config);
    adapter.write_weights("adapter_model.safetensors", |_| true);
    let mut options = CheckpointOptions::default();
    options.lora = Some(adapter.folder().into());
    Checkpoint::open(base.save().folder(), &options).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_merges(base: &Sample, adapter: &Sample, merged: &Sample) -> Checkpoint {
    let (model, expected) = (merge(base, adapter).unwrap(), merged.save().open());
    assert_eq!(model.tensors(), expected.tensors());
    for tensor in expected.tensors() {
        assert_holds(&model, tensor.name(), tensor.shape(), tensor.ty(), &data(&expected, tensor.name()));
    }
    model
}

#[test]
fn ranks_and_alphas_follow_their_patterns() {
    let patterns =
        json!({"rank_pattern": {r"layers\.\d+\.mlp\.down_proj": 16}, "alpha_pattern": {"proj": 1, "q_proj": 2}});
    for (rslora, [query, down, embedding]) in [(false, [0.5, 0.5, 2.0]), (true, [1.0, 2.0, 4.0])] {
        for dtype in [Dtype::F32, Dtype::BF16] {
            let (mut base, mut merged, mut adapter) = (Sample::llama(), Sample::llama(), adapter(patterns.clone()));
            (base.dtype, merged.dtype, adapter.config["use_rslora"]) = (dtype, dtype, json!(rslora));
            adapt(&mut adapter, &mut merged, QUERY, 4, query);
            adapt(&mut adapter, &mut merged, DOWN, 16, down);
            adapt(&mut adapter, &mut merged, "model.embed_tokens", 4, embedding);
            let model = assert_merges(&base, &adapter, &merged);
            assert!(model.files().contains(&adapter.path("adapter_model.safetensors").as_path()));
        }
    }
}

#[test]
fn gpt2_stores_inputs_first() {
    let (mut merged, mut adapter) = (Sample::gpt2(24, 4), adapter(json!({"fan_in_fan_out": true})));
    adapt(&mut adapter, &mut merged, "transformer.h.0.attn.c_attn", 4, 2.0);
    adapt(&mut adapter, &mut merged, "transformer.h.0.attn.c_proj", 4, 2.0);
    assert_merges(&Sample::gpt2(24, 4), &adapter, &merged);
}

fn tied() -> Sample {
    let mut sample = Sample::llama();
    sample.config["tie_word_embeddings"] = json!(true);
    sample.tensors.remove("lm_head.weight");
    sample
}

#[test]
fn a_replaced_head_is_no_longer_tied() {
    let (mut merged, mut adapter) = (Sample::llama(), adapter(json!({"modules_to_save": ["lm_head", "norm"]})));
    adapt(&mut adapter, &mut merged, DOWN, 4, 2.0);
    for (name, shape) in [("lm_head.weight", &[8, 12][..]), ("model.norm.weight", &[12])] {
        adapter.add(&format!("base_model.model.{name}"), shape);
        merged.tensors.insert(name.into(), adapter.tensors[&format!("base_model.model.{name}")].clone());
    }
    assert_merges(&tied(), &adapter, &merged);
}

#[test]
fn an_adapted_embedding_stays_tied_only_on_request() {
    for stays_tied in [false, true] {
        let (mut merged, mut adapter) = (tied(), adapter(json!({"ensure_weight_tying": stays_tied})));
        if !stays_tied {
            merged.tensors.insert("lm_head.weight".into(), merged.tensors["model.embed_tokens.weight"].clone());
        }
        adapt(&mut adapter, &mut merged, "model.embed_tokens", 4, 2.0);
        assert_merges(&tied(), &adapter, &merged);
    }
}

#[test]
fn new_tokens_come_with_the_adapters_tokenizer() {
    let mut adapter = adapter(json!({}));
    adapter.add("base_model.model.model.embed_tokens.base_layer.weight", &[9, 12]);
    adapter.add("base_model.model.lm_head.weight", &[9, 12]);
    adapter.tokenizer["added_tokens"][2] = json!({"id": 8, "content": "<new>", "special": true});
    adapter.write("tokenizer.json", &adapter.tokenizer);
    let model = merge(&Sample::llama(), &adapter).unwrap();
    assert_key(&model, "llama.vocab_size", 9u32);
    let tokens = ["a", "b", "ab", "<s>", "<|im_end|>", "[PAD5]", "[PAD6]", "[PAD7]", "<new>"];
    assert_key(&model, "tokenizer.ggml.tokens", ggufkit_gguf::Array::of_strings(tokens));
}

/// The norms are not exact in F32, so values are compared within a tolerance.
#[test]
fn dora_gives_each_output_its_length() {
    let cases = [
        (Sample::llama as fn() -> Sample, DOWN, "blk.0.ffn_down.weight", false),
        (Sample::llama, "model.embed_tokens", "token_embd.weight", true),
        (|| Sample::gpt2(24, 4), "transformer.h.0.attn.c_attn", "blk.0.attn_qkv.weight", true),
    ];
    for (sample, module, name, is_transposed) in cases {
        let mut merged = sample();
        let mut adapter = adapter(json!({"use_dora": true}));
        adapt(&mut adapter, &mut merged, module, 4, 2.0);
        let weight = merged.tensors.get_mut(&format!("{}.weight", module.trim_start_matches("transformer."))).unwrap();
        let magnitudes = format!("base_model.model.{module}.lora_magnitude_vector");
        adapter.add(&magnitudes, &[weight.shape[usize::from(is_transposed)]]);
        let columns = weight.shape[1];
        for (output, length) in adapter.tensors[&magnitudes].values.iter().enumerate() {
            let is_own = |index: &usize| output == if is_transposed { index % columns } else { index / columns };
            let own: Vec<_> = (0..weight.values.len()).filter(is_own).collect();
            let norm = own.iter().map(|&index| weight.values[index].powi(2)).sum::<f32>().sqrt();
            own.iter().for_each(|&index| weight.values[index] *= length / norm);
        }
        let [found, expected] = [merge(&sample(), &adapter).unwrap(), merged.save().open()].map(|it| data(&it, name));
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.as_chunks().0.iter().zip(expected.as_chunks().0) {
            let [found, expected] = [*found, *expected].map(f32::from_le_bytes);
            assert!((found - expected).abs() <= 1e-5 * expected.abs(), "{name}: {found} against {expected}");
        }
    }
}

#[test]
fn a_sum_beyond_f16_is_an_error() {
    let (mut base, mut adapter) = (Sample::llama(), adapter(json!({"lora_alpha": 1e7})));
    base.dtype = Dtype::F16;
    adapt(&mut adapter, &mut Sample::llama(), DOWN, 4, 0.0);
    let model = merge(&base, &adapter).unwrap();
    let error = model.load(model.find("blk.0.ffn_down.weight").unwrap()).unwrap_err().to_string();
    assert!(error.contains(DOWN) && error.contains("F16 cannot hold"), "{error}");
}

#[test]
fn adapters_that_cannot_be_merged() {
    for (config, extra, expected) in [
        (json!({"use_dora": true}), None, "DoRA"),
        (json!({"peft_type": "IA3"}), None, "peft_type is IA3"),
        (json!({"init_lora_weights": "pissa_niter_4"}), None, "changed base weights"),
        (json!({"r": 8}), None, "for another model?"),
        (json!({"rank_pattern": {"(": 4}}), None, "invalid pattern"),
        (json!({}), Some("model.layers.0.mlp.up_proj.lora_A.weight"), "needs one lora_A and one lora_B"),
        (json!({}), Some("model.layers.5.mlp.up_proj.lora_A.weight"), "needs one lora_A and one lora_B"),
        (json!({}), Some("score.weight"), "neither a LoRA matrix nor"),
        (json!({}), Some("model.norm.weight"), "the model's has [12]"),
    ] {
        let mut adapter = adapter(config);
        adapt(&mut adapter, &mut Sample::llama(), DOWN, 4, 2.0);
        extra.into_iter().for_each(|name| adapter.add(name, &[4, 12]));
        let error = merge(&Sample::llama(), &adapter).expect_err(expected);
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }

    let mut adapter = adapter(json!({}));
    adapter.add("model.layers.5.mlp.up_proj.lora_A.weight", &[4, 12]);
    adapter.add("model.layers.5.mlp.up_proj.lora_B.weight", &[12, 4]);
    let error = merge(&Sample::llama(), &adapter).unwrap_err();
    assert!(error.contains("which the text model lacks"), "{error}");
}

#[test]
fn what_adapts_a_vision_tower_is_left_out() {
    let mut merged = Sample::llama();
    let mut adapter = adapter(json!({}));
    adapt(&mut adapter, &mut merged, QUERY, 4, 2.0);
    adapter.add("base_model.model.model.vision_tower.layers.0.q_proj.lora_A.weight", &[4, 6]);
    adapter.add("base_model.model.model.vision_tower.layers.0.q_proj.lora_B.weight", &[6, 4]);
    let model = assert_merges(&Sample::llama(), &adapter, &merged);
    crate::sample::assert_warns(&model, "2 of the adapter's tensors");
}
