//! The requests of an upload. They carry a body, may take hours, and their refusals say why.

use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use reqwest::blocking::{Body, RequestBuilder};
use reqwest::header::{AUTHORIZATION, HeaderMap, LOCATION};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::{Attempt, BETWEEN_LOOKS, Failure, REDIRECTS, cancelled, failure_to_send, fields, read_body};
use crate::file::{InputFile, read_exact_at};

const WINDOW_BYTES: usize = 1 << 20;
const EXPLANATION_CHARACTERS: usize = 400;
/// Ends a request that nobody waits for any more. A stall is noticed long before.
const LONGEST_REQUEST: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Clone)]
pub enum Payload {
    Bytes(Arc<[u8]>),
    /// Read as it is sent.
    Part(Arc<InputFile>, Range<u64>),
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub fields: HeaderMap,
    pub payload: Option<Payload>,
    /// False for an address that is signed. Even if true, the token goes only to the hub.
    pub needs_token: bool,
}

/// A response that the same request would get again: a success or a refusal.
pub struct Reply {
    pub status: StatusCode,
    pub fields: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// The server's own words on a refusal, as one line.
    pub fn explanation(&self) -> Option<String> {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let in_body = json["error"].as_str().or(json["message"].as_str());
        let text = in_body.or(fields::text(&self.fields, "x-error-message"))?;
        Some(text.chars().take(EXPLANATION_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }).collect())
    }

    /// The status and the explanation.
    pub fn describe(&self) -> String {
        let explanation = self.explanation().map(|text| format!(" ({text})")).unwrap_or_default();
        format!("the server answered {}{explanation}", self.status)
    }

    /// Turns a refusal into a lasting failure.
    pub fn accepted(self) -> Result<Self, Failure> {
        let kind = match self.status.as_u16() {
            200..300 => return Ok(self),
            401 | 403 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        Err(Failure::Final(io::Error::new(kind, self.describe())))
    }
}

/// What the thread that sends and the thread that waits know of each other.
#[derive(Default)]
struct Transfer {
    sent: AtomicU64,
    is_abandoned: AtomicBool,
    is_unreadable: AtomicBool,
}

struct PayloadReader {
    payload: Payload,
    transfer: Arc<Transfer>,
    position: u64,
}

impl Payload {
    fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Part(_, range) => range.end - range.start,
        }
    }

    fn to_body(&self, transfer: &Arc<Transfer>) -> Body {
        let reader = PayloadReader { payload: self.clone(), transfer: transfer.clone(), position: 0 };
        let buffered = BufReader::with_capacity(WINDOW_BYTES, reader);
        Body::sized(Counted { reader: buffered, transfer: transfer.clone() }, self.len())
    }
}

impl Read for PayloadReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = (self.payload.len() - self.position).min(out.len() as u64) as usize;
        let out = &mut out[..len];
        match &self.payload {
            Payload::Bytes(bytes) => out.copy_from_slice(&bytes[self.position as usize..][..len]),
            Payload::Part(input, range) => read_exact_at(&input.file, range.start + self.position, out)
                .inspect_err(|_| self.transfer.is_unreadable.store(true, Ordering::Relaxed))?,
        }
        self.position += len as u64;
        Ok(len)
    }
}

/// Counts bytes as the connection takes them, and stops when the request is abandoned.
struct Counted {
    reader: BufReader<PayloadReader>,
    transfer: Arc<Transfer>,
}

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.transfer.is_abandoned.load(Ordering::Relaxed) {
            return Err(cancelled());
        }
        let len = self.reader.read(out)?;
        self.transfer.sent.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}

