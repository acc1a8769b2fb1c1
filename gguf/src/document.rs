//! A JSON file of a checkpoint, which remembers the keys that were read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value as Json;

use crate::error::{Error, Result};

/// A JSON file. Keys may be dotted paths, and a null counts as absent.
pub(crate) struct Document {
    path: PathBuf,
    pub root: Json,
    /// The keys that have been asked for.
    read: RefCell<BTreeSet<String>>,
}

impl Document {
    pub fn new(path: PathBuf, root: Json) -> Self {
        Self { path, root, read: RefCell::default() }
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::model(&self.path, problem)
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.read.borrow_mut().insert(key.into());
        key.split('.').try_fold(&self.root, |value, part| value.get(part)).filter(|value| !value.is_null())
    }

    /// Counts `keys` as read, since they change nothing in this model.
    pub fn ignore(&self, keys: &[&str]) {
        self.read.borrow_mut().extend(keys.iter().map(|&key| key.into()));
    }

    pub fn was_read(&self, key: &str) -> bool {
        self.read.borrow().contains(key)
    }

    /// The first of `keys` that is present, else the first. All of them count as read.
    pub fn first_of<'a>(&self, keys: &[&'a str]) -> &'a str {
        let present: Vec<_> = keys.iter().filter(|key| self.get(key).is_some()).collect();
        present.first().copied().or(keys.first()).copied().unwrap_or_default()
    }

    fn typed<'a, T>(&'a self, key: &str, expected: &str, convert: fn(&'a Json) -> Option<T>) -> Result<Option<T>> {
        let convert =
            |value| convert(value).ok_or_else(|| self.error(format!("{key} must be {expected}, not {value}")));
        self.get(key).map(convert).transpose()
    }

    pub fn count(&self, key: &str) -> Result<Option<u32>> {
        self.typed(key, "an integer from 1 to 4294967295", |value| as_u32(value).filter(|&count| count > 0))
    }

    pub fn float(&self, key: &str) -> Result<Option<f32>> {
        self.typed(key, "a number above zero", |value| Some(value.as_f64()? as f32).filter(|&float| float > 0.0))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Json::as_bool)
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "a string", Json::as_str)
    }

    /// The elements of a list; a lone value is a list of one.
    pub fn list(&self, key: &str) -> &[Json] {
        match self.get(key) {
            Some(Json::Array(values)) => values,
            Some(value) => std::slice::from_ref(value),
            None => &[],
        }
    }
}

pub(crate) fn as_u32(value: &Json) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
