//! Requests to the hub, and what their failures mean for the user.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::ProgressBar;

use super::Listing;
use super::address::Address;
use super::cache::is_commit;
use crate::output::progress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Generous, because a mirror may fetch a whole file before it sends the first byte.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
const RETRIES: usize = 3;

pub struct Remote {
    repository: HFRepositorySync<RepoTypeModel>,
    endpoint: String,
}

impl Remote {
    /// The client takes its endpoint and token from `HF_ENDPOINT`, `HF_TOKEN` and the saved login.
    pub fn new(address: &Address) -> Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("ggufkit/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        let client = HFClient::builder().client(http.build()?).retry_max_attempts(RETRIES).build();
        let client = client.context("cannot set up the hub client; check HF_ENDPOINT")?;
        let endpoint = client.endpoint().into();
        Ok(Self {
            repository: hf_hub::HFClientSync::from_inner(client)?.model(&address.owner, &address.repo),
            endpoint,
        })
    }

    /// The commit that `revision` points at, and its files.
    pub fn list(&self, revision: &str) -> Result<Listing> {
        let info = self.repository.info().revision(revision.to_string()).send().map_err(explain)?;
        let commit = info.sha.filter(|sha| is_commit(sha)).context("the hub's answer names no commit")?;
        Ok(Listing { commit, files: info.siblings.into_iter().flatten().map(|file| file.rfilename).collect() })
    }

    /// Where the bytes of `file` are served.
    pub fn url(&self, address: &Address, commit: &str, file: &str) -> Result<reqwest::Url> {
        let mut url = reqwest::Url::parse(&self.endpoint).context("HF_ENDPOINT is not a valid address")?;
        let parts = [&*address.owner, &address.repo, "resolve", commit].into_iter().chain(file.split('/'));
        url.path_segments_mut().map_err(|()| anyhow!("HF_ENDPOINT is not a web address"))?.pop_if_empty().extend(parts);
        Ok(url)
    }

    /// Brings `file` into the cache.
    pub fn download(&self, commit: &str, file: &str) -> Result<PathBuf> {
        let bar = progress::bytes(file, 0);
        let request =
            self.repository.download_file().filename(file).revision(commit.to_string()).progress(Bar(bar.clone()));
        let result = request.send();
        bar.finish_and_clear();
        result.map_err(explain).with_context(|| format!("cannot download {file}"))
    }
}

/// Marks a failure of the network or the server, after which the cache is worth trying.
#[derive(Debug)]
pub struct Unreachable;

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the hub cannot be reached")
    }
}

fn explain(error: HFError) -> anyhow::Error {
    const SIGN_IN: &str = "set HF_TOKEN or run `hf auth login`";
    match &error {
        HFError::AuthRequired { context } | HFError::Forbidden { context } => match context.error_code.as_deref() {
            Some("GatedRepo") => anyhow!("the repository is gated: accept its terms on its web page, then {SIGN_IN}"),
            _ => anyhow!(
                "access was refused ({}): check the name, and if the repository is private or gated, {SIGN_IN}",
                context.status
            ),
        },
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => {
            anyhow!("there is no such repository or revision: check the name, and if it is private, {SIGN_IN}")
        }
        HFError::Request { .. } | HFError::RateLimited { .. } => anyhow!(error).context(Unreachable),
        HFError::Http { context } if context.status.is_server_error() => anyhow!(error).context(Unreachable),
        _ => error.into(),
    }
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => {}
        }
    }
}
