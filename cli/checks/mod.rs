//! What `verify` checks beyond the numbers: tokenizer, stop tokens, chat template, and source coverage.
//!
//! Both sides of a comparison are scored on the reference's token ids, so no divergence can reveal a
//! model whose own tokenizer is wrong.

mod chat;
mod ids;
mod source;

use std::path::PathBuf;

use anyhow::{Context, Result};
use ggufkit_exec::Tokenizer;
use ggufkit_gguf::{Checkpoint, TensorSource};
use serde::Serialize;

use self::source::Source;
use crate::output::Table;

/// The most names in one message.
const LISTED: usize = 4;

/// What the checks need to know of a reference that is a checkpoint.
pub struct Origin {
    folder: PathBuf,
    unused_keys: Vec<String>,
    skipped_tensors: Vec<String>,
}

impl Origin {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self {
            folder: checkpoint.path().into(),
            unused_keys: checkpoint.unused_config_keys().into(),
            skipped_tensors: checkpoint.skipped_tensors().into(),
        }
    }

    fn tensors(&self) -> Verdict {
        match &self.skipped_tensors[..] {
            [] => Status::Passed.since("every weight of the checkpoint is used"),
            names => Status::Passed.since(format!("all used, but for those left out on purpose: {}", list(names))),
        }
    }

    fn config_keys(&self) -> Verdict {
        match &self.unused_keys[..] {
            [] => Status::Passed.since("no setting that affects the maths went unused"),
            keys => Status::Failed.since(format!("may affect the maths, but unused: {}", list(keys))),
        }
    }
}

fn list(names: &[String]) -> String {
    let more = if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
    names[..names.len().min(LISTED)].join(", ") + &more
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    /// A difference that no GGUF file can avoid, or a check that could not be made.
    Warning,
    Failed,
}

impl Status {
    fn since(self, detail: impl ToString) -> Verdict {
        Verdict { status: self, detail: detail.to_string() }
    }
}

#[derive(Serialize)]
struct Verdict {
    status: Status,
    detail: String,
}

#[derive(Serialize)]
pub struct Check {
    /// `None` for a check of how the reference was read, which bears on every model.
    model: Option<String>,
    name: &'static str,
    #[serde(flatten)]
    verdict: Verdict,
}

impl Check {
    pub fn fails(&self, model: &str) -> bool {
        self.verdict.status == Status::Failed && self.model.as_ref().is_none_or(|name| name == model)
    }
}

pub fn table(checks: &[Check]) -> Table {
    let mut table = Table::new(&["Model", "Check", "Result", "Detail"]);
    for Check { model, name, verdict } in checks {
        let result = match verdict.status {
            Status::Passed => "passed",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        table.row([model.as_deref().unwrap_or("(reference)"), name, result, &verdict.detail]);
    }
    table
}

/// Holds models to one reference.
pub struct Checker {
    tokenizer: Tokenizer,
    checkpoint: Option<(Origin, Source)>,
}

impl Checker {
    pub fn new(reference: &dyn TensorSource, origin: Option<Origin>) -> Result<Self> {
        let metadata = reference.metadata();
        let tokenizer = Tokenizer::from_metadata(metadata).with_context(|| reference.path().display().to_string())?;
        let read = |origin: Origin| Source::read(&origin.folder, metadata).map(|source| (origin, source));
        Ok(Self { tokenizer, checkpoint: origin.map(read).transpose()? })
    }

    pub fn run(&self, models: &[(String, Box<dyn TensorSource>)]) -> Vec<Check> {
        let mut checks = Vec::new();
        if let Some((origin, _)) = &self.checkpoint {
            let verdicts = [("source_tensors", origin.tensors()), ("config_keys", origin.config_keys())];
            checks.extend(verdicts.map(|(name, verdict)| Check { model: None, name, verdict }));
        }
        for (path, model) in models {
            let check = |(name, verdict): (_, Result<_>)| {
                let verdict = verdict.unwrap_or_else(|error| Status::Failed.since(format!("{error:#}")));
                Check { model: Some(path.clone()), name, verdict }
            };
            checks.extend(self.judge(&**model).into_iter().map(check));
        }
        checks
    }

    fn judge(&self, model: &dyn TensorSource) -> Vec<(&'static str, Result<Verdict>)> {
        let tokenizer = match Tokenizer::from_metadata(model.metadata()) {
            Ok(tokenizer) => tokenizer,
            Err(error) => return vec![("reference_ids", Err(error.into()))],
        };
        let mut verdicts = vec![("reference_ids", ids::against_reference(&tokenizer, &self.tokenizer))];
        if let Some((_, source)) = &self.checkpoint {
            verdicts.extend([
                ("source_ids", ids::against_source(&tokenizer, source)),
                ("special_tokens", ids::special_tokens(&tokenizer, source)),
                ("stop_tokens", chat::stop_tokens(model.metadata(), &tokenizer, &self.tokenizer, source)),
                ("chat_template", chat::template(model.metadata(), source)),
            ]);
        }
        verdicts
    }
}
