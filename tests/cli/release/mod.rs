//! `release`.

mod card;
mod contents;
mod refusals;
mod reruns;
#[cfg(feature = "hub")]
mod upload;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value as Json;

use crate::support::Sandbox;

/// Few tokens, and a limit that a tiny random model meets.
const BRIEFLY: &str = "--calibration-chunks 4 -c 128 --chunks 2 --max-kld 20";

fn llama() -> Sandbox {
    Sandbox::with_checkpoint("llama").0
}

/// The arguments of a release of `checkpoint` into `folder`.
fn release(folder: &str, rest: &str) -> String {
    format!("release checkpoint {folder} --model-name tiny {BRIEFLY} {rest}")
}

/// Everything under `folder`, hidden files included. An empty folder has an entry that ends in a slash.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_file() {
            all.insert(name, std::fs::read(entry.path()).unwrap());
            continue;
        }
        let inner = contents(&entry.path());
        all.extend(inner.is_empty().then(|| (format!("{name}/"), Vec::new())));
        all.extend(inner.into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
    }
    all
}

fn models(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    contents(&sandbox.path(folder)).into_keys().filter(|name| name.ends_with(".gguf")).collect()
}

#[track_caller]
fn assert_same_files(sandbox: &Sandbox, first: &str, second: &str) {
    let [first, second] = [first, second].map(|folder| contents(&sandbox.path(folder)));
    assert_eq!(Vec::from_iter(first.keys()), Vec::from_iter(second.keys()));
    first.iter().for_each(|(name, bytes)| assert!(second[name] == *bytes, "{name} differs"));
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[track_caller]
fn part<'r>(report: &'r Json, tag: &str) -> &'r Json {
    report["parts"].as_array().unwrap().iter().find(|part| part["tag"] == tag).unwrap()
}

/// The tags of the parts that the run made.
fn made(report: &Json) -> Vec<&str> {
    let parts = report["parts"].as_array().unwrap().iter().filter(|part| part["kept"] == false);
    let mut tags: Vec<_> = parts.map(|part| part["tag"].as_str().unwrap()).collect();
    tags.sort_unstable();
    tags
}
