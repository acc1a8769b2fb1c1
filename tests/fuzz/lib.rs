//! What the fuzzers share. `run` builds and starts them.

pub mod mutate;
pub mod targets;

use std::path::PathBuf;
use std::{env, fs};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures");

/// The folder of a target's corpus, seeds and dictionary. A fuzzer started by hand, to repeat or shrink an
/// input, has none.
fn state() -> Option<PathBuf> {
    env::var_os("FUZZ_STATE").map(PathBuf::from)
}

/// Puts a target's seeds where libFuzzer is about to look for them.
pub fn sow(seeds: fn() -> anyhow::Result<Vec<Vec<u8>>>) {
    let Some(state) = state() else { return };
    for (number, seed) in seeds().expect("seeds can be made").iter().enumerate() {
        fs::write(state.join(format!("seeds/{number}")), seed).expect("the seeds' folder is writable");
    }
}
