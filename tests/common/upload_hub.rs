//! A hub on the loopback address that takes uploads, with faults on demand. Include it with `#[path]`.
//!
//! It holds one repository, under whatever name it is asked for. As on huggingface.co, a new repository starts with a
//! commit of `.gitattributes`, and large files go to storage at another origin, which refuses the hub's token.
//! Bodies for storage are spooled to disk. Of a file sent by Xet, it knows only that Xet has registered its hash.

#![allow(dead_code, reason = "each suite uses a part of it")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::Digest;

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
        let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/xet-", env!("CARGO_CRATE_NAME"));
        fs::remove_dir_all(folder).ok();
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

impl Answer {
    fn json(body: Value) -> Self {
        Self { status: 200, fields: "Content-Type: application/json\r\n".into(), body: body.to_string().into() }
    }

    fn refusal(status: u16, explanation: &str) -> Self {
        Self { status, ..Self::json(json!({"error": explanation})) }
    }

    fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.fields += &format!("{name}: {value}\r\n");
        self
    }
}

impl Request {
    fn read(reader: &mut impl BufRead, is_for_storage: bool) -> Option<Self> {
        let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ');
        let field = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        let fields: BTreeMap<String, String> = lines.filter_map(field).collect();
        let mut request = Self {
            route: Route::Unknown,
            method: words.next()?.into(),
            target: words.next()?.into(),
            is_for_storage,
            len: fields.get("content-length").map_or(0, |len| len.parse().unwrap()),
            fields,
            json: Value::Null,
        };
        request.route = request.find_route();
        Some(request)
    }

    fn segments(&self) -> Vec<&str> {
        self.target.split('?').next().unwrap().split('/').skip(1).collect()
    }

    fn find_route(&self) -> Route {
        match (self.is_for_storage, self.method.as_str(), &self.segments()[..]) {
            (false, "GET", ["api", "models", _, _, "auth-check", "write"]) => Route::AuthCheck,
            (false, "GET", ["api", "models", _, _, "revision", "main"]) => Route::Revision,
            (false, "GET", ["api", "models", _, _, "tree", _]) => Route::Tree,
            (false, "GET" | "HEAD", [_, _, "resolve", _, _, ..]) => Route::Resolve,
            (false, "POST", ["api", "repos", "create"]) => Route::Create,
            (false, "POST", ["api", "models", _, _, "preupload", "main"]) => Route::Preupload,
            (false, "POST", [_, git, "info", "lfs", "objects", "batch"]) if git.ends_with(".git") => Route::Batch,
            (false, "GET", ["api", "models", _, _, "xet-write-token", "main"]) => Route::XetToken,
            (false, "POST", ["api", "models", _, _, "commit", "main"]) => Route::Commit,
            (false, "POST", [_, _, "info", "lfs", "objects", "verify"]) => Route::Verify,
            (false, "POST", ["api", "complete_multipart"]) => Route::Complete,
            (true, "PUT", ["objects", _, _, _]) => Route::Put,
            (true, "POST", ["v1", "xorbs", ..]) => Route::Xorb,
            (true, "POST", ["v1", "shards"]) => Route::Shard,
            (true, _, ["v1", "chunks" | "xorb-grants", ..] | ["v2", "shards"]) => Route::XetOption,
            _ => Route::Unknown,
        }
    }

    pub fn token(&self) -> Option<&str> {
        self.fields.get("authorization")?.strip_prefix("Bearer ")
    }

    fn has_type(&self, media_type: &str) -> bool {
        self.fields.get("content-type").is_some_and(|found| found == media_type)
    }
}

/// Answers one request, and closes the connection.
fn serve(state: &Mutex<State>, mut stream: TcpStream, is_storage: bool) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 18, stream.try_clone()?);
    let Some(mut request) = Request::read(&mut reader, is_storage) else { return Ok(()) };
    let mut incoming = (&mut reader).take(request.len);
    let mut body = Vec::new();
    match (request.route, &request.segments()[..]) {
        (Route::Put, [_, hash, _, offset]) => {
            let path = state.lock().unwrap().object_path(hash);
            let mut spool = fs::File::options().create(true).write(true).truncate(false).open(path)?;
            spool.seek(SeekFrom::Start(offset.parse().unwrap()))?;
            io::copy(&mut incoming, &mut spool)?;
        }
        (Route::Xorb, _) => drop(io::copy(&mut incoming, &mut io::sink())?),
        _ => drop(incoming.read_to_end(&mut body)?),
    }
    if incoming.limit() > 0 {
        return Ok(());
    }
    request.json = serde_json::from_slice(&body).unwrap_or_default();

    let mut state = state.lock().unwrap();
    state.log.push(request.clone());
    let queued = state.faults.iter().position(|(route, _)| *route == request.route);
    let answer = match queued.and_then(|index| state.faults.remove(index).1) {
        None => state.answer(&request, &body),
        Some(Fault::Status(status, fields, why)) => Answer { fields: fields.into(), ..Answer::refusal(status, why) },
        Some(Fault::Body(body)) => Answer { status: 200, fields: String::new(), body: body.into() },
        Some(Fault::HangUp) => return Ok(()),
        Some(Fault::LostAnswer) => {
            state.answer(&request, &body);
            return Ok(());
        }
        Some(Fault::Silence) => {
            drop(state);
            return reader.read(&mut [0]).map(drop);
        }
    };
    drop(state);
    let Answer { status, fields, body } = answer;
    let head = format!("HTTP/1.1 {status} Mock\r\n{fields}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), if request.method == "HEAD" { &[] } else { &body }].concat())
}

