//! Lossless changes to metadata and to the list of tensors.

mod assignment;
mod remarks;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::OldShards;
use ggufkit_gguf::validate::Finding;
use ggufkit_gguf::{Action, Edit as Draft, Value, keys};
use serde::Serialize;

pub use self::assignment::Assignment;
use super::source::is_remote;
use super::watch::Watch;
use crate::job::text_file::ANY_LENGTH;
use crate::job::{self, Note, Observer, Refusal, Stage};

/// Changes metadata, or renames and removes tensors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Edit {
    /// A GGUF file, or any shard of a set.
    pub model: PathBuf,
    /// They are made in this order.
    pub changes: Vec<Change>,
    /// Writes the result here, and leaves the model as it is.
    pub output: Option<PathBuf>,
    /// Only plans.
    pub dry_run: bool,
}

/// One step of an [`Edit`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// Sets a key to a value.
    Set(String, Value),
    /// Sets a key from text.
    Assign(Assignment),
    /// Sets `KEY` or `KEY:TYPE` to the text of a file.
    AssignFile(String, PathBuf),
    /// Removes a key.
    Delete(String),
    /// Gives a key a new name.
    Rename(String, String),
    /// Removes a tensor and its data.
    DeleteTensor(String),
    /// Gives a tensor a new name.
    RenameTensor(String, String),
}

/// What an edit changed, or would change.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Edited {
    pub dry_run: bool,
    pub changes: Vec<AppliedChange>,
    pub files: Vec<EditedFile>,
    /// The errors that a validation finds in the result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Finding>,
}

/// One change, in words.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AppliedChange {
    pub action: &'static str,
    pub name: String,
    pub detail: String,
}

/// What happens to one file.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EditedFile {
    pub path: String,
    pub action: Action,
}

impl Edit {
    /// In place.
    pub fn new(model: impl Into<PathBuf>, changes: impl IntoIterator<Item = Change>) -> Self {
        Self { model: model.into(), changes: changes.into_iter().collect(), output: None, dry_run: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Edited> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Edited> {
        ensure!(self.output.is_some() || !is_remote(&self.model), Refusal::RemoteEdit);
        let path = watch.gguf_path(&self.model)?;
        let restored = if self.dry_run || self.output.is_some() { Vec::new() } else { Draft::recover(&path)? };
        restored.iter().for_each(|file| watch.note(Note::HeaderRestored(file.clone())));

        let mut draft = Draft::open(&path)?;
        let changes = self.changes.iter().map(|change| change.apply(&mut draft, watch)).collect::<Result<Vec<_>>>()?;
        ensure!(!changes.is_empty() || !restored.is_empty(), Refusal::NoChange);
        let plan = draft.plan(self.output.as_deref())?;
        let faults = warn_of_faults(&draft, watch);

        let first_copy = plan.files().next().filter(|_| self.output.is_some());
        let old_shards = first_copy.map(|(path, _)| OldShards::find(path, plan.files().count() > 1));
        if !self.dry_run {
            watch.check()?;
            let meter = watch.meter(Stage::Copying, plan.copied_bytes());
            plan.try_write(&|bytes| meter.try_add(bytes))?;
        }
        old_shards.iter().for_each(|old| watch.clear_old_shards(old, self.dry_run));
        let files =
            plan.files().map(|(path, action)| EditedFile { path: path.display().to_string(), action }).collect();
        Ok(Edited { dry_run: self.dry_run, changes, files, faults })
    }
}

impl Change {
    fn apply(&self, draft: &mut Draft, watch: &Watch) -> Result<AppliedChange> {
        let applied = |action, name: &str, detail| AppliedChange { action, name: name.into(), detail };
        Ok(match self {
            Self::Set(key, value) => {
                let detail = remarks::describe(draft.metadata().get(key), value);
                let doubt = remarks::misspelt(key, draft.metadata());
                draft.set(key, value)?;
                doubt.into_iter().for_each(|doubt| watch.note(doubt));
                applied("set", key, detail)
            }
            Self::Assign(assignment) => {
                let resolved = assignment.resolve(draft.metadata());
                let (key, value) = resolved.with_context(|| format!("cannot set {}", assignment.target))?;
                remarks::path_as_template(key, &assignment.text).into_iter().for_each(|doubt| watch.note(doubt));
                Self::Set(key.into(), value).apply(draft, watch)?
            }
            Self::AssignFile(target, path) => {
                Self::Assign(Assignment { target: target.clone(), text: watch.read_verbatim(path, ANY_LENGTH)? })
                    .apply(draft, watch)?
            }
            Self::Delete(key) => {
                draft.delete(key)?;
                applied("delete", key, String::new())
            }
            Self::Rename(old, new) => {
                draft.rename(old, new)?;
                applied("rename", old, format!("to {new}"))
            }
            Self::DeleteTensor(name) => {
                draft.delete_tensor(name)?;
                applied("delete-tensor", name, String::new())
            }
            Self::RenameTensor(old, new) => {
                draft.rename_tensor(old, new)?;
                applied("rename-tensor", old, format!("to {new}"))
            }
        })
    }
}

/// An edit may be one step of several, so the faults of its result are only warned of.
fn warn_of_faults(draft: &Draft, watch: &Watch) -> Vec<Finding> {
    let faults = draft.faults();
    faults.warnings("the edited model").into_iter().for_each(|warning| watch.note(Note::Output(warning)));
    if draft.metadata().get(keys::ALIGNMENT).and_then(Value::as_u64).is_some_and(|alignment| alignment < 32) {
        watch.note(Note::SmallAlignment);
    }
    faults.iter().cloned().collect()
}
