//! The small files of a checkpoint: text and JSON documents.

use std::path::{Path, PathBuf};

use regex_lite::{Captures, Regex};
use serde_json::Value as Json;

use super::tokenizer_files::TokenizerFiles;
use crate::document::Document;
use crate::error::{Error, Result};
use crate::limits;
use crate::repository::Repository;
use crate::sniff::LFS_POINTER;

/// The small files that a conversion or `verify` may read, beside the [`TokenizerFiles`]. From the hub they are
/// fetched together.
const DOCUMENTS: &[&str] = &[
    "README.md",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "modules.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
];

/// A checkpoint that is being opened, with what has been read and noticed so far.
pub(super) struct Folder {
    pub path: PathBuf,
    pub repository: Repository,
    /// Where the tokenizer and chat templates are: here, or with an adapter that brings its own.
    pub tokenizer_home: Repository,
    /// The small files that have been read, with their lengths.
    pub documents: Vec<(PathBuf, u64)>,
    pub warnings: Vec<String>,
}

impl Folder {
    pub fn open(repository: &Repository) -> Result<Self> {
        let path = repository.path();
        if !repository.is_folder()? {
            return Err(Error::model(path, "this is not a folder; give the checkpoint folder that holds config.json"));
        }
        Ok(Self {
            path: path.into(),
            repository: repository.clone(),
            tokenizer_home: repository.clone(),
            documents: Vec::new(),
            warnings: Vec::new(),
        })
    }

    /// Refuses a folder on the hub that has GGUF files in place of weights, whether or not it has a config.
    pub fn check_is_checkpoint(&self) -> Result<()> {
        let is_weights = |name: &String| name.ends_with(".safetensors") || name.starts_with("pytorch_model");
        if self.repository.hub_id().is_none() || self.list(".").iter().any(is_weights) {
            return Ok(());
        }
        if self.repository.files(usize::MAX)?.iter().any(|name| name.ends_with(".gguf")) {
            return Err(self.repository.error_with_gguf_choices("this holds GGUF files rather than a checkpoint"));
        }
        Ok(())
    }

    pub fn fetch_documents(&self) -> Result<()> {
        let tokenizer = self.tokenizer_files();
        let names = DOCUMENTS.iter().copied().chain(tokenizer.iter().flat_map(TokenizerFiles::names));
        self.repository.fetch_documents(&names.map(|name| self.path.join(name)).collect::<Vec<_>>())
    }

    pub fn tokenizer_files(&self) -> Option<TokenizerFiles> {
        TokenizerFiles::find(|name| self.has(name), || self.tokenizer_home.list(self.tokenizer_home.path()))
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::model(&self.path, problem)
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    fn home_of(&self, name: &str) -> &Repository {
        let is_tokenizer = ["token", "tekken", "chat_template", "vocab.", "merges.txt", "piece."]
            .iter()
            .any(|word| name.contains(word));
        if is_tokenizer { &self.tokenizer_home } else { &self.repository }
    }

    pub fn locate(&self, name: &str) -> PathBuf {
        self.home_of(name).path().join(name)
    }

    /// A broken link counts as present, so that it is reported rather than passed over.
    pub fn has(&self, name: &str) -> bool {
        self.home_of(name).has(&self.locate(name))
    }

    /// The sorted file names in `subfolder`, if there is one.
    pub fn list(&self, subfolder: &str) -> Vec<String> {
        self.home_of(subfolder).list(&self.locate(subfolder))
    }

    /// As [`bytes`](Self::bytes), for a file that the model runs as well without. An offline cache may lack it.
    pub fn bytes_if_at_hand(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        if self.has(name) && !self.home_of(name).is_at_hand(&self.locate(name)) {
            self.warn(format!("{name} is not in the cache, so what it says is left out"));
            return Ok(None);
        }
        self.bytes(name)
    }

    /// The bytes of a file without any byte-order mark, or `None` if it is absent.
    pub fn bytes(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        if !self.has(name) {
            return Ok(None);
        }
        let file = self.home_of(name).open_document(&self.locate(name))?;
        let len = file.len();
        if len > limits::HEADER_BYTES {
            let problem = format!("it has {len} bytes, above the limit of {}", limits::HEADER_BYTES);
            return Err(Error::model(&file.path, problem));
        }
        let mut bytes = vec![0; len as usize];
        file.read_at(0, &mut bytes)?;
        check_is_not_pointer(&file.path, &bytes)?;
        if bytes.starts_with(b"\xef\xbb\xbf") {
            bytes.drain(..3);
        }
        self.documents.push((file.path, len));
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
        parse_object(path, &text)
    }

    /// config.json, which must be present.
    pub fn config(&mut self) -> Result<Document> {
        const NAME: &str = "config.json";
        self.require(NAME)?;
        let text = self.text(NAME)?.unwrap_or_default();
        parse_object(self.locate(NAME), &strict_json(&text))
    }

    /// Whether its settings and weights are in Mistral's own format, and not also in transformers'.
    pub fn has_mistral_format(&self) -> bool {
        let has_weights = self.has("model.safetensors") || self.has("model.safetensors.index.json");
        self.has("params.json") && !(self.has("config.json") && has_weights)
    }

    fn require(&self, name: &str) -> Result<()> {
        if self.has(name) {
            return Ok(());
        }
        if self.has("adapter_config.json") {
            return Err(self.error("this is a PEFT adapter, and not a whole model; name its base, with this as --lora"));
        }
        // Quants in shards often have a folder each.
        let files = self.repository.files(2).unwrap_or_default();
        let is_weights = |file: &String| file.ends_with(".safetensors") || file.starts_with("pytorch_model");
        match files.iter().find(|file| file.ends_with(".gguf")).filter(|_| !files.iter().any(is_weights)) {
            Some(file) => Err(self.error(format!(
                "this holds GGUF files rather than a checkpoint with {name}; name one of them, such as {}",
                self.path.join(file).display()
            ))),
            None => Err(self.error(format!(
                "{name} is missing; a checkpoint folder holds config.json, tokenizer.json and weights"
            ))),
        }
    }
}

/// The `text` of a config as JSON. Python writes `Infinity` and `NaN` into it, which become null.
pub fn strict_json(text: &str) -> String {
    let pieces = Regex::new(r#"("(?:[^"\\]|\\.)*")|-?Infinity|NaN"#).expect("the pattern is valid");
    pieces.replace_all(text, |found: &Captures| found.get(1).map_or("null", |it| it.as_str()).to_owned()).into()
}

pub(super) fn parse_object(path: PathBuf, text: &str) -> Result<Document> {
    match serde_json::from_str(text) {
        Ok(root @ Json::Object(_)) => Ok(Document::new(path, root)),
        Ok(_) => Err(Error::model(&path, "this is not a JSON object")),
        Err(error) => Err(Error::model(&path, format!("this is not valid JSON: {error}"))),
    }
}

/// Refuses what a clone without Git LFS leaves in place of a large file, given the file's `start`.
pub(super) fn check_is_not_pointer(path: &Path, start: &[u8]) -> Result<()> {
    if start.starts_with(LFS_POINTER) {
        return Err(Error::model(path, "this is a Git LFS pointer; fetch the real file with `git lfs pull`"));
    }
    Ok(())
}