impl State {
    fn files(&self) -> Files {
        self.history.last().cloned().unwrap_or_default()
    }

    fn head(&self) -> String {
        commit_id(self.history.len() - 1)
    }

    fn index_of(&self, revision: &str) -> Option<usize> {
        (0..self.history.len()).rev().find(|&index| revision == "main" || commit_id(index) == revision)
    }

    fn object_path(&self, hash: &str) -> PathBuf {
        self.folder.path().join(hash)
    }

    fn bytes(&self, file: &File) -> Option<Vec<u8>> {
        file.small.clone().or_else(|| fs::read(self.object_path(&file.sha256)).ok())
    }

    fn create(&mut self, is_private: bool) -> bool {
        let is_new = self.is_private.is_none();
        if is_new {
            self.is_private = Some(is_private);
            self.history.push([(".gitattributes".into(), File::small(b"*.gguf filter=lfs\n"))].into());
        }
        is_new
    }

    fn refuse(&self, request: &Request) -> Option<Answer> {
        use Route::*;
        let is_of_five = matches!(request.route, Create | Preupload | Batch | XetToken | Commit);
        let only_reads = matches!(request.route, Revision | Tree | Resolve);
        let is_absent = self.is_private.is_none() && request.route != Create;
        match (request.route, request.token()) {
            (Unknown, _) => Some(Answer::refusal(404, "No such route")),
            _ if self.has_only_five_routes && !is_of_five => Some(Answer::refusal(404, "No such route")),
            (Put | Complete, None) | (Xorb | Shard | XetOption, Some(XET_TOKEN)) => None,
            (Put | Complete, Some(_)) => Some(Answer::refusal(400, "A signed address takes no token")),
            (_, Some(TOKEN | READ_TOKEN)) if !request.is_for_storage => match request.token() {
                _ if is_absent => {
                    Some(Answer::refusal(404, "Repository not found").with("X-Error-Code", "RepoNotFound"))
                }
                Some(READ_TOKEN) if !only_reads => Some(Answer::refusal(403, "You must use a write token")),
                _ => None,
            },
            _ => Some(Answer::refusal(401, "Invalid credentials in Authorization header")),
        }
    }

    fn answer(&mut self, request: &Request, body: &[u8]) -> Answer {
        if let Some(refusal) = self.refuse(request) {
            return refusal;
        }
        let asked = &request.json;
        match request.route {
            Route::AuthCheck => Answer::json(json!({})),
            Route::Revision => {
                let siblings: Vec<_> = self.files().keys().map(|path| json!({"rfilename": path})).collect();
                let id = request.segments()[2..4].join("/");
                Answer::json(json!({"id": id, "sha": self.head(), "private": self.is_private, "siblings": siblings}))
            }
            Route::Tree => self.tree(request).unwrap_or_else(|| Answer::refusal(404, "Invalid rev id")),
            Route::Resolve => self.resolve(request).unwrap_or_else(|| Answer::refusal(404, "Entry not found")),
            Route::Create => {
                let url = format!("{}/{}/{}", self.endpoint, text(&asked["organization"]), text(&asked["name"]));
                match self.create(asked["private"] == true || asked["visibility"] == "private") {
                    true => Answer::json(json!({"url": url})),
                    false => {
                        let refusal = json!({"error": "You already created this model repo", "url": url});
                        Answer { status: 409, ..Answer::json(refusal) }
                    }
                }
            }
            Route::Preupload => {
                let files: Vec<_> = items(&asked["files"]).iter().map(|file| self.mode(file)).collect();
                Answer::json(json!({"files": files}))
            }
            Route::Batch if request.has_type("application/vnd.git-lfs+json") => self.batch(request),
            Route::Commit if request.has_type("application/x-ndjson") => {
                self.commit(request, body).unwrap_or_else(|refusal| refusal)
            }
            Route::Batch | Route::Commit => Answer::refusal(415, "Wrong content type"),
            Route::XetToken => {
                let local = format!("local://{}", self.folder.path().display());
                let store = if self.has_only_five_routes { &local } else { &self.storage };
                Answer::json(json!({"accessToken": XET_TOKEN, "exp": u32::MAX, "casUrl": store}))
            }
            Route::Put => self.put(request),
            Route::Complete => self.complete(asked),
            Route::Verify => match self.objects.get(&text(&asked["oid"])) {
                Some(&size) if asked["size"] == size => Answer::json(json!({})),
                _ => Answer::refusal(404, "Object does not exist"),
            },
            Route::Xorb => Answer::json(json!({"was_inserted": true})),
            Route::Shard => {
                self.xet_shards.extend(body);
                Answer::json(json!({"result": 1}))
            }
            Route::XetOption | Route::Unknown => Answer::refusal(404, "No such route"),
        }
    }

