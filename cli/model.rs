//! The MODEL argument: a GGUF file, any shard of a set, a checkpoint folder, or an address.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use ggufkit_gguf::repository::split_address;

/// A model as the user named it.
#[derive(Clone, Debug)]
pub struct ModelArg(PathBuf);

impl ModelArg {
    /// The folder that holds the model, or the current one for a remote model.
    pub fn folder(&self) -> &Path {
        self.0.parent().filter(|_| split_address(&self.0).is_none()).unwrap_or(Path::new(""))
    }
}

impl From<OsString> for ModelArg {
    fn from(text: OsString) -> Self {
        Self(text.into())
    }
}

impl From<ModelArg> for PathBuf {
    fn from(model: ModelArg) -> Self {
        model.0
    }
}

impl AsRef<Path> for ModelArg {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for ModelArg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
