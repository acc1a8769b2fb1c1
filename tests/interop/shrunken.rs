//! A published config made small, with random weights under the names and in the format of the published ones.

use std::collections::BTreeMap;
use std::path::Path;

use half::bf16;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value as Json, json};

const WIDTH: usize = 256;
const INNER: usize = 256;
const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const EXPERTS: usize = 4;
const RECURRENT_HEAD: usize = 32;
const FP8_BLOCK: usize = 128;

/// How the matrices of the layers are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Bf16,
    Fp8Blocks,
    /// With a scale for each tensor, as ModelOpt writes it.
    Fp8Tensors,
    Mxfp4Experts,
}

/// The part of `config` that describes the text model.
pub fn text_config(config: &mut Json) -> &mut Json {
    if config.get("text_config").is_some() { &mut config["text_config"] } else { config }
}

/// Makes the sizes small and the vocabulary that of `tokens` rows. Every other key stays as it was published.
pub fn shrink(config: &mut Json, tokens: usize) {
    let text = text_config(config);
    let model_type = text["model_type"].as_str().unwrap().to_owned();
    // One period of the layer pattern.
    let layers = match model_type.as_str() {
        "gemma3_text" => 6,
        name if name.starts_with("qwen3_5") => 4,
        _ => 2,
    };
    for (key, size) in [
        ("num_hidden_layers", layers),
        ("hidden_size", WIDTH),
        ("num_attention_heads", HEADS),
        ("num_key_value_heads", KV_HEADS),
        ("vocab_size", tokens),
    ] {
        text[key] = size.into();
    }
    for (key, size) in [
        ("intermediate_size", INNER),
        ("moe_intermediate_size", INNER),
        ("shared_expert_intermediate_size", INNER),
        ("num_experts", EXPERTS),
        ("num_local_experts", EXPERTS),
        ("num_experts_per_tok", 2),
        ("experts_per_token", 2),
        ("linear_num_key_heads", KV_HEADS),
        ("linear_num_value_heads", HEADS),
        ("linear_key_head_dim", RECURRENT_HEAD),
        ("linear_value_head_dim", RECURRENT_HEAD),
    ] {
        if text[key].as_u64().is_some_and(|published| published > 0) {
            text[key] = size.into();
        }
    }
    if let Some(kinds) = text.get_mut("layer_types").and_then(Json::as_array_mut) {
        kinds.truncate(layers);
    }
}

/// Writes model.safetensors for a config that has been [shrunk](shrink).
pub fn write_weights(mut config: Json, storage: Storage, folder: &Path) {
    let is_tied = config["tie_word_embeddings"] == true || config["model_type"] == "gemma3";
    let text = text_config(&mut config).take();
    let family = text["model_type"].as_str().unwrap();
    let root = match family {
        "gemma3_text" => "language_model.model",
        _ if family.starts_with("qwen3_5") => "model.language_model",
        _ => "model",
    };
    let mut weights = Weights { storage, random: fastrand::Rng::with_seed(1), tensors: BTreeMap::new() };
    let tokens = text["vocab_size"].as_u64().unwrap() as usize;
    weights.floats(format!("{root}.embed_tokens.weight"), &[tokens, WIDTH]);
    weights.norm(format!("{root}.norm"), WIDTH);
    if !is_tied {
        weights.floats("lm_head.weight".into(), &[tokens, WIDTH]);
    }
    for index in 0..text["num_hidden_layers"].as_u64().unwrap() as usize {
        let layer = format!("{root}.layers.{index}");
        let norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"];
        for name in &norms[..if family == "gemma3_text" { 4 } else { 2 }] {
            weights.norm(format!("{layer}.{name}_layernorm"), WIDTH);
        }
        if text["layer_types"][index] == json!("linear_attention") {
            weights.recurrence(&format!("{layer}.linear_attn"));
        } else {
            let usual = if family == "gemma3_text" { 256 } else { WIDTH / HEADS };
            let head = text["head_dim"].as_u64().map_or(usual, |size| size as usize);
            weights.attention(&format!("{layer}.self_attn"), family, head);
        }
        weights.feed_forward(&layer, family);
    }
    let views = weights
        .tensors
        .iter()
        .map(|(name, (dtype, shape, bytes))| (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap()));
    safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
}

