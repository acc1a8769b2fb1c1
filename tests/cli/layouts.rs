//! The flags of `convert` that change which tensors a file has, their types, or its byte order.

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::TensorType::{BF16, F16, F32, Q8_0};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use crate::common::{assert_near, number};
use crate::support::{Sandbox, assert_contains, type_of};

#[test]
fn fused_experts_keep_the_perplexity_of_transformers() {
    for family in ["deepseek3", "qwen3next", "qwen35moe"] {
        let (sandbox, expected) = Sandbox::with_checkpoint(family);
        for (outtype, tolerance) in [("F32", 1e-3), ("Q8_0", 3e-2)] {
            sandbox.run(&format!("convert checkpoint -o m.gguf --outtype {outtype} --fuse-gate-up-exps")).ok();
            let model = sandbox.open("m.gguf");
            let count = |part| model.tensors().iter().filter(|tensor| tensor.name().contains(part)).count();
            assert_eq!([count("ffn_gate_exps"), count("ffn_up_exps")], [0, 0], "{family}");
            assert_eq!(count("ffn_gate_up_exps"), count("ffn_down_exps"), "{family}");
            let score = sandbox.run(&format!("perplexity -m m.gguf -f text -c {} --json", expected["context"])).json();
            assert_near(family, number(&score["ppl"]), number(&expected["perplexity"]), tolerance);
        }
    }
}

#[test]
fn experts_stay_apart_where_llama_cpp_needs_that() {
    let (sandbox, _) = Sandbox::with_checkpoint("qwen3moe");
    sandbox.run("convert checkpoint -o plain.gguf").ok();
    let run = sandbox.run("convert checkpoint -o m.gguf --fuse-gate-up-exps");
    run.ok();
    assert_contains(&run.stderr(), "stay apart: llama.cpp needs that in qwen3moe");
    assert!(sandbox.read("m.gguf") == sandbox.read("plain.gguf"));
    sandbox.run("convert plain.gguf -o other.gguf --fuse-gate-up-exps").fails_with("plain.gguf is a file");
}

/// Stores every matrix whose name contains one of `parts` as FP8, with a scale.
fn store_as_fp8(sandbox: &Sandbox, parts: &[&str]) {
    const WEIGHTS: &str = "checkpoint/model.safetensors";
    let bytes = sandbox.read(WEIGHTS);
    let codes: Vec<u8> = (0..0x7f).cycle().take(bytes.len()).collect();
    let scale = 0.001f32.to_le_bytes();
    let mut tensors = Vec::new();
    for (name, tensor) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
        if parts.iter().any(|part| name.contains(part)) {
            let shape = tensor.shape().to_vec();
            let len = shape.iter().product();
            tensors.push((format!("{name}_scale"), TensorView::new(Dtype::F32, vec![1], &scale).unwrap()));
            tensors.push((name, TensorView::new(Dtype::F8_E4M3, shape, &codes[..len]).unwrap()));
        } else {
            tensors.push((name, tensor));
        }
    }
    sandbox.write(WEIGHTS, safetensors::serialize(tensors, None).unwrap());
}

#[test]
fn only_what_is_stored_as_fp8_becomes_q8_0() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    // The rows of a query matrix are reordered on the way.
    store_as_fp8(&sandbox, &["layers.0.mlp.up_proj.weight", "layers.1.self_attn.q_proj.weight"]);
    for (outtype, name, other) in [("auto", "BF16", BF16), ("F16", "F16", F16), ("Q8_0", "Q8_0", Q8_0)] {
        sandbox.run(&format!("convert checkpoint -o {{FTYPE}}.gguf --outtype {outtype} --fp8-as-q8")).ok();
        let model = sandbox.open(&format!("{name}.gguf"));
        let types = ["blk.0.ffn_up", "blk.1.attn_q", "blk.1.ffn_up", "blk.0.attn_q", "output_norm"]
            .map(|tensor| type_of(&model, &format!("{tensor}.weight")));
        assert_eq!(types, [Q8_0, Q8_0, other, other, F32], "{outtype}");
    }
    sandbox.run("convert checkpoint -o plain.gguf").ok();
    assert_eq!(type_of(&sandbox.open("plain.gguf"), "blk.0.ffn_up.weight"), BF16);
}

#[test]
fn a_vocabulary_is_written_only_as_asked() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let vocabulary = |rest: &str| sandbox.run(&format!("convert --vocab-only {rest}"));
    let config = sandbox.read("checkpoint/config.json");
    vocabulary("checkpoint -o checkpoint/config.json").fails_with("config.json");
    assert_eq!(sandbox.read("checkpoint/config.json"), config);
    vocabulary("checkpoint -o v.gguf --verify").fails_with("--verify");
    vocabulary("checkpoint -o v.gguf --split-max-size 1M").fails_with("--split-max-size");
    let planned = vocabulary("checkpoint -o new/v.gguf --model-name N --dry-run --json").json();
    assert_eq!(sandbox.names(), ["checkpoint", "text"]);

    vocabulary("checkpoint -o new/v.gguf --model-name N").ok();
    assert_eq!(planned["size_bytes"], sandbox.read("new/v.gguf").len());
    assert_eq!(sandbox.run("inspect new/v.gguf --key general.name").ok().trim(), "N");
    assert!(sandbox.open("new/v.gguf").tensors().is_empty());
    vocabulary("new/v.gguf -o v.gguf").fails_with("is a GGUF file");
}

#[test]
fn what_cannot_be_big_endian_is_refused_before_any_work() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let convert = |flags: &str| sandbox.run(&format!("convert checkpoint -o m.gguf --bigendian {flags}"));
    convert("--outtype Q5_0").fails_with("gets Q5_0, which is not written big-endian");
    convert("--verify").fails_with("a big-endian file cannot be run here");
    assert_eq!(sandbox.names(), ["checkpoint", "text"]);
}

#[test]
fn a_set_resumes_only_in_its_own_byte_order() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let convert = |flags: &str| sandbox.run(&format!("convert checkpoint --no-tensor-first-split {flags}"));
    convert("-o whole.gguf --bigendian").ok();
    convert("-o m.gguf --bigendian --only-shard 1").ok();
    convert("-o m.gguf --resume").fails_with("other settings");
    convert("-o m.gguf --resume --bigendian").ok();
    for shard in ["00001-of-00002", "00002-of-00002"] {
        let bytes = sandbox.read(&format!("m-{shard}.gguf"));
        assert_eq!(bytes[4..8], 3u32.to_be_bytes());
        assert!(bytes == sandbox.read(&format!("whole-{shard}.gguf")), "{shard}");
    }
}
