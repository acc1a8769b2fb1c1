//! `hash`: llama-gguf-hash's SHA-256 lines, which also serve as a manifest.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ggufkit_exec::job::Hash;
use ggufkit_exec::job::report::{Digests, HashCheck};

use super::Outcome;
use crate::each;
use crate::model::ModelArg;
use crate::output::{Format, Report, Terminal, counted, escape};

const EXAMPLE: &str = "\
Only tensor data is hashed, so editing metadata, splitting and merging change nothing.

Examples:
  ggufkit hash model.gguf > model.manifest
  ggufkit hash model.gguf --check model.manifest
  ggufkit hash *.gguf --no-layer";

/// SHA-256 of each tensor and of all of them
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF files, shards, checkpoint folders or hf://owner/repo
    #[arg(required = true)]
    model: Vec<ModelArg>,

    /// Compare with a manifest: the output of this command, or of llama-gguf-hash
    #[arg(short, long, value_name = "MANIFEST")]
    check: Option<PathBuf>,

    /// Only the overall hash
    #[arg(long)]
    no_layer: bool,

    /// Accepted as in llama-gguf-hash; there is no other algorithm
    #[arg(long)]
    sha256: bool,

    #[command(flatten)]
    format: Format,
}

impl Report for Digests {
    fn text(&self) -> String {
        let line = |digest: &str, label: &str| format!("sha256    {digest}  {}\n", escape(label));
        let tensors =
            self.tensors.iter().map(|tensor| line(&tensor.sha256, &format!("{}:{}", self.model, tensor.name)));
        tensors.chain([line(&self.sha256, &self.model)]).collect()
    }
}

impl Report for HashCheck {
    fn text(&self) -> String {
        let lists =
            [(&self.changed, "differs"), (&self.missing, "is missing"), (&self.unlisted, "is not in the manifest")];
        let lines = lists
            .iter()
            .flat_map(|(names, fate)| names.iter().map(move |name| format!("tensor {} {fate}\n", escape(name))));
        let overall =
            self.overall_matches.map_or("is not listed", |matches| if matches { "matches" } else { "differs" });
        let verdict = if self.passed { "OK" } else { "FAILED" };
        let matched = counted(self.matched, "tensor");
        let verb = if self.matched == 1 { "matches" } else { "match" };
        lines
            .chain([format!("{}: {verdict}; {matched} {verb}, and the overall hash {overall}\n", escape(&self.model))])
            .collect()
    }

    fn is_receipt(&self) -> bool {
        self.passed
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let job = |model: &Path| {
        let mut job = Hash::new(model);
        job.per_tensor = !args.no_layer;
        job
    };
    let Some(manifest) = &args.check else {
        return each::run(&args.model, args.format, |model| Ok((job(model).run(&Terminal)?, true)));
    };
    each::run(&args.model, args.format, |model| {
        let check = job(model).against(manifest).run(&Terminal)?;
        let passed = check.passed;
        Ok((check, passed))
    })
}
