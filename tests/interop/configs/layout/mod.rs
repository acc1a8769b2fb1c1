//! The tensors that a publisher stores for a config, at any size: their names, shapes and types.
//!
//! These follow transformers' classes and the names that llama.cpp's converter expects, and use nothing of ggufkit.

mod attention;
mod deepseek;
mod deepseek4;
mod gemma;
mod llama;
mod nemotron;
mod qwen;
mod storage;

use safetensors::Dtype;
use serde_json::Value as Json;

use self::storage::Storage;
use super::published::{Published, text_config};

/// The matrices of a gated feed-forward block, as gate, up and down.
const PROJECTIONS: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];
const NUMBERED: [&str; 3] = ["w1", "w3", "w2"];

pub struct Tensor {
    pub name: String,
    pub values: Values,
    /// The dimensions, row length last.
    pub shape: Vec<usize>,
}

/// What a tensor holds.
#[derive(Clone, Copy)]
pub enum Values {
    Bf16,
    F32,
    /// A norm's factors.
    Gains,
    Fp8,
    Scales,
    Fp4Pairs(Dtype),
    /// Scales that are powers of two.
    Exponents(Dtype),
    Indices {
        below: usize,
    },
}

impl Values {
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Bf16 | Self::Gains => Dtype::BF16,
            Self::F32 | Self::Scales => Dtype::F32,
            Self::Fp8 => Dtype::F8_E4M3,
            Self::Fp4Pairs(dtype) | Self::Exponents(dtype) => dtype,
            Self::Indices { .. } => Dtype::I64,
        }
    }
}

impl Tensor {
    pub fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.values.dtype().bitsize() / 8
    }
}

/// Every tensor of a checkpoint, except that one stands for each tower for images or sound.
pub fn tensors(published: &Published) -> Vec<Tensor> {
    let mut config = published.config.clone();
    let text = text_config(&mut config).clone();
    let mut layout = Layout {
        width: text["hidden_size"].as_u64().unwrap() as usize,
        is_tied: config["tie_word_embeddings"] == true,
        storage: Storage::of(published),
        text,
        tensors: Vec::new(),
    };
    let add_tensors = match config["model_type"].as_str().unwrap() {
        "deepseek_v3" | "kimi_k2" => deepseek::deepseek3,
        "deepseek_v4" | "deepseek_ref" => deepseek4::deepseek4,
        "gemma3" => gemma::gemma3,
        "gemma4" => gemma::gemma4,
        "glm_moe_dsa" => deepseek::glm5,
        "gpt_oss" => llama::gpt_oss,
        "kimi_k25" => deepseek::kimi25,
        "llama" => llama::llama,
        "llama4" => llama::llama4,
        "minimax_m2" => llama::minimax,
        "mixtral" => llama::mixtral,
        "nemotron_h" => nemotron::nemotron,
        "qwen2_vl" | "qwen2_5_vl" => qwen::qwen2_vl,
        "qwen3" | "qwen3_moe" => qwen::qwen3,
        "qwen3_vl" | "qwen3_vl_moe" => qwen::qwen3_vl,
        "qwen3_5" | "qwen3_5_moe" => qwen::qwen35,
        other => panic!("{other} has no layout"),
    };
    add_tensors(&mut layout);
    layout.tensors
}

struct Layout {
    /// The text model's config.
    text: Json,
    width: usize,
    is_tied: bool,
    storage: Storage,
    tensors: Vec<Tensor>,
}

impl Layout {
    /// A size that the config states as more than zero.
    fn stated(&self, key: &str) -> Option<usize> {
        self.text[key].as_u64().filter(|&size| size > 0).map(|size| size as usize)
    }

    fn size(&self, key: &str) -> usize {
        self.stated(key).unwrap_or_else(|| panic!("{key} is missing"))
    }

    fn add(&mut self, name: String, values: Values, shape: &[usize]) {
        self.tensors.push(Tensor { name, values, shape: shape.into() });
    }

    /// A module's weight that no publisher quantizes.
    fn plain(&mut self, module: &str, shape: &[usize]) {
        self.add(format!("{module}.weight"), Values::Bf16, shape);
    }

    fn norm(&mut self, module: &str, len: usize) {
        self.add(format!("{module}.weight"), Values::Gains, &[len]);
    }

    /// Norms of the whole width.
    fn norms(&mut self, parent: &str, names: &[&str]) {
        names.iter().for_each(|name| self.norm(&format!("{parent}.{name}"), self.width));
    }

    fn tower(&mut self, module: &str) {
        self.plain(module, &[self.width, 8]);
    }

    /// The embedding and the last norm under `root`, and the `head` unless it is tied.
    fn ends(&mut self, root: &str, head: &str) {
        let shape = [self.size("vocab_size"), self.width];
        self.plain(&format!("{root}.embed_tokens"), &shape);
        self.norms(root, &["norm"]);
        if !self.is_tied {
            self.plain(head, &shape);
        }
    }

    /// Each layer under `root`, with its two usual norms and whatever `blocks` adds for its name and number.
    fn layers(&mut self, root: &str, count: usize, blocks: impl Fn(&mut Self, &str, usize)) {
        for index in 0..count {
            let layer = format!("{root}.layers.{index}");
            self.norms(&layer, &["input_layernorm", "post_attention_layernorm"]);
            blocks(self, &layer, index);
        }
    }

    /// The ends and all layers.
    fn decoder(&mut self, root: &str, head: &str, blocks: impl Fn(&mut Self, &str, usize)) {
        self.ends(root, head);
        self.layers(root, self.size("num_hidden_layers"), blocks);
    }

    fn gated(&mut self, module: &str, [gate, up, down]: [&str; 3], inner: usize) {
        self.matrix(&format!("{module}.{gate}"), inner, self.width);
        self.matrix(&format!("{module}.{up}"), inner, self.width);
        self.matrix(&format!("{module}.{down}"), self.width, inner);
    }

    fn dense(&mut self, layer: &str) {
        self.gated(&format!("{layer}.mlp"), PROJECTIONS, self.size("intermediate_size"));
    }

    /// A router, and experts that are stored one by one.
    fn experts(&mut self, module: &str, names: [&str; 3], count: usize, inner: usize) {
        self.plain(&format!("{module}.gate"), &[count, self.width]);
        (0..count).for_each(|expert| self.gated(&format!("{module}.experts.{expert}"), names, inner));
    }

    /// All experts in two tensors of `[experts, out, in]`.
    fn stacks(&mut self, module: &str, count: usize, inner: usize) {
        self.add(format!("{module}.experts.gate_up_proj"), Values::Bf16, &[count, 2 * inner, self.width]);
        self.add(format!("{module}.experts.down_proj"), Values::Bf16, &[count, self.width, inner]);
    }

    /// The same as `[experts, in, out]`.
    fn transposed_stacks(&mut self, module: &str, count: usize, inner: usize) {
        self.add(format!("{module}.experts.gate_up_proj"), Values::Bf16, &[count, self.width, 2 * inner]);
        self.add(format!("{module}.experts.down_proj"), Values::Bf16, &[count, inner, self.width]);
    }
}
