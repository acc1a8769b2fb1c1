//! Planning published configs at their real size, over files whose data is a hole.

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use super::{catalogue, layout, weights};
use crate::models::scratch;

const MOST_BYTES: u64 = 100_000_000;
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
    for ((name, expected), mut published) in catalogue::convertible() {
        let folder = scratch();
        published.write_with_small_vocabulary(folder.path());
        let tensors = layout::tensors(&published);
        weights::write_sparse(&tensors, folder.path());
        println!("{name}: {} stored tensors", tensors.len());

        let DryRun { report, mut warnings, peak } = dry_run(folder.path());
        println!("    {} parameters, planned in {} MB", report["parameters"], peak / 1_000_000);
        assert!(peak < MOST_BYTES, "{name}: {peak} bytes");

        warnings.retain(|warning| !warning.contains(FALLBACK));
        let are_expected = warnings.iter().zip(expected).all(|(warning, phrase)| warning.contains(phrase));
        assert!(are_expected && warnings.len() == expected.len(), "{name}: {warnings:?}");
    }
}
