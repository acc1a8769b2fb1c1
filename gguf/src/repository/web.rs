//! A GGUF file at a web address, and the shards beside it. There is no hash to hold a download to, so only headers are read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::Url;

use super::http::{Client, HttpFile, RangedFile};
use super::{Access, DataFile, Reach, Store};
use crate::error::{Error, Result};
use crate::file::InputFile;

const ONLY_HEADERS: &str = "download the file and give its path, or write hf://owner/repo[@revision][/path]";

#[derive(Debug)]
pub(super) struct Web {
    client: Arc<Client>,
    named: HttpFile,
}

impl Web {
    /// The store, and the path of the file that `address` names.
    pub fn open(address: &Path, access: &Access) -> Result<(Self, PathBuf)> {
        let url = Url::parse(&address.to_string_lossy());
        let url = url.map_err(|cause| Error::model(address, format!("this is not a valid address: {cause}")))?;
        let client = Arc::new(Client::for_web(access.listener.clone()));
        let named = HttpFile::on_web(client.clone(), url);
        let path = named.path().to_owned();
        if access.reach != Reach::Headers {
            return Err(Error::model(&path, ONLY_HEADERS));
        }
        Ok((Self { client, named }, path))
    }
}

impl Store for Web {
    fn has(&self, path: &Path) -> bool {
        path == self.named.path()
    }

    fn is_folder(&self, _: &Path) -> Result<bool> {
        Ok(false)
    }

    fn list(&self, _: &Path, _: usize) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn open_document(&self, path: &Path) -> Result<InputFile> {
        Err(Error::model(path, ONLY_HEADERS))
    }

    fn open_data(&self, path: &Path) -> Result<DataFile> {
        let mut url = self.named.url().clone();
        if !self.has(path) {
            let folder = url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
            url.set_path(&format!("{folder}/{}", path.file_name().unwrap_or_default().display()));
        }
        Ok(DataFile::Ranged(RangedFile::new(HttpFile::on_web(self.client.clone(), url), Arc::default())))
    }
}