    fn tree(&self, request: &Request) -> Option<Answer> {
        let files = &self.history[self.index_of(request.segments()[5])?];
        let start = request.target.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
        let describe = |(path, file): (&String, &File)| {
            let mut item = json!({"type": "file", "path": path, "size": file.size, "oid": file.blob_id()});
            if file.is_large() {
                item["lfs"] = json!({"oid": file.sha256, "size": file.size, "pointerSize": 130});
            }
            item
        };
        let page = Answer::json(files.iter().skip(start).take(FILES_IN_A_PAGE).map(describe).collect());
        let end = start + FILES_IN_A_PAGE;
        let next = format!("<{}/{}?cursor={end}>; rel=\"next\"", self.endpoint, request.segments().join("/"));
        Some(if end < files.len() { page.with("Link", next) } else { page })
    }

    fn resolve(&self, request: &Request) -> Option<Answer> {
        let segments = request.segments();
        let index = self.index_of(segments[3])?;
        let file = self.history[index].get(&percent_decoded(&segments[4..].join("/")))?;
        let answer = Answer { status: 200, fields: String::new(), body: self.bytes(file)? };
        Some(answer.with("ETag", format!("\"{}\"", file.published_hash())).with("X-Repo-Commit", commit_id(index)))
    }

    fn mode(&self, file: &Value) -> Value {
        let path = text(&file["path"]);
        if self.has_only_five_routes {
            return json!({"path": path, "uploadMode": "lfs"});
        }
        let is_binary = BASE64_STANDARD.decode(text(&file["sample"])).unwrap().contains(&0);
        let is_large = path.ends_with(".gguf") || is_binary || file["size"].as_u64().unwrap() > 10_000_000;
        let files = self.files();
        let ignored = files.get(".gitignore").and_then(|file| file.small.clone()).unwrap_or_default();
        json!({
            "path": path,
            "uploadMode": if is_large { "lfs" } else { "regular" },
            "shouldIgnore": ignored.lines().any(|line| line.unwrap() == path),
            "oid": files.get(&path).map(File::published_hash),
        })
    }

    fn batch(&self, request: &Request) -> Answer {
        let is_xet = self.transfer == Transfer::Xet && items(&request.json["transfers"]).contains(&"xet".into());
        if is_xet && self.has_only_five_routes {
            return Answer::json(json!({"transfer": "xet"}));
        }
        let verify = format!("{}{}", self.endpoint, request.target.replace("batch", "verify"));
        let describe = |object: &Value| {
            let hash = text(&object["oid"]);
            let size = object["size"].as_u64().unwrap();
            let mut described = json!({"oid": hash, "size": size});
            if !self.objects.contains_key(&hash) {
                described["actions"] = json!({"upload": self.upload_action(&hash, size), "verify": {"href": verify}});
            }
            described
        };
        let objects: Vec<_> = items(&request.json["objects"]).iter().map(describe).collect();
        let lfs = if matches!(self.transfer, Transfer::Multipart(_)) { "multipart" } else { "basic" };
        Answer::json(json!({"transfer": if is_xet { "xet" } else { lfs }, "objects": objects}))
    }

    /// Storage's addresses are `objects/HASH/PART/OFFSET`, where part 0 is the whole file.
    fn upload_action(&self, hash: &str, size: u64) -> Value {
        let href = |part: u64, offset: u64| format!("{}/objects/{hash}/{part}/{offset}?signature=s", self.storage);
        let Transfer::Multipart(part_size) = self.transfer else { return json!({"href": href(0, 0)}) };
        let mut header = json!({"chunk_size": part_size.to_string()});
        for index in 0..size.div_ceil(part_size) {
            header[(index + 1).to_string()] = href(index + 1, index * part_size).into();
        }
        json!({"href": format!("{}/api/complete_multipart?signature=s", self.endpoint), "header": header})
    }

