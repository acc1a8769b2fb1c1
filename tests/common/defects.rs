//! Files with one defect each, and sound files that a careless check would reject.

use ggufkit_gguf::{Array, MemoryModel, Sharding, TensorInfo, TensorSource, TensorType, Value, keys};

use super::Llama;

/// One layer, so that many copies are cheap.
pub const SMALL: Llama = Llama { layers: 1, kv_heads: 4, feed_forward: 256, experts: 0 };

/// The file that holds `model`.
pub fn bytes_of(model: &MemoryModel) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    model.save(&path, &Sharding::default()).unwrap();
    std::fs::read(path).unwrap()
}

/// The position just after the first `text` in `bytes`.
pub fn after(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap() + text.len()
}

#[derive(Clone)]
struct Variant(MemoryModel);

impl Variant {
    fn set(&self, key: &str, value: impl Into<Value>) -> Self {
        let mut model = self.0.clone();
        model.metadata.set(key, value);
        Self(model)
    }

    fn unset(&self, key: &str) -> Self {
        let mut model = self.0.clone();
        model.metadata.remove(key).unwrap();
        Self(model)
    }

    fn without(&self, name: &str) -> Self {
        let mut model = MemoryModel::default();
        model.metadata = self.0.metadata.clone();
        for (index, tensor) in self.0.tensors().iter().enumerate().filter(|(_, tensor)| tensor.name() != name) {
            model.push(tensor.clone(), self.0.load(index).unwrap().into()).unwrap();
        }
        Self(model)
    }

    /// With a last tensor whose every byte is `fill`.
    fn with(&self, name: &str, shape: &[u64], ty: TensorType, fill: u8) -> Self {
        let (mut variant, info) = (self.without(name), TensorInfo::new(name, shape, ty).unwrap());
        variant.0.push(info.clone(), vec![fill; info.byte_len() as usize]).unwrap();
        variant
    }

    fn plus(&self, name: &str, shape: &[u64]) -> Self {
        self.with(name, shape, TensorType::F32, 0x3c)
    }

    fn bytes(&self) -> Vec<u8> {
        bytes_of(&self.0)
    }

    /// The file, with `new` written `skip` bytes after the first `text`.
    fn patched(&self, text: &str, skip: usize, new: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes();
        let at = after(&bytes, text) + skip;
        bytes[at..at + new.len()].copy_from_slice(new);
        bytes
    }
}