impl Attempt<'_> {
    /// Sends `request`, and follows the redirects that keep its method. `progress` hears how many bytes have gone.
    pub fn write(self, request: &Request, progress: &dyn Fn(u64)) -> Result<Reply, Failure> {
        let mut url = request.url.clone();
        for _ in 0..=REDIRECTS {
            let reply = self.write_once(request, &url, progress)?;
            let location = fields::text(&reply.fields, LOCATION.as_str()).and_then(|to| url.join(to).ok());
            match location.filter(|_| matches!(reply.status.as_u16(), 307 | 308)) {
                Some(next) => url = next,
                None => return Ok(reply),
            }
        }
        Err(Failure::lasting("the server redirects in a circle"))
    }

    fn write_once(self, request: &Request, url: &Url, progress: &dyn Fn(u64)) -> Result<Reply, Failure> {
        if self.client.listener.is_cancelled() {
            return Err(Failure::Final(cancelled()));
        }
        let token = self.client.token_for(url).filter(|_| request.needs_token);
        let mut fields = request.fields.clone();
        if token.is_some() || url.origin() != request.url.origin() {
            fields.remove(AUTHORIZATION);
        }
        let mut builder = self.http()?.request(request.method.clone(), url.clone()).headers(fields);
        if let Some(token) = token {
            builder = builder.bearer_auth(token);
        }
        let transfer = Arc::new(Transfer::default());
        if let Some(payload) = &request.payload {
            builder = builder.body(payload.to_body(&transfer));
        }

        // reqwest can only bound the time of a whole body, so another thread sends while this one watches for silence.
        let (sender, receiver) = mpsc::channel();
        let send = move || sender.send(exchange(builder.timeout(LONGEST_REQUEST))).ok();
        std::thread::Builder::new().spawn(send).map_err(Failure::Final)?;
        let outcome = self.watch(&receiver, &transfer, progress);
        transfer.is_abandoned.store(true, Ordering::Relaxed);
        match outcome {
            Err(failure) if transfer.is_unreadable.load(Ordering::Relaxed) => {
                Err(Failure::lasting(format!("the file cannot be read: {failure}")))
            }
            outcome => outcome,
        }
    }

    fn watch(
        self,
        receiver: &mpsc::Receiver<Result<Reply, Failure>>,
        transfer: &Transfer,
        progress: &dyn Fn(u64),
    ) -> Result<Reply, Failure> {
        let patience = self.client.timeout * (1 << self.stalls);
        let mut sent = 0;
        let mut last_moved = Instant::now();
        loop {
            match receiver.recv_timeout(BETWEEN_LOOKS) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::dropped()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let sent_now = transfer.sent.load(Ordering::Relaxed);
            if sent_now != sent {
                sent = sent_now;
                last_moved = Instant::now();
                progress(sent);
            }
            if self.client.listener.is_cancelled() {
                return Err(Failure::Final(cancelled()));
            }
            if last_moved.elapsed() > patience {
                return Err(Failure::Stalled);
            }
        }
    }
}

fn exchange(request: RequestBuilder) -> Result<Reply, Failure> {
    let response = request.send().map_err(failure_to_send)?;
    let status = response.status();
    let passing = matches!(status.as_u16(), 408 | 429 | 500..).then(|| Failure::of_status(&response, true));
    let mut reply = Reply { status, fields: response.headers().clone(), body: Vec::new() };
    let read = read_body(response).map(|body| reply.body = body);
    match passing {
        Some(Failure::Passing(_, pause)) => Err(Failure::Passing(reply.describe(), pause)),
        Some(failure) => Err(failure),
        None => read.map(|()| reply),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::super::Client;
    use super::*;

    #[test]
    fn a_server_that_takes_nothing_is_left() {
        let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = Url::parse(&format!("http://{}", deaf.local_addr().unwrap())).unwrap();
        let client = Client::for_hub(url.clone(), None, Duration::from_millis(200), Arc::new(()));
        let payload = Some(Payload::Bytes(vec![0; 32 << 20].into()));
        let request = Request { method: Method::PUT, url, fields: HeaderMap::new(), payload, needs_token: false };
        let outcome = Attempt { client: &client, stalls: 0 }.write(&request, &|_| ());
        assert!(matches!(outcome, Err(Failure::Stalled)));
    }
}
