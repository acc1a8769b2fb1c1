//! What llama.cpp gained after build 9222: Q2_0, type numbers that forks use too, and tensors that stay as they are.

use ggufkit_gguf::{TensorInfo, TensorSource, TensorType, keys};

use crate::common::defects::{SMALL, after};
use crate::common::number;
use crate::support::{Sandbox, assert_contains, type_of};

const UP: &str = "blk.0.ffn_up.weight";

#[test]
fn q2_0_is_written_validated_and_run() {
    let sandbox = Sandbox::with(&SMALL.build());
    sandbox.run("quantize m.gguf out.gguf 41").ok();
    let written = sandbox.open("out.gguf");
    let up = &written.tensors()[written.find(UP).unwrap()];
    assert_eq!((up.ty().id(), up.byte_len()), (42, 256 * 256 / 64 * 18));
    assert_eq!(written.metadata().required::<u32>(keys::FILE_TYPE).unwrap(), 41);
    sandbox.run("validate out.gguf").ok();

    sandbox.run("quantize out.gguf wide.gguf F32 --allow-requantize").ok();
    let report = sandbox.run("verify out.gguf --against wide.gguf --exact -c 32 --chunks 2 --json").json();
    assert!(number(&report["models"][0]["kld_mean"]).abs() < 1e-5, "{report}");
}

#[test]
fn a_contested_type_number_is_judged_by_the_size_of_its_data() {
    // Q1_0 has 18 bytes for 128 weights, and I8 one byte for each.
    for (stored, id, status, expected) in [
        (TensorType::Q1_0, 42, 1, "a fork's layout"),
        (TensorType::Q1_0, 43, 1, "a fork's layout"),
        (TensorType::I8, 43, 0, "F8_E4M3"),
    ] {
        let source = SMALL.build();
        let mut model = ggufkit_gguf::MemoryModel::default();
        model.metadata = source.metadata.clone();
        for (index, tensor) in source.tensors().iter().enumerate() {
            let info = if tensor.name() == UP { tensor.with_type(stored).unwrap() } else { tensor.clone() };
            let data = source.load(index).unwrap()[..info.byte_len() as usize].to_vec();
            model.push(info, data).unwrap();
        }
        let sandbox = Sandbox::with(&model);
        let mut bytes = sandbox.read("m.gguf");
        // A descriptor of rank 2 has its type 20 bytes after its name.
        let at = after(&bytes, UP) + 20;
        bytes[at] = id;
        sandbox.write("m.gguf", &bytes);
        assert_contains(&sandbox.run("validate m.gguf").exits(status), expected);
        sandbox.run("split m.gguf set --split-max-tensors 6").ok();
        sandbox.run("merge set-00001-of-00002.gguf copy.gguf").ok();
        assert!(sandbox.read("copy.gguf") == bytes);
    }
}

#[test]
fn indexers_and_audio_codebooks_stay_unquantized() {
    let kept = ["blk.0.indexer.k_proj", "blk.0.indexer.q_proj", "a.rvq.codebook", "mm.a.code_embd"];
    let mut model = SMALL.build();
    model.metadata.set(keys::ARCHITECTURE, "later");
    for name in kept {
        let info = TensorInfo::new(format!("{name}.weight"), &[256, 8], TensorType::F16).unwrap();
        model.push(info, vec![0x2c; 2 * 256 * 8]).unwrap();
    }
    let sandbox = Sandbox::with(&model);
    sandbox.run("quantize m.gguf out.gguf Q8_0 --max-buffer-size 512").ok();
    let written = sandbox.open("out.gguf");
    assert_eq!(kept.map(|name| type_of(&written, &format!("{name}.weight"))), [TensorType::F16; 4]);
    assert_eq!(type_of(&written, UP), TensorType::Q8_0);
}
