//! `--upload`, against a local hub. The protocol's own faults are in the tests of the gguf crate.

#[path = "../../common/upload_hub/mod.rs"]
mod hub;

use self::hub::{Fault, Route, UploadHub, sha256};
use super::{contents, llama, made, models, release, text};
use crate::support::{Run, Sandbox, assert_contains};

const TWO: &str = "--quants Q4_0,Q8_0";

fn upload(sandbox: &Sandbox, hub: &UploadHub, rest: &str) -> Run {
    let arguments = release("out", &format!("--upload hf://owner/tiny-GGUF {rest}"));
    Run::of(sandbox.command(&arguments).envs(hub.environment()))
}

fn messages(hub: &UploadHub) -> Vec<String> {
    hub.commits().into_iter().map(|commit| commit.message).collect()
}

#[track_caller]
fn assert_mirrored(sandbox: &Sandbox, hub: &UploadHub) {
    let local = contents(&sandbox.path("out")).into_iter().map(|(name, bytes)| (name, sha256(&bytes)));
    let remote = hub.files().into_iter().filter(|(name, _)| !name.starts_with('.'));
    assert_eq!(Vec::from_iter(remote.map(|(name, file)| (name, file.sha256))), Vec::from_iter(local));
}

#[test]
fn each_quant_is_a_commit_and_the_card_comes_last() {
    for (has_xet, flag, is_private) in [(true, "", true), (false, "--public", false)] {
        let (sandbox, hub) = (llama(), UploadHub::start());
        hub.set_xet(has_xet);
        hub.inject(Route::Commit, Fault::Status(429, "Retry-After: 0\r\n", "slow down"));
        upload(&sandbox, &hub, &format!("{TWO} {flag} --dry-run")).ok();
        assert_eq!(hub.is_private(), None);
        assert_contains(&upload(&sandbox, &hub, &format!("{TWO} {flag}")).ok(), "Uploaded to hf://");
        assert_eq!(hub.is_private(), Some(is_private));
        assert_eq!(messages(&hub), ["Add imatrix", "Add Q4_0", "Add Q8_0", "Add the card"]);
        assert_mirrored(&sandbox, &hub);

        assert_contains(&upload(&sandbox, &hub, TWO).ok(), "is up to date");
        // Another machine has no folder yet.
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
        assert_eq!(made(&upload(&sandbox, &hub, &format!("{TWO} --json")).json()), [""; 0]);
        assert_eq!(hub.commits().len(), 4);
    }
}

#[test]
fn a_token_that_will_not_do_is_found_before_the_work() {
    let sandbox = llama();
    for (route, status) in [(Route::Create, 401), (Route::Create, 403)] {
        let hub = UploadHub::start();
        hub.inject(route, Fault::Status(status, "", "no"));
        upload(&sandbox, &hub, TWO).fails_with("token");
        assert!(!sandbox.path("out").exists());
    }
    let hub = UploadHub::start();
    let mut command = sandbox.command(&release("out", "--upload hf://owner/repo"));
    Run::of(command.envs(hub.environment()).env_remove("HF_TOKEN")).fails_with("HF_TOKEN");
    sandbox.run(&release("out", TWO)).ok();
    assert!(hub.log().is_empty());
}

#[test]
fn a_failure_between_quants_leaves_no_card_and_the_rerun_goes_on() {
    let (sandbox, hub) = (llama(), UploadHub::start());
    hub.fail_commit(3);
    upload(&sandbox, &hub, TWO).fails_with("the same command goes on");
    assert_eq!(hub.bytes("README.md"), None);
    hub.commit_as_another(&[("README.md", b"Written on the hub.\n")], &[]);
    assert_eq!(made(&upload(&sandbox, &hub, &format!("{TWO} --json")).json()), [""; 0]);
    assert_eq!(messages(&hub), ["Add imatrix", "Add Q4_0", "Add Q8_0", "Add the card"]);
    assert_contains(&text(&sandbox, "out/README.md"), "Written on the hub.");
    assert_mirrored(&sandbox, &hub);
}

#[test]
fn stale_shards_go_in_the_commit_that_replaces_them_and_other_files_stay() {
    let (sandbox, hub) = (llama(), UploadHub::start());
    upload(&sandbox, &hub, "--quants Q8_0 --split-max-size 40K").ok();
    let old: Vec<_> = models(&sandbox, "out").into_iter().filter(|name| name.starts_with("Q8_0/")).collect();
    hub.commit_as_another(&[("Q8_0/theirs.gguf", b"GGUF")], &[]);
    // The names alone tell what is stale.
    hub.commit_as_another(&[], &["ggufkit-release.json"]);
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    let run = upload(&sandbox, &hub, "--quants Q8_0 --split-max-size 80K");
    run.ok();
    assert_contains(&run.stderr(), "left in place: Q8_0/theirs.gguf");
    let commit = hub.commits().into_iter().rfind(|commit| commit.message == "Add Q8_0").unwrap();
    assert!(commit.added.len() == 2 && old.len() > 2, "{commit:?}");
    assert_eq!(commit.deleted, old);
    assert!(hub.bytes("Q8_0/theirs.gguf").is_some());
}

#[test]
fn freed_quants_stay_part_of_the_release() {
    let (sandbox, hub) = (llama(), UploadHub::start());
    upload(&sandbox, &hub, "--quants Q4_0 --delete-after-upload").ok();
    let report = upload(&sandbox, &hub, &format!("{TWO} --delete-after-upload --json")).json();
    assert_eq!(made(&report), ["Q8_0"]);
    assert_eq!(models(&sandbox, "out"), ["tiny-imatrix.gguf"]);
    let sums = String::from_utf8(hub.bytes("SHA256SUMS").unwrap()).unwrap();
    for name in ["tiny-Q4_0.gguf", "tiny-Q8_0.gguf"] {
        assert_contains(&sums, &format!("{}  {name}", hub.files()[name].sha256));
    }
}
