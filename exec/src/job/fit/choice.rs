//! A folder or repository of several quants: which of them fit.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ggufkit_gguf::parse_shard_path;
use ggufkit_gguf::repository::{Reach, split_address};
use rayon::prelude::*;

use super::report::{Choice, NamedFit, SkippedFile};
use super::{Component, Question};
use crate::job::watch::Watch;

/// Quants in shards usually have a folder each.
const FOLDER_DEPTH: usize = 2;

pub(super) struct Candidate {
    /// Its path in the folder.
    name: String,
    pub model: PathBuf,
}

fn is_gguf(name: &str) -> bool {
    name.to_lowercase().ends_with(".gguf")
}

/// The GGUF files and shard sets under `place`. There are none if it is a file or a checkpoint.
pub(super) fn candidates(place: &Path, watch: &Watch) -> Result<Vec<Candidate>> {
    let depth = match split_address(place) {
        Some(("hf", address)) if !is_gguf(address) => usize::MAX,
        None if place.is_dir() => FOLDER_DEPTH,
        _ => return Ok(Vec::new()),
    };
    let mut files = watch.locate(place, Reach::Headers)?.files(depth)?;
    let is_weights = |name: &str| name.ends_with(".safetensors") || name.starts_with("pytorch_model");
    let has_weights = files.iter().any(|name| is_weights(name) && !name.contains('/'));
    if has_weights && files.iter().any(|name| name == "config.json") {
        return Ok(Vec::new());
    }
    files.retain(|name| is_gguf(name) && parse_shard_path(Path::new(name)).is_none_or(|(_, index, _)| index == 0));
    files.sort();
    let folder = place.display().to_string();
    let candidate = |name| Candidate { model: format!("{}/{name}", folder.trim_end_matches('/')).into(), name };
    Ok(files.into_iter().map(candidate).collect())
}

/// Asks `question` of each candidate. One that is no model, or cannot be read, is reported and passed over.
pub(super) fn compare(question: &Question, candidates: &[Candidate]) -> Result<Choice> {
    let answer = |candidate: &Candidate| {
        let model = Component::read(&candidate.model, question.watch)?;
        model.shape.is_model().then(|| question.answer(&model)).transpose()
    };
    let answers: Vec<_> = candidates.par_iter().map(answer).collect();
    question.watch.check()?;

    let mut models = Vec::new();
    let mut skipped = Vec::new();
    for (candidate, answer) in candidates.iter().zip(answers) {
        let name = candidate.name.clone();
        match answer {
            Ok(Some(fit)) => models.push(NamedFit { name, fit }),
            Ok(None) => {
                skipped.push(SkippedFile { name, reason: "a projector or adapter; name it too to count it".into() })
            }
            Err(error) => skipped.push(SkippedFile { name, reason: error.root_cause().to_string() }),
        }
    }
    if let Some(SkippedFile { name, reason }) = skipped.first().filter(|_| models.is_empty()) {
        bail!("{}: none of its GGUF files can be planned; {name}: {reason}", question.job.model.display());
    }
    models.sort_by_key(|entry| entry.fit.weights_bytes);
    Ok(Choice { fits: models.iter().any(|entry| entry.fit.fits), models, skipped })
}
