//! `edit`: lossless changes to metadata and to the list of tensors.

mod assignment;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use ggufkit_gguf::files::{OldShards, protect_input};
use ggufkit_gguf::{Action, Edit, Value, keys};
use serde::Serialize;

use self::assignment::{Assignment, FileAssignment};
use super::Outcome;
use crate::model::ModelArg;
use crate::output::value::brief;
use crate::output::{self, Format, Report, Table, progress};
use crate::repack::Validity;

const EXAMPLE: &str = "\
A key keeps its type, and a new key takes the type that llama.cpp expects or that its value suggests.
KEY:TYPE names another: u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool, string, or an array such
as string[], whose value is JSON. KEY[N] is one element. Renames come first, then deletions, then sets.

Examples:
  ggufkit edit model.gguf --set general.name='My model' --set tokenizer.ggml.eos_token_id=2
  ggufkit edit model.gguf --set-file tokenizer.chat_template=template.jinja
  ggufkit edit model.gguf -o new.gguf --set 'general.tags:string[]=[\"chat\"]' --delete general.url";

/// Change metadata, or rename and remove tensors
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, or any shard of a set
    model: ModelArg,

    /// Write the result here and leave the model as it is
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Set a key
    #[arg(long, value_name = "KEY[:TYPE]=VALUE")]
    set: Vec<Assignment>,

    /// Set a key to the text of a file
    #[arg(long, value_name = "KEY[:TYPE]=PATH", value_parser = OsStringValueParser::new().try_map(FileAssignment::parse))]
    set_file: Vec<FileAssignment>,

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

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(old, new)| (old.into(), new.into())).ok_or("expected OLD=NEW")
}

#[derive(Serialize)]
struct Edited {
    dry_run: bool,
    changes: Vec<Change>,
    files: Vec<File>,
    #[serde(flatten)]
    validity: Validity,
}

#[derive(Serialize)]
struct Change {
    action: &'static str,
    name: String,
    detail: String,
}

#[derive(Serialize)]
struct File {
    path: String,
    action: Action,
}

impl Report for Edited {
    fn text(&self) -> String {
        let (mut changes, mut files) = (Table::default(), Table::default());
        self.changes.iter().for_each(|change| changes.row([change.action, &change.name, &change.detail]));
        for File { path, action } in &self.files {
            let label = match (action, self.dry_run) {
                (Action::Unchanged, _) => "Unchanged",
                (Action::InPlace, false) => "Changed in place",
                (Action::InPlace, true) => "Would change in place",
                (Action::Rewritten, false) => "Wrote",
                (Action::Rewritten, true) => "Would write",
            };
            files.row([label, path]);
        }
        self.validity.add_to(&mut files);
        format!("{changes}\n{files}")
    }
}

impl Args {
    fn apply(&self, edit: &mut Edit) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let mut record = |action, name: &str, detail| changes.push(Change { action, name: name.into(), detail });
        for (old, new) in &self.rename {
            edit.rename(old, new).map(|()| record("rename", old, format!("to {new}")))?;
        }
        for (old, new) in &self.rename_tensor {
            edit.rename_tensor(old, new).map(|()| record("rename-tensor", old, format!("to {new}")))?;
        }
        for key in &self.delete {
            edit.delete(key).map(|()| record("delete", key, String::new()))?;
        }
        for name in &self.delete_tensor {
            edit.delete_tensor(name).map(|()| record("delete-tensor", name, String::new()))?;
        }
        let from_files = self.set_file.iter().map(FileAssignment::read).collect::<Result<Vec<_>>>()?;
        for set in self.set.iter().chain(&from_files) {
            let (key, value) = set.resolve(edit.metadata()).with_context(|| format!("cannot set {}", set.target))?;
            let was = edit.metadata().get(key).map_or("new".into(), |old| format!("was {}", brief(old)));
            edit.set(key, &value)?;
            record("set", key, format!("{} {} ({was})", value.type_name(), brief(&value)));
        }
        Ok(changes)
    }
}

/// An edit may be one step of several, so the faults of its result are only warned of.
fn warn_of_faults(edit: &Edit) -> Validity {
    let faults = edit.faults();
    faults.warnings("the edited model").into_iter().for_each(output::warn);
    if edit.metadata().get(keys::ALIGNMENT).and_then(Value::as_u64).is_some_and(|alignment| alignment < 32) {
        output::warn("with an alignment below 32, llama.cpp may abort on the file; `ggufkit validate` tells");
    }
    Validity::new(&faults)
}

pub fn run(args: Args) -> Result<Outcome> {
    ensure!(
        args.output.is_some() || args.model.address().is_none(),
        "a remote model cannot change; give -o OUT for the edited copy"
    );
    args.set_file.iter().for_each(|set| protect_input(&set.path));
    let path = args.model.gguf_path()?;
    let restored = if args.dry_run || args.output.is_some() { Vec::new() } else { Edit::recover(&path)? };
    for file in &restored {
        output::note(format!("{}: restored the header from before an interrupted edit", file.display()));
    }
    let mut edit = Edit::open(&path)?;
    let changes = args.apply(&mut edit)?;
    ensure!(
        !changes.is_empty() || !restored.is_empty(),
        "nothing to change; give --set, --set-file, --delete, --rename or a tensor flag"
    );
    let plan = edit.plan(args.output.as_deref())?;
    let validity = warn_of_faults(&edit);
    let first_copy = plan.files().next().filter(|_| args.output.is_some());
    let old_shards = first_copy.map(|(path, _)| OldShards::find(path, plan.files().count() > 1));
    if !args.dry_run {
        let bar = progress::bytes("Copying", plan.copied_bytes());
        plan.write(&|bytes| bar.inc(bytes))?;
    }
    old_shards.iter().for_each(|old| output::clear_old_shards(old, args.dry_run));
    let files = plan.files().map(|(path, action)| File { path: path.display().to_string(), action }).collect();
    args.format.print(&Edited { dry_run: args.dry_run, changes, files, validity })?;
    Ok(Outcome::Done)
}
