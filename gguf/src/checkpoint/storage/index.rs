//! The index of a checkpoint's files. It can list over 100,000 tensors, so its entries are read from its text as they
//! are needed, and never held.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::{Error, Result};

#[derive(serde::Deserialize)]
#[serde(expecting = "an object with a weight_map")]
struct Content<'a> {
    #[serde(borrow)]
    weight_map: Option<&'a RawValue>,
}

/// Finds the first tensor and file that a test picks.
struct Search<Test>(Test);

impl<'de, Test: FnMut(&str, &str) -> bool> Visitor<'de> for Search<Test> {
    type Value = Option<(String, String)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map from tensors to files")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self::Value, Map::Error> {
        let mut found = None;
        while let Some((tensor, file)) = map.next_entry::<String, String>()? {
            if found.is_none() && self.0(&tensor, &file) {
                found = Some((tensor, file));
            }
        }
        Ok(found)
    }
}

pub(super) struct Index<'a> {
    path: PathBuf,
    /// The name of the file that holds each tensor.
    homes: &'a RawValue,
}

fn malformed(path: &Path, error: serde_json::Error) -> Error {
    let expected = if error.is_data() { "an index of weights" } else { "valid JSON" };
    Error::model(path, format!("this is not {expected}: {error}"))
}

impl<'a> Index<'a> {
    /// `text` is the file at `path`.
    pub fn parse(path: PathBuf, text: &'a str) -> Result<Self> {
        let content: Content = serde_json::from_str(text).map_err(|error| malformed(&path, error))?;
        let homes = content.weight_map.ok_or_else(|| Error::model(&path, "weight_map is missing"))?;
        Ok(Self { path, homes })
    }

    /// Fails with `problem` at the first tensor and file that are `wrong`.
    fn check(&self, wrong: impl FnMut(&str, &str) -> bool, problem: &str) -> Result<()> {
        match self.homes.deserialize_map(Search(wrong)).map_err(|error| malformed(&self.path, error))? {
            Some((tensor, file)) => Err(Error::model(&self.path, format!("it puts {tensor} in {file:?}, {problem}"))),
            None => Ok(()),
        }
    }

    /// The files that hold the `wanted` tensors.
    pub fn files(&self, wanted: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
        let mut files = BTreeSet::new();
        let is_outside = |tensor: &str, file: &str| {
            files.extend(wanted(tensor).then(|| file.to_owned()));
            // Only the name is judged: in the hub's cache every file is a link out of its folder.
            !Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
        };
        self.check(is_outside, "which is not a file inside its folder")?;
        Ok(files)
    }

    pub fn check_none_missing(&self, is_missing: impl Fn(&str) -> bool) -> Result<()> {
        self.check(|tensor, _| is_missing(tensor), "which does not hold it")
    }
}
