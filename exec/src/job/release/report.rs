//! What a release wrote, or would write.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use serde::Serialize;

use super::Release;
use super::documents::planned_documents;
use super::input::Input;
use super::judge::{beaten_by, recommended};
pub use super::manifest::{Judgement, Part, PartKind, ReleaseFile, ReleaseSource};
use super::outline::{Outline, Wanted};
use crate::job::verify::quality::in_words;

/// What a release wrote, or would write.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Released {
    pub source: ReleaseSource,
    pub folder: String,
    pub dry_run: bool,
    /// Whether no quant failed.
    pub passed: bool,
    /// Quants come first, from the smallest.
    pub parts: Vec<ReleasedPart>,
    /// The tag of the quant that the card recommends.
    pub recommended: Option<String>,
    /// The card and the other small files. A partial run has none, and in a dry run their sizes are not known.
    pub documents: Vec<ReleaseFile>,
    pub upload: Option<Uploaded>,
    pub seconds: Option<f64>,
    /// In a dry run, a rough time for a release from nothing on this machine's CPU, without downloads and uploads.
    pub expected_seconds: Option<f64>,
    /// In a dry run, why the files could not be written.
    pub obstacle: Option<String>,
}

/// A part, and how it stands among the others.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReleasedPart {
    #[serde(flatten)]
    pub part: Part,
    /// Whether an earlier run made it.
    pub kept: bool,
    /// How good a quant is, in words.
    pub quality: Option<&'static str>,
    /// The tag of a quant that is both smaller and better.
    pub beaten_by: Option<String>,
}

/// What was sent to the hub.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Uploaded {
    /// `owner/repo`.
    pub repository: String,
    /// Whether this run made the repository.
    pub created: bool,
    /// The ids of this run's commits.
    pub commits: Vec<String>,
}

/// The quants among `parts` that passed.
pub(super) fn published(parts: &[Part]) -> Vec<&Part> {
    parts.iter().filter(|part| part.kind == PartKind::Quant && !part.has_failed()).collect()
}

impl Released {
    /// `made` are the tags of the `parts` that this run made.
    pub(super) fn of(job: &Release, input: &Input, parts: &[Part], made: &[String]) -> Self {
        let quants = if job.dry_run { Vec::new() } else { published(parts) };
        let row = |part: &Part| ReleasedPart {
            part: part.clone(),
            kept: !job.dry_run && !made.contains(&part.tag),
            quality: part.judgement.as_ref().map(|judgement| in_words(judgement.distance, &judgement.measure)),
            beaten_by: part.judgement.as_ref().and(beaten_by(part, &quants)).map(|better| better.tag.clone()),
        };
        Self {
            source: input.about.clone(),
            folder: job.folder.display().to_string(),
            dry_run: job.dry_run,
            passed: !parts.iter().any(Part::has_failed),
            parts: parts.iter().map(row).collect(),
            recommended: recommended(&quants).filter(|_| !job.is_partial).map(|part| part.tag.clone()),
            documents: Vec::new(),
            upload: None,
            seconds: None,
            expected_seconds: None,
            obstacle: None,
        }
    }

    pub(super) fn planned(job: &Release, input: &Input, outline: &Outline) -> Self {
        let unmade = |Wanted { kind, tag, key, files, has_fallbacks, .. }: &Wanted| Part {
            kind: *kind,
            tag: tag.clone(),
            source_key: String::new(),
            key: key.clone(),
            files: files.clone(),
            has_fallbacks: *has_fallbacks,
            judgement: None,
        };
        let mut parts: Vec<_> = outline.wanted.iter().map(unmade).collect();
        parts.sort_by_key(|part| (part.kind, part.size_bytes()));
        let documents = if job.is_partial { Vec::new() } else { planned_documents(input) };
        Self { documents, ..Self::of(job, input, &parts, &[]) }
    }
}
