//! Bad input, and a hub that says no.

use std::time::Duration;

use ggufkit_gguf::Error;
use ggufkit_gguf::repository::Notice;
use ggufkit_gguf::repository::upload::Addition;

use crate::scene::{ADDRESS, Scene, assert_fails, noise};
use crate::upload_hub::{Fault, READ_TOKEN, Route, TOKEN, Transfer, sha256};

#[test]
fn a_bad_address_or_token_is_refused_without_a_request() {
    let scene = Scene::new(Transfer::Basic);
    for address in ["owner/repo", "hf://repo", "hf://owner/repo@dev", "hf://owner/repo/folder", "hf://owner/..", ""] {
        assert_fails(scene.open_with(TOKEN, address), &["expected hf://owner/repo"]);
    }
    assert_fails(scene.open_with("", ADDRESS), &["needs a token", "HF_TOKEN"]);
    assert_fails(scene.open_with("“hf_quoted”", ADDRESS), &["copy it again"]);
    assert!(scene.hub.log().is_empty());
}

#[test]
fn a_token_that_cannot_write_is_found_before_any_upload() {
    let scene = Scene::new(Transfer::Basic);
    assert_fails(scene.open_with("hf_revoked", ADDRESS), &[ADDRESS, "401", "HF_TOKEN"]);
    assert_fails(scene.open_with(READ_TOKEN, ADDRESS).unwrap().create(true), &["403", "write access"]);
    assert_eq!(scene.hub.is_private(), None);
    assert!(!format!("{:?}", scene.create()).contains(TOKEN));
    assert_fails(scene.open_with(READ_TOKEN, ADDRESS), &["403", "You must use a write token"]);
}

#[test]
fn a_refusal_at_any_step_gives_the_hubs_reason() {
    for route in [Route::Preupload, Route::Batch, Route::Commit] {
        for (status, advice) in [(401, "HF_TOKEN"), (403, "write access")] {
            let scene = Scene::new(Transfer::Basic);
            let mut destination = scene.create();
            scene.hub.inject(route, Fault::Status(status, "", "Storage\u{1b}limit reached"));
            let result = destination.commit("Add", &[scene.file("m.gguf", &noise(100, 1))], &[]);
            assert_fails(result, &[&status.to_string(), "Storage limit reached", advice]);
            assert_eq!(scene.hub.requests(route).len(), 1);
            assert_eq!(scene.hub.commits(), []);
        }
    }
}

#[test]
fn a_rate_limit_is_waited_out() {
    let scene = Scene::new(Transfer::Basic);
    let routes = [Route::AuthCheck, Route::Create, Route::Preupload, Route::Batch, Route::Put, Route::Verify];
    for route in routes {
        scene.hub.inject(route, Fault::Status(429, "Retry-After: 0\r\n", ""));
    }
    scene.hub.inject(Route::Commit, Fault::Status(429, "RateLimit: \"api\";r=0;t=0\r\n", ""));
    scene.create().commit("Add", &[scene.file("m.gguf", &noise(100, 1))], &[]).unwrap();
    assert_eq!(scene.hub.commits().len(), 1);
    let pause = |notice: &Notice| match notice {
        Notice::RateLimited { pause, .. } => *pause,
        other => panic!("{other}"),
    };
    let pauses: Vec<_> = scene.heard.notices.lock().unwrap().iter().map(pause).collect();
    assert_eq!(pauses, [0, 0, 0, 0, 0, 0, 1].map(Duration::from_secs));
}

#[test]
fn a_request_that_fails_after_a_cancel_promises_no_other() {
    let scene = Scene::new(Transfer::Basic);
    scene.hub.inject(Route::AuthCheck, Fault::Status(503, "Retry-After: 0\r\n", ""));
    let hub = scene.hub.clone();
    scene.heard.cancels_when.get_or_init(|| Box::new(move || !hub.requests(Route::AuthCheck).is_empty()));
    let result = scene.open_with(TOKEN, ADDRESS);
    assert!(matches!(result, Err(Error::Cancelled)), "{:?}", result.err());
    assert_eq!(*scene.heard.notices.lock().unwrap(), []);
    assert_eq!(scene.hub.requests(Route::AuthCheck).len(), 1);
}

