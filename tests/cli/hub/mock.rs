//! A hub and its storage on the loopback address, with the faults of a real network on demand.
//!
//! As on huggingface.co, weights are redirected to signed addresses at another origin, and a tree comes in pages.
//! The storage also serves each file of the newest commit at `/web/NAME`, as any web server would.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::Digest;

use crate::support::{Run, Sandbox};

pub type Commit = BTreeMap<String, Stored>;

#[derive(Clone)]
pub struct Stored {
    pub bytes: Vec<u8>,
    /// Beyond `bytes`, the file goes on with this byte, so that a huge one takes no room.
    pub len: usize,
    pub hash: String,
}

const FILLER: u8 = 0x3c;

impl Stored {
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        let digest = match name.ends_with(".gguf") || name.ends_with(".safetensors") {
            true => sha2::Sha256::digest(&bytes).to_vec(),
            false => sha1::Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat()).to_vec(),
        };
        Self { len: bytes.len(), hash: digest.iter().map(|byte| format!("{byte:02x}")).collect(), bytes }
    }

    fn is_large(&self) -> bool {
        self.hash.len() == 64
    }

    fn slice(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = self.bytes.get(range.start..range.end.min(self.bytes.len())).unwrap_or_default().to_vec();
        bytes.resize(range.len(), FILLER);
        bytes
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// An error page with this status and these header lines.
    Status(u16, &'static str),
    /// The connection closes before any answer.
    HangUp,
    /// The connection closes halfway through the body.
    Cut,
    /// Half of the body, under a length that says so.
    Short,
    /// Half of the body, then silence until the client leaves.
    Stall,
    /// One bit is wrong, at this position modulo the body's length.
    WrongBit(usize),
    /// The file is served as the newest commit has it, whichever was asked for.
    Swapped,
    /// `main` moves to the newest commit, and the request is answered as usual.
    Moved,
    /// The whole file, as from a server that knows no ranges.
    IgnoreRange,
    /// Every signed address so far is void from now on.
    Expire,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Counted from 0.
    pub number: usize,
    pub is_get: bool,
    pub is_for_storage: bool,
    /// The name of the file, unless it is for a listing.
    pub file: Option<String>,
    pub range: Option<Range<usize>>,
    pub token: Option<String>,
    /// The bytes of a file that it was sent.
    pub sent: usize,
}

type Faults = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

pub struct State {
    pub commits: Vec<Commit>,
    /// The index of the commit that `main` points at.
    pub main: usize,
    pub serves_trees: bool,
    pub log: Vec<Request>,
    faults: Faults,
    signature: usize,
    storage: String,
}

pub struct MockHub {
    pub endpoint: String,
    /// Where the newest files are, apart from the hub.
    pub web: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn serve(files: Commit) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, storage] = listeners.each_ref().map(|at| format!("http://{}", at.local_addr().unwrap()));
        let web = format!("{storage}/web");
        let faults = Box::new(|_: &Request| None);
        let state =
            State { commits: vec![files], main: 0, serves_trees: true, log: vec![], faults, signature: 0, storage };
        let state = Arc::new(Mutex::new(state));
        for listener in listeners {
            let state = state.clone();
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    // A client may hang up early; the test judges what the client reports.
                    std::thread::spawn(move || answer(stream, &state));
                }
            });
        }
        Self { endpoint, web, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a commit, and points `main` at it.
    pub fn push(&self, files: Commit) {
        let mut state = self.state();
        state.main = state.commits.len();
        state.commits.push(files);
    }

    /// Sets the faults, and starts the log afresh.
    pub fn inject(&self, faults: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        let mut state = self.state();
        state.faults = Box::new(faults);
        state.log.clear();
    }

    /// Gives `fault` to the first `count` requests for the bytes of `file`.
    pub fn spoil(&self, file: &'static str, fault: Fault, mut count: usize) {
        let is_large = self.state().commits[0][file].is_large();
        self.inject(move |request| {
            let is_hit = request.is_get && request.file.as_deref() == Some(file) && request.is_for_storage == is_large;
            count = count.checked_sub(1).filter(|_| is_hit)?;
            Some(fault.clone())
        });
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// The sorted names of the files that were sent, once for each request.
    pub fn downloaded(&self) -> Vec<String> {
        let state = self.state();
        let sent = state.log.iter().filter(|request| request.sent > 0);
        let mut names: Vec<_> = sent.filter_map(|request| request.file.clone()).collect();
        names.sort();
        names
    }

    pub fn command(&self, sandbox: &Sandbox, arguments: &str) -> Command {
        let mut command = sandbox.command(arguments);
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HUB_OFFLINE", "0");
        command
    }

    pub fn run(&self, sandbox: &Sandbox, arguments: &str) -> Run {
        Run::of(&mut self.command(sandbox, arguments))
    }
}

pub fn commit_id(index: usize) -> String {
    format!("{:040x}", index + 0xc0ffee)
}

struct Reply {
    status: u16,
    fields: String,
    body: Vec<u8>,
}

impl Reply {
    fn new(status: u16, fields: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        Self { status, fields: fields.into(), body: body.into() }
    }
}

const FILES_IN_A_PAGE: usize = 100;

impl State {
    fn commit(&self, id: &str) -> Option<usize> {
        (0..self.commits.len()).find(|&index| commit_id(index) == id || (id == "main" && index == self.main))
    }

    fn route(&self, target: &str, request: &Request, fault: Option<&Fault>) -> Option<Reply> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let newest = self.commits.len() - 1;
        let file = |commit: usize| {
            let commit = if matches!(fault, Some(Fault::Swapped)) { newest } else { commit };
            self.commits[commit].get(request.file.as_ref()?)
        };
        let range = request.range.clone().filter(|_| !matches!(fault, Some(Fault::IgnoreRange)));
        match path.split('/').collect::<Vec<_>>()[1..] {
            ["api", "models", "owner", "repo", "revision", revision] => {
                let commit = self.commit(revision)?;
                let siblings: Vec<_> = self.commits[commit].keys().map(|name| json!({"rfilename": name})).collect();
                Some(Reply::new(200, "", json!({"sha": commit_id(commit), "siblings": siblings}).to_string()))
            }
            ["api", "models", "owner", "repo", "tree", id] if self.serves_trees => {
                let first = query.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
                Some(tree_page(&self.commits[self.commit(id)?], path, first))
            }
            ["owner", "repo", "resolve", id, ..] => {
                let file = file(self.commit(id)?)?;
                let commit = format!("X-Repo-Commit: {id}\r\n");
                if !file.is_large() {
                    return Some(send(file, range, format!("{commit}ETag: W/\"{}\"\r\n", file.hash)));
                }
                let location = format!("{}/signed/{id}/{}?{}", self.storage, request.file.as_ref()?, self.signature);
                let linked = format!("X-Linked-Etag: \"{}\"\r\nX-Linked-Size: {}\r\n", file.hash, file.len);
                Some(Reply::new(302, format!("{commit}{linked}Location: {location}\r\n"), "Found"))
            }
            ["signed", ..] if query != self.signature.to_string() => Some(Reply::new(403, "", "Expired")),
            ["signed", id, ..] => file(self.commit(id)?).map(|file| send(file, range, storage_tag(file))),
            ["web", ..] => file(self.main).map(|file| send(file, range, storage_tag(file))),
            _ => None,
        }
    }
}

