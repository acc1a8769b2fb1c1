//! `diff`, `hash` and `inspect --stats`, on values whose figures are known.

use ggufkit_gguf::{MemoryModel, TensorInfo, TensorType};
use serde_json::{Value, json};

use crate::common::defects::bytes_of;
use crate::support::{Sandbox, assert_contains};

/// An example of FIPS 180-2.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn model(tensors: &[(&str, TensorType, Vec<u8>)]) -> MemoryModel {
    let mut model = MemoryModel::default();
    for (name, ty, data) in tensors {
        let info = TensorInfo::new(*name, &[(data.len() / ty.block_bytes()) as u64], *ty).unwrap();
        model.push(info, data.clone()).unwrap();
    }
    model
}

fn floats(name: &str, values: [f32; 4]) -> (&str, TensorType, Vec<u8>) {
    (name, TensorType::F32, values.map(f32::to_le_bytes).concat())
}

#[test]
fn diff_measures_the_error_between_types() {
    let sandbox = Sandbox::with(&model(&[floats("w", [2.0; 4]), floats("same", [1.0; 4]), floats("gone", [0.0; 4])]));
    let halves = [2.0, 2.0, 2.0, 3.0].map(|value| half::f16::from_f32(value).to_le_bytes()).concat();
    let mut other = model(&[floats("same", [1.0; 4]), ("w", TensorType::F16, halves)]);
    other.metadata.set("k", 1u8);
    sandbox.write("b.gguf", bytes_of(&other));
    let report: Value = serde_json::from_str(&sandbox.run("diff m.gguf b.gguf --json").exits(1)).unwrap();
    assert_eq!(["rms_error", "relative_error", "max_error"].map(|key| &report["tensors"][0][key]), [0.5, 0.25, 1.0]);
    assert_eq!([&report["tensors"][1]["b"], &report["same_tensors"]], [&Value::Null, &json!(1)]);
    assert_eq!(report["metadata"][0]["b"], "u8 1");

    sandbox.run("split m.gguf s --split-max-tensors 1").ok();
    assert_contains(&sandbox.run("diff m.gguf s-00002-of-00003.gguf").ok(), "identical");
}

#[test]
fn diff_sees_a_nan_unless_told_to_skip_the_data() {
    let sandbox = Sandbox::with(&model(&[floats("w", [2.0; 4])]));
    sandbox.write("b.gguf", bytes_of(&model(&[floats("w", [2.0, f32::NAN, 2.0, 2.0])])));
    assert_eq!(sandbox.run("diff m.gguf b.gguf").exits(1).matches("NaN").count(), 3);
    assert_contains(&sandbox.run("diff m.gguf b.gguf --no-data").ok(), "data was not compared");
}

#[test]
fn statistics_cover_the_finite_values() {
    let sandbox = Sandbox::with(&model(&[floats("w", [0.0, 4.0, f32::NAN, f32::INFINITY])]));
    let expected = json!({"min": 0.0, "max": 4.0, "mean": 2.0, "deviation": 2.0, "zeros": 1, "not_finite": 2});
    assert_eq!(sandbox.run("inspect m.gguf --stats --json").json()["tensors"][0]["statistics"], expected);
}

#[test]
fn hashes_cover_the_data_without_padding() {
    let bytes = |name, text: &str| (name, TensorType::I8, text.into());
    let whole = Sandbox::with(&model(&[bytes("t", "abc")])).run("hash m.gguf").ok();
    assert_eq!(whole, format!("sha256    {ABC}  m.gguf:t\nsha256    {ABC}  m.gguf\n"));
    let pieces = Sandbox::with(&model(&[bytes("t", "a"), bytes("u", "bc")]));
    assert_eq!(pieces.run("hash m.gguf --json").json()["sha256"], ABC);
}

#[test]
fn a_manifest_names_what_changed() {
    let sandbox = Sandbox::with(&model(&[floats("a:0", [1.0; 4]), floats("b", [2.0; 4])]));
    sandbox.write("other", bytes_of(&model(&[floats("a:0", [3.0; 4]), floats("c", [2.0; 4])])));
    let text = sandbox.run("hash m.gguf").ok();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for manifest in [text.clone().into_bytes(), windows, sandbox.run("hash m.gguf --json").ok().into_bytes()] {
        sandbox.write("manifest", manifest);
        assert_contains(&sandbox.run("hash m.gguf --check manifest").ok(), "OK; 2 tensors");
        let report = sandbox.run("hash other --check manifest").exits(1);
        assert_contains(&report, "tensor a:0 differs\ntensor b is missing\ntensor c is not in the manifest\n");
    }
    for (manifest, expected) in [("", "no sha256 lines"), ("\r\n\r\nsha256 12 m.gguf\r\n", "line 3 ")] {
        sandbox.write("manifest", manifest);
        sandbox.run("hash m.gguf --check manifest").fails_with(expected);
    }
}
