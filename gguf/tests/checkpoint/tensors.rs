//! Tensor data against plain references.

use ggufkit_gguf::{Checkpoint, Layout, MemoryModel, Sharding, TensorSource, TensorType, open_model};
use safetensors::Dtype;
use serde_json::json;

use crate::sample::{Sample, Tensor, assert_warns, data, encode};

const TYPES: [(Dtype, TensorType); 3] =
    [(Dtype::F32, TensorType::F32), (Dtype::F16, TensorType::F16), (Dtype::BF16, TensorType::BF16)];

fn transposed(tensor: &Tensor) -> Vec<f32> {
    let columns = tensor.shape[1];
    (0..columns).flat_map(|column| tensor.values.iter().skip(column).step_by(columns).copied()).collect()
}

fn rope_paired(tensor: &Tensor) -> Vec<f32> {
    let rows: Vec<_> = tensor.values.chunks(tensor.values.len() / tensor.shape[0]).collect();
    rows.chunks(6).flat_map(|head| [0, 3, 1, 4, 2, 5].map(|row| head[row]).concat()).collect()
}

/// Checks the whole tensor, then random byte ranges from several threads.
#[track_caller]
pub fn assert_holds(model: &Checkpoint, name: &str, shape: &[u64], ty: TensorType, expected: &[u8]) {
    let index = model.find(name).expect(name);
    assert_eq!((model.tensors()[index].shape(), model.tensors()[index].ty()), (shape, ty), "{name}");
    assert!(data(model, name) == expected, "{name} as {ty}");
    std::thread::scope(|scope| {
        for seed in 0..3 {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for longest in [0, 1, 3, 7, 100, usize::MAX].repeat(5) {
                    let start = random.usize(..=expected.len());
                    let mut out = vec![0xaa; random.usize(..=longest.min(expected.len() - start))];
                    model.read(index, start as u64, &mut out).unwrap();
                    assert!(out == expected[start..][..out.len()], "{name} as {ty}: {} bytes at {start}", out.len());
                }
            });
        }
    });
}

#[test]
fn llama_pairs_the_rows_of_queries_and_keys_only() {
    for (dtype, ty) in TYPES {
        let mut sample = Sample::llama();
        sample.dtype = dtype;
        let model = sample.save().open();
        let stored = |name: &str| &sample.tensors[&format!("model.layers.0.{name}")];
        for (part, rows) in [("q", 24), ("k", 12)] {
            let weight = encode(&rope_paired(stored(&format!("self_attn.{part}_proj.weight"))), dtype);
            assert_holds(&model, &format!("blk.0.attn_{part}.weight"), &[12, rows], ty, &weight);
            let bias = encode(&rope_paired(stored(&format!("self_attn.{part}_proj.bias"))), Dtype::F32);
            assert_holds(&model, &format!("blk.0.attn_{part}.bias"), &[rows], TensorType::F32, &bias);
        }
        for (name, source, shape) in [
            ("attn_v", "self_attn.v_proj", [12, 12]),
            ("attn_output", "self_attn.o_proj", [24, 12]),
            ("ffn_gate", "mlp.gate_proj", [12, 10]),
            ("ffn_up", "mlp.up_proj", [12, 10]),
            ("ffn_down", "mlp.down_proj", [10, 12]),
        ] {
            let expected = encode(&stored(&format!("{source}.weight")).values, dtype);
            assert_holds(&model, &format!("blk.0.{name}.weight"), &shape, ty, &expected);
        }
        let norm = encode(&stored("post_attention_layernorm.weight").values, Dtype::F32);
        assert_holds(&model, "blk.0.ffn_norm.weight", &[12], TensorType::F32, &norm);
        assert_eq!(model.tensors().len(), sample.tensors.len() - 1, "only the rope buffer is dropped");
    }
}

/// The sizes are ragged, and larger than the tiles that reading works in.
#[test]
fn gpt2_transposes_its_projections_and_widens_its_positions() {
    for (dtype, ty) in TYPES {
        let mut sample = Sample::gpt2(4201, 12_000);
        sample.dtype = dtype;
        let model = sample.save().open();
        for (name, source, shape) in [
            ("attn_qkv", "attn.c_attn", [6, 18]),
            ("attn_output", "attn.c_proj", [6, 6]),
            ("ffn_up", "mlp.c_fc", [6, 4201]),
            ("ffn_down", "mlp.c_proj", [4201, 6]),
        ] {
            let weight = encode(&transposed(&sample.tensors[&format!("h.0.{source}.weight")]), dtype);
            assert_holds(&model, &format!("blk.0.{name}.weight"), &shape, ty, &weight);
            let bias = encode(&sample.tensors[&format!("h.0.{source}.bias")].values, Dtype::F32);
            assert_holds(&model, &format!("blk.0.{name}.bias"), &shape[1..], TensorType::F32, &bias);
        }
        let positions = encode(&sample.tensors["wpe.weight"].values, Dtype::F32);
        assert_holds(&model, "position_embd.weight", &[6, 12_000], TensorType::F32, &positions);
        assert_eq!(model.tensors().len(), sample.tensors.len() - 2, "only the mask buffers are dropped");
    }
}