/// The code and severity that `validate` must give, and the file.
pub fn defective_files() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    const UP: &str = "blk.0.ffn_up.weight";
    let base = Variant(SMALL.build());
    let (whole, last) = (base.bytes(), base.plus(UP, &[256, 256]));
    let mut tokens: Vec<&[u8]> = base.0.metadata.required(keys::TOKENS).unwrap();
    tokens[300] = tokens[301];
    let nested = Array::new(ggufkit_gguf::ValueType::Array, &[Array::of_strings(["a"]).into()]).unwrap();
    // A descriptor of rank 2 has its type 20 bytes after its name, and its offset 24.
    let offset = u64::from_le_bytes(last.bytes()[after(&last.bytes(), UP) + 24..][..8].try_into().unwrap());
    let aligned_to_16 = |len| base.set(keys::ALIGNMENT, 16u32).set(keys::NAME, "n".repeat(len).as_str()).bytes();
    let misaligned = [1, 17].map(aligned_to_16).into_iter().find(|bytes| bytes.len() % 32 == 16).unwrap();
    let errors = [
        ("not-gguf", b"<!DOCTYPE html>".to_vec()),
        ("unsupported-version", base.patched("GGUF", 0, &[1])),
        ("truncated", whole[..whole.len() / 2].into()),
        ("truncated", whole[..200].into()),
        ("over-limit", base.patched(UP, 0, &[0xff; 4])),
        ("malformed-header", base.patched(keys::ARCHITECTURE, 0, &[99])),
        ("duplicate-name", base.plus("twin.a", &[1]).plus("twin.b", &[1]).patched("twin.", 0, b"b")),
        ("bad-shape", base.patched(UP, 4, &[0x3f; 16])),
        ("bad-shape", base.plus(UP, &[256, 256, 1, 1, 2]).bytes()),
        ("bad-offset", [last.patched(UP, 24, &(offset + 32).to_le_bytes()), vec![0; 32]].concat()),
        ("misaligned-data", misaligned),
        ("unknown-type", base.patched(UP, 20, &[139])),
        ("long-tensor-name", base.plus(&"n".repeat(64), &[1]).bytes()),
        ("empty-key", base.set("", 1u8).bytes()),
        ("nested-array", base.set("nested", nested).bytes()),
        ("missing-key", base.unset("llama.block_count").bytes()),
        ("missing-key", base.unset(keys::MERGES).bytes()),
        ("key-type", base.set("llama.context_length", 512u64).bytes()),
        ("bad-key", base.set("llama.rope.dimension_count", 64u32).bytes()),
        ("bad-key", base.set("llama.rope.dimension_count", 16u32).bytes()),
        ("bad-key", base.set("llama.rope.scaling.type", "other").bytes()),
        ("bad-key", base.set("llama.expert_used_count", 2u32).bytes()),
        ("bad-key", base.set("llama.attention.head_count_kv", Array::from(&[4i32, 4][..])).bytes()),
        ("tensor-type", base.with("blk.0.attn_norm.weight", &[256], TensorType::F16, 0x3c).bytes()),
        ("missing-special-token", base.set(keys::NAME, "My Phi-3").bytes()),
        ("bad-token", base.set(keys::TOKEN_TYPES, Array::from(&[6i32; 384][..])).bytes()),
        ("missing-tensor", base.without(UP).bytes()),
        ("unexpected-tensor", base.plus("blk.1.attn_norm.weight", &[256]).bytes()),
        ("tensor-shape", base.plus(UP, &[256, 128]).bytes()),
        ("vocabulary-size", base.plus("token_embd.weight", &[256, 380]).bytes()),
        ("unknown-tokenizer", base.set(keys::TOKENIZER_MODEL, "other").bytes()),
        ("unknown-pre-tokenizer", base.set(keys::TOKENIZER_PRE, "other").bytes()),
        ("duplicate-token", base.set(keys::TOKENS, Array::of_strings(tokens)).bytes()),
        ("special-token-id", base.set("tokenizer.ggml.eos_token_id", 384u32).bytes()),
        ("chat-template", base.set(keys::CHAT_TEMPLATE, "{% if a %}").bytes()),
        ("not-finite", base.with(UP, &[256, 256], TensorType::F16, 0xff).bytes()),
        ("bad-scale", base.with(UP, &[256, 256], TensorType::Q8_0, 0xff).bytes()),
    ];
    let warnings = [
        ("trailing-data", [&whole[..], &[7; 100]].concat()),
        ("invalid-utf8", base.set("general.description", Value::String(vec![0xff])).bytes()),
        ("key-type", base.set("general.tags", "chat").bytes()),
        ("unknown-file-type", base.set(keys::FILE_TYPE, 500u32).bytes()),
        ("wrong-file-type", base.set(keys::FILE_TYPE, 7u32).bytes()),
        ("adds-eos", base.set(keys::ADD_EOS, true).bytes()),
        ("missing-pre-tokenizer", base.unset(keys::TOKENIZER_PRE).bytes()),
        ("all-zero", base.with(UP, &[256, 256], TensorType::F16, 0).bytes()),
    ];
    let errors = errors.into_iter().map(|(code, bytes)| (code, "error", bytes));
    errors.chain(warnings.map(|(code, bytes)| (code, "warning", bytes))).collect()
}

/// Llama models that llama.cpp loads, each with a name.
pub fn sound_files() -> Vec<(&'static str, Vec<u8>)> {
    let base = Variant(SMALL.build());
    let unfused =
        ["q", "k", "v"].iter().fold(base.clone(), |model, x| model.without(&format!("blk.0.attn_{x}.weight")));
    let yarn = base.set("llama.rope.scaling.type", "yarn").set("llama.rope.scaling.factor", 4f32);
    let template = "{%- for m in messages %}{% if m.role == 'x' %}{% break %}{% endif %}\
        {% generation %}{{ m.content | trim }}{% endgeneration %}{% endfor %}";
    [
        ("plain", base.clone()),
        ("tied", base.without("output.weight")),
        ("rope_freqs", base.plus("rope_freqs.weight", &[16])),
        ("experts", Variant(Llama { experts: 4, ..SMALL }.build())),
        ("fused QKV", unfused.plus("blk.0.attn_qkv.weight", &[256, 512])),
        ("biases", base.plus("blk.0.attn_q.bias", &[256])),
        ("YaRN", yarn.set("llama.rope.scaling.original_context_length", 128u32)),
        ("per-layer heads", base.set("llama.attention.head_count_kv", Array::from(&[4i32][..]))),
        ("alignment 64", base.set(keys::ALIGNMENT, 64u32)),
        ("template", base.set(keys::CHAT_TEMPLATE, template)),
    ]
    .map(|(name, model)| (name, model.bytes()))
    .into()
}
