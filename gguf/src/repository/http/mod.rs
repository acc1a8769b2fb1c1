//! The one path to the network. Every request has its status checked, and is tried again after a passing fault.

mod failure;
pub(super) mod fields;
mod file;
mod ranged;
mod stream;
mod write;

use std::error::Error as _;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use reqwest::blocking::Response;
use reqwest::header::{ACCEPT_ENCODING, HeaderMap, LOCATION, RANGE};
use reqwest::{Method, StatusCode, Url, redirect};

pub(super) use self::failure::{Failure, UNREACHABLE};
pub(super) use self::file::{HttpFile, Published};
pub(super) use self::ranged::Pieces;
pub(crate) use self::ranged::RangedFile;
pub(super) use self::stream::Stream;
pub(super) use self::write::{Payload, Reply, Request};
use super::{Listener, Notice};
use crate::limits::DOCUMENT_BYTES;

/// How long a server may be silent, as in Python's client.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Failures that are tolerated without any progress between them.
pub(super) const RETRIES: usize = 5;
/// Each later pause is three times the one before.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const REDIRECTS: usize = 10;
/// How often a thread that waits asks whether to give up.
pub(super) const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub(super) struct Client {
    /// For a file on the hub: the hub's address, and the token that is sent there and nowhere else.
    hub: Option<(Url, Option<String>)>,
    timeout: Duration,
    /// By the number of stalls so far. Each doubles the timeout, since a mirror may fetch a whole file before it
    /// sends the first byte. reqwest bounds each read only by a client's timeout; a request's bounds its whole body.
    by_stalls: [OnceLock<reqwest::blocking::Client>; RETRIES + 1],
    listener: Arc<dyn Listener>,
}

/// Says nothing of the token.
impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Client")
    }
}

/// One try at a request.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    client: &'a Client,
    stalls: usize,
}

/// A successful response, and the way to it.
pub(super) struct Answer {
    pub response: Response,
    /// The fields of each redirect that led to it. The hub describes a large file there.
    pub redirects: Vec<HeaderMap>,
}

impl Client {
    pub fn for_web(listener: Arc<dyn Listener>) -> Self {
        Self { hub: None, timeout: DEFAULT_TIMEOUT, by_stalls: Default::default(), listener }
    }

    pub fn for_hub(endpoint: Url, token: Option<String>, timeout: Duration, listener: Arc<dyn Listener>) -> Self {
        Self { hub: Some((endpoint, token)), timeout, ..Self::for_web(listener) }
    }

    /// Calls `work` until it succeeds, fails for good, or has been retried `retries` times.
    pub fn persist<T>(
        &self,
        subject: &str,
        retries: usize,
        mut work: impl FnMut(Attempt) -> Result<T, Failure>,
    ) -> io::Result<T> {
        let mut attempt = Attempt { client: self, stalls: 0 };
        let mut failures = 0;
        loop {
            let failure = match work(attempt) {
                Ok(result) => return Ok(result),
                Err(Failure::Final(error)) => return Err(error),
                Err(failure) => failure,
            };
            if self.listener.is_cancelled() {
                return Err(cancelled());
            }
            if failures == retries {
                return Err(io::Error::new(UNREACHABLE, format!("{failure}; gave up after {} attempts", retries + 1)));
            }
            let pause = failure.asked_pause().unwrap_or(FIRST_PAUSE * 3u32.pow(failures as u32));
            self.listener.notice(&match failure {
                Failure::RateLimited(_) => Notice::RateLimited { subject: subject.into(), pause },
                _ => Notice::Retrying { subject: subject.into(), cause: failure.to_string(), pause },
            });
            self.pause(pause)?;
            attempt.stalls += usize::from(matches!(failure, Failure::Stalled));
            failures += 1;
        }
    }

    /// The token, if `url` is at the hub's own address.
    fn token_for(&self, url: &Url) -> Option<&str> {
        let (endpoint, token) = self.hub.as_ref()?;
        token.as_deref().filter(|_| endpoint.origin() == url.origin())
    }

    fn pause(&self, length: Duration) -> io::Result<()> {
        let start = Instant::now();
        while let Some(left) = length.checked_sub(start.elapsed()) {
            if self.listener.is_cancelled() {
                return Err(cancelled());
            }
            std::thread::sleep(left.min(BETWEEN_LOOKS));
        }
        Ok(())
    }
}

/// Not of the kind `Interrupted`, on which readers try again.
pub fn cancelled() -> io::Error {
    io::Error::other("cancelled")
}

impl Attempt<'_> {
    /// Sends a request, for the bytes from `first` to `last` if there is a `range`, and follows its redirects.
    pub fn send(self, method: &Method, url: &Url, range: Option<(u64, u64)>) -> Result<Answer, Failure> {
        let mut url = url.clone();
        let mut redirects = Vec::new();
        while redirects.len() <= REDIRECTS {
            let response = self.send_once(method, &url, range)?;
            let location = fields::text(response.headers(), LOCATION.as_str()).and_then(|to| url.join(to).ok());
            // A signed address is good only for GET, and the hub's redirect already says all that a HEAD asks.
            let is_described = method == Method::HEAD && response.headers().contains_key(fields::LINKED_ETAG);
            match location.filter(|_| response.status().is_redirection()) {
                Some(_) if is_described => return Ok(Answer { response, redirects }),
                Some(next) => url = next,
                None if response.status().is_success() => return Ok(Answer { response, redirects }),
                // Not even the first byte exists in an empty file.
                None if response.status() == StatusCode::RANGE_NOT_SATISFIABLE && matches!(range, Some((0, _))) => {
                    return Ok(Answer { response, redirects });
                }
                None => return Err(Failure::of_status(&response, self.client.hub.is_some())),
            }
            redirects.push(response.headers().clone());
        }
        Err(Failure::lasting("the server redirects in a circle"))
    }

    fn send_once(self, method: &Method, url: &Url, range: Option<(u64, u64)>) -> Result<Response, Failure> {
        let mut request = self.http()?.request(method.clone(), url.clone()).header(ACCEPT_ENCODING, "identity");
        if let Some(token) = self.client.token_for(url) {
            request = request.bearer_auth(token);
        }
        if let Some((first, last)) = range {
            request = request.header(RANGE, format!("bytes={first}-{last}"));
        }
        request.send().map_err(failure_to_send)
    }

    fn http(&self) -> Result<&reqwest::blocking::Client, Failure> {
        let slot = &self.client.by_stalls[self.stalls];
        if let Some(http) = slot.get() {
            return Ok(http);
        }
        let built = reqwest::blocking::Client::builder()
            .user_agent(concat!("ggufkit/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(DEFAULT_TIMEOUT / 2)
            .timeout(self.client.timeout * (1 << self.stalls))
            .build();
        let http = built.map_err(|error| Failure::lasting(format!("cannot set up HTTP: {}", describe(error))))?;
        Ok(slot.get_or_init(|| http))
    }
}

/// The body of an answer that is held in memory.
pub(super) fn read_body(response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    response.take(DOCUMENT_BYTES + 1).read_to_end(&mut body).map_err(Failure::of_body)?;
    if body.len() as u64 > DOCUMENT_BYTES {
        return Err(Failure::lasting(format!("the answer goes on above the limit of {DOCUMENT_BYTES} bytes")));
    }
    Ok(body)
}

fn failure_to_send(error: reqwest::Error) -> Failure {
    match error {
        error if error.is_builder() => Failure::lasting(describe(error)),
        error if error.is_timeout() && !error.is_connect() => Failure::Stalled,
        error => Failure::Passing(describe(error), None),
    }
}

/// An error and its causes, without the address, which may hold a secret.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
