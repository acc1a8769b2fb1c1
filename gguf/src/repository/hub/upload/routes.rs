//! The requests that an upload puts to the hub itself.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answers::{Batch, Committed, FileMode, Modes};
use super::local::LocalFile;
use crate::repository::Listener;
use crate::repository::http::{Attempt, Client, Failure, Payload, RETRIES, Reply, Request};
use crate::repository::hub::address::Address;
use crate::repository::hub::api::join;
use crate::repository::hub::settings::{DEFAULT_ENDPOINT, Settings};

pub const BRANCH: &str = "main";
const JSON: &str = "application/json";
pub const LFS_JSON: &str = "application/vnd.git-lfs+json";
/// The hub can take a minute over a commit, and storage over joining a file's parts.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(90);
const FILES_IN_A_QUESTION: usize = 256;
/// In a 409 that does not mean that the repository exists.
const BUSY: &str = "another conflicting operation is in progress";

#[derive(Debug)]
pub struct Routes {
    pub client: Client,
    endpoint: Url,
    owner: String,
    repo: String,
}

/// A request with a JSON body.
pub fn post(url: Url, media_type: &'static str, body: &Value) -> Request {
    let media_type = HeaderValue::from_static(media_type);
    let fields = HeaderMap::from_iter([(CONTENT_TYPE, media_type.clone()), (ACCEPT, media_type)]);
    let payload = Payload::Bytes(body.to_string().into_bytes().into());
    Request { method: Method::POST, url, fields, payload: Some(payload), needs_token: true }
}

fn get(url: Url) -> Request {
    Request { method: Method::GET, url, fields: HeaderMap::new(), payload: None, needs_token: true }
}

/// Turns the hub's refusal into a lasting failure that says what to do.
fn accepted(reply: Reply) -> Result<Reply, Failure> {
    let (kind, advice) = match reply.status.as_u16() {
        401 => (ErrorKind::PermissionDenied, "the token is not valid: set HF_TOKEN or run `hf auth login`"),
        403 => (ErrorKind::PermissionDenied, "check the owner's name, and that the token has write access there"),
        404 => (ErrorKind::NotFound, "check that the repository exists"),
        _ => return reply.accepted(),
    };
    Err(Failure::Final(io::Error::new(kind, format!("{}; {advice}", reply.describe()))))
}

fn parse<T: DeserializeOwned>(reply: Reply) -> Result<T, Failure> {
    serde_json::from_slice(&accepted(reply)?.body)
        .map_err(|error| Failure::Passing(format!("the answer is not what a hub sends: {error}"), None))
}

impl Routes {
    pub fn new(address: &Address, settings: &Settings, listener: &Arc<dyn Listener>) -> io::Result<Self> {
        let endpoint = settings.endpoint_url()?;
        let timeout = settings.download_timeout.max(SHORTEST_TIMEOUT);
        Ok(Self {
            client: Client::for_hub(endpoint.clone(), settings.token.clone(), timeout, listener.clone()),
            endpoint,
            owner: address.owner.clone(),
            repo: address.repo.clone(),
        })
    }

    /// `owner/repo`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.owner, self.repo)
    }

    /// The address of `api/models/OWNER/REPO/ROUTE/ARGUMENT`.
    fn model_url(&self, route: &str, argument: &str) -> Url {
        join(&self.endpoint, ["api", "models", &self.owner, &self.repo, route, argument])
    }

    /// An address in an answer. A proxy passes on the hub's own addresses, which then stand for the proxy's.
    pub fn locate(&self, href: &str) -> io::Result<Url> {
        let url = match href.strip_prefix(DEFAULT_ENDPOINT).filter(|rest| rest.starts_with('/')) {
            Some(rest) => Url::parse(&format!("{}{rest}", self.endpoint.as_str().trim_end_matches('/'))),
            None => self.endpoint.join(href),
        };
        url.map_err(|error| io::Error::other(format!("the server gives an address that cannot be used: {error}")))
    }

    fn ask<T>(&self, request: &Request, read: impl Fn(Reply) -> Result<T, Failure>) -> io::Result<T> {
        self.client.persist(&self.id(), RETRIES, |attempt| read(attempt.write(request, &|_| ())?))
    }

    /// Fails if the hub says that the token may not write. An absent repository, or an absent route, says nothing.
    pub fn check_token(&self) -> io::Result<()> {
        self.ask(&get(self.model_url("auth-check", "write")), |reply| match reply.status.as_u16() {
            401 | 403 => accepted(reply).map(drop),
            _ => Ok(()),
        })
    }

    /// Makes the repository. False if it was there already.
    pub fn create(&self, private: bool) -> io::Result<bool> {
        let body = json!({"name": self.repo, "organization": self.owner, "type": "model", "private": private});
        let request = post(join(&self.endpoint, ["api", "repos", "create"]), JSON, &body);
        self.ask(&request, |reply| match reply.status {
            StatusCode::CONFLICT if reply.describe().contains(BUSY) => Err(Failure::Passing(reply.describe(), None)),
            StatusCode::CONFLICT => Ok(false),
            _ => accepted(reply).map(|_| true),
        })
    }

    /// How the hub wants `files` to be sent.
    pub fn modes(&self, files: &[LocalFile]) -> io::Result<Vec<FileMode>> {
        let describe = |file: &LocalFile| json!({"path": file.path, "size": file.len(), "sample": BASE64_STANDARD.encode(&file.sample)});
        let mut modes = Vec::new();
        for group in files.chunks(FILES_IN_A_QUESTION) {
            let body = json!({"files": group.iter().map(describe).collect::<Vec<_>>()});
            let answer: Modes = self.ask(&post(self.model_url("preupload", BRANCH), JSON, &body), parse)?;
            modes.extend(answer.files);
        }
        Ok(modes)
    }

    /// Where a large file is to go, and by which of `transfers`.
    pub fn batch(&self, file: &LocalFile, transfers: &[&str]) -> io::Result<Batch> {
        let git = format!("{}.git", self.repo);
        let url = join(&self.endpoint, [&self.owner, &git, "info", "lfs", "objects", "batch"]);
        let body = json!({
            "operation": "upload",
            "transfers": transfers,
            "objects": [{"oid": file.sha256, "size": file.len()}],
            "hash_algo": "sha256",
            "ref": {"name": BRANCH},
        });
        self.ask(&post(url, LFS_JSON, &body), parse)
    }

    #[cfg(feature = "xet")]
    pub fn xet_token_url(&self) -> Url {
        self.model_url("xet-write-token", BRANCH)
    }

    #[cfg(feature = "xet")]
    pub fn xet_token(&self) -> io::Result<super::answers::XetToken> {
        self.ask(&get(self.xet_token_url()), parse)
    }

    /// One try at a commit, whose `lines` are JSON Lines. Returns its id.
    pub fn commit(&self, attempt: Attempt, lines: Vec<u8>) -> Result<String, Failure> {
        let request = Request {
            method: Method::POST,
            url: self.model_url("commit", BRANCH),
            fields: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"))]),
            payload: Some(Payload::Bytes(lines.into())),
            needs_token: true,
        };
        let reply = attempt.write(&request, &|_| ())?;
        match reply.status {
            // The parent is stale, or another commit is being made.
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT => Err(Failure::Passing(reply.describe(), None)),
            _ => parse(reply).map(|answer: Committed| answer.commit_oid),
        }
    }
}
