//! The manifest: what a release holds, and what each file was made from. It is a stored format.

#![allow(missing_docs, reason = "the fields are those of the JSON, which the manual describes")]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::hexadecimal;
use ggufkit_gguf::limits;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::names::is_plain_path;
use crate::job::Stage;
use crate::job::watch::Watch;

pub(super) const MANIFEST: &str = "ggufkit-release.json";
pub(super) const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub version: u64,
    pub source: ReleaseSource,
    pub repository: Option<String>,
    /// Kept, since a template may put the day's date into it.
    pub prompt_format: Option<String>,
    pub parts: Vec<Part>,
    /// The SHA-256 of the small files as they were written, by which a user's change is known.
    pub documents: BTreeMap<String, String>,
}

/// What a release was made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseSource {
    pub name: String,
    /// `owner/repo`, if the model is on the hub.
    pub repository: Option<String>,
    pub commit: Option<String>,
    /// Stands for the model's metadata and weights. It is empty in a dry run.
    pub key: String,
}

/// What a part of a release is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PartKind {
    Quant,
    Projector,
    Draft,
    Imatrix,
}

/// One GGUF file of a release, or one set of shards.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    pub kind: PartKind,
    pub tag: String,
    /// That of its source.
    pub source_key: String,
    /// Stands for the settings that it was made with.
    pub key: String,
    /// A quant that failed has none.
    pub files: Vec<ReleaseFile>,
    /// Whether some rows do not divide into the blocks of its preset's types, and so have others.
    #[serde(default)]
    pub has_fallbacks: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
}

/// One file of a release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseFile {
    /// Within the folder.
    pub path: String,
    pub size_bytes: u64,
    /// It is empty in a dry run.
    pub sha256: String,
}

/// How the verification of a quant ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Judgement {
    /// Stands for the text and the limits.
    pub key: String,
    /// Why the quant is not published. There are none if it passed.
    pub failures: Vec<String>,
    /// `calibrated`, `importance matrix` or `plain`.
    pub rounding: String,
    pub bpw: f64,
    /// `KL divergence`, `cosine distance` or `score difference`.
    pub measure: String,
    /// The mean of that measure.
    pub distance: f64,
    pub distance_error: f64,
    /// The share of tokens, or of queries, for which the first choice is that of the source.
    pub same_top: f64,
    /// What it was scored on.
    pub text: String,
    /// What llama.cpp needs on the CPU, with a context of `memory_context` tokens.
    pub memory_bytes: Option<u64>,
    pub memory_context: u64,
}

impl Part {
    /// Of all its files.
    pub fn size_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size_bytes).sum()
    }

    /// Whether it is a quant that failed its verification.
    pub fn has_failed(&self) -> bool {
        self.judgement.as_ref().is_some_and(|judgement| !judgement.failures.is_empty())
    }
}

impl Manifest {
    /// The manifest at `path`, if there is one.
    pub fn read(path: &Path, watch: &Watch) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let parsed = Self::parse(&watch.apart(|watch| watch.read_verbatim(path, limits::DOCUMENT_BYTES))?);
        parsed.map(Some).with_context(|| format!("{} is no manifest that this ggufkit can read", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_str(text)?;
        let version = json["version"].as_u64().context("it has no version")?;
        ensure!(version == VERSION, "its version is {version}, and not {VERSION}");
        let manifest: Self = serde_json::from_value(json)?;
        // Files and folders are deleted by these names.
        for part in &manifest.parts {
            let tag = &part.tag;
            ensure!(is_plain_path(&format!("{tag}/{tag}.gguf")), "{tag} is not a tag");
            ensure!(part.files.is_empty() == part.has_failed(), "{tag} must have either files or failures");
            ensure!(part.judgement.is_some() == (part.kind == PartKind::Quant), "only and all quants are judged");
            for ReleaseFile { path, .. } in &part.files {
                ensure!(is_plain_path(path), "{path} is not the name of a release's file");
            }
        }
        let files = manifest.parts.iter().flat_map(|part| &part.files);
        let total: u128 = files.map(|file| u128::from(file.size_bytes)).sum();
        let limit = limits::RELEASE_BYTES;
        ensure!(total <= limit.into(), "its total of {total} bytes is above the limit of {limit}");
        Ok(manifest)
    }

    pub fn text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

/// The SHA-256 of `bytes`.
pub(super) fn digest(bytes: impl AsRef<[u8]>) -> String {
    hexadecimal(&Sha256::digest(bytes))
}

impl ReleaseFile {
    /// Reads all of `file`, which will have this `path` in the release.
    pub(super) fn of(file: &Path, path: String, watch: &Watch) -> Result<Self> {
        let context = || format!("cannot read {}", file.display());
        let mut reader = File::open(file).with_context(context)?;
        let meter = watch.meter(Stage::Hashing, reader.metadata().with_context(context)?.len());
        let mut hasher = Sha256::new();
        let mut window = vec![0; 1 << 20];
        let mut size_bytes = 0;
        while let len @ 1.. = reader.read(&mut window).with_context(context)? {
            hasher.update(&window[..len]);
            size_bytes += len as u64;
            meter.try_add(len as u64)?;
        }
        Ok(Self { path, size_bytes, sha256: hexadecimal(&hasher.finalize()) })
    }
}
