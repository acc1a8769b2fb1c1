//! `edit`: lossless changes to metadata and to the list of tensors.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use ggufkit_exec::job::report::{Edited, EditedFile};
use ggufkit_exec::job::{Assignment, Change, Edit};
use ggufkit_gguf::Action;

use super::Outcome;
use crate::each;
use crate::model::ModelArg;
use crate::output::written::add_faults;
use crate::output::{Format, Report, Table, Terminal, usage};

const EXAMPLE: &str = "\
A key keeps its type, and a new key takes the type that llama.cpp expects or that its value suggests.
KEY:TYPE names another: u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool, string, or an array such
as string[], whose value is JSON. KEY[N] is one element. Renames come first, then deletions, then sets.

Examples:
  ggufkit edit model.gguf --set general.name='My model' --set tokenizer.ggml.eos_token_id=2
  ggufkit edit *.gguf --set-file tokenizer.chat_template=template.jinja
  ggufkit edit model.gguf -o new.gguf --set 'general.tags:string[]=[\"chat\"]' --delete general.url";

/// Change metadata, or rename and remove tensors
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF files, or any shard of each set
    #[arg(required = true)]
    model: Vec<ModelArg>,

    /// Write the result here and leave the model as it is
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Set a key
    #[arg(long, value_name = "KEY[:TYPE]=VALUE")]
    set: Vec<Assignment>,

    /// Set a key to the text of a file
    #[arg(long, value_name = "KEY[:TYPE]=PATH", value_parser = OsStringValueParser::new().try_map(key_and_path))]
    set_file: Vec<(String, PathBuf)>,

    /// Remove a key
    #[arg(long, value_name = "KEY")]
    delete: Vec<String>,

    /// Rename a key
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    rename: Vec<(String, String)>,

    /// Rename a tensor
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    rename_tensor: Vec<(String, String)>,

    /// Remove a tensor and its data
    #[arg(long, visible_alias = "drop-tensor", value_name = "NAME")]
    delete_tensor: Vec<String>,

    /// Print what would change, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    format: Format,
}

/// The path need not be UTF-8.
fn key_and_path(argument: OsString) -> Result<(String, PathBuf), &'static str> {
    let (key, path) = clap_lex::OsStrExt::split_once(&*argument, "=").ok_or("expected KEY=PATH")?;
    Ok((key.to_str().ok_or("the key is not UTF-8")?.into(), path.into()))
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(old, new)| (old.into(), new.into())).ok_or("expected OLD=NEW")
}

impl Report for Edited {
    fn text(&self) -> String {
        let mut changes = Table::default();
        let mut files = Table::default();
        self.changes.iter().for_each(|change| changes.row([change.action, &change.name, &change.detail]));
        for EditedFile { path, action, .. } in &self.files {
            let label = match (action, self.dry_run) {
                (Action::Unchanged, _) => "Unchanged",
                (Action::InPlace, false) => "Changed in place",
                (Action::InPlace, true) => "Would change in place",
                (Action::Rewritten, false) => "Wrote",
                (Action::Rewritten, true) => "Would write",
            };
            files.row([label, path]);
        }
        add_faults(&mut files, &self.faults);
        format!("{changes}\n{files}")
    }

    fn is_receipt(&self) -> bool {
        !self.dry_run && self.faults.is_empty()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut changes = Vec::new();
    changes.extend(args.rename.into_iter().map(|(old, new)| Change::Rename(old, new)));
    changes.extend(args.rename_tensor.into_iter().map(|(old, new)| Change::RenameTensor(old, new)));
    changes.extend(args.delete.into_iter().map(Change::Delete));
    changes.extend(args.delete_tensor.into_iter().map(Change::DeleteTensor));
    changes.extend(args.set.into_iter().map(Change::Assign));
    changes.extend(args.set_file.into_iter().map(|(key, path)| Change::AssignFile(key, path)));

    let job = |model: &Path, dry_run| {
        let mut job = Edit::new(model, changes.clone());
        job.output = args.output.clone();
        job.dry_run = dry_run;
        job
    };
    let models = each::distinct(&args.model);
    if models.len() > 1 {
        ensure!(args.output.is_none(), usage!("-o names the copy of one model, and {} are given", models.len()));
        for model in &models {
            let rehearsal = job(model, true).run(&());
            rehearsal.with_context(|| format!("no file was changed, since {} cannot be", model.display()))?;
        }
    }
    each::run(&args.model, args.format, |model| Ok((job(model, args.dry_run).run(&Terminal)?, true)))
}
