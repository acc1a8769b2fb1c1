//! Checking a model's container, set, settings and data.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::repository::{Reach, split_address};
use ggufkit_gguf::validate::{Finding, Severity, check_container, check_model, check_projector_fits};
use ggufkit_gguf::{CheckpointOptions, Error, Totals};
use ggufkit_quant::check_data;
use serde::Serialize;

use super::source::Headers;
use super::watch::Watch;
use crate::hardware;
use crate::job::{self, Observer, Refusal, Stage};

/// Checks that a model is whole, and that llama.cpp will load it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Validate {
    /// The model to check.
    pub model: PathBuf,
    /// A projector, which is checked too: by itself, and for whether it fits the model.
    pub projector: Option<PathBuf>,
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

/// What was read of one file.
struct Checked {
    headers: Option<Headers>,
    data_checked: bool,
}

impl Validate {
    /// With its data.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: model.into(), projector: None, data: true, strict: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Validation> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Validation> {
        let mut findings = Vec::new();
        let model = self.check_file(&self.model, &mut findings, watch)?;
        let mut data_checked = model.data_checked;
        if let Some(path) = &self.projector {
            let of_model = findings.len();
            let projector = self.check_file(path, &mut findings, watch)?;
            for finding in &mut findings[of_model..] {
                finding.message = format!("in the projector: {}", finding.message);
            }
            data_checked &= projector.data_checked;
            if let Some((model, projector)) = model.headers.zip(projector.headers) {
                findings.extend(check_projector_fits(&projector.metadata, &projector.tensors, &model.metadata));
            }
        }
        findings.sort_by_key(|finding| finding.severity);
        let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
        let errors = count(Severity::Error);
        let warnings = count(Severity::Warning);
        let valid = errors == 0 && !(self.strict && warnings > 0);
        Ok(Validation { model: self.model.display().to_string(), valid, errors, warnings, data_checked, findings })
    }

    /// Adds to `findings`. A file that cannot be opened because of what it holds is invalid; one that is absent is an
    /// error.
    fn check_file(&self, model: &Path, findings: &mut Vec<Finding>, watch: &Watch) -> Result<Checked> {
        match self.check(model, findings, watch) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Format { .. })) => {
                findings.push(Finding::from_error(error.downcast()?)?);
                Ok(Checked { headers: None, data_checked: false })
            }
            outcome => outcome,
        }
    }

    fn check(&self, model: &Path, findings: &mut Vec<Finding>, watch: &Watch) -> Result<Checked> {
        let is_on_web = split_address(model).is_some_and(|(scheme, _)| scheme != "hf");
        ensure!(!(self.data && is_on_web), Refusal::DataAtWebAddress);
        let repository = watch.locate(model, if self.data { Reach::Whole } else { Reach::Headers })?;
        let headers = watch.headers_in(&repository)?;
        let of_container: Vec<_> = headers.set.iter().flat_map(check_container).collect();
        let is_readable = !of_container.iter().any(|finding| ["truncated", "big-endian"].contains(&finding.code));
        findings.extend(of_container);
        let (found, headers) =
            watch.abandonable(move |_| Ok((check_model(&headers.metadata, &headers.tensors), headers)))?;
        findings.extend(found);
        if !self.data || !is_readable {
            return Ok(Checked { headers: Some(headers), data_checked: false });
        }

        // Its warnings were told when its headers were read.
        let source = watch.open_quietly(model, &repository, &CheckpointOptions::default())?.0.tensors;
        let isa = hardware::isa()?;
        let meter = watch.meter(Stage::CheckingData, Totals::of(source.tensors()).bytes);
        for (index, tensor) in source.tensors().iter().enumerate() {
            findings.extend(check_data(&*source, index, isa)?);
            meter.add(tensor.byte_len());
        }
        Ok(Checked { headers: Some(headers), data_checked: true })
    }
}
