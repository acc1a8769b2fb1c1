//! What a commit holds, and what happens when it fails or meets another.

use ggufkit_gguf::repository::upload::Addition;

use crate::scene::{Scene, assert_fails, noise};
use crate::upload_hub::{Fault, Route, Transfer};

#[test]
fn a_repository_is_made_only_when_asked_and_as_asked() {
    for private in [true, false] {
        let scene = Scene::new(Transfer::Basic);
        let mut destination = scene.open();
        assert!(destination.paths().is_empty());
        assert_eq!(destination.read_small("README.md").unwrap(), None);
        assert!(scene.hub.log().iter().all(|request| request.method == "GET"));

        assert!(destination.create(private).unwrap());
        assert_eq!(destination.paths(), [".gitattributes"]);
        assert!(!scene.open().create(!private).unwrap());
        assert_eq!(scene.hub.is_private(), Some(private));
        let [request] = &scene.hub.requests(Route::Create)[..] else { panic!("not one request") };
        assert_eq!([&request.json["organization"], &request.json["name"]], ["owner", "model-GGUF"]);
    }
}

#[test]
fn a_repository_that_another_made_first_is_used() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.open();
    scene.hub.commit_as_another(&[("README.md", b"theirs")], &[]);
    assert!(!destination.create(true).unwrap());
    assert_eq!(destination.read_small("README.md").unwrap().unwrap(), b"theirs");
}

#[test]
fn a_busy_hub_is_not_taken_to_have_the_repository() {
    let scene = Scene::new(Transfer::Basic);
    let busy = "Cannot create repo: another conflicting operation is in progress";
    scene.hub.inject(Route::Create, Fault::Status(409, "", busy));
    assert!(scene.open().create(true).unwrap());
    assert_eq!(scene.hub.is_private(), Some(true));
}

#[test]
fn equal_files_are_skipped() {
    let scene = Scene::new(Transfer::Basic);
    let weights = noise(5000, 1);
    let card = "\u{feff}# Card\r\n".as_bytes();
    let files = [scene.file("Q4/m.gguf", &weights), scene.file("a #1 é.md", card), scene.file("empty.gguf", b"")];
    let mut first = scene.create();
    let id = first.commit("Add all\n\nWhy", &files, &[]).unwrap();
    assert_eq!(id.as_ref(), Some(&scene.hub.commits()[0].id));
    assert_eq!(scene.hub.commits()[0].message, "Add all");
    assert_eq!(scene.hub.bytes("Q4/m.gguf").unwrap(), weights);

    // A large file may have been freed after its upload.
    std::fs::remove_file(&files[0].file).unwrap();
    for mut destination in [first, scene.open()] {
        assert_eq!(destination.paths(), [".gitattributes", "Q4/m.gguf", "a #1 é.md", "empty.gguf"]);
        assert!(destination.has("Q4/m.gguf", 5000, &files[0].sha256));
        assert!(!destination.has("Q4/m.gguf", 5001, &files[0].sha256));
        assert!(!destination.has("Q4/m.gguf", 5000, &files[1].sha256));
        assert_eq!(destination.read_small("a #1 é.md").unwrap().unwrap(), card);
        let requests = scene.hub.log().len();
        assert_eq!(destination.commit("Again", &files, &["absent".into()]).unwrap(), None);
        assert_eq!(scene.hub.log().len(), requests);
    }

    let changed = [files[0].clone(), scene.file("a #1 é.md", "\u{feff}# Cart\r\n".as_bytes())];
    scene.open().commit("Change one", &changed, &[]).unwrap();
    assert_eq!(scene.hub.commits()[1].added, ["a #1 é.md"]);
}

#[test]
fn hashes_are_found_without_a_tree() {
    let scene = Scene::new(Transfer::Basic);
    let files = [scene.file("m.gguf", &noise(100, 1)), scene.file("README.md", b"card")];
    scene.create().commit("Add", &files, &[]).unwrap();
    scene.hub.inject(Route::Tree, Fault::Status(404, "", "No such route"));
    assert_eq!(scene.open().commit("Again", &files, &[]).unwrap(), None);
}

#[test]
fn fewer_shards_replace_more_in_one_commit() {
    let scene = Scene::new(Transfer::Basic);
    let shards = |count: u64| -> Vec<Addition> {
        (1..=count).map(|i| scene.file(&format!("m-{i}-of-{count}.gguf"), &noise(100, 10 * count + i))).collect()
    };
    scene.create().commit("Three", &shards(3), &[]).unwrap();
    let mut destination = scene.open();
    let stale = ["m-1-of-3.gguf", "m-2-of-3.gguf", "m-3-of-3.gguf", "m-1-of-2.gguf", "absent.gguf"].map(String::from);
    destination.commit("Two", &shards(2), &stale).unwrap();

    let [first, second] = &scene.hub.commits()[..] else { panic!("not two commits") };
    assert_eq!(second.parent.as_ref(), Some(&first.id));
    assert_eq!(second.added, ["m-1-of-2.gguf", "m-2-of-2.gguf"]);
    assert_eq!(second.deleted, stale[..3]);
    assert_eq!(destination.paths(), scene.hub.files().into_keys().collect::<Vec<_>>());
}

