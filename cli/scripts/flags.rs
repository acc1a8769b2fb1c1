//! The flags of the two scripts, as of llama.cpp build 9222, and the names that they give their outputs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::supported_classes;

use crate::llama_flags::{Flag, FlagTable, TableArgs, Takes, noted, refused};
use crate::output::{self, usage};

#[derive(Debug)]
struct Others;

impl FlagTable for Others {
    const FLAGS: &[Flag] = &[
        noted("use-temp-file no-lazy", Takes::Nothing, "tensors are streamed"),
        noted("trust-remote-code", Takes::Nothing, "no code of the model's is run"),
        noted("mistral-format", Takes::Nothing, "the folder's files decide the format"),
        noted("disable-mistral-community-chat-template", Takes::Nothing, "only the model's own template is used"),
        noted("sentence-transformers-dense-modules", Takes::Nothing, "dense modules are always converted"),
        refused("target-model-dir", Takes::Text, "separate draft models are not converted"),
    ];
}

/// What both scripts take.
#[derive(Debug, clap::Args)]
struct Shared {
    /// The file to write, or a folder for it; {ftype} stands for the type [default: the source's folder]
    #[arg(long, value_name = "OUT")]
    outfile: Option<PathBuf>,

    /// Write the file for a big-endian machine
    #[arg(long)]
    bigendian: bool,

    /// Print what would be written
    #[arg(long)]
    dry_run: bool,

    /// Print the details too
    #[arg(long)]
    verbose: bool,

    #[command(flatten)]
    others: TableArgs<Others>,
}

/// Turn a Hugging Face checkpoint into a GGUF file, by `ggufkit convert`
#[derive(Debug, clap::Parser)]
#[command(infer_long_args = true, args_override_self = true)]
pub struct Checkpoint {
    /// The checkpoint's folder, or with --remote its repository
    #[arg(required_unless_present = "print_supported_models")]
    model: Option<PathBuf>,

    /// Take the model from the hub
    #[arg(long)]
    remote: bool,

    /// `auto` is BF16 for a BF16 source, and otherwise F16
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: OsString,

    /// The model's name in the file
    #[arg(long, value_name = "NAME")]
    model_name: Option<OsString>,

    /// A JSON object of descriptive keys
    #[arg(long, value_name = "FILE")]
    metadata: Option<OsString>,

    /// The most tensors in a shard; 0 sets no limit
    #[arg(long, value_name = "N")]
    split_max_tensors: Option<OsString>,

    /// The largest size of a shard, such as 500M; 0 sets no limit
    #[arg(long, value_name = "SIZE")]
    split_max_size: Option<OsString>,

    /// Keep only the metadata in the first shard
    #[arg(long)]
    no_tensor_first_split: bool,

    /// Write the projector in place of the text model
    #[arg(long)]
    mmproj: bool,

    /// Write only the draft blocks
    #[arg(long)]
    mtp: bool,

    /// Leave out the draft blocks
    #[arg(long)]
    no_mtp: bool,

    /// Write only the settings and the tokenizer
    #[arg(long)]
    vocab_only: bool,

    /// Join the gate and up matrices of experts
    #[arg(long)]
    fuse_gate_up_exps: bool,

    /// Write FP8 matrices in Q8_0
    #[arg(long)]
    fp8_as_q8: bool,

    /// List the classes that can be converted
    #[arg(long)]
    print_supported_models: bool,

    #[command(flatten)]
    shared: Shared,
}

/// Turn a PEFT adapter into a LoRA file, by `ggufkit convert`
#[derive(Debug, clap::Parser)]
#[command(infer_long_args = true, args_override_self = true)]
pub struct Lora {
    /// The adapter's folder
    lora_path: PathBuf,

    /// f32, f16, bf16, q8_0 or auto
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    outtype: OsString,

    /// The folder with the base model's config.json [default: the model that the adapter names]
    #[arg(long, value_name = "FOLDER")]
    base: Option<OsString>,

    /// The base model's repository, in place of --base
    #[arg(long, value_name = "OWNER/REPO")]
    base_model_id: Option<OsString>,

