//! Runs each fuzz target on its seeds, and on the inputs in found/ that once showed a fault.

mod targets;

use std::fs;
use std::path::Path;

use anyhow::Result;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const FOUND: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/found");

struct Target {
    name: &'static str,
    run: fn(&[u8]) -> Result<()>,
    seeds: fn() -> Result<Vec<Vec<u8>>>,
}

const TARGETS: &[Target] = &[
    Target { name: "card", run: targets::card::run, seeds: targets::card::seeds },
    Target { name: "charsmap", run: targets::charsmap::run, seeds: targets::charsmap::seeds },
    Target { name: "chats", run: targets::chats::run, seeds: targets::chats::seeds },
    Target { name: "companion", run: targets::companion::run, seeds: targets::companion::seeds },
    Target { name: "config", run: targets::config::run, seeds: targets::config::seeds },
    Target { name: "gguf", run: targets::gguf::run, seeds: targets::gguf::seeds },
    #[cfg(feature = "hub")]
    Target { name: "hub", run: targets::hub::run, seeds: targets::hub::seeds },
    Target { name: "imatrix", run: targets::imatrix::run, seeds: targets::imatrix::seeds },
    Target { name: "logits", run: targets::logits::run, seeds: targets::logits::seeds },
    Target { name: "manifest", run: targets::manifest::run, seeds: targets::manifest::seeds },
    Target { name: "pickle", run: targets::pickle::run, seeds: targets::pickle::seeds },
    Target { name: "sentencepiece", run: targets::sentencepiece::run, seeds: targets::sentencepiece::seeds },
    Target { name: "tasks", run: targets::tasks::run, seeds: targets::tasks::seeds },
    Target { name: "tekken", run: targets::tekken::run, seeds: targets::tekken::seeds },
    Target { name: "tiktoken", run: targets::tiktoken::run, seeds: targets::tiktoken::seeds },
];

#[test]
fn every_seed_is_accepted_and_its_first_bytes_are_not() {
    for Target { name, run, seeds } in TARGETS {
        let seeds = seeds().unwrap();
        assert!(!seeds.is_empty(), "{name}");
        for (number, seed) in seeds.iter().enumerate() {
            run(seed).unwrap_or_else(|error| panic!("{name}, seed {number}: {error}"));
            // Any text is a card.
            assert!(*name == "card" || run(&seed[..10]).is_err(), "{name}, seed {number}");
        }
    }
}

#[test]
fn inputs_that_found_a_fault_give_an_error_or_a_result() {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut replayed = 0;
    for folder in list(FOUND.as_ref()) {
        let target = TARGETS.iter().find(|target| folder.ends_with(target.name)).expect("a folder names a target");
        for path in list(&folder) {
            // Names the input if it panics.
            println!("{}", path.display());
            if let Err(error) = (target.run)(&fs::read(&path).unwrap()) {
                println!("  {error}");
            }
            replayed += 1;
        }
    }
    assert!(replayed > 0);
}
