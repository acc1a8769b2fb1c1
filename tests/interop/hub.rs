//! One cache, shared with Python's `huggingface_hub`.

use std::path::Path;
use std::process::Command;

use crate::models::{SMOLLM2, scratch};
use crate::tools::{ggufkit, json, run, variable};

fn python(action: &str, home: &Path) -> Command {
    let mut command = Command::new(variable("GGUFKIT_PYTHON"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/hub_cache.py"));
    command.args([action, SMOLLM2.trim_start_matches("hf://")]).env("HF_HUB_CACHE", home);
    command
}

#[test]
fn each_client_works_offline_from_what_the_other_downloaded() {
    let folder = scratch();
    let [ours, theirs] = ["ours", "theirs"].map(|name| folder.path().join(name));
    let hash = |cache: &Path, offline| {
        let [digest, _] = run(ggufkit("hash").arg(SMOLLM2).env("HF_HUB_CACHE", cache).env("HF_HUB_OFFLINE", offline));
        digest
    };
    let downloaded = hash(&ours, "0");
    let in_ours: serde_json::Value = json(python("describe", &ours).env("HF_HUB_OFFLINE", "1"));

    run(&mut python("download", &theirs));
    assert_eq!(hash(&theirs, "1"), downloaded);
    let in_theirs: serde_json::Value = json(python("describe", &theirs).env("HF_HUB_OFFLINE", "1"));
    assert_eq!(in_ours, in_theirs);
    assert_eq!(in_ours["warnings"], serde_json::json!([]));
}