    #[command(flatten)]
    shared: Shared,
}

fn joined(parts: [&OsStr; 2]) -> OsString {
    parts.into_iter().collect()
}

fn on_hub(repository: &OsStr) -> OsString {
    joined(["hf://".as_ref(), repository])
}

/// A command line of `ggufkit convert`, but for its source.
struct Convert(Vec<OsString>);

impl Convert {
    fn switch(mut self, flag: &str, is_on: bool) -> Self {
        self.0.extend(is_on.then(|| flag.into()));
        self
    }

    fn value(mut self, flag: &str, value: impl Into<Option<OsString>>) -> Self {
        self.0.extend(value.into().map(|value| joined([format!("{flag}=").as_ref(), &value])));
        self
    }

    fn of(mut self, source: OsString) -> Vec<OsString> {
        self.0.extend(["--".into(), source]);
        self.0
    }
}

impl Shared {
    /// In a folder, the output has the name of `source` between `prefix` and `suffix`.
    fn start(self, source: &Path, default: PathBuf, [prefix, suffix]: [&str; 2]) -> Result<Convert> {
        self.others.settle()?;
        let mut output = self.outfile.unwrap_or(default);
        if output.is_dir() {
            let absolute = source.canonicalize().unwrap_or_else(|_| source.into());
            output.push(format!("{prefix}{}{suffix}", absolute.file_name().unwrap_or_default().display()));
        }
        Ok(Convert(vec!["ggufkit".into(), "convert".into()])
            .value("--output", output.into_os_string())
            .switch("--bigendian", self.bigendian)
            .switch("--dry-run", self.dry_run)
            .switch("--verbose", self.verbose))
    }
}

impl Checkpoint {
    pub fn command_line(self) -> Result<Option<Vec<OsString>>> {
        let Some(model) = self.model.filter(|_| !self.print_supported_models) else {
            let list: String = supported_classes().iter().map(|class| format!("  - {class}\n")).collect();
            return output::print_to_stderr(&format!("Supported models:\n{list}")).map(|()| None);
        };
        let is_adapter = model.join("adapter_config.json").exists() && !model.join("config.json").exists();
        ensure!(self.remote || !is_adapter, usage!("{} holds an adapter; give it to {}", model.display(), super::LORA));
        let (source, default) = if self.remote {
            (on_hub(model.as_os_str()), format!("{}-{{ftype}}.gguf", model.to_string_lossy().replace('/', "-")).into())
        } else {
            (model.clone().into(), model.clone())
        };
        let prefix = match (self.mmproj, self.mtp) {
            (true, _) => "mmproj-",
            (_, true) => "mtp-",
            _ => "",
        };
        let suffix = if self.vocab_only { "-vocab.gguf" } else { "-{FTYPE}.gguf" };
        let convert = self.shared.start(&model, default, [prefix, suffix])?;
        let convert = convert
            .value("--outtype", self.outtype)
            .value("--model-name", self.model_name)
            .value("--metadata", self.metadata)
            .value("--split-max-tensors", self.split_max_tensors.filter(|limit| limit != "0"))
            .value("--split-max-size", self.split_max_size.filter(|limit| limit != "0"))
            .switch("--no-tensor-first-split", self.no_tensor_first_split)
            .switch("--mmproj", self.mmproj)
            .switch("--mtp", self.mtp)
            .switch("--no-mtp", self.no_mtp)
            .switch("--vocab-only", self.vocab_only)
            .switch("--fuse-gate-up-exps", self.fuse_gate_up_exps)
            .switch("--fp8-as-q8", self.fp8_as_q8);
        Ok(Some(convert.of(source)))
    }
}

impl Lora {
    pub fn command_line(self) -> Result<Vec<OsString>> {
        let convert = self.shared.start(&self.lora_path, self.lora_path.clone(), ["", "-{FTYPE}-LoRA.gguf"])?;
        let base = self.base_model_id.as_deref().map(on_hub).or(self.base);
        Ok(convert.value("--outtype", self.outtype).value("--base", base).of(self.lora_path.into()))
    }
}