struct Weights {
    storage: Storage,
    random: fastrand::Rng,
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl Weights {
    fn attention(&mut self, module: &str, family: &str, head: usize) {
        // Qwen3.5 keeps a gate beside each query.
        let queries = HEADS * head * if family.starts_with("qwen3_5") { 2 } else { 1 };
        let keys = KV_HEADS * head;
        for (name, rows, columns) in
            [("q", queries, WIDTH), ("k", keys, WIDTH), ("v", keys, WIDTH), ("o", WIDTH, HEADS * head)]
        {
            self.matrix(format!("{module}.{name}_proj"), rows, columns);
            if family == "gpt_oss" {
                self.floats(format!("{module}.{name}_proj.bias"), &[rows]);
            }
        }
        match family {
            "llama" | "mixtral" => {}
            "gpt_oss" => self.floats(format!("{module}.sinks"), &[HEADS]),
            _ => ["q", "k"].iter().for_each(|name| self.norm(format!("{module}.{name}_norm"), head)),
        }
    }

    fn recurrence(&mut self, module: &str) {
        let values = HEADS * RECURRENT_HEAD;
        let channels = 2 * KV_HEADS * RECURRENT_HEAD + values;
        for (name, rows) in [("qkv", channels), ("z", values), ("a", HEADS), ("b", HEADS)] {
            self.matrix(format!("{module}.in_proj_{name}"), rows, WIDTH);
        }
        self.matrix(format!("{module}.out_proj"), WIDTH, values);
        self.floats(format!("{module}.conv1d.weight"), &[channels, 1, 4]);
        self.floats(format!("{module}.A_log"), &[HEADS]);
        self.floats(format!("{module}.dt_bias"), &[HEADS]);
        self.norm(format!("{module}.norm"), RECURRENT_HEAD);
    }

    fn feed_forward(&mut self, layer: &str, family: &str) {
        const GATED: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];
        match family {
            "mixtral" => self.experts(&format!("{layer}.block_sparse_moe"), ["w1", "w3", "w2"]),
            "qwen3_moe" => self.experts(&format!("{layer}.mlp"), GATED),
            "qwen3_5_moe_text" => {
                self.experts(&format!("{layer}.mlp"), GATED);
                self.gated(&format!("{layer}.mlp.shared_expert"), GATED);
                self.floats(format!("{layer}.mlp.shared_expert_gate.weight"), &[1, WIDTH]);
            }
            "gpt_oss" => self.mxfp4_experts(&format!("{layer}.mlp")),
            _ => self.gated(&format!("{layer}.mlp"), GATED),
        }
    }

    fn gated(&mut self, module: &str, [gate, up, down]: [&str; 3]) {
        self.matrix(format!("{module}.{gate}"), INNER, WIDTH);
        self.matrix(format!("{module}.{up}"), INNER, WIDTH);
        self.matrix(format!("{module}.{down}"), WIDTH, INNER);
    }

    fn experts(&mut self, module: &str, names: [&str; 3]) {
        self.floats(format!("{module}.gate.weight"), &[EXPERTS, WIDTH]);
        (0..EXPERTS).for_each(|expert| self.gated(&format!("{module}.experts.{expert}"), names));
    }

    fn mxfp4_experts(&mut self, module: &str) {
        assert!(self.storage == Storage::Mxfp4Experts);
        self.floats(format!("{module}.router.weight"), &[EXPERTS, WIDTH]);
        self.floats(format!("{module}.router.bias"), &[EXPERTS]);
        for (name, rows, columns) in [("gate_up", 2 * INNER, WIDTH), ("down", WIDTH, INNER)] {
            let name = format!("{module}.experts.{name}_proj");
            let blocks = [EXPERTS, rows, columns / 32, 16];
            self.add(format!("{name}_blocks"), Dtype::U8, &blocks, |random| [random.u8(..)]);
            self.add(format!("{name}_scales"), Dtype::U8, &blocks[..3], |random| [random.u8(119..=121)]);
            self.floats(format!("{name}_bias"), &[EXPERTS, rows]);
        }
    }

    fn matrix(&mut self, module: String, rows: usize, columns: usize) {
        let scales = match self.storage {
            Storage::Bf16 | Storage::Mxfp4Experts => return self.floats(format!("{module}.weight"), &[rows, columns]),
            Storage::Fp8Blocks => vec![("weight_scale_inv", vec![rows.div_ceil(FP8_BLOCK), columns / FP8_BLOCK])],
            Storage::Fp8Tensors => vec![("weight_scale", vec![]), ("input_scale", vec![])],
        };
        // Of either sign, and below 2.
        self.add(format!("{module}.weight"), Dtype::F8_E4M3, &[rows, columns], |random| [random.u8(..) & 0xbf]);
        for (name, shape) in scales {
            self.add(format!("{module}.{name}"), Dtype::F32, &shape, |random| {
                (0.04 + 0.02 * random.f32()).to_le_bytes()
            });
        }
    }

    fn norm(&mut self, module: String, len: usize) {
        let gain = |random: &mut fastrand::Rng| bf16::from_f32(0.5 + 0.5 * random.f32()).to_le_bytes();
        self.add(format!("{module}.weight"), Dtype::BF16, &[len], gain);
    }

    /// A large tensor repeats after a prime number of values, which is quick in a debug build.
    fn floats(&mut self, name: String, shape: &[usize]) {
        const PERIOD: usize = 100_003;
        let len: usize = shape.iter().product();
        let mut value = || bf16::from_f32(0.08 * (self.random.f32() - self.random.f32())).to_le_bytes();
        let period: Vec<u8> = (0..len.min(PERIOD)).flat_map(|_| value()).collect();
        let mut bytes = period.repeat(len.div_ceil(PERIOD));
        bytes.truncate(2 * len);
        self.tensors.insert(name, (Dtype::BF16, shape.into(), bytes));
    }

    fn add<const N: usize>(
        &mut self,
        name: String,
        dtype: Dtype,
        shape: &[usize],
        value: impl Fn(&mut fastrand::Rng) -> [u8; N],
    ) {
        let bytes = (0..shape.iter().product()).flat_map(|_: usize| value(&mut self.random)).collect();
        self.tensors.insert(name, (dtype, shape.into(), bytes));
    }
}
