//! A remote file as a stream that asks for a growing range at a time, and resumes after a fault.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::time::Duration;

use reqwest::blocking::Response;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_RANGE, ETAG, HeaderName, RANGE, RETRY_AFTER};
use reqwest::{StatusCode, Url};

use super::Client;

/// Later shards have tiny headers, and a vocabulary takes megabytes.
const FIRST_RANGE: u64 = 64 << 10;
const LARGEST_RANGE: u64 = 4 << 20;
/// Failures that are tolerated without any progress between them.
const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A file's length and entity tag, where the server tells them. All answers about it must agree.
pub type Identity = (Option<u64>, Option<String>);

pub struct Stream<'a> {
    client: &'a Client,
    url: Url,
    position: u64,
    /// Where reading will stop, if that is known.
    limit: Option<u64>,
    /// The body that continues at `position`, and the position at which it should end.
    body: Option<(Response, Option<u64>)>,
    identity: Option<Identity>,
}

/// A failed attempt, and whether another may go better.
enum Failure {
    Final(io::Error),
    Passing(String, Option<Duration>),
}

impl<'a> Stream<'a> {
    pub(super) fn open(client: &'a Client, url: Url) -> io::Result<Self> {
        let mut file = Self { client, url, position: 0, limit: None, body: None, identity: None };
        file.persist(Self::request)?;
        Ok(file)
    }

    /// The bytes in `range` of a file that has been opened before.
    pub(super) fn range(client: &'a Client, url: Url, identity: Identity, range: Range<u64>) -> io::Result<Vec<u8>> {
        let (position, limit, identity) = (range.start, Some(range.end), Some(identity));
        let mut bytes = vec![0; (range.end - range.start) as usize];
        Self { client, url, position, limit, body: None, identity }.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn identity(&self) -> Identity {
        self.identity.clone().unwrap_or_default()
    }

    /// The length of the whole file, if the server tells it.
    pub fn len(&self) -> Option<u64> {
        self.identity.as_ref()?.0
    }

    fn persist<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Failure>) -> io::Result<T> {
        let mut failures = 0;
        loop {
            match attempt(self) {
                Ok(result) => return Ok(result),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing(cause, _)) if failures == RETRIES => {
                    return Err(io::Error::other(format!("{cause}; gave up after {} attempts", RETRIES + 1)));
                }
                Err(Failure::Passing(_, asked)) => {
                    std::thread::sleep(asked.unwrap_or(FIRST_PAUSE * 2u32.pow(failures)).min(LONGEST_PAUSE));
                    (self.body, failures) = (None, failures + 1);
                }
            }
        }
    }

    fn request(&mut self) -> Result<(), Failure> {
        let last = self.limit.unwrap_or(self.position + (2 * self.position).clamp(FIRST_RANGE, LARGEST_RANGE)) - 1;
        let mut request = self.client.http.get(self.url.clone()).header(ACCEPT_ENCODING, "identity");
        if let Some(token) = &self.client.token {
            request = request.bearer_auth(token);
        }
        let mut response = request.header(RANGE, format!("bytes={}-{last}", self.position)).send().map_err(unsent)?;
        let (start, end, len) = match response.status() {
            StatusCode::PARTIAL_CONTENT => header(&response, CONTENT_RANGE)
                .and_then(parse_range)
                .filter(|&(start, end, _)| start <= self.position && end > Some(self.position))
                .ok_or_else(|| final_failure("the server answered with another range than was asked for"))?,
            StatusCode::OK if self.limit.is_some() => {
                return Err(final_failure("the server does not serve parts of files; download the model first"));
            }
            // No support for ranges: the whole file is on its way, and is dropped after the header.
            StatusCode::OK => (0, response.content_length(), response.content_length()),
            StatusCode::RANGE_NOT_SATISFIABLE if self.position == 0 => (0, Some(0), Some(0)),
            _ => return Err(refused(&response)),
        };
        let identity = (len, header(&response, ETAG).map(String::from));
        if *self.identity.get_or_insert_with(|| identity.clone()) != identity {
            return Err(final_failure("the file changed while it was being read"));
        }
        let skip = self.position - start;
        if io::copy(&mut response.by_ref().take(skip), &mut io::sink()).ok() != Some(skip) {
            return Err(dropped());
        }
        self.body = Some((response, end));
        Ok(())
    }

    fn read_once(&mut self, out: &mut [u8]) -> Result<usize, Failure> {
        if out.is_empty() || self.len() == Some(self.position) {
            return Ok(0);
        }
        let (body, end) = loop {
            match &mut self.body {
                Some((body, end)) if end.is_none_or(|end| self.position < end) => break (body, *end),
                _ => self.request()?,
            }
        };
        match body.take(end.map_or(u64::MAX, |end| end - self.position)).read(out) {
            Ok(0) if end.is_none() => Ok(0),
            Ok(0) | Err(_) => Err(dropped()),
            Ok(count) => {
                self.position += count as u64;
                Ok(count)
            }
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.persist(|file| file.read_once(out))
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The start, the end and the file's length in `bytes 0-99/1234`.
fn parse_range(text: &str) -> Option<(u64, Option<u64>, Option<u64>)> {
    let (range, len) = text.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?, Some(last.parse::<u64>().ok()?.checked_add(1)?), len.parse().ok()))
}

fn final_failure(cause: &str) -> Failure {
    Failure::Final(io::Error::other(cause))
}

fn dropped() -> Failure {
    Failure::Passing("the connection was dropped".into(), None)
}

fn unsent(error: reqwest::Error) -> Failure {
    let is_final = error.is_redirect() || error.is_builder();
    let cause = format!("{:#}", anyhow::Error::from(error.without_url()));
    if is_final { final_failure(&cause) } else { Failure::Passing(cause, None) }
}

fn refused(response: &Response) -> Failure {
    let status = response.status();
    let (kind, advice) = match status.as_u16() {
        401 | 403 => {
            (ErrorKind::PermissionDenied, "; for a private or gated model on the hub, use hf:// with HF_TOKEN set")
        }
        404 | 410 => (ErrorKind::NotFound, "; check the address"),
        408 | 429 | 500.. => {
            let pause = header(response, RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
            return Failure::Passing(format!("the server answered {status}"), pause.map(Duration::from_secs));
        }
        _ => (ErrorKind::Other, ""),
    };
    Failure::Final(io::Error::new(kind, format!("the server answered {status}{advice}")))
}
