//! Sending a release to the hub: a commit for each part, and the card last.

use std::sync::Arc;

use anyhow::{Context, Result};
use ggufkit_gguf::repository::upload::{Addition, Destination};
use ggufkit_gguf::repository::{Access, Reach};

use super::Upload;
use super::documents::{CARD, OLLAMA_FILES};
use super::folder::Folder;
use super::manifest::{MANIFEST, Manifest, Part, ReleaseFile};
use super::report::Uploaded;
use crate::job::watch::Watch;

pub(super) struct Uploader {
    destination: Destination,
    is_public: bool,
    summary: Uploaded,
}

fn additions(files: &[ReleaseFile], folder: &Folder) -> Vec<Addition> {
    let addition = |ReleaseFile { path, sha256, .. }: &ReleaseFile| Addition {
        path: path.clone(),
        file: folder.path.join(path),
        sha256: sha256.clone(),
    };
    files.iter().map(addition).collect()
}

impl Uploader {
    /// Checks the address and the token, and changes nothing.
    pub fn open(upload: &Upload, watch: &Watch) -> Result<Self> {
        let address = upload.address.clone();
        let destination = watch.abandonable(move |watch| {
            let mut access = Access::new(Reach::Whole);
            access.listener = Arc::new(watch.clone());
            Ok(Destination::open(&address, &access)?)
        })?;
        let repository = upload.address.trim_start_matches("hf://").trim_end_matches('/').into();
        let summary = Uploaded { repository, created: false, commits: Vec::new() };
        Ok(Self { destination, is_public: upload.is_public, summary })
    }

    /// `owner/repo`.
    pub fn id(&self) -> String {
        self.summary.repository.clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.destination.paths()
    }

    /// Makes the repository if need be. That is done early, since a token may lack the right.
    pub fn prepare(&mut self) -> Result<()> {
        self.summary.created = self.destination.create(!self.is_public)?;
        Ok(())
    }

    pub fn has(&self, part: &Part) -> bool {
        part.files.iter().all(|file| self.destination.has(&file.path, file.size_bytes, &file.sha256))
    }

    /// The card that the repository has.
    pub fn card(&self) -> Result<Option<String>> {
        Ok(self.destination.read_small(CARD)?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    /// The manifest that the repository has.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        let Some(bytes) = self.destination.read_small(MANIFEST)? else { return Ok(None) };
        let parsed = Manifest::parse(&String::from_utf8_lossy(&bytes));
        parsed
            .map(Some)
            .with_context(|| format!("hf://{}/{MANIFEST} is no manifest that this ggufkit can read", self.id()))
    }

    pub fn send_part(&mut self, part: &Part, folder: &Folder) -> Result<()> {
        let additions = if self.has(part) { Vec::new() } else { additions(&part.files, folder) };
        let stale = folder.superseded(part, self.paths());
        self.commit(&format!("Add {}", part.tag), &additions, &stale)
    }

    pub fn send_documents(&mut self, documents: &[ReleaseFile], folder: &Folder) -> Result<()> {
        let was_ours = |name: &&str| folder.manifest.documents.contains_key(*name);
        let is_gone = |name: &&str| documents.iter().all(|file| file.path != *name);
        let stale: Vec<_> = OLLAMA_FILES.into_iter().filter(was_ours).filter(is_gone).map(String::from).collect();
        self.commit("Add the card", &additions(documents, folder), &stale)
    }

    fn commit(&mut self, message: &str, additions: &[Addition], deletions: &[String]) -> Result<()> {
        let commit = self.destination.commit(message, additions, deletions);
        self.summary.commits.extend(commit.context("the upload stopped, and the same command goes on with it")?);
        Ok(())
    }

    pub fn summary(self) -> Uploaded {
        self.summary
    }
}
