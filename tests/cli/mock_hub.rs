//! A local server that speaks as much of the Hugging Face hub's protocol as a download needs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;

/// The repository `owner/repo`, and how the server behaves.
#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Answer every request with this status and `X-Error-Code`.
    pub refusal: Option<(u16, &'static str)>,
    /// Close every connection without answering.
    pub down: bool,
    /// Stop half-way through every file.
    pub cut_downloads: bool,
    pub requests: usize,
    pub downloaded: Vec<String>,
}

pub struct MockHub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn serve(files: impl IntoIterator<Item = (impl Into<String>, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let hub = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may hang up early; the test judges what the client reports.
                let _ = answer(stream, &state);
            }
        });
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:040x}", hasher.finish())
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let head: Vec<_> = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let mut request = head.first().map_or("", String::as_str).split(' ');
    let (is_get, target) = (request.next() == Some("GET"), request.next().unwrap_or_default());
    let mut state = state.lock().unwrap();
    state.requests += 1;
    if state.down {
        return Ok(());
    }
    let commit = digest(&state.files);
    let file = target.strip_prefix(&format!("/owner/repo/resolve/{commit}/"));
    let ((status, code), body) = if let Some(refusal) = state.refusal {
        (refusal, Vec::new())
    } else if target.trim_end_matches('?') == "/api/models/owner/repo/revision/main" {
        let siblings: Vec<_> = state.files.keys().map(|name| json!({"rfilename": name})).collect();
        ((200, ""), json!({"id": "owner/repo", "sha": commit, "siblings": siblings}).to_string().into_bytes())
    } else if let Some(bytes) = file.and_then(|file| state.files.get(file)).cloned() {
        state.downloaded.extend(file.filter(|_| is_get).map(String::from));
        ((200, ""), bytes)
    } else {
        ((404, "RepoNotFound"), Vec::new())
    };
    let (len, etag) = (body.len(), digest(&body));
    write!(stream, "HTTP/1.1 {status} Mock\r\nConnection: close\r\nContent-Length: {len}\r\nETag: \"{etag}\"\r\n")?;
    write!(stream, "X-Repo-Commit: {commit}\r\nX-Error-Code: {code}\r\n\r\n")?;
    let sent = if file.is_some() && state.cut_downloads { len / 2 } else { len };
    stream.write_all(&body[..if is_get { sent } else { 0 }])
}