#[test]
fn a_hub_that_keeps_failing_is_given_up() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.create();
    let files = [scene.file("README.md", b"card")];
    scene.hub.inject(Route::Commit, Fault::Status(429, "Retry-After: 3600\r\n", ""));
    assert_fails(destination.commit("Add", &files, &[]), &["429", "3600 s"]);
    for _ in 0..6 {
        scene.hub.inject(Route::Commit, Fault::Status(503, "Retry-After: 0\r\n", "Maintenance"));
    }
    assert_fails(destination.commit("Add", &files, &[]), &["503", "Maintenance", "6 attempts"]);
    assert_eq!(destination.paths(), [".gitattributes"]);
}

#[test]
fn a_bad_commit_sends_no_file() {
    let scene = Scene::new(Transfer::Basic);
    let good = scene.file("m.gguf", &noise(100, 1));
    assert_fails(scene.open().commit("Add", std::slice::from_ref(&good), &[]), &["404", "repository exists"]);
    scene.hub.commit_as_another(&[(".gitignore", b"ignored.gguf\n")], &[]);
    let mut destination = scene.open();
    let at = |path: &str| Addition { path: path.into(), ..good.clone() };
    for (additions, phrase) in [
        (vec![at("../m.gguf")], "cannot be a file's path"),
        (vec![at("/m.gguf")], "cannot be a file's path"),
        (vec![at(".git/config")], "cannot be a file's path"),
        (vec![at("two\nlines")], "cannot be a file's path"),
        (vec![at("ignored.gguf")], ".gitignore"),
        (vec![good.clone(), good.clone()], "added twice"),
        (vec![Addition { sha256: "abc".into(), ..good.clone() }], "not a SHA-256"),
        (vec![Addition { sha256: sha256(b"other"), ..good.clone() }], "has changed since it was hashed"),
        (vec![Addition { sha256: sha256(b"other"), ..scene.file("a.md", b"card") }], "has changed since it was hashed"),
        (vec![good.clone(), Addition { file: good.file.with_extension("gone"), ..at("b.gguf") }], "cannot open"),
    ] {
        assert_fails(destination.commit("Add", &additions, &[]), &[phrase]);
    }
    assert_fails(destination.commit(" ", &[good], &[]), &["needs a message"]);
    assert!(scene.hub.requests(Route::Batch).is_empty() && scene.hub.requests(Route::Commit).is_empty());
}

#[test]
fn an_answer_that_cannot_be_followed_commits_nothing() {
    let too_few_parts =
        r#"{"objects": [{"actions": {"upload": {"href": "a", "header": {"chunk_size": "9", "1": "b"}}}}]}"#;
    for (route, body, phrase) in [
        (Route::Preupload, r#"{"files": []}"#, "does not say how"),
        (Route::Batch, r#"{"objects": [{"error": {"code": 422, "message": "Too big"}}]}"#, "Too big"),
        (Route::Batch, r#"{"transfer": "basic"}"#, "leaves it out"),
        (Route::Batch, r#"{"transfer": "tus"}"#, "not offered"),
        (Route::Batch, too_few_parts, "do not fit"),
        (Route::Put, "", "does not confirm"),
    ] {
        let scene = Scene::new(Transfer::Basic);
        scene.hub.inject(route, Fault::Body(body));
        let result = scene.create().commit("Add", &[scene.file("m.gguf", &noise(100, 1))], &[]);
        assert_fails(result, &["hf://owner/model-GGUF/m.gguf", phrase]);
        assert!(scene.hub.requests(Route::Commit).is_empty());
    }
}

#[test]
fn a_small_file_is_held_to_its_hash() {
    let scene = Scene::new(Transfer::Basic);
    scene.hub.commit_as_another(&[("README.md", b"card")], &[]);
    scene.hub.inject(Route::Resolve, Fault::Body("cart"));
    assert_fails(scene.open().read_small("README.md"), &["README.md", "does not match"]);
}
