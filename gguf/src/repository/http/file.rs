//! A file on a server, and what every answer about it must agree on.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::blocking::Response;
use reqwest::{Method, StatusCode, Url};

use super::{Answer, Attempt, Client, Failure, fields};

/// What the hub says of a file.
#[derive(Clone, Debug)]
pub struct Published {
    pub commit: String,
    pub len: u64,
    pub hash: String,
}

pub struct HttpFile {
    pub(super) client: Arc<Client>,
    url: Url,
    /// The address without its query or password, which may be secrets.
    path: PathBuf,
    published: Option<Published>,
    seen: Mutex<Seen>,
}

/// What earlier answers have told.
#[derive(Default)]
struct Seen {
    len: Option<u64>,
    tag: Option<String>,
    /// Where the last redirect led. Asking there again spares the hub, whose rate limit counts every request.
    storage: Option<Url>,
}

/// The body of a response, and where it lies in the file.
pub(super) struct Body {
    pub response: Response,
    pub start: u64,
    pub end: Option<u64>,
}

impl std::fmt::Debug for HttpFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl HttpFile {
    pub fn on_web(client: Arc<Client>, url: Url) -> Self {
        let path = format!("{}{}", url.origin().ascii_serialization(), url.path()).into();
        Self { client, url, path, published: None, seen: Mutex::default() }
    }

    pub fn on_hub(client: Arc<Client>, url: Url, published: Published) -> Self {
        let seen = Mutex::new(Seen { len: Some(published.len), ..Seen::default() });
        Self { published: Some(published), seen, ..Self::on_web(client, url) }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The length of the whole file, if it is known by now.
    pub fn len(&self) -> Option<u64> {
        self.seen().len
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks for `range`. The body holds its first byte, but a server that knows no ranges sends the whole file.
    pub(super) fn request(&self, attempt: Attempt, range: Range<u64>) -> Result<Body, Failure> {
        let Answer { response, redirects } = self.send(attempt, &range)?;
        let (start, end, len) = match response.status() {
            StatusCode::PARTIAL_CONTENT => {
                let sent = fields::text(response.headers(), "content-range").and_then(fields::content_range);
                let (sent, len) = sent
                    .filter(|(sent, _)| sent.contains(&range.start))
                    .ok_or_else(|| Failure::lasting("the server answered with another range than was asked for"))?;
                (sent.start, Some(sent.end), len)
            }
            StatusCode::OK => (0, response.content_length(), response.content_length()),
            StatusCode::RANGE_NOT_SATISFIABLE => (0, Some(0), Some(0)),
            status => return Err(Failure::lasting(format!("the server answered {status}"))),
        };

        let mut seen = self.seen();
        let tag = fields::tag(response.headers(), "etag").map(String::from);
        let is_same = agrees(&seen.len, &len)
            && agrees(&seen.tag, &tag)
            && redirects.iter().chain([response.headers()]).all(|fields| self.is_as_published(fields));
        if !is_same {
            return Err(Failure::lasting("the file changed on the server, or something else was sent in its place"));
        }
        seen.len = seen.len.or(len);
        seen.tag = seen.tag.take().or(tag);
        if !redirects.is_empty() {
            seen.storage = Some(response.url().clone());
        }
        Ok(Body { response, start, end: end.or(seen.len) })
    }

    fn send(&self, attempt: Attempt, range: &Range<u64>) -> Result<Answer, Failure> {
        let send = |url: &Url| attempt.send(&Method::GET, url, Some((range.start, range.end - 1)));
        let storage = self.seen().storage.clone();
        match storage.as_ref().map(send) {
            None => send(&self.url),
            // A signed address is refused once it has expired.
            Some(Err(Failure::Final(_))) => {
                self.forget_storage();
                send(&self.url)
            }
            Some(result) => result.inspect_err(|_| self.forget_storage()),
        }
    }

    fn forget_storage(&self) {
        let mut seen = self.seen();
        seen.storage = None;
        // The hub may lead to another store next time, with tags of its own. Its redirect vouches for the content.
        if self.published.is_some() {
            seen.tag = None;
        }
    }

    fn is_as_published(&self, headers: &reqwest::header::HeaderMap) -> bool {
        self.published.as_ref().is_none_or(|Published { commit, hash, .. }| {
            fields::tag(headers, fields::LINKED_ETAG).is_none_or(|linked| linked == hash)
                && fields::text(headers, "x-repo-commit").is_none_or(|served| served == commit)
        })
    }
}

/// Whether two statements agree, where both were made.
fn agrees<T: PartialEq>(earlier: &Option<T>, now: &Option<T>) -> bool {
    earlier.is_none() || now.is_none() || earlier == now
}
