//! What the command-line tests and the interop suite share.

pub mod adapters;
pub mod defects;
pub mod encoders;
mod generated;
mod importance;
pub mod tasks;

use std::process::Command;

pub use self::generated::Llama;
pub use self::importance::made_up_imatrix;

/// The presets that `quantize --help` lists, without `COPY`.
pub fn presets() -> Vec<String> {
    let help = Command::new(env!("CARGO_BIN_EXE_ggufkit")).args(["quantize", "--help"]).output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let list = help.split_once("Types:").unwrap().1.split_once("COPY").unwrap().0;
    let presets: Vec<_> = list.replace(',', " ").split_whitespace().map(String::from).collect();
    assert!(presets.len() >= 18, "{presets:?}");
    presets
}

/// A number in a JSON report.
#[track_caller]
pub fn number(value: &serde_json::Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Asserts that `found` is within the fraction `tolerance` of `expected`, and prints both.
#[track_caller]
pub fn assert_near(what: &str, found: f64, expected: f64, tolerance: f64) {
    let difference = found / expected - 1.0;
    println!("{what}: {found:.5} against {expected:.5} ({:+.3}%)", 100.0 * difference);
    assert!(difference.abs() <= tolerance, "{what}: {found} is not within {}% of {expected}", 100.0 * tolerance);
}
