//! Which of the files that a pattern such as `*.gguf` gives are to be worked on.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ggufkit_gguf::{TensorSource, keys, parse_shard_path};

/// `models` without the shards of a set that is named already, since any shard stands for all.
pub fn one_of_each_set(models: impl IntoIterator<Item = impl Into<PathBuf>>) -> Vec<PathBuf> {
    let mut sets = HashSet::new();
    let is_new =
        |model: &PathBuf| parse_shard_path(model).is_none_or(|(prefix, _, count)| sets.insert((prefix, count)));
    models.into_iter().map(Into::into).filter(is_new).collect()
}

/// The name of a model for people: that of its file, or for a set what its shards' names begin with.
pub(super) fn set_name(model: &str) -> String {
    parse_shard_path(Path::new(model)).map_or(model.into(), |(prefix, ..)| prefix.display().to_string())
}

/// What `file` is, if it is of a kind that lies beside a model and cannot run by itself.
pub(super) fn companion_kind(file: &dyn TensorSource) -> Option<&'static str> {
    let is = |key, text| file.metadata().text(key).as_deref() == Some(text);
    let architecture = file.metadata().text(keys::ARCHITECTURE).unwrap_or_default();
    let has_drafts = file.metadata().get(&format!("{architecture}.nextn_predict_layers")).is_some();
    let has_first_layer = file.tensors().iter().any(|tensor| tensor.name().starts_with("blk.0."));
    if is(keys::TYPE, "imatrix") {
        Some("an importance matrix")
    } else if is(keys::ARCHITECTURE, "clip") {
        Some("a projector")
    } else {
        (has_drafts && !has_first_layer).then_some("a file of draft blocks")
    }
}
