//! The questions that are put to the hub about one repository.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use reqwest::{Method, Url};

use super::address::Address;
use super::listing::{Content, Listing};
use super::settings::Settings;
use crate::repository::Listener;
use crate::repository::http::{Attempt, Client, Failure, HttpFile, Published, RETRIES, UNREACHABLE, fields, read_body};

/// Fewer than for a file, so that a run without a network soon turns to the cache.
const FIRST_RETRIES: usize = 3;
/// A page lists a thousand files, and a repository holds at most a hundred thousand.
const PAGES: usize = 1000;

#[derive(Debug)]
pub struct Api {
    listings: Client,
    files: Arc<Client>,
    /// The address of `api/models/OWNER/REPO`.
    model: Url,
    /// The address of `OWNER/REPO/resolve`.
    resolver: Url,
    id: String,
}

pub fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

impl Api {
    pub fn new(address: &Address, settings: &Settings, listener: &Arc<dyn Listener>) -> io::Result<Self> {
        let endpoint = settings.endpoint_url()?;
        let client = |timeout| Client::for_hub(endpoint.clone(), settings.token.clone(), timeout, listener.clone());
        let Address { owner, repo, .. } = address;
        Ok(Self {
            listings: client(settings.listing_timeout),
            files: Arc::new(client(settings.download_timeout)),
            model: join(&endpoint, ["api", "models", owner, repo]),
            resolver: join(&endpoint, [owner, repo, "resolve"]),
            id: format!("{owner}/{repo}"),
        })
    }

    /// The commit that `revision` points at, and its files.
    pub fn list(&self, revision: &str) -> io::Result<Listing> {
        let url = join(&self.model, ["revision", revision]);
        let mut listing = self.listings.persist(&self.id, FIRST_RETRIES, |attempt| {
            let (json, _) = get(attempt, &url)?;
            Listing::from_revision(&json).ok_or_else(|| Failure::Passing("the answer names no commit".into(), None))
        })?;

        let mut first_page = join(&self.model, ["tree", &listing.commit]);
        first_page.set_query(Some("recursive=true"));
        let mut next_page = Some(first_page);
        for _ in 0..PAGES {
            let Some(url) = next_page else { break };
            next_page = match self.listings.persist(&self.id, RETRIES, |attempt| get(attempt, &url)) {
                Ok((json, next)) => listing.add_tree_page(&json).and(next),
                Err(error) if error.kind() == UNREACHABLE => return Err(error),
                // Not every mirror serves trees. Each file is then asked about by itself.
                Err(_) => None,
            };
        }
        Ok(listing)
    }

    /// The length and hash of a file that the listing only names.
    pub fn describe(&self, commit: &str, name: &str) -> io::Result<Content> {
        let url = self.url(commit, name);
        let answer = self.files.persist(name, RETRIES, |attempt| attempt.send(&Method::HEAD, &url, None))?;
        let headers = answer.response.headers();
        let hash = fields::tag(headers, fields::LINKED_ETAG).or(fields::tag(headers, "etag"));
        let len = fields::text(headers, "x-linked-size").or(fields::text(headers, "content-length"));
        let content = len.and_then(|len| Content::new(len.parse().ok()?, hash?));
        content
            .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "the server gives no length and hash to check it by"))
    }

    /// The whole of a small file, held to its hash.
    pub fn read(&self, commit: &str, name: &str, content: &Content) -> io::Result<Vec<u8>> {
        let url = self.url(commit, name);
        let (bytes, _) = self.files.persist(name, RETRIES, |attempt| get(attempt, &url))?;
        let mut hasher = content.hasher();
        hasher.update(&bytes);
        if hasher.finish() != content.hash {
            return Err(io::Error::new(ErrorKind::InvalidData, "what arrived does not match the file's hash"));
        }
        Ok(bytes)
    }

    pub fn file(&self, commit: &str, name: &str, content: &Content) -> HttpFile {
        let published = Published { commit: commit.into(), len: content.len, hash: content.hash.clone() };
        HttpFile::on_hub(self.files.clone(), self.url(commit, name), published)
    }

    fn url(&self, commit: &str, name: &str) -> Url {
        join(&self.resolver, [commit].into_iter().chain(name.split('/')))
    }
}

/// The body at `url`, and the address of the next page if there is one.
fn get(attempt: Attempt, url: &Url) -> Result<(Vec<u8>, Option<Url>), Failure> {
    let response = attempt.send(&Method::GET, url, None)?.response;
    let next = fields::all(response.headers(), "link").find_map(fields::next_page).and_then(|next| url.join(next).ok());
    Ok((read_body(response)?, next))
}
