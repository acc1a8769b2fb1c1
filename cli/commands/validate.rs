//! `validate`: the container, the set, the model and the data.

use std::collections::HashMap;

use anyhow::Result;
use ggufkit_exec::job::Validate;
use ggufkit_exec::job::report::Validation;
use ggufkit_gguf::validate::Finding;

use super::Outcome;
use crate::each;
use crate::model::ModelArg;
use crate::output::{Format, Report, Terminal, escape};

/// Findings of one code that the text shows; JSON has them all.
const SHOWN: usize = 8;

const EXAMPLE: &str = "\
Examples:
  ggufkit validate *.gguf
  ggufkit validate model.gguf --mmproj mmproj.gguf
  ggufkit validate https://example.org/model-00001-of-00004.gguf --no-data";

/// Check that a model is whole and that llama.cpp will load it
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF files, shards, checkpoint folders or hf://owner/repo
    #[arg(required = true)]
    model: Vec<ModelArg>,

    /// Also check this projector, and that it fits the model
    #[arg(long, value_name = "FILE")]
    mmproj: Option<ModelArg>,

    /// Check only the headers; a remote model is then not downloaded
    #[arg(long)]
    no_data: bool,

    /// Exit with status 1 on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    format: Format,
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

    fn is_receipt(&self) -> bool {
        self.valid
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    each::run(&args.model, args.format, |model| {
        let mut job = Validate::new(model);
        job.projector = args.mmproj.clone().map(Into::into);
        job.data = !args.no_data;
        job.strict = args.strict;
        let validation = job.run(&Terminal)?;
        let valid = validation.valid;
        Ok((validation, valid))
    })
}
