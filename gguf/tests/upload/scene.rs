//! A mock hub, a folder of files for it, and a listener that remembers.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, OnceLock};

use ggufkit_gguf::Result;
use ggufkit_gguf::repository::upload::{Addition, Destination, Server};
use ggufkit_gguf::repository::{Access, Listener, Notice};

use crate::upload_hub::{TOKEN, Transfer, UploadHub, move_own_xet_cache, sha256};

pub const ADDRESS: &str = "hf://owner/model-GGUF";

type Condition = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
pub struct Heard {
    pub progress: Mutex<Vec<(String, u64, u64)>>,
    pub notices: Mutex<Vec<Notice>>,
    pub cancels_when: OnceLock<Condition>,
}

impl Listener for Heard {
    fn upload_progress(&self, file: &str, done: u64, total: u64) {
        self.progress.lock().unwrap().push((file.into(), done, total));
    }

    fn notice(&self, notice: &Notice) {
        self.notices.lock().unwrap().push(notice.clone());
    }

    fn is_cancelled(&self) -> bool {
        self.cancels_when.get().is_some_and(|condition| condition())
    }
}

pub struct Scene {
    pub hub: Arc<UploadHub>,
    pub heard: Arc<Heard>,
    folder: tempfile::TempDir,
}

impl Scene {
    pub fn new(transfer: Transfer) -> Self {
        move_own_xet_cache();
        let hub = Arc::new(UploadHub::start());
        hub.set_transfer(transfer);
        Self { hub, heard: Arc::default(), folder: tempfile::tempdir().unwrap() }
    }

    pub fn open_with(&self, token: &str, address: &str) -> Result<Destination> {
        let mut access = Access::default();
        access.listener = self.heard.clone();
        let server = Server::new(&self.hub.address(), token).with_xet(true);
        Destination::open_on(server, address, &access)
    }

    pub fn open(&self) -> Destination {
        self.open_with(TOKEN, ADDRESS).unwrap()
    }

    pub fn create(&self) -> Destination {
        let mut destination = self.open();
        destination.create(true).unwrap();
        destination
    }

    /// Writes a file that is to go to `path`.
    pub fn file(&self, path: &str, bytes: &[u8]) -> Addition {
        let sha256 = sha256(bytes);
        let file = self.folder.path().join(&sha256);
        std::fs::write(&file, bytes).unwrap();
        Addition { path: path.into(), file, sha256 }
    }
}

/// Bytes that neither compress nor repeat.
pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, phrases: &[&str]) {
    let message = result.unwrap_err().to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
    }
    assert!(!message.contains(TOKEN) && !message.contains("signature"), "{message:?} gives away a secret");
}
