//! A hub on the loopback address that takes uploads, with faults on demand. Include it with `#[path]`.
//!
//! It holds one repository, under whatever name it is asked for. As on huggingface.co, a new repository starts with a
//! commit of `.gitattributes`, and large files go to storage at another origin, which refuses the hub's token.
//! Bodies for storage are spooled to disk. Of a file sent by Xet, it knows only that Xet has registered its hash.

#![allow(dead_code, reason = "each suite uses a part of it")]

mod http;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::Digest;

use self::http::serve;

/// May write.
pub const TOKEN: &str = "hf_mayWrite";
/// Is valid, and gets 403 for whatever writes.
pub const READ_TOKEN: &str = "hf_mayRead";
const XET_TOKEN: &str = "xet-secret";
const FILES_IN_A_PAGE: usize = 3;

/// How large files are taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    /// By Xet if the client offers it, else as `Basic`.
    Xet,
    Basic,
    /// In parts of this many bytes.
    Multipart(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    AuthCheck,
    Revision,
    Tree,
    Resolve,
    Create,
    Preupload,
    Batch,
    XetToken,
    Commit,
    Verify,
    /// A whole large file, or one part.
    Put,
    /// Joins the parts.
    Complete,
    /// A block of Xet's chunks.
    Xorb,
    /// Xet's record of which chunks make which file.
    Shard,
    /// The optional routes of Xet's store, which answer 404.
    XetOption,
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// A refusal with this status, these header lines and this explanation.
    Status(u16, &'static str, &'static str),
    /// Status 200 with this body, and nothing is done.
    Body(&'static str),
    /// The connection closes, and nothing is done.
    HangUp,
    /// The request is carried out, and the connection closes before its answer.
    LostAnswer,
    /// Nothing is done or answered until the client leaves.
    Silence,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub size: u64,
    pub sha256: String,
    /// The bytes of a file that is not in LFS or Xet.
    small: Option<Vec<u8>>,
}

impl File {
    fn small(bytes: &[u8]) -> Self {
        Self { size: bytes.len() as u64, sha256: sha256(bytes), small: Some(bytes.into()) }
    }

    pub fn is_large(&self) -> bool {
        self.small.is_none()
    }

    /// Git's id of the file, or of its LFS pointer.
    fn blob_id(&self) -> String {
        let Self { size, sha256, .. } = self;
        let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n");
        let bytes = self.small.as_deref().unwrap_or(pointer.as_bytes());
        hexadecimal(&sha1::Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()))
    }

    fn published_hash(&self) -> String {
        if self.is_large() { self.sha256.clone() } else { self.blob_id() }
    }
}

pub type Files = BTreeMap<String, File>;

/// A commit that a client has made.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub id: String,
    /// The parent that the client named.
    pub parent: Option<String>,
    pub message: String,
    pub added: Vec<String>,
    pub deleted: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub route: Route,
    pub method: String,
    /// With the query.
    pub target: String,
    pub is_for_storage: bool,
    /// By their names in lower case.
    pub fields: BTreeMap<String, String>,
    /// The length of the body.
    pub len: u64,
    /// The body, if that is JSON.
    pub json: Value,
}

struct Answer {
    status: u16,
    fields: String,
    body: Vec<u8>,
}

struct State {
    endpoint: String,
    storage: String,
    folder: tempfile::TempDir,
    transfer: Transfer,
    has_only_five_routes: bool,
    /// `None` until the repository exists.
    is_private: Option<bool>,
    /// The files after each commit, whoever made it.
    history: Vec<Files>,
    commits: Vec<Commit>,
    failing_commit: Option<usize>,
    /// The size of each large file that has arrived whole, by its hash.
    objects: BTreeMap<String, u64>,
    etags: BTreeSet<String>,
    xet_shards: Vec<u8>,
    faults: Vec<(Route, Option<Fault>)>,
    log: Vec<Request>,
}

pub struct UploadHub {
    state: Arc<Mutex<State>>,
}

