//! The mock hub takes uploads from Python's `huggingface_hub`, and is asked the same by both clients.

#![cfg(feature = "hub")]

use std::process::Command;

use ggufkit_gguf::repository::Access;
use ggufkit_gguf::repository::upload::{Addition, Destination, Server};
use serde_json::{Value, json};

use crate::tools::{json, variable};
use crate::upload_hub::{Route, TOKEN, Transfer, UploadHub, move_own_xet_cache, sha256};

const REPOSITORY: &str = "owner/model-GGUF";

#[test]
fn both_clients_send_the_same_upload() {
    move_own_xet_cache();
    let folder = tempfile::tempdir().unwrap();
    let mut weights = vec![0; 250_000];
    fastrand::Rng::with_seed(1).fill(&mut weights);
    let files = [("m.gguf", &weights[..]), ("notes.txt", b"hello\n")].map(|(name, bytes)| {
        let file = folder.path().join(name);
        std::fs::write(&file, bytes).unwrap();
        Addition { path: name.into(), file, sha256: sha256(bytes) }
    });

    for transfer in [Transfer::Basic, Transfer::Multipart(100_000), Transfer::Xet] {
        let uses_xet = transfer == Transfer::Xet;
        let [theirs, ours] = [(); 2].map(|()| UploadHub::start());
        theirs.set_transfer(transfer);
        ours.set_transfer(transfer);

        let mut python = Command::new(variable("GGUFKIT_PYTHON"));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/hub_upload.py")).arg(REPOSITORY);
        python.args(files.iter().map(|addition| &addition.file)).envs(theirs.environment());
        python.env("HF_HUB_DISABLE_XET", if uses_xet { "0" } else { "1" }).env("HF_HUB_DISABLE_TELEMETRY", "1");
        let found: Value = json(&mut python);
        // The second is what `git hash-object` gives.
        let hashes = json!({"m.gguf": files[0].sha256, "notes.txt": "ce013625030ba8dba906f756967f9e9ca394464a"});
        assert_eq!(found, json!({"stale_status": 412, "hashes": hashes}));

        let server = Server::new(&ours.address(), TOKEN).with_xet(uses_xet);
        let mut destination = Destination::open_on(server, &format!("hf://{REPOSITORY}"), &Access::default()).unwrap();
        destination.create(true).unwrap();
        destination.commit("Add", &files, &[".gitattributes".into()]).unwrap();

        assert_eq!(ours.commits(), theirs.commits());
        assert_eq!(ours.files(), theirs.files());
        assert_eq!(ours.is_private(), theirs.is_private());
        // Python's client takes Xet for granted, and asks for no batch.
        let steps: &[Route] = match uses_xet {
            true => &[Route::Preupload, Route::XetToken, Route::Xorb, Route::Shard],
            false => &[Route::Preupload, Route::Batch, Route::Put, Route::Complete, Route::Verify],
        };
        for &route in steps {
            let first = |hub: &UploadHub| {
                hub.requests(route).first().map(|sent| (sent.target.clone(), sent.token().is_some(), sent.json.clone()))
            };
            assert_eq!(first(&ours), first(&theirs), "{transfer:?} {route:?}");
        }
    }
}
