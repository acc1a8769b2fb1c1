//! The cache: what is trusted in it, who may write to it, and working without the hub.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::mock::{Fault, MockHub, Stored, commit_id};
use super::{
    CONVERT, TEMPLATE, WEIGHTS, assert_cache_is_sound, cached, checkpoint_files, converted_at, converted_locally,
    retrained,
};
use crate::support::{Run, Sandbox, assert_contains};

/// A hub with the llama fixture, and a sandbox that has converted it.
fn warm() -> (Sandbox, MockHub) {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(checkpoint_files("llama")));
    hub.run(&sandbox, CONVERT).ok();
    hub.heal();
    (sandbox, hub)
}

fn blob(sandbox: &Sandbox, hub: &MockHub, name: &str) -> std::path::PathBuf {
    cached(sandbox, &format!("blobs/{}", hub.state().commits[0][name].hash))
}

#[test]
fn a_spoiled_blob_is_refused_offline_and_replaced_online() {
    let (sandbox, hub) = warm();
    let expected = sandbox.read("out.gguf");
    let other_weights = retrained(checkpoint_files("llama"))[WEIGHTS].bytes.clone();
    for (name, spoiled) in [(TEMPLATE, b"<html>Too many requests</html>".to_vec()), (WEIGHTS, other_weights)] {
        fs::write(blob(&sandbox, &hub, name), spoiled).unwrap();
        sandbox.run(CONVERT).fails_with(&format!("{name} does not match its hash"));
        hub.heal();
        let run = hub.run(&sandbox, CONVERT);
        run.ok();
        assert_contains(&run.stderr(), &format!("the cached copy of {name} does not match"));
        assert_eq!(hub.downloaded(), [name]);
        assert!(sandbox.read("out.gguf") == expected);
        assert_cache_is_sound(&sandbox, &hub);
    }
}

/// As in a cache that an older client has filled.
#[cfg(unix)]
#[test]
fn without_a_saved_tree_a_blob_is_held_to_its_name() {
    let (sandbox, hub) = warm();
    fs::remove_dir_all(cached(&sandbox, "trees")).unwrap();
    sandbox.run(CONVERT).ok();
    fs::write(blob(&sandbox, &hub, TEMPLATE), "<html>Too many requests</html>").unwrap();
    sandbox.run(CONVERT).fails_with("does not match its hash");
}

#[test]
fn a_large_blob_that_was_checked_is_checked_again_once_written_to() {
    let mut bytes = super::gguf_files()["m.gguf"].bytes.clone();
    bytes.resize(17 << 20, 0);
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve([("m.gguf".into(), Stored::new("m.gguf", bytes))].into()));
    let job = "hash hf://owner/repo/m.gguf";
    hub.run(&sandbox, job).ok();
    assert_eq!(cached(&sandbox, ".ggufkit-checked").read_dir().unwrap().count(), 1);
    sandbox.run(job).ok();
    let mut file = File::options().write(true).open(blob(&sandbox, &hub, "m.gguf")).unwrap();
    std::io::Write::write_all(&mut file, b"X").unwrap();
    sandbox.run(job).fails_with("does not match its hash");
}

#[test]
fn a_file_that_is_not_cached_is_not_taken_for_absent() {
    let (sandbox, _hub) = warm();
    fs::remove_file(cached(&sandbox, &format!("snapshots/{}/{TEMPLATE}", commit_id(0)))).unwrap();
    sandbox.run(CONVERT).fails_with("HF_HUB_OFFLINE is set, and chat_template.jinja is not in the cache");
}

#[test]
fn a_new_commit_replaces_the_cached_one_only_once_it_is_whole() {
    let (sandbox, hub) = warm();
    let older = sandbox.read("out.gguf");
    let files = retrained(checkpoint_files("llama"));
    let newer = converted_at(1, &files);
    assert!(older != newer);
    let offline = || {
        sandbox.run(&CONVERT.replace("out.gguf", "offline.gguf")).ok();
        sandbox.read("offline.gguf")
    };
    hub.push(files);
    hub.spoil(WEIGHTS, Fault::Status(404, ""), usize::MAX);
    hub.run(&sandbox, CONVERT).fails_with("cannot download hf://owner/repo/model.safetensors");
    assert!(offline() == older);
    hub.heal();
    hub.run(&sandbox, CONVERT).ok();
    assert_eq!(hub.downloaded(), [WEIGHTS]);
    assert!(sandbox.read("out.gguf") == newer && offline() == newer);
}

#[test]
fn offline_mode_makes_no_request() {
    let hub = MockHub::serve(checkpoint_files("llama"));
    Run::of(hub.command(&Sandbox::new(), CONVERT).env("HF_HUB_OFFLINE", "1")).fails_with("HF_HUB_OFFLINE is set");
    assert!(hub.state().log.is_empty());
}

#[test]
fn the_cache_stands_in_for_an_unreachable_hub() {
    let (sandbox, hub) = warm();
    hub.inject(|_| Some(Fault::Status(503, "Retry-After: 0\r\n")));
    let run = hub.run(&sandbox, CONVERT);
    run.ok();
    assert_contains(&run.stderr(), "using the cached copy");
    hub.run(&Sandbox::new(), CONVERT).fails_with("the hub cannot be reached");
}

#[test]
fn a_cache_without_links_serves_offline_too() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(checkpoint_files("llama")));
    Run::of(hub.command(&sandbox, CONVERT).env("HF_HUB_DISABLE_SYMLINKS", "1")).ok();
    assert!(!cached(&sandbox, &format!("snapshots/{}/{WEIGHTS}", commit_id(0))).is_symlink());
    sandbox.run(CONVERT).ok();
}

#[test]
fn a_download_waits_for_whoever_holds_its_lock() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(checkpoint_files("llama")));
    let weights = hub.state().commits[0][WEIGHTS].clone();
    let locks = sandbox.path("hf-home/hub/.locks/models--owner--repo");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join(format!("{}.lock", weights.hash))).unwrap();
    lock.lock().unwrap();

    let mut child = hub.command(&sandbox, CONVERT).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("waiting for another process")));
    fs::write(blob(&sandbox, &hub, WEIGHTS), weights.bytes).unwrap();
    lock.unlock().unwrap();
    assert!(child.wait().unwrap().success());
    assert!(!hub.downloaded().contains(&WEIGHTS.into()));
}

#[test]
fn processes_on_a_cold_cache_download_each_file_once() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(checkpoint_files("llama")));
    let expected = converted_locally(&checkpoint_files("llama"));
    std::thread::scope(|scope| {
        for number in 0..4 {
            let (sandbox, hub, expected) = (&sandbox, &hub, &expected);
            scope.spawn(move || {
                hub.run(sandbox, &CONVERT.replace("out", &number.to_string())).ok();
                assert!(sandbox.read(&format!("{number}.gguf")) == *expected);
            });
        }
    });
    let downloaded = hub.downloaded();
    assert!(downloaded.windows(2).all(|pair| pair[0] != pair[1]), "{downloaded:?}");
}
