//! What version 0.1.0 promised: its flags, exit codes and JSON fields, and the files that it stored.
//!
//! `tests/released/capture.py` recorded them from that version's program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ggufkit_gguf::TensorSource;
use serde_json::Value as Json;

use crate::common::{assert_near, number};
use crate::support::{Sandbox, assert_contains};

const FIRST_SHARD: &str = "set-00001-of-00002.gguf";

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

fn interface() -> Json {
    serde_json::from_slice(&std::fs::read(released("interface.json")).unwrap()).unwrap()
}

/// Adds each JSON pointer in `value`, with its type and with `any`. A star stands for any element.
fn add_fields(value: &Json, path: &str, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Json::Object(members) => {
            members.iter().for_each(|(key, member)| add_fields(member, &format!("{path}/{key}"), fields));
            "object"
        }
        Json::Array(elements) => {
            elements.iter().for_each(|element| add_fields(element, &format!("{path}/*"), fields));
            "array"
        }
        Json::String(_) => "string",
        Json::Bool(_) => "bool",
        Json::Number(_) => "number",
        Json::Null => "null",
    };
    fields.extend([format!("{path} {kind}"), format!("{path} any")]);
}

#[test]
fn every_command_keeps_its_flags() {
    let sandbox = Sandbox::new();
    let interface = interface();
    let commands = interface["flags"].as_object().unwrap();
    assert_eq!(commands.len(), 20);
    for (command, flags) in commands {
        let help = sandbox.run(&format!("{command} --help")).ok();
        let option_lines = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let offered: BTreeSet<_> = option_lines.flat_map(|line| line.split([' ', ',', '[', '.'])).collect();
        for flag in flags.as_str().unwrap().split(' ') {
            assert!(offered.contains(flag), "`{command}` has lost {flag}");
        }
    }
}

#[test]
fn every_report_keeps_its_fields_and_its_exit_status() {
    let (sandbox, _) = Sandbox::with_checkpoint("mixtral");
    for run in interface()["runs"].as_array().unwrap() {
        let arguments = run["arguments"].as_str().unwrap();
        let printed = sandbox.run(&format!("{arguments} --json")).exits(run["status"].as_i64().unwrap() as i32);
        if arguments == "hash q.gguf" {
            sandbox.write("manifest", &printed);
        }
        let mut found = BTreeSet::new();
        add_fields(&serde_json::from_str(&printed).unwrap(), "", &mut found);
        let lost: Vec<_> =
            run["fields"].as_str().unwrap().split(", ").filter(|field| !found.contains(*field)).collect();
        assert_eq!(lost, [""; 0], "{arguments}");
    }
}

fn with_stored_files() -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint("mixtral");
    for entry in released("files").read_dir().unwrap().map(Result::unwrap) {
        sandbox.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    sandbox
}

#[test]
fn a_stored_set_opens_whole_and_matches_both_forms_of_its_manifest() {
    let sandbox = with_stored_files();
    sandbox.run("validate set-00002-of-00002.gguf").ok();
    sandbox.run(&format!("merge {FIRST_SHARD} merged.gguf")).ok();
    let merged = sandbox.open("merged.gguf");
    assert_eq!(merged.metadata().text("quantize.calibration.dataset").as_deref(), Some("built-in"));
    for manifest in ["set.manifest", "set.json"] {
        let check = sandbox.run(&format!("hash merged.gguf --check {manifest} --json")).json();
        assert_eq!(check["matched"], merged.tensors().len());
        assert_eq!(check["overall_matches"], true);
    }
}

#[test]
fn a_stored_journal_restores_a_header_that_was_half_written() {
    let sandbox = with_stored_files();
    std::fs::rename(sandbox.path("edited.journal"), sandbox.path(".edited.gguf.journal")).unwrap();
    // The edit set the context from 512 to 16777471. Only the first half of that reached the disk.
    let mut bytes = sandbox.read("edited.gguf");
    let value = crate::common::defects::after(&bytes, "llama.context_length") + size_of::<u32>();
    assert_eq!(bytes[value..value + 4], 16_777_471u32.to_le_bytes());
    bytes[value + 2..value + 4].fill(0);
    sandbox.write("edited.gguf", bytes);

    sandbox.run("inspect edited.gguf").exits(2);
    assert_contains(&sandbox.run("edit edited.gguf").stderr(), "restored the header");
    sandbox.run(&format!("diff edited.gguf {FIRST_SHARD}")).ok();
}

#[test]
fn stored_importance_matrices_hold_what_is_collected_today() {
    let sandbox = with_stored_files();
    let fresh = sandbox.run("imatrix -m checkpoint -f text -c 64 -o fresh.gguf --show-statistics --json").json();
    let fresh = fresh["statistics"].as_array().unwrap();
    assert!(!fresh.is_empty());
    for name in ["i.gguf", "i.dat"] {
        let stored = sandbox.run(&format!("imatrix --in-file {name} --show-statistics --json")).json();
        assert_eq!(stored["entries"], fresh.len());
        for (stored, fresh) in stored["statistics"].as_array().unwrap().iter().zip(fresh) {
            assert_near(name, number(&stored["total"]), number(&fresh["total"]), 1e-4);
        }
        sandbox.run(&format!("quantize checkpoint {name}-Q4_0.gguf Q4_0 --imatrix {name}")).ok();
    }
}

#[test]
fn a_stored_logits_file_agrees_with_the_model_that_wrote_it() {
    let arguments = format!("perplexity -m {FIRST_SHARD} -f text --kl-divergence-base set.kld --kl-divergence --json");
    let report = with_stored_files().run(&arguments).json();
    assert_eq!(report["chunks"], 2);
    assert!(number(&report["kld_mean"]).abs() < 1e-4, "{report}");
}
