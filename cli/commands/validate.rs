//! `validate`: the container, the set, the model and the data.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use ggufkit_gguf::repository::Reach;
use ggufkit_gguf::validate::{Finding, Severity, check_container, check_model};
use ggufkit_gguf::{Checkpoint, Error, Gguf, TensorSource, Totals};
use ggufkit_quant::check_data;
use serde::Serialize;

use super::Outcome;
use crate::headers::Headers;
use crate::model::ModelArg;
use crate::output::{Format, Report, escape, progress};

/// Findings of one code that the text shows; JSON has them all.
const SHOWN: usize = 8;

const EXAMPLE: &str = "\
Examples:
  ggufkit validate model.gguf
  ggufkit validate https://example.org/model-00001-of-00004.gguf --no-data";

/// Check that a model is whole and that llama.cpp will load it
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    model: ModelArg,

    /// Check only the headers; a remote model is then not downloaded
    #[arg(long)]
    no_data: bool,

    /// Exit with status 1 on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Validation {
    model: String,
    valid: bool,
    errors: usize,
    warnings: usize,
    data_checked: bool,
    findings: Vec<Finding>,
}

impl Report for Validation {
    fn text(&self) -> String {
        let mut totals: HashMap<_, usize> = HashMap::new();
        self.findings.iter().for_each(|finding| *totals.entry(finding.code).or_default() += 1);
        let (mut text, mut seen) = (String::new(), HashMap::<_, usize>::new());
        for Finding { code, severity, message, remedy, .. } in &self.findings {
            let number = *seen.entry(code).and_modify(|count| *count += 1).or_insert(1);
            if number <= SHOWN {
                text += &format!("{severity} [{code}]: {}\n  remedy: {}\n", escape(message), escape(remedy));
            } else if number == SHOWN + 1 {
                text += &format!("{severity} [{code}]: {} more; --json lists them\n", totals[code] - SHOWN);
            }
        }
        let verdict = if self.valid { "valid" } else { "NOT valid" };
        let scope = if self.data_checked { "" } else { "; tensor data was not checked" };
        text + &format!(
            "{}: {verdict} (errors: {}, warnings: {}{scope})\n",
            escape(&self.model),
            self.errors,
            self.warnings
        )
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut findings = Vec::new();
    // A file that cannot be opened because of what it holds is invalid; one that is absent is an error.
    let data_checked = match check(&args, &mut findings) {
        Ok(data_checked) => data_checked,
        Err(error) if matches!(error.downcast_ref(), Some(Error::Format { .. })) => {
            findings.push(Finding::from_error(error.downcast()?)?);
            false
        }
        Err(error) => return Err(error),
    };
    findings.sort_by_key(|finding| finding.severity);
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let valid = errors == 0 && !(args.strict && warnings > 0);
    args.format.print(&Validation {
        model: args.model.to_string(),
        valid,
        errors,
        warnings,
        data_checked,
        findings,
    })?;
    Ok(Outcome::of_check(valid))
}

/// Adds to `findings`, and returns whether the data was read.
fn check(args: &Args, findings: &mut Vec<Finding>) -> Result<bool> {
    ensure!(
        args.no_data || args.model.address().is_none_or(|(scheme, _)| scheme == "hf"),
        "at a web address only the headers can be checked; pass --no-data, or download the file"
    );
    let repository = args.model.locate(if args.no_data { Reach::Headers } else { Reach::Whole })?;
    let headers = Headers::read_in(&repository)?;
    findings.extend(headers.set.iter().flat_map(check_container));
    let is_readable = !findings.iter().any(|finding| ["truncated", "big-endian"].contains(&finding.code));
    findings.extend(check_model(&headers.metadata, &headers.tensors));

    if args.no_data || !is_readable {
        return Ok(false);
    }
    // Its warnings were printed when its headers were read.
    let source: Box<dyn TensorSource> = match headers.set {
        Some(_) => Box::new(Gguf::open_in(&repository)?),
        None => Box::new(Checkpoint::open_in(&repository, &Default::default())?),
    };
    let (isa, bar) = (crate::compute::isa()?, progress::bytes("Checking", Totals::of(source.tensors()).bytes));
    for (index, tensor) in source.tensors().iter().enumerate() {
        findings.extend(check_data(&*source, index, isa)?);
        bar.inc(tensor.byte_len());
    }
    Ok(true)
}
