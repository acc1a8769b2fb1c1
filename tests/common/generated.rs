//! Random llama models, 256 wide so that K-quants apply.

use ggufkit_gguf::{Checkpoint, CheckpointOptions, MemoryModel, TensorInfo, TensorSource, TensorType};
use half::f16;

const WIDTH: u64 = 256;
const HEADS: u32 = 8;
const VOCABULARY: u64 = 384;

/// The dimensions that presets look at.
#[derive(Clone, Copy, Debug)]
pub struct Llama {
    pub layers: u32,
    pub kv_heads: u32,
    pub feed_forward: u64,
    /// Zero for a dense model.
    pub experts: u32,
}

impl Default for Llama {
    fn default() -> Self {
        Self { layers: 2, kv_heads: 4, feed_forward: 512, experts: 0 }
    }
}

impl Llama {
    /// An F16 model with the vocabulary of the llama fixture.
    pub fn build(self) -> MemoryModel {
        let (mut model, mut random) = (MemoryModel::default(), fastrand::Rng::with_seed(1));
        self.describe(&mut model);
        for (name, shape) in self.shapes() {
            let is_f32 = shape.len() == 1 || name.ends_with("gate_inp");
            let ty = if is_f32 { TensorType::F32 } else { TensorType::F16 };
            let info = TensorInfo::new(format!("{name}.weight"), &shape, ty).unwrap();
            let centre = if shape.len() == 1 { 1.0 } else { 0.0 };
            let values = (0..info.elements()).map(|_| centre + 0.15 * (random.f32() - random.f32()));
            let data = match ty {
                TensorType::F32 => values.flat_map(f32::to_le_bytes).collect(),
                _ => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            };
            model.push(info, data).unwrap();
        }
        model
    }

    fn describe(self, model: &mut MemoryModel) {
        let metadata = &mut model.metadata;
        metadata.set("general.architecture", "llama");
        metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
        for (key, value) in [
            ("context_length", 512),
            ("embedding_length", WIDTH as u32),
            ("block_count", self.layers),
            ("feed_forward_length", self.feed_forward as u32),
            ("attention.head_count", HEADS),
            ("attention.head_count_kv", self.kv_heads),
            ("expert_count", self.experts),
            ("expert_used_count", self.experts.min(2)),
        ] {
            if value > 0 {
                metadata.set(format!("llama.{key}"), value);
            }
        }
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama");
        let fixture = Checkpoint::open(folder.as_ref(), &CheckpointOptions::default()).unwrap();
        for (key, value) in fixture.metadata().iter().filter(|(key, _)| key.starts_with("tokenizer.")) {
            metadata.set(key, value.clone());
        }
    }

    fn shapes(self) -> Vec<(String, Vec<u64>)> {
        let (keys, inner) = (WIDTH * u64::from(self.kv_heads) / u64::from(HEADS), self.feed_forward);
        let mut layer = vec![("attn_norm".to_string(), vec![WIDTH]), ("ffn_norm".into(), vec![WIDTH])];
        for (name, rows) in [("q", WIDTH), ("k", keys), ("v", keys), ("output", WIDTH)] {
            layer.push((format!("attn_{name}"), vec![WIDTH, rows]));
        }
        for (name, columns, rows) in [("gate", WIDTH, inner), ("up", WIDTH, inner), ("down", inner, WIDTH)] {
            layer.push(match self.experts {
                0 => (format!("ffn_{name}"), vec![columns, rows]),
                experts => (format!("ffn_{name}_exps"), vec![columns, rows, experts.into()]),
            });
        }
        if self.experts > 0 {
            layer.push(("ffn_gate_inp".into(), vec![WIDTH, self.experts.into()]));
        }
        let mut shapes = vec![("output_norm".into(), vec![WIDTH])];
        shapes.extend(["token_embd", "output"].map(|name| (name.into(), vec![WIDTH, VOCABULARY])));
        for index in 0..self.layers {
            shapes.extend(layer.iter().map(|(name, shape)| (format!("blk.{index}.{name}"), shape.clone())));
        }
        shapes
    }
}