#[test]
fn only_untransformed_tensors_are_mapped() {
    let mut sample = Sample::llama();
    sample.dtype = Dtype::BF16;
    let model = sample.save().open();
    let is_mapped = |name| model.mapped(model.find(name).unwrap()).is_some();
    assert_eq!(
        ["blk.0.attn_v.weight", "blk.0.attn_q.weight", "output_norm.weight"].map(is_mapped),
        [true, false, false]
    );
}

#[test]
fn a_read_past_the_end_is_an_error() {
    let sample = Sample::llama();
    let model = sample.save().open();
    let error = model.read(0, model.tensors()[0].byte_len() - 1, &mut [0; 2]).unwrap_err();
    assert!(error.to_string().contains("past the end of tensor output.weight"), "{error}");
}

#[test]
fn a_tied_head_is_left_out_whichever_copy_is_stored() {
    for stored in
        [&["lm_head.weight"][..], &["model.embed_tokens.weight"], &["lm_head.weight", "model.embed_tokens.weight"]]
    {
        let mut sample = Sample::llama();
        sample.config["tie_word_embeddings"] = json!(true);
        sample.tensors.remove("lm_head.weight");
        let embedding = sample.tensors.remove("model.embed_tokens.weight").unwrap();
        sample.tensors.extend(stored.iter().map(|&name| (name.to_owned(), embedding.clone())));
        let model = sample.save().open();
        assert_eq!(model.find("output.weight"), None);
        assert_eq!(data(&model, "token_embd.weight"), encode(&embedding.values, Dtype::F32));
    }
}

#[test]
fn a_tied_head_that_differs_is_kept_with_a_warning() {
    let mut sample = Sample::llama();
    sample.config["tie_word_embeddings"] = json!(true);
    let model = sample.save().open();
    assert_eq!(data(&model, "output.weight"), encode(&sample.tensors["lm_head.weight"].values, Dtype::F32));
    assert_warns(&model, "their values differ");
}

#[track_caller]
pub fn assert_same_tensors(a: &dyn TensorSource, b: &dyn TensorSource) {
    assert_eq!(a.tensors(), b.tensors());
    for tensor in a.tensors() {
        assert_eq!(data(a, tensor.name()), data(b, tensor.name()));
    }
}

#[test]
fn an_indexed_checkpoint_equals_a_single_file() {
    let (single, indexed) = (Sample::llama(), Sample::llama());
    indexed.save_indexed();
    assert_same_tensors(&single.save().open(), &indexed.open());
}

#[cfg(unix)]
#[test]
fn weights_may_be_links_as_in_the_hub_cache() {
    let (blobs, snapshot) = (Sample::llama(), Sample::llama());
    blobs.save_indexed();
    for entry in blobs.folder().read_dir().unwrap().map(Result::unwrap) {
        std::os::unix::fs::symlink(entry.path(), snapshot.folder().join(entry.file_name())).unwrap();
    }
    assert_same_tensors(&blobs.open(), &snapshot.open());
}

#[test]
fn open_model_takes_a_folder_or_a_file() {
    let sample = Sample::llama();
    let (checkpoint, _) = open_model(sample.save().folder(), &Default::default()).unwrap();
    let mut copy = MemoryModel::default();
    copy.metadata = checkpoint.metadata().clone();
    for tensor in checkpoint.tensors() {
        copy.push(tensor.clone(), data(&*checkpoint, tensor.name())).unwrap();
    }
    copy.save(&sample.path("out.gguf"), &Sharding::default()).unwrap();
    let (file, warnings) = open_model(sample.path("out.gguf"), &Default::default()).unwrap();
    assert_eq!((file.metadata(), warnings.len()), (checkpoint.metadata(), 0));
    assert_same_tensors(&*file, &*checkpoint);
}

#[test]
fn no_file_of_a_checkpoint_can_be_an_output() {
    let sample = Sample::llama();
    let model = sample.save().open();
    for name in ["model.safetensors", "config.json", "tokenizer.json"] {
        let layout = Layout::plan(&sample.path(name), model.metadata(), vec![], &Sharding::default(), &model).unwrap();
        assert!(layout.check_destination().unwrap_err().to_string().contains("same file as an input"));
    }
}
