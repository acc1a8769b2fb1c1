//! `hf://` and web addresses, against a local server.

mod cache;
mod downloads;
mod faults;
pub mod mock;
mod ranges;

use std::path::PathBuf;

use ggufkit_gguf::Sharding;

use self::mock::{Commit, MockHub, Stored};
use crate::support::{Sandbox, fixture, small_model};

const SHARDS: [&str; 2] = ["q4/m-00001-of-00002.gguf", "q4/m-00002-of-00002.gguf"];
const TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";
const CONVERT: &str = "convert hf://owner/repo -o out.gguf";

/// One whole model and one set of shards.
fn gguf_files() -> Commit {
    let files = Sandbox::with(&small_model());
    std::fs::create_dir(files.path("q4")).unwrap();
    small_model().save(&files.path("q4/m.gguf"), &Sharding { max_tensors: Some(2), ..Sharding::default() }).unwrap();
    ["m.gguf", SHARDS[0], SHARDS[1]].map(|name| (name.into(), Stored::new(name, files.read(name)))).into()
}

fn checkpoint_files(family: &str) -> Commit {
    let read = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        (name.clone(), Stored::new(&name, std::fs::read(entry.path()).unwrap()))
    };
    fixture(family).read_dir().unwrap().map(Result::unwrap).map(read).collect()
}

/// `files` with the last byte but one of the weights changed.
fn retrained(mut files: Commit) -> Commit {
    let mut bytes = files[WEIGHTS].bytes.clone();
    *bytes.iter_mut().nth_back(1).unwrap() ^= 1;
    files.insert(WEIGHTS.into(), Stored::new(WEIGHTS, bytes));
    files
}

/// What [`CONVERT`] should write: the conversion of `files` in a folder, which has the name of one in the cache.
fn converted_locally(files: &Commit) -> Vec<u8> {
    converted_at(0, files)
}

/// The same, for the commit with this number.
fn converted_at(commit: usize, files: &Commit) -> Vec<u8> {
    let sandbox = Sandbox::new();
    let folder = &format!("models--owner--repo/snapshots/{}", mock::commit_id(commit));
    std::fs::create_dir_all(sandbox.path(folder)).unwrap();
    files.iter().for_each(|(name, file)| sandbox.write(&format!("{folder}/{name}"), &file.bytes));
    sandbox.run(&CONVERT.replace("hf://owner/repo", folder)).ok();
    sandbox.read("out.gguf")
}

fn cached(sandbox: &Sandbox, path: &str) -> PathBuf {
    sandbox.path("hf-home/hub/models--owner--repo").join(path)
}

/// Asserts that every blob in the cache has the hash that it is named after, and that the hub knows it.
#[track_caller]
fn assert_cache_is_sound(sandbox: &Sandbox, hub: &MockHub) {
    let state = hub.state();
    for entry in cached(sandbox, "blobs").read_dir().into_iter().flatten().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if !name.ends_with(".incomplete") {
            let file = state.commits.iter().flat_map(|files| files.values()).find(|file| file.hash == name);
            assert!(file.is_some_and(|file| file.bytes == std::fs::read(entry.path()).unwrap()), "blob {name}");
        }
    }
}
