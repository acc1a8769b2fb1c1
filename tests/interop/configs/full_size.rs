//! Planning published configs at their real size, over files whose data is a hole.

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use super::published::{Published, copy_files};
use super::{catalogue, layout, weights};
use crate::models::scratch;

/// Beyond what a tiny model takes. That is mostly the program, which is several times larger here than when it is installed.
const MOST_BYTES: u64 = 80_000_000;
/// In the warning of a preset's fallback, which follows from the tensors' shapes and not from conversion.
const FALLBACK: &str = "are not a multiple of 256";

struct DryRun {
    report: Json,
    warnings: Vec<String>,
    /// The most resident memory, in bytes.
    peak: u64,
}

fn dry_run(folder: &Path) -> DryRun {
    let mut timed = Command::new("time");
    timed.args(["-q", "-f", "%M", "-o", "peak", env!("CARGO_BIN_EXE_ggufkit")]).current_dir(folder);
    let output = timed.args("quantize . out.gguf Q4_K_M --dry-run --json".split(' ')).output().unwrap();
    // A dry run gives its report, and then fails if the disk has no room for the file.
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || stderr.contains("not enough disk space"), "{stderr}");
    let kibibytes: u64 = std::fs::read_to_string(folder.join("peak")).unwrap().trim().parse().unwrap();
    DryRun {
        report: serde_json::from_slice(&output.stdout).unwrap(),
        warnings: stderr.lines().filter(|line| line.starts_with("warning: ")).map(String::from).collect(),
        peak: kibibytes * 1024,
    }
}

#[test]
fn every_supported_config_plans_in_little_memory_with_only_true_warnings() {
    let tiny = scratch();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llama");
    copy_files(&fixture, &["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"], tiny.path());
    let least = dry_run(tiny.path()).peak;
    for ((name, expected), mut published) in catalogue::convertible() {
        let folder = scratch();
        published.write_with_small_vocabulary(folder.path());
        let tensors = layout::tensors(&published);
        weights::write_sparse(&tensors, folder.path());
        println!("{name}: {} stored tensors", tensors.len());

        let DryRun { report, mut warnings, peak } = dry_run(folder.path());
        println!("    {} parameters, planned in {} MB", report["parameters"], peak / 1_000_000);
        assert!(peak < least + MOST_BYTES, "{name}: {peak} bytes, and {least} for a tiny model");

        warnings.retain(|warning| !warning.contains(FALLBACK));
        let are_expected = warnings.iter().zip(expected).all(|(warning, phrase)| warning.contains(phrase));
        assert!(are_expected && warnings.len() == expected.len(), "{name}: {warnings:?}");
    }
}

#[test]
#[ignore = "reads tens of gigabytes of scales"]
fn every_quantized_config_plans_too() {
    for name in catalogue::QUANTIZED {
        let folder = scratch();
        let mut published = Published::read(name);
        published.write_with_small_vocabulary(folder.path());
        let tensors = layout::tensors(&published);
        weights::write_sparse(&tensors, folder.path());
        let DryRun { report, warnings, peak } = dry_run(folder.path());
        println!("{name}: {} stored tensors, planned in {} MB", tensors.len(), peak / 1_000_000);
        assert!(report["parameters"].as_u64() > Some(1_000_000_000), "{name}");
        assert!(!warnings.iter().any(|warning| warning.contains("went unused")), "{name}: {warnings:?}");
    }
}
