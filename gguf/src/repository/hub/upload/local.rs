//! A file on this machine that is to be uploaded.

use std::sync::Arc;

use super::Addition;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::repository::Listener;
use crate::repository::hub::listing::Content;

/// The hub tells text from binary data by a file's start.
const SAMPLE_BYTES: u64 = 512;
const WINDOW_BYTES: u64 = 1 << 20;

pub struct LocalFile {
    /// Its name in the repository.
    pub path: String,
    pub input: Arc<InputFile>,
    /// As the caller states it, in lower case.
    pub sha256: String,
    pub sample: Vec<u8>,
}

impl LocalFile {
    pub fn open(addition: &Addition) -> Result<Self> {
        let input = InputFile::open(&addition.file)?;
        let mut sample = vec![0; input.len().min(SAMPLE_BYTES) as usize];
        input.read_at(0, &mut sample)?;
        let sha256 = addition.sha256.to_ascii_lowercase();
        Ok(Self { path: addition.path.clone(), input: Arc::new(input), sha256, sample })
    }

    pub fn len(&self) -> u64 {
        self.input.len()
    }

    /// How the hub lists it once it is stored as a large file.
    pub fn large_content(&self) -> Content {
        Content { len: self.len(), hash: self.sha256.clone() }
    }

    /// Reads the file through, to see whether it holds `content`.
    pub fn holds(&self, content: &Content, listener: &dyn Listener) -> Result<bool> {
        if content.len != self.len() {
            return Ok(false);
        }
        let mut hasher = content.hasher();
        let mut window = vec![0; self.len().min(WINDOW_BYTES) as usize];
        for position in (0..self.len()).step_by(WINDOW_BYTES as usize) {
            if listener.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let window = &mut window[..(self.len() - position).min(WINDOW_BYTES) as usize];
            self.input.read_at(position, window)?;
            hasher.update(window);
        }
        Ok(hasher.finish() == content.hash)
    }

    /// The hub takes a stated hash on trust, so a wrong one would publish a file that no download accepts.
    pub fn check_hash(&self, listener: &dyn Listener) -> Result<()> {
        if self.holds(&self.large_content(), listener)? {
            return Ok(());
        }
        let problem = format!("its SHA-256 is not {}, so it has changed since it was hashed", self.sha256);
        Err(Error::model(&self.input.path, problem))
    }

    pub fn read_whole(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len() as usize];
        self.input.read_at(0, &mut bytes)?;
        self.input.check_unchanged()?;
        Ok(bytes)
    }
}
