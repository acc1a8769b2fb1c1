use ggufkit_gguf::{Sharding, keys};
use serde_json::Value;

use crate::common::defects::{SMALL, bytes_of, defective_files, sound_files};
use crate::support::{Run, Sandbox, assert_contains, fixture, small_model};

/// The exit status, and each finding as `severity code`.
fn verdict(sandbox: &Sandbox, arguments: &str) -> (i32, Vec<String>) {
    let run = sandbox.run(&format!("validate --json {arguments}"));
    let report: Value = serde_json::from_slice(&run.0.stdout).unwrap_or_else(|_| panic!("{}", run.stderr()));
    assert_eq!(report["valid"], run.0.status.success());
    let name = |finding: &Value| {
        assert_ne!(finding["remedy"], "");
        format!("{} {}", finding["severity"], finding["code"]).replace('"', "")
    };
    (run.0.status.code().unwrap(), report["findings"].as_array().unwrap().iter().map(name).collect())
}

fn only(status: i32, finding: &str) -> (i32, Vec<String>) {
    (status, vec![finding.into()])
}

#[test]
fn each_defect_has_its_code() {
    let (sandbox, mut wrong) = (Sandbox::new(), Vec::new());
    for (code, severity, bytes) in defective_files() {
        sandbox.write("m.gguf", bytes);
        let (status, findings) = verdict(&sandbox, "m.gguf");
        if status != i32::from(severity == "error") || findings.first() != Some(&format!("{severity} {code}")) {
            wrong.push((code, status, findings));
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn sound_models_pass_strictly() {
    let sandbox = Sandbox::new();
    for (name, bytes) in sound_files() {
        sandbox.write("m.gguf", bytes);
        let (status, findings) = verdict(&sandbox, "m.gguf --strict");
        assert_eq!(status, 0, "{name}: {findings:?}");
    }
    for family in ["gpt2", "llama"] {
        Run::of(sandbox.command("validate --strict").arg(fixture(family))).ok();
    }
}

#[test]
fn what_cannot_be_checked_is_a_note() {
    let mut model = SMALL.build();
    model.metadata.set(keys::ARCHITECTURE, "flux");
    assert_eq!(verdict(&Sandbox::with(&model), "m.gguf --strict"), only(0, "note not-checked"));

    let mut vocabulary = ggufkit_gguf::MemoryModel::default();
    vocabulary.metadata = SMALL.build().metadata;
    assert_eq!(verdict(&Sandbox::with(&vocabulary), "m.gguf"), only(0, "warning no-tensors"));
}

#[test]
fn flags_and_exit_codes() {
    let sandbox = Sandbox::new();
    for (code, _, bytes) in defective_files() {
        sandbox.write(code, bytes);
    }
    assert_contains(&sandbox.run("validate not-finite").exits(1), "error [not-finite]: tensor blk.0.ffn_up.weight");
    assert_contains(&sandbox.run("validate not-finite --no-data").ok(), "tensor data was not checked");
    assert_contains(&sandbox.run("validate all-zero --strict").exits(1), "NOT valid");
    sandbox.run("validate absent.gguf").fails_with("absent.gguf");
}

#[test]
fn faults_of_a_set() {
    let sandbox = Sandbox::with(&SMALL.build());
    SMALL.build().save(&sandbox.path("m.gguf"), &Sharding { max_tensors: Some(8), ..Sharding::default() }).unwrap();
    let (first, second) = ("m-00001-of-00002.gguf", "m-00002-of-00002.gguf");
    assert_eq!(verdict(&sandbox, second), (0, vec![]));
    sandbox.write("renamed.gguf", sandbox.read(first));
    assert_eq!(verdict(&sandbox, "renamed.gguf"), only(1, "error shard-name"));
    sandbox.write("cat.gguf", [sandbox.read(first), sandbox.read(second)].concat());
    assert_eq!(verdict(&sandbox, "cat.gguf"), only(1, "error concatenated"));
    sandbox.write("m.gguf.part1of2", &sandbox.read("m.gguf")[..50_000]);
    assert_eq!(verdict(&sandbox, "m.gguf.part1of2"), only(1, "error raw-piece"));
    sandbox.write(second, sandbox.read(first));
    assert_eq!(verdict(&sandbox, first), only(1, "error foreign-shard"));
    std::fs::remove_file(sandbox.path(second)).unwrap();
    assert_eq!(verdict(&sandbox, first), only(1, "error missing-shard"));
}

#[test]
fn a_big_endian_file_is_named_and_can_be_inspected() {
    let string = |text: &str| [&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat();
    let (word, long) = (|n: u32| n.to_be_bytes().to_vec(), |n: u64| n.to_be_bytes().to_vec());
    let start = [b"GGUF".to_vec(), word(3), long(1), long(1), string("k"), word(9), word(4), long(1), word(258)];
    let mut bytes = [start.concat(), string("t"), word(1), long(8), word(0), long(0)].concat();
    bytes.resize(bytes.len().next_multiple_of(32) + 32, 0);
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", bytes);
    assert_eq!(sandbox.run("inspect m.gguf --key k").ok(), "258\n");
    assert_contains(&sandbox.run("inspect m.gguf").ok(), "big-endian");
    assert_eq!(verdict(&sandbox, "m.gguf").1[0], "error big-endian");
    for command in ["hash m.gguf", "edit m.gguf --set a=1", "split m.gguf out", "inspect m.gguf --stats"] {
        sandbox.run(command).fails_with("big-endian");
    }
}

#[test]
fn other_kinds_of_file_are_named_by_every_command() {
    let (sandbox, whole) = (Sandbox::with(&small_model()), bytes_of(&small_model()));
    for (bytes, expected) in [
        (&b"version https://git-lfs.github.com/spec/v1\n"[..], "Git LFS pointer"),
        (b"<html>", "HTML"),
        (b"tjgg\x03\0\0\0", "from before GGUF"),
        (b"GGUF\x01\0\0\0\0\0\0\0\0\0\0\0", "version 1"),
        (&whole[..whole.len() - 100], "100 B of its"),
    ] {
        sandbox.write("x", bytes);
        assert_contains(&sandbox.run("validate x").exits(1), expected);
        for command in ["hash x", "edit x --set a=1", "split x out", "merge x out", "diff m.gguf x"] {
            sandbox.run(command).fails_with(expected);
        }
        assert_eq!(sandbox.names(), ["m.gguf", "x"]);
    }
}
