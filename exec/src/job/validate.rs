//! Checking a model's container, set, settings and data.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_gguf::repository::{Reach, split_address};
use ggufkit_gguf::validate::{Finding, Severity, check_container, check_model};
use ggufkit_gguf::{CheckpointOptions, Error, Totals};
use ggufkit_quant::check_data;
use serde::Serialize;

use super::watch::Watch;
use crate::hardware;
use crate::job::{self, Observer, Refusal, Stage};

/// Checks that a model is whole, and that llama.cpp will load it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Validate {
    /// The model to check.
    pub model: PathBuf,
    /// Whether tensor data is read. If not, a remote model is not downloaded.
    pub data: bool,
    /// Whether a warning makes the model invalid.
    pub strict: bool,
}

/// What is wrong with a model, the worst first.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Validation {
    pub model: String,
    pub valid: bool,
    pub errors: usize,
    pub warnings: usize,
    pub data_checked: bool,
    pub findings: Vec<Finding>,
}

impl Validate {
    /// With its data.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: model.into(), data: true, strict: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Validation> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Validation> {
        let mut findings = Vec::new();
        // A file that cannot be opened because of what it holds is invalid; one that is absent is an error.
        let data_checked = match self.check(&mut findings, watch) {
            Ok(data_checked) => data_checked,
            Err(error) if matches!(error.downcast_ref(), Some(Error::Format { .. })) => {
                findings.push(Finding::from_error(error.downcast()?)?);
                false
            }
            Err(error) => return Err(error),
        };
        findings.sort_by_key(|finding| finding.severity);
        let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
        let errors = count(Severity::Error);
        let warnings = count(Severity::Warning);
        let valid = errors == 0 && !(self.strict && warnings > 0);
        Ok(Validation { model: self.model.display().to_string(), valid, errors, warnings, data_checked, findings })
    }

    /// Adds to `findings`, and returns whether the data was read.
    fn check(&self, findings: &mut Vec<Finding>, watch: &Watch) -> Result<bool> {
        let is_on_web = split_address(&self.model).is_some_and(|(scheme, _)| scheme != "hf");
        ensure!(!(self.data && is_on_web), Refusal::DataAtWebAddress);
        let repository = watch.locate(&self.model, if self.data { Reach::Whole } else { Reach::Headers })?;
        let headers = watch.headers_in(&repository)?;
        findings.extend(headers.set.iter().flat_map(check_container));
        let is_readable = !findings.iter().any(|finding| ["truncated", "big-endian"].contains(&finding.code));
        findings.extend(watch.abandonable(move |_| Ok(check_model(&headers.metadata, &headers.tensors)))?);
        if !self.data || !is_readable {
            return Ok(false);
        }

        // Its warnings were told when its headers were read.
        let source = watch.open_quietly(&self.model, &repository, &CheckpointOptions::default())?.0.tensors;
        let isa = hardware::isa()?;
        let meter = watch.meter(Stage::CheckingData, Totals::of(source.tensors()).bytes);
        for (index, tensor) in source.tensors().iter().enumerate() {
            findings.extend(check_data(&*source, index, isa)?);
            meter.add(tensor.byte_len());
        }
        Ok(true)
    }
}
