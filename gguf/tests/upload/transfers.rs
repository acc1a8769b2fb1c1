//! The three ways that a large file travels.

use ggufkit_gguf::Error;

use crate::scene::{Scene, assert_fails, noise};
use crate::upload_hub::{Fault, Route, TOKEN, Transfer, UploadHub};

/// More than a window of reading, and more than nine parts, whose numbers do not sort as text.
const LEN: usize = 1_100_003;
const MULTIPART: Transfer = Transfer::Multipart(100_000);

#[test]
fn a_file_arrives_by_each_transfer_and_storage_never_sees_the_token() {
    let xet = if cfg!(feature = "xet") { (Route::Xorb, 1) } else { (Route::Put, 1) };
    for (transfer, (route, count)) in
        [(Transfer::Basic, (Route::Put, 1)), (MULTIPART, (Route::Put, 12)), (Transfer::Xet, xet)]
    {
        let scene = Scene::new(transfer);
        let weights = noise(LEN, 1);
        let files = [scene.file("m.gguf", &weights)];
        scene.create().commit("Add", &files, &[]).unwrap();

        assert_eq!(scene.hub.files()["m.gguf"].sha256, files[0].sha256);
        let carriers = scene.hub.requests(route);
        assert_eq!(carriers.len(), count, "{transfer:?}");
        assert!(carriers.iter().map(|request| request.len).sum::<u64>() >= LEN as u64);
        if route == Route::Put {
            assert!(scene.hub.bytes("m.gguf").unwrap() == weights);
            assert_eq!(scene.hub.requests(Route::Verify).len(), 1);
        }
        for request in scene.hub.log() {
            assert_ne!(request.route, Route::Unknown, "telemetry, perhaps: {request:?}");
            assert!(!(request.is_for_storage && format!("{request:?}").contains(TOKEN)), "{request:?}");
        }
        let progress = scene.heard.progress.lock().unwrap();
        assert!(progress.is_sorted());
        assert_eq!(progress.last().unwrap(), &("m.gguf".into(), LEN as u64, LEN as u64));
    }
}

#[test]
fn only_the_part_that_failed_is_sent_again() {
    for fault in [Fault::HangUp, Fault::LostAnswer, Fault::Status(500, "", "")] {
        let scene = Scene::new(MULTIPART);
        scene.hub.let_pass(Route::Put);
        scene.hub.inject(Route::Put, fault.clone());
        scene.hub.inject(Route::Complete, fault);
        let weights = noise(250_000, 1);
        scene.create().commit("Add", &[scene.file("m.gguf", &weights)], &[]).unwrap();
        assert!(scene.hub.bytes("m.gguf").unwrap() == weights);
        let lens: Vec<_> = scene.hub.requests(Route::Put).iter().map(|request| request.len).collect();
        assert_eq!(lens, [100_000, 100_000, 100_000, 50_000]);
    }
}

#[test]
fn an_expired_address_is_renewed_once() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.create();
    for _ in 0..3 {
        scene.hub.inject(Route::Put, Fault::Status(403, "", "Request has expired"));
    }
    let files = [scene.file("m.gguf", &noise(100, 1))];
    assert_fails(destination.commit("Add", &files, &[]), &["m.gguf", "403", "expired"]);
    destination.commit("Add", &files, &[]).unwrap();
    assert_eq!(scene.hub.requests(Route::Batch).len(), 4);
}

#[test]
fn a_redirect_keeps_its_body_and_takes_the_token_only_to_the_hub() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.create();
    let renamed = "Location: /api/models/owner/renamed/commit/main\r\n";
    scene.hub.inject(Route::Commit, Fault::Status(307, renamed, ""));
    destination.commit("Add", &[scene.file("a.md", b"a")], &[]).unwrap();
    assert_eq!(scene.hub.bytes("a.md").unwrap(), b"a");

    let other = UploadHub::start();
    let elsewhere = format!("Location: {}/api/models/owner/model/commit/main\r\n", other.address());
    scene.hub.inject(Route::Commit, Fault::Status(307, elsewhere.leak(), ""));
    assert_fails(destination.commit("Add", &[scene.file("b.md", b"b")], &[]), &["401"]);
    assert_eq!(other.log()[0].token(), None);
}

#[test]
fn an_upload_that_hangs_can_be_cancelled() {
    let xet = if cfg!(feature = "xet") { Route::Xorb } else { Route::Put };
    for (transfer, route) in [(Transfer::Basic, Route::Put), (MULTIPART, Route::Complete), (Transfer::Xet, xet)] {
        let scene = Scene::new(transfer);
        let mut destination = scene.create();
        scene.hub.inject(route, Fault::Silence);
        let hub = scene.hub.clone();
        scene.heard.cancels_when.get_or_init(|| Box::new(move || !hub.requests(route).is_empty()));
        let result = destination.commit("Add", &[scene.file("m.gguf", &noise(1000, 1))], &[]);
        assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
        assert_eq!(scene.hub.commits(), []);
    }
}

#[cfg(feature = "xet")]
#[test]
fn a_refusal_by_xets_store_commits_nothing() {
    for route in [Route::Xorb, Route::Shard] {
        let scene = Scene::new(Transfer::Xet);
        let mut destination = scene.create();
        scene.hub.inject(route, Fault::Status(400, "", ""));
        let files = [scene.file("m.gguf", &noise(1000, 1))];
        assert_fails(destination.commit("Add", &files, &[]), &["m.gguf", "400", "HF_HUB_DISABLE_XET"]);
        assert!(scene.hub.requests(Route::Commit).is_empty());
        assert!(destination.commit("Add", &files, &[]).unwrap().is_some());
    }
}

#[cfg(feature = "xet")]
#[test]
fn five_routes_are_enough() {
    let scene = Scene::new(Transfer::Xet);
    scene.hub.keep_only_five_routes();
    let mut destination = scene.open();
    assert!(destination.create(true).unwrap());
    let quant = [scene.file("m.gguf", &noise(100_000, 1))];
    let first = destination.commit("Quant", &quant, &[]).unwrap();
    assert_eq!(destination.commit("Quant", &quant, &[]).unwrap(), None);
    destination.commit("Card", &[scene.file("README.md", b"card")], &[]).unwrap();
    assert_eq!(scene.hub.commits()[1].parent, first);
    assert_eq!(destination.paths(), ["README.md", "m.gguf"]);
    assert_eq!(destination.read_small("README.md").unwrap(), None);

    let mut again = scene.open();
    assert!(!again.create(true).unwrap());
    assert!(again.commit("Quant", &quant, &[]).unwrap().is_some());
}
