//! Small checkpoints that a test can change before opening them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource};
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

#[derive(Clone)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub struct Sample {
    folder: TempDir,
    pub dtype: Dtype,
    pub tensors: BTreeMap<String, Tensor>,
    /// Tensors with a type of their own: the type, the shape and the data.
    pub raw: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    pub config: Json,
    pub tokenizer: Json,
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

pub fn encode(values: &[f32], dtype: Dtype) -> Vec<u8> {
    match dtype {
        Dtype::F16 => values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect(),
        Dtype::BF16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
        _ => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
    }
}

impl Sample {
    /// Six tokens for eight embedding rows.
    pub fn new(config: Json) -> Self {
        let tokenizer = json!({
            "added_tokens": [
                {"id": 3, "content": "<s>", "special": true},
                {"id": 4, "content": "<|im_end|>", "special": false},
                {"id": 6, "content": "<tool>", "special": false},
            ],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
            "model": {"type": "BPE", "vocab": {"b": 1, "a": 0, "ab": 2}, "merges": ["a b"]},
        });
        let folder = tempfile::Builder::new().prefix("mon modèle ").tempdir().unwrap();
        Self { folder, dtype: Dtype::F32, tensors: BTreeMap::new(), raw: BTreeMap::new(), config, tokenizer }
    }

    /// One layer of width 12, with four query heads and two key heads of size 6.
    pub fn llama() -> Self {
        let mut sample = Self::new(json!({
            "architectures": ["LlamaForCausalLM"], "hidden_size": 12, "intermediate_size": 10, "head_dim": 6,
            "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 8,
            "max_position_embeddings": 32, "rope_theta": 500, "rope_scaling": null,
        }));
        sample.add("model.embed_tokens.weight", &[8, 12]);
        sample.add("model.norm.weight", &[12]);
        sample.add("lm_head.weight", &[8, 12]);
        let layer: [(&str, &[usize]); 12] = [
            ("input_layernorm.weight", &[12]),
            ("post_attention_layernorm.weight", &[12]),
            ("self_attn.q_proj.weight", &[24, 12]),
            ("self_attn.q_proj.bias", &[24]),
            ("self_attn.k_proj.weight", &[12, 12]),
            ("self_attn.k_proj.bias", &[12]),
            ("self_attn.v_proj.weight", &[12, 12]),
            ("self_attn.o_proj.weight", &[12, 24]),
            ("self_attn.rotary_emb.inv_freq", &[3]),
            ("mlp.gate_proj.weight", &[10, 12]),
            ("mlp.up_proj.weight", &[10, 12]),
            ("mlp.down_proj.weight", &[12, 10]),
        ];
        for (name, shape) in layer {
            sample.add(&format!("model.layers.0.{name}"), shape);
        }
        sample
    }

    /// One layer of width 6, saved without the `transformer.` prefix as the original GPT-2 is.
    pub fn gpt2(inner: usize, context: usize) -> Self {
        let mut sample = Self::new(json!({
            "model_type": "gpt2", "n_embd": 6, "n_inner": inner, "n_layer": 1, "n_head": 2, "n_positions": context,
        }));
        sample.add("wte.weight", &[8, 6]);
        sample.add("wpe.weight", &[context, 6]);
        sample.add("h.0.attn.bias", &[1, 1, 4, 4]);
        sample.add("h.0.attn.masked_bias", &[]);
        let modules: [(&str, &[usize]); 7] = [
            ("ln_f", &[6]),
            ("h.0.ln_1", &[6]),
            ("h.0.ln_2", &[6]),
            ("h.0.attn.c_attn", &[6, 18]),
            ("h.0.attn.c_proj", &[6, 6]),
            ("h.0.mlp.c_fc", &[6, inner]),
            ("h.0.mlp.c_proj", &[inner, 6]),
        ];
        for (name, shape) in modules {
            sample.add(&format!("{name}.weight"), shape);
            sample.add(&format!("{name}.bias"), &shape[shape.len() - 1..]);
        }
        sample
    }

    /// A copy of one of the checkpoints that transformers made.
    pub fn fixture(name: &str) -> Self {
        let read = |file| fs::read(fixtures().join(name).join(file)).unwrap();
        let mut sample = Self::new(serde_json::from_slice(&read("config.json")).unwrap());
        sample.dtype = Dtype::BF16;
        sample.tokenizer = serde_json::from_slice(&read("tokenizer.json")).unwrap();
        for (name, view) in safetensors::SafeTensors::deserialize(&read("model.safetensors")).unwrap().tensors() {
            let shape = view.shape().to_vec();
            if view.dtype() == Dtype::BF16 {
                let values =
                    view.data().as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect();
                sample.tensors.insert(name, Tensor { shape, values });
            } else {
                sample.raw.insert(name, (view.dtype(), shape, view.data().to_vec()));
            }
        }
        sample
    }

    /// Adds random values that every float type holds exactly.
    pub fn add(&mut self, name: &str, shape: &[usize]) {
        let mut random = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let values = (0..shape.iter().product()).map(|_| f32::from(random.i8(..)) / 64.0).collect();
        self.tensors.insert(name.into(), Tensor { shape: shape.to_vec(), values });
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, contents: impl ToString) {
        fs::write(self.path(name), contents.to_string()).unwrap();
    }

    pub fn write_weights(&self, file: &str, include: impl Fn(&str) -> bool) {
        let included = self.tensors.iter().filter(|(name, _)| include(name));
        let data: Vec<_> = included.map(|(name, tensor)| (name, tensor, encode(&tensor.values, self.dtype))).collect();
        let views = data.iter().map(|(name, tensor, bytes)| {
            (name.as_str(), TensorView::new(self.dtype, tensor.shape.clone(), bytes).unwrap())
        });
        let raw = self.raw.iter().map(|(name, (dtype, shape, bytes))| {
            (name.as_str(), TensorView::new(*dtype, shape.clone(), bytes).unwrap())
        });
        fs::write(self.path(file), safetensors::serialize(views.chain(raw), None).unwrap()).unwrap();
    }

    pub fn save(&self) -> &Self {
        self.write("config.json", &self.config);
        self.write("tokenizer.json", &self.tokenizer);
        self.write_weights("model.safetensors", |_| true);
        self
    }

    /// Saves the layers in `layers.safetensors` and the rest in `rest.safetensors`; returns the index.
    pub fn save_indexed(&self) -> Json {
        fs::remove_file(self.save().path("model.safetensors")).unwrap();
        let home = |name: &str| if name.contains("layers") { "layers.safetensors" } else { "rest.safetensors" };
        for file in ["layers.safetensors", "rest.safetensors"] {
            self.write_weights(file, |name| home(name) == file);
        }
        let map: BTreeMap<_, _> = self.tensors.keys().map(|name| (name, home(name))).collect();
        let index = json!({"weight_map": map});
        self.write("model.safetensors.index.json", &index);
        index
    }

    pub fn open(&self) -> Checkpoint {
        Checkpoint::open(self.folder(), &CheckpointOptions::default()).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, expected: &str) {
        let error = Checkpoint::open(self.folder(), &CheckpointOptions::default()).expect_err(expected).to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

pub fn data(model: &dyn TensorSource, name: &str) -> Vec<u8> {
    model.load(model.find(name).expect(name)).unwrap().into_owned()
}

#[track_caller]
pub fn assert_warns(model: &Checkpoint, expected: &str) {
    assert!(model.warnings().iter().any(|warning| warning.contains(expected)), "{:?}", model.warnings());
}
