//! The small files of a checkpoint: text and JSON documents.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::limits;
use crate::sniff::LFS_POINTER;

/// A checkpoint that is being opened, with what has been read and noticed so far.
pub(super) struct Folder {
    pub path: PathBuf,
    /// Where the tokenizer and chat templates are: here, or with an adapter that brings its own.
    pub tokenizer_home: PathBuf,
    pub documents: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.metadata().map_err(Error::io("open", path))?.is_dir() {
            return Err(Error::model(path, "this is not a folder; give the checkpoint folder that holds config.json"));
        }
        Ok(Self { path: path.into(), tokenizer_home: path.into(), documents: Vec::new(), warnings: Vec::new() })
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::model(&self.path, problem)
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    fn locate(&self, name: &str) -> PathBuf {
        let is_tokenizer = ["token", "chat_template", "vocab.json", "merges.txt"].iter().any(|word| name.contains(word));
        if is_tokenizer { self.tokenizer_home.join(name) } else { self.path.join(name) }
    }

    /// A broken link counts as present, so that it is reported rather than passed over.
    pub fn has(&self, name: &str) -> bool {
        self.locate(name).symlink_metadata().is_ok()
    }

    /// The sorted file names in `subfolder`, if there is one.
    pub fn list(&self, subfolder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.locate(subfolder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The bytes of a file without any byte-order mark, or `None` if it is absent.
    pub fn bytes(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        if !self.has(name) {
            return Ok(None);
        }
        let file = open_input(&self.locate(name))?;
        let len = file.bytes().len();
        if len as u64 > limits::HEADER_BYTES {
            let problem = format!("it has {len} bytes, above the limit of {}", limits::HEADER_BYTES);
            return Err(Error::model(&file.path, problem));
        }
        let mut bytes = vec![0; len];
        file.read_at(0, &mut bytes)?;
        if bytes.starts_with(b"\xef\xbb\xbf") {
            bytes.drain(..3);
        }
        self.documents.push(file.path);
        Ok(Some(bytes))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let text = self.bytes(name)?.map(String::from_utf8).transpose();
        text.map_err(|_| Error::model(&self.locate(name), "this is not UTF-8 text; save it as UTF-8"))
    }

    /// A JSON object. An absent file reads as one without keys.
    pub fn json(&mut self, name: &str) -> Result<Document> {
        let path = self.locate(name);
        let Some(text) = self.text(name)? else { return Ok(Document::new(path, Json::Null)) };
        match serde_json::from_str(&text) {
            Ok(root @ Json::Object(_)) => Ok(Document::new(path, root)),
            Ok(_) => Err(Error::model(&path, "this is not a JSON object")),
            Err(error) => Err(Error::model(&path, format!("this is not valid JSON: {error}"))),
        }
    }

    pub fn required_json(&mut self, name: &str) -> Result<Document> {
        if !self.has(name) {
            return Err(self.error(format!(
                "{name} is missing; a checkpoint folder holds config.json, tokenizer.json and safetensors weights"
            )));
        }
        self.json(name)
    }
}

/// Opens a file, refusing the stand-in that a clone without Git LFS leaves.
pub(super) fn open_input(path: &Path) -> Result<InputFile> {
    let (file, mut start) = (InputFile::open(path)?, [0; LFS_POINTER.len()]);
    if file.read_at(0, &mut start).is_ok() && start == LFS_POINTER {
        return Err(Error::model(path, "this is a Git LFS pointer; fetch the real file with `git lfs pull`"));
    }
    Ok(file)
}

/// A JSON file. Keys may be dotted paths, and a null counts as absent.
pub(super) struct Document {
    path: PathBuf,
    pub root: Json,
    /// The keys that have been asked for.
    read: RefCell<BTreeSet<String>>,
}

impl Document {
    fn new(path: PathBuf, root: Json) -> Self {
        Self { path, root, read: RefCell::default() }
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::model(&self.path, problem)
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.read.borrow_mut().insert(key.into());
        key.split('.').try_fold(&self.root, |value, part| value.get(part)).filter(|value| !value.is_null())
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

pub(super) fn as_u32(value: &Json) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
