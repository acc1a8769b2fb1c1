//! The index of a checkpoint's files. It can list over 100,000 tensors, so its names are borrowed from its text.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::error::{Error, Result};

/// serde borrows a string inside a map only through a type of its own.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(expecting = "an object with a weight_map")]
struct Content<'a> {
    #[serde(borrow)]
    weight_map: Option<BTreeMap<Name<'a>, Name<'a>>>,
}

pub(super) struct Index<'a> {
    path: PathBuf,
    /// The name of the file that holds each tensor.
    homes: BTreeMap<Name<'a>, Name<'a>>,
}

impl<'a> Index<'a> {
    /// What `text`, the file at `path`, says of the `wanted` tensors.
    pub fn parse(path: PathBuf, text: &'a str, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let content: Content = serde_json::from_str(text).map_err(|error| {
            let expected = if error.is_data() { "an index of weights" } else { "valid JSON" };
            Error::model(&path, format!("this is not {expected}: {error}"))
        })?;
        let mut homes = content.weight_map.ok_or_else(|| Error::model(&path, "weight_map is missing"))?;
        // Only the name is judged: in the hub's cache every file is a link out of its folder.
        let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if let Some((Name(tensor), Name(file))) = homes.iter().find(|(_, file)| !is_inside(&file.0)) {
            let problem = format!("it puts {tensor} in {file:?}, which is not a file inside its folder");
            return Err(Error::model(&path, problem));
        }
        homes.retain(|tensor, _| wanted(&tensor.0));
        Ok(Self { path, homes })
    }

    pub fn files(&self) -> BTreeSet<&str> {
        self.homes.values().map(|file| &*file.0).collect()
    }

    pub fn check_all_found(&self, is_found: impl Fn(&str) -> bool) -> Result<()> {
        let Some((Name(tensor), Name(file))) = self.homes.iter().find(|(tensor, _)| !is_found(&tensor.0)) else {
            return Ok(());
        };
        Err(Error::model(&self.path, format!("it puts {tensor} in {file:?}, which does not hold it")))
    }
}