impl UploadHub {
    /// A hub that offers Xet, and has no repository yet.
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, storage] = listeners.each_ref().map(|socket| format!("http://{}", socket.local_addr().unwrap()));
        let state = Arc::new(Mutex::new(State {
            endpoint,
            storage,
            folder: tempfile::tempdir().unwrap(),
            transfer: Transfer::Xet,
            has_only_five_routes: false,
            is_private: None,
            history: Vec::new(),
            commits: Vec::new(),
            failing_commit: None,
            objects: BTreeMap::new(),
            etags: BTreeSet::new(),
            xet_shards: Vec::new(),
            faults: Vec::new(),
            log: Vec::new(),
        }));
        for (listener, is_storage) in listeners.into_iter().zip([false, true]) {
            let state = Arc::downgrade(&state);
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let Some(state) = state.upgrade() else { break };
                    std::thread::spawn(move || serve(&state, stream, is_storage));
                }
            });
        }
        Self { state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The value of `HF_ENDPOINT`.
    pub fn address(&self) -> String {
        self.state().endpoint.clone()
    }

    /// The variables that send a program's uploads here.
    pub fn environment(&self) -> [(&'static str, String); 7] {
        let xet_cache = self.state().folder.path().join("client");
        [
            ("HF_ENDPOINT", self.address()),
            ("HF_TOKEN", TOKEN.into()),
            ("HF_XET_CACHE", xet_cache.display().to_string()),
            ("HF_HUB_OFFLINE", "0".into()),
            ("HF_HUB_DISABLE_XET", "0".into()),
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0".into()),
            ("NO_PROXY", "127.0.0.1".into()),
        ]
    }

    pub fn set_transfer(&self, transfer: Transfer) {
        self.state().transfer = transfer;
    }

    pub fn set_xet(&self, is_on: bool) {
        self.set_transfer(if is_on { Transfer::Xet } else { Transfer::Basic });
    }

    /// From now on only create, preupload, batch, xet-write-token and commit answer, with as few fields as can be.
    /// Xet's store is then a local folder.
    pub fn keep_only_five_routes(&self) {
        self.state().has_only_five_routes = true;
    }

    /// The next request to `route` meets `fault`. Faults for one route queue up.
    pub fn inject(&self, route: Route, fault: Fault) {
        self.state().faults.push((route, Some(fault)));
    }

    /// Lets one request to `route` through before the faults that are injected afterwards.
    pub fn let_pass(&self, route: Route) {
        self.state().faults.push((route, None));
    }

    /// Refuses what would be the `number`th of [`commits`](Self::commits), counted from 1. It does so once, with 400.
    pub fn fail_commit(&self, number: usize) {
        self.state().failing_commit = Some(number);
    }

    /// Someone else's commit of small files. It makes a public repository if there is none.
    pub fn commit_as_another(&self, added: &[(&str, &[u8])], deleted: &[&str]) {
        let mut state = self.state();
        state.create(false);
        let mut files = state.files();
        files.retain(|path, _| !deleted.contains(&path.as_str()));
        files.extend(added.iter().map(|&(path, bytes)| (path.into(), File::small(bytes))));
        state.history.push(files);
    }

    /// `None` if there is no repository.
    pub fn is_private(&self) -> Option<bool> {
        self.state().is_private
    }

    /// The commits that clients have made, oldest first.
    pub fn commits(&self) -> Vec<Commit> {
        self.state().commits.clone()
    }

    /// The files on `main`, with `.gitattributes`.
    pub fn files(&self) -> Files {
        self.state().files()
    }

    /// `None` for a file that is absent or came by Xet.
    pub fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        let state = self.state();
        state.bytes(state.files().get(path)?)
    }

    pub fn log(&self) -> Vec<Request> {
        self.state().log.clone()
    }

    pub fn requests(&self, route: Route) -> Vec<Request> {
        self.log().into_iter().filter(|request| request.route == route).collect()
    }
}

/// Gives this process an empty Xet cache outside the home folder. A test that uploads in its own process calls it first.
#[allow(unsafe_code, reason = "Xet's crate takes its folder only from the environment")]
pub fn move_own_xet_cache() {
    static MOVED: Once = Once::new();
    MOVED.call_once(|| {
        let folder = format!("{}/xet/{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        fs::remove_dir_all(&folder).ok();
        // SAFETY: `std::env` locks the environment. The only C code that reads it is the HTTP client's, and no test
        // starts that before this call returns.
        unsafe { std::env::set_var("HF_XET_CACHE", folder) };
    });
}

pub fn sha256(bytes: &[u8]) -> String {
    hexadecimal(&sha2::Sha256::digest(bytes))
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn commit_id(index: usize) -> String {
    sha256(&index.to_le_bytes())[..40].into()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn percent_decoded(segment: &str) -> String {
    let mut pieces = segment.split('%');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}
