//! A folder or repository of several quants: which of them fit.

use std::path::Path;

use anyhow::{Result, bail};
use ggufkit_gguf::parse_shard_path;
use ggufkit_gguf::repository::Reach;
use rayon::prelude::*;
use serde::Serialize;

use super::report::{Fit, approximations};
use super::wording::{grouped, mib};
use super::{Component, Question};
use crate::model::ModelArg;
use crate::output::{Report, Table, escape};

/// Quants in shards usually have a folder each.
const FOLDER_DEPTH: usize = 2;

pub struct Candidate {
    /// Its path in the folder.
    name: String,
    pub model: ModelArg,
}

#[derive(Serialize)]
pub struct Choice {
    /// Whether any does.
    pub fits: bool,
    /// Smallest first.
    models: Vec<Entry>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    #[serde(flatten)]
    fit: Fit,
}

#[derive(Serialize)]
struct Skipped {
    name: String,
    reason: String,
}

/// The GGUF files and shard sets under `place`. There are none if it is a file or a checkpoint.
pub fn candidates(place: &ModelArg) -> Result<Vec<Candidate>> {
    let (text, is_gguf) = (place.to_string(), |name: &str| name.to_lowercase().ends_with(".gguf"));
    let mut files = match place.address() {
        Some(("hf", address)) if !is_gguf(address) => place.locate(Reach::Headers)?.files(usize::MAX)?,
        None if place.as_path().is_dir() => place.locate(Reach::Headers)?.files(FOLDER_DEPTH)?,
        _ => Vec::new(),
    };
    let has_weights = files.iter().any(|name| name.ends_with(".safetensors") && !name.contains('/'));
    if has_weights && files.iter().any(|name| name == "config.json") {
        return Ok(Vec::new());
    }
    files.retain(|name| is_gguf(name) && parse_shard_path(Path::new(name)).is_none_or(|(_, index, _)| index == 0));
    files.sort();
    let address = |name: &str| std::ffi::OsString::from(format!("{}/{name}", text.trim_end_matches('/')));
    Ok(files.into_iter().map(|name| Candidate { model: address(&name).into(), name }).collect())
}

/// Asks `question` of each candidate. One that is no model, or cannot be read, is reported and passed over.
pub fn compare(question: &Question, candidates: &[Candidate]) -> Result<Choice> {
    let answer = |candidate: &Candidate| {
        let model = Component::read(&candidate.model)?;
        model.shape.is_model().then(|| question.answer(&model)).transpose()
    };
    let answers: Vec<_> = candidates.par_iter().map(answer).collect();
    let (mut models, mut skipped) = (Vec::new(), Vec::new());
    for (candidate, answer) in candidates.iter().zip(answers) {
        let name = candidate.name.clone();
        match answer {
            Ok(Some(fit)) => models.push(Entry { name, fit }),
            Ok(None) => {
                skipped.push(Skipped { name, reason: "a projector or adapter; name it too to count it".into() })
            }
            Err(error) => skipped.push(Skipped { name, reason: error.root_cause().to_string() }),
        }
    }
    if let (true, [first, ..]) = (models.is_empty(), &skipped[..]) {
        bail!("{}: none of its GGUF files can be planned; {}: {}", question.args.model, first.name, first.reason);
    }
    models.sort_by_key(|entry| entry.fit.weights_bytes);
    Ok(Choice { fits: models.iter().any(|entry| entry.fit.fits), models, skipped })
}

impl Report for Choice {
    fn text(&self) -> String {
        let titles = ["File", ">Weights", ">KV cache", ">Compute", ">Context", "Fits", ">Largest context", "Or with"];
        let (mut table, mut reasons) = (Table::new(&titles), Vec::new());
        for Entry { name, fit } in &self.models {
            let sizes = [fit.weights_bytes, fit.kv_bytes, fit.compute_bytes].map(mib);
            let verdict = [grouped(fit.context), if fit.fits { "yes" } else { "no" }.into(), grouped(fit.max_context)];
            let remedy = fit.remedies.first().map(|remedy| remedy.flags.flags.clone());
            table.row([name.clone()].into_iter().chain(sizes).chain(verdict).chain(remedy));
            reasons.extend(fit.approximations.iter().cloned());
        }
        reasons.sort();
        reasons.dedup();
        let verdict = match self.models.iter().rfind(|entry| entry.fit.fits) {
            Some(largest) => format!("The largest that fits is {}.", escape(&largest.name)),
            None => "None fits with these flags.".into(),
        };
        let skipped = self.skipped.iter().map(|it| format!("Skipped {}: {}\n", escape(&it.name), escape(&it.reason)));
        format!("{table}\n{verdict}\n{}{}", skipped.collect::<String>(), approximations(&reasons))
    }
}
