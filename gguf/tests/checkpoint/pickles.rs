//! Files that torch.save wrote, against the same weights in safetensors, and pickles that must be refused.

use std::collections::BTreeMap;
use std::fs;

use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource, limits};
use serde_json::json;

use crate::codes::{add_stored, assert_is_case, case, quantized_file};
use crate::sample::{Sample, data};
use crate::tensors::assert_holds;

const SINGLE: &str = "pytorch_model.bin";

fn pickle(name: &str) -> Vec<u8> {
    quantized_file(&format!("pickles/{name}.bin"))
}

fn twin() -> Sample {
    let mut sample = Sample::new(serde_json::from_slice(&quantized_file("pickles/config.json")).unwrap());
    add_stored(&mut sample, "pickles/twin.safetensors");
    sample
}

/// `sample`, with these files in place of its weights.
fn with_files(sample: Sample, files: &[(&str, Vec<u8>)]) -> Sample {
    fs::remove_file(sample.save().path("model.safetensors")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(sample.path(name), bytes).unwrap());
    sample
}

#[track_caller]
fn assert_is_twin(model: &Checkpoint) {
    let sample = twin();
    let expected = sample.save().open();
    assert_eq!(model.tensors().len(), expected.tensors().len());
    for tensor in expected.tensors() {
        assert_holds(model, tensor.name(), tensor.shape(), tensor.ty(), &data(&expected, tensor.name()));
    }
}

#[test]
fn every_form_of_a_state_dict_converts() {
    for name in ["plain", "legacy", "parameters", "views"] {
        assert_is_twin(&with_files(twin(), &[(SINGLE, pickle(name))]).open());
    }
    assert_is_case(&with_files(case("awq"), &[(SINGLE, pickle("awq"))]).open(), "awq");
}

#[test]
fn shards_convert() {
    let sample = with_files(twin(), &[("layers.bin", pickle("layers")), ("ends.bin", pickle("ends"))]);
    sample.assert_refused("nor pytorch_model.bin.index.json");
    let home = |name: &str| if name.contains("layers") { "layers.bin" } else { "ends.bin" };
    let map: BTreeMap<_, _> = sample.raw.keys().map(|name| (name, home(name))).collect();
    sample.write("pytorch_model.bin.index.json", json!({"weight_map": map}));
    assert_is_twin(&sample.open());
}

#[test]
fn safetensors_are_preferred() {
    let sample = twin();
    sample.save().write(SINGLE, "never read");
    assert_is_twin(&sample.open());
}

#[test]
fn anything_but_tensors_is_refused() {
    let legacy = pickle("legacy");
    let repeated = |piece: &[u8], count: u64| [b"\x80\x02", &piece.repeat(count as usize)[..]].concat();
    let long_text = [b"X\xff\xff\0\0", &[b'a'; 0xffff][..]].concat();
    for (bytes, expected) in [
        (pickle("module"), r#"asks for "torch.nn.modules.linear.Linear", which is no part of a plain tensor"#),
        (pickle("sparse"), "_rebuild_sparse_tensor"),
        (pickle("nested"), r#"its entry "model" is not a tensor"#),
        (pickle("list"), "does not hold a dictionary"),
        (pickle("strided"), "has shape [2, 2] and strides [8, 2]"),
        (b"\x80\x02cbuiltins\nprint\n)R.".into(), r#"asks for "builtins.print""#),
        (b"\x80\x04\x8c\x08builtins\x8c\x05print\x93)R.".into(), r#"asks for "builtins.print""#),
        (b"\x80\x02(ibuiltins\nprint\n.".into(), "at byte 3, its pickle has the instruction 0x69"),
        (b"\x80\x02ctorch\nFloatStorage\n)R.".into(), "something other than a plain tensor"),
        (b"\x80\x02}.".into(), "not one that torch.save wrote"),
        (b"\x80\x02X\xff\xff\xff\xff".into(), "a text above the limit"),
        // Tuples nested as deeply as the limit allows.
        (repeated(b"N\x85\x85\x85", limits::PICKLE_INSTRUCTIONS / 4), "above the limit of 1048576 instructions"),
        (repeated(&long_text, limits::PICKLE_BYTES / 0xffff), "above the limit of 16777216 bytes"),
        (pickle("plain")[..3000].into(), "damaged or truncated"),
        (legacy[..legacy.len() - 1].into(), "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        (Vec::new(), "not a file that torch.save wrote"),
    ] {
        with_files(twin(), &[(SINGLE, bytes)]).assert_refused(expected);
    }
}

#[test]
fn a_damaged_file_gives_an_error_or_a_model() {
    let sample = with_files(twin(), &[]);
    let mut random = fastrand::Rng::with_seed(1);
    for original in ["views", "legacy"].map(pickle) {
        for _ in 0..500 {
            let mut bytes = original.clone();
            (0..2).for_each(|_| bytes[random.usize(..original.len())] = random.u8(..));
            fs::write(sample.path(SINGLE), bytes).unwrap();
            if let Ok(model) = Checkpoint::open(sample.folder(), &CheckpointOptions::default()) {
                (0..model.tensors().len()).for_each(|tensor| drop(model.load(tensor).unwrap()));
            }
        }
    }
}