    fn put(&mut self, request: &Request) -> Answer {
        let [_, hash, part, _] = request.segments()[..] else { unreachable!() };
        if part == "0" {
            return self.accept_object(hash);
        }
        let etag = format!("\"{hash}-{part}\"");
        self.etags.insert(etag.clone());
        Answer::json(json!({})).with("ETag", etag)
    }

    fn complete(&mut self, asked: &Value) -> Answer {
        let hash = text(&asked["oid"]);
        let is_receipt = |(part, number): (&Value, u64)| {
            let etag = format!("\"{hash}-{number}\"");
            part["partNumber"] == number && part["etag"] == etag && self.etags.contains(&etag)
        };
        let parts = items(&asked["parts"]);
        let count = self.etags.iter().filter(|etag| etag.contains(&hash)).count();
        if parts.len() != count || !parts.iter().zip(1..).all(is_receipt) {
            return Answer::refusal(400, "Invalid parts");
        }
        self.accept_object(&hash)
    }

    fn accept_object(&mut self, hash: &str) -> Answer {
        let mut spool = fs::File::open(self.object_path(hash)).unwrap();
        let mut hasher = sha2::Sha256::new();
        let mut window = vec![0; 1 << 20];
        while let len @ 1.. = spool.read(&mut window).unwrap() {
            hasher.update(&window[..len]);
        }
        if hexadecimal(&hasher.finalize()) != hash {
            return Answer::refusal(400, "The content does not match its hash");
        }
        self.objects.insert(hash.into(), spool.metadata().unwrap().len());
        Answer::json(json!({}))
    }

    /// A shard holds a file's SHA-256 as four little-endian words.
    fn is_in_xet(&self, hash: &str) -> bool {
        let word = |index: usize| u64::from_str_radix(&hash[16 * index..][..16], 16).unwrap().to_le_bytes();
        let wanted: Vec<u8> = (0..4).flat_map(word).collect();
        let local = fs::read_dir(self.folder.path().join("xet/xorbs/shards")).into_iter().flatten();
        let mut shards =
            local.filter_map(|entry| fs::read(entry.unwrap().path()).ok()).chain([self.xet_shards.clone()]);
        shards.any(|shard| shard.windows(32).any(|bytes| bytes == wanted))
    }

    fn commit(&mut self, request: &Request, body: &[u8]) -> Result<Answer, Answer> {
        let lines: Vec<Value> = body.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        let header = &lines[0]["value"];
        let mut commit = Commit {
            id: commit_id(self.history.len()),
            parent: header["parentCommit"].as_str().map(String::from),
            message: text(&header["summary"]),
            added: Vec::new(),
            deleted: Vec::new(),
        };
        if lines[0]["key"] != "header" || commit.message.is_empty() {
            return Err(Answer::refusal(400, "A commit needs a summary"));
        }
        if commit.parent.as_ref().is_some_and(|parent| *parent != self.head()) {
            return Err(Answer::refusal(412, "A commit has happened since. Please refresh and try again."));
        }
        if self.failing_commit.take_if(|number| *number == self.commits.len() + 1).is_some() {
            return Err(Answer::refusal(400, "This commit was made to fail"));
        }
        let mut files = self.files();
        for line in &lines[1..] {
            let path = text(&line["value"]["path"]);
            if line["key"] == "deletedFile" {
                files.remove(&path).ok_or_else(|| Answer::refusal(404, "A file with this name doesn't exist"))?;
                commit.deleted.push(path);
            } else {
                files.insert(path.clone(), self.added_file(line)?);
                commit.added.push(path);
            }
        }
        let url = format!("{}/{}/commit/{}", self.endpoint, request.segments()[2..4].join("/"), commit.id);
        let answer = match self.has_only_five_routes {
            true => json!({"commitOid": commit.id}),
            false => json!({"success": true, "commitOid": commit.id, "commitUrl": url}),
        };
        self.history.push(files);
        self.commits.push(commit);
        Ok(Answer::json(answer))
    }

    fn added_file(&self, line: &Value) -> Result<File, Answer> {
        let value = &line["value"];
        if line["key"] == "file" && value["encoding"] == "base64" {
            return Ok(File::small(&BASE64_STANDARD.decode(text(&value["content"])).unwrap()));
        }
        if line["key"] != "lfsFile" || value["algo"] != "sha256" {
            return Err(Answer::refusal(400, "Unknown operation"));
        }
        let file = File { size: value["size"].as_u64().unwrap(), sha256: text(&value["oid"]), small: None };
        match self.objects.get(&file.sha256) == Some(&file.size) || self.is_in_xet(&file.sha256) {
            true => Ok(file),
            false => Err(Answer::refusal(400, "An LFS pointer pointed to a file that does not exist")),
        }
    }
}