/// The storage has tags of its own, which are not the hub's hashes.
fn storage_tag(file: &Stored) -> String {
    format!("ETag: \"{}\"\r\n", file.hash.chars().rev().collect::<String>())
}

fn tree_page(files: &Commit, path: &str, first: usize) -> Reply {
    let item = |(name, file): (&String, &Stored)| {
        let mut item = json!({"type": "file", "path": name, "size": file.len, "oid": file.hash[..40]});
        if file.is_large() {
            item["lfs"] = json!({"oid": file.hash, "size": file.len, "pointerSize": 134});
        }
        item
    };
    let items: Vec<_> = files.iter().skip(first).take(FILES_IN_A_PAGE).map(item).collect();
    let next = first + FILES_IN_A_PAGE;
    let link = if next < files.len() { format!("Link: <{path}?cursor={next}>; rel=\"next\"\r\n") } else { "".into() };
    Reply::new(200, link, json!(items).to_string())
}

fn send(file: &Stored, range: Option<Range<usize>>, fields: String) -> Reply {
    let Some(range) = range else { return Reply::new(200, fields, file.slice(0..file.len)) };
    let range = range.start..range.end.min(file.len);
    if range.is_empty() {
        return Reply::new(416, fields, "");
    }
    let fields = format!("{fields}Content-Range: bytes {}-{}/{}\r\n", range.start, range.end - 1, file.len);
    Reply::new(206, fields, file.slice(range))
}

/// The target of the request on `stream`, and the rest of it.
fn read_request(stream: &TcpStream) -> Option<(String, Request)> {
    let head: Vec<_> = BufReader::new(stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let field = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let target = head.first()?.split(' ').nth(1)?;
    let segments: Vec<_> = target.split('?').next()?.split('/').skip(1).collect();
    let file = match segments[..] {
        [_, _, "resolve", _, ref name @ ..] | ["signed", _, ref name @ ..] | ["web", ref name @ ..] => {
            Some(name.join("/"))
        }
        _ => None,
    };
    let range = field("range: bytes=").and_then(|range| range.split_once('-'));
    let request = Request {
        number: 0,
        is_get: head[0].starts_with("GET"),
        is_for_storage: ["signed", "web"].contains(&segments[0]),
        file,
        range: range.map(|(first, last)| first.parse().unwrap()..last.parse::<usize>().unwrap() + 1),
        token: field("authorization: Bearer ").map(String::from),
        sent: 0,
    };
    Some((target.into(), request))
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let Some((target, mut request)) = read_request(&stream) else { return Ok(()) };
    let mut state = state.lock().unwrap();
    request.number = state.log.len();
    let fault = (state.faults)(&request);
    match fault {
        Some(Fault::Moved) => state.main = state.commits.len() - 1,
        Some(Fault::Expire) => state.signature += 1,
        _ => {}
    }
    let not_found = || Reply::new(404, "X-Error-Code: RepoNotFound\r\n", "Not found");
    let Reply { status, fields, mut body } = match fault {
        Some(Fault::Status(status, fields)) => Reply::new(status, fields, "<html>Something went wrong</html>"),
        _ => state.route(&target, &request, fault.as_ref()).unwrap_or_else(not_found),
    };
    let mut len = body.len();
    match fault {
        Some(Fault::WrongBit(position)) if len > 0 => body[position % len] ^= 1,
        Some(Fault::Cut | Fault::Stall) => body.truncate(len / 2),
        Some(Fault::Short) => {
            len /= 2;
            body.truncate(len);
        }
        _ => {}
    }
    if !request.is_get {
        body.clear();
    }
    request.sent = if request.file.is_some() && status / 100 == 2 { body.len() } else { 0 };
    state.log.push(request);
    drop(state);

    if !matches!(fault, Some(Fault::HangUp)) {
        let head = format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\nContent-Length: {len}\r\n{fields}\r\n");
        stream.write_all(&[head.as_bytes(), &body].concat())?;
    }
    if matches!(fault, Some(Fault::Stall)) {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}
