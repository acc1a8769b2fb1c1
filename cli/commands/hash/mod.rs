//! `hash`: llama-gguf-hash's SHA-256 lines, which also serve as a manifest.

mod manifest;

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_gguf::{Hashes, Totals};
use serde::Serialize;

use self::manifest::Manifest;
use super::Outcome;
use crate::model::ModelArg;
use crate::output::{Format, Report, escape, progress};

const EXAMPLE: &str = "\
Only tensor data is hashed, so editing metadata, splitting and merging change nothing.

Examples:
  ggufkit hash model.gguf > model.manifest
  ggufkit hash model.gguf --check model.manifest";

/// SHA-256 of each tensor and of all of them
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo
    model: ModelArg,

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

#[derive(Serialize, serde::Deserialize)]
struct Digests {
    model: String,
    sha256: String,
    tensors: Vec<TensorDigest>,
}

#[derive(Serialize, serde::Deserialize)]
struct TensorDigest {
    name: String,
    sha256: String,
}

impl Report for Digests {
    fn text(&self) -> String {
        let line = |digest: &str, label: &str| format!("sha256    {digest}  {}\n", escape(label));
        let tensors =
            self.tensors.iter().map(|tensor| line(&tensor.sha256, &format!("{}:{}", self.model, tensor.name)));
        tensors.chain([line(&self.sha256, &self.model)]).collect()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let model = args.model.to_string();
    let manifest = args.check.as_deref().map(|path| Manifest::read(path, &model, !args.no_layer)).transpose()?;
    let source = args.model.open()?;

    let bar = progress::bytes("Hashing", Totals::of(source.tensors()).bytes);
    let hashes = Hashes::of(&*source, !args.no_layer, &|bytes| bar.inc(bytes))?;
    drop(bar);
    let named = source.tensors().iter().zip(hashes.tensors);
    let tensors = named.map(|(tensor, sha256)| TensorDigest { name: tensor.name().into(), sha256 }).collect();
    let digests = Digests { model, sha256: hashes.overall, tensors };

    let Some(manifest) = manifest else { return args.format.print(&digests).map(|()| Outcome::Done) };
    let check = manifest.check(digests);
    args.format.print(&check)?;
    Ok(Outcome::of_check(check.passed))
}