#[test]
fn a_failed_commit_changes_nothing_and_its_files_are_not_sent_again() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.create();
    scene.hub.fail_commit(2);
    destination.commit("Q4", &[scene.file("q4.gguf", &noise(100, 1))], &[]).unwrap();
    let q8 = [scene.file("q8.gguf", &noise(100, 2))];
    assert_fails(destination.commit("Q8", &q8, &["q4.gguf".into()]), &["hf://owner/model-GGUF", "400", "made to fail"]);
    assert_eq!(destination.paths(), [".gitattributes", "q4.gguf"]);

    assert!(destination.commit("Q8", &q8, &["q4.gguf".into()]).unwrap().is_some());
    assert_eq!(destination.paths(), [".gitattributes", "q8.gguf"]);
    assert_eq!(scene.hub.requests(Route::Put).len(), 2);
}

#[test]
fn a_stale_parent_is_refreshed() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.create();
    scene.hub.commit_as_another(&[("notes.md", b"theirs")], &[]);
    destination.commit("Add", &[scene.file("m.gguf", &noise(100, 1))], &[]).unwrap();
    assert_eq!(scene.hub.requests(Route::Commit).len(), 2);
    assert!(scene.hub.commits()[0].parent.is_some());
    assert_eq!(destination.paths(), [".gitattributes", "m.gguf", "notes.md"]);
    assert_eq!(scene.hub.requests(Route::Put).len(), 1);
}

#[test]
fn what_another_commit_did_to_our_paths_is_not_undone() {
    // We change one file, delete one, keep one and add one.
    for path in ["changed", "deleted", "kept", "new"] {
        let scene = Scene::new(Transfer::Basic);
        scene.hub.commit_as_another(&[("changed", b"old"), ("deleted", b"old"), ("kept", b"old")], &[]);
        let mut destination = scene.open();
        scene.hub.commit_as_another(&[(path, b"theirs")], &[]);
        let additions = [scene.file("changed", b"ours"), scene.file("kept", b"old"), scene.file("new", b"ours")];
        let result = destination.commit("Ours", &additions, &["deleted".into()]);
        assert_fails(result, &[&format!("another commit has changed {path} ")]);
        assert_eq!(scene.hub.bytes(path).unwrap(), b"theirs");
        assert_eq!(scene.hub.commits(), []);
    }
}

#[test]
fn a_card_that_was_edited_after_it_was_read_survives() {
    let scene = Scene::new(Transfer::Basic);
    scene.hub.commit_as_another(&[("README.md", b"old")], &[]);
    let mut destination = scene.open();
    destination.read_small("README.md").unwrap();
    scene.hub.commit_as_another(&[("README.md", b"edited")], &[]);
    destination.commit("Quant", &[scene.file("m.gguf", &noise(100, 1))], &[]).unwrap();
    assert_fails(destination.commit("Card", &[scene.file("README.md", b"old, ours")], &[]), &["changed README.md"]);

    assert_eq!(destination.read_small("README.md").unwrap().unwrap(), b"edited");
    for card in ["edited, ours", "edited, ours again"] {
        destination.commit("Card", &[scene.file("README.md", card.as_bytes())], &[]).unwrap();
        assert_eq!(scene.hub.bytes("README.md").unwrap(), card.as_bytes());
    }
}

#[test]
fn a_commit_is_made_once_whatever_happens_to_its_request() {
    let busy = Fault::Status(409, "", "Another commit operation is in progress");
    for fault in [Fault::LostAnswer, Fault::HangUp, Fault::Status(504, "", ""), Fault::Body("<html>"), busy] {
        let scene = Scene::new(Transfer::Basic);
        scene.hub.commit_as_another(&[("stale", b"old")], &[]);
        let mut destination = scene.open();
        scene.hub.inject(Route::Commit, fault.clone());
        let files = [scene.file("m.gguf", &noise(100, 1)), scene.file("README.md", b"card")];
        let id = destination.commit("Add", &files, &["stale".into()]).unwrap();
        let [commit] = &scene.hub.commits()[..] else { panic!("not one commit after {fault:?}") };
        assert_eq!(id.as_ref(), Some(&commit.id));
        assert_eq!(destination.paths(), [".gitattributes", "README.md", "m.gguf"]);
    }
}

#[test]
fn a_call_that_failed_after_its_commit_went_through_can_be_repeated() {
    let scene = Scene::new(Transfer::Basic);
    let mut destination = scene.create();
    scene.hub.inject(Route::Commit, Fault::LostAnswer);
    scene.hub.inject(Route::Revision, Fault::Status(400, "", ""));
    let files = [scene.file("m.gguf", &noise(100, 1))];
    assert_fails(destination.commit("Add", &files, &[]), &["400"]);
    destination.commit("Add", &files, &[]).unwrap();
    assert_eq!(scene.hub.commits().len(), 1);
    assert!(destination.has("m.gguf", 100, &files[0].sha256));
}
