//! Finding the config of the model that an adapter was trained on.

use std::path::{Path, PathBuf};

use super::Adapter;
use crate::checkpoint::card::split_id;
use crate::checkpoint::folder::Folder;
use crate::error::{Error, Result};
use crate::repository::{Reach, Repository};

const BASE: &str = "base_model_name_or_path";
const REMEDY: &str = "give the base's folder or hf:// address with --base; only its config.json is read";

impl Adapter {
    /// The folder that holds the base's config: the `given` one, the adapter's own, or the one that its config names.
    pub(super) fn base(&self, given: Option<&Path>) -> Result<Folder> {
        if let Some(address) = given {
            return self.base_at(address);
        }
        if self.folder.has("config.json") {
            return Folder::open(&self.folder.repository);
        }
        let Some(name) = self.config.text(BASE)?.filter(|name| !name.is_empty()) else {
            return Err(self.config.error(format!("it names no base model; {REMEDY}")));
        };
        let not_found = |why: String| self.config.error(format!("its base model {name} {why}; {REMEDY}"));
        let address = self.address_of(name)?.ok_or_else(|| not_found("is neither a folder nor owner/repo".into()))?;
        self.base_at(&address).map_err(|error| match error {
            Error::Cancelled => error,
            _ => not_found(format!("cannot be read ({error})")),
        })
    }

    /// Like transformers, prefers a folder to the hub. An adapter from the hub has no say about this machine's folders.
    fn address_of(&self, name: &str) -> Result<Option<PathBuf>> {
        let is_local = self.folder.repository.hub_id().is_none();
        let folders = [PathBuf::from(name), self.folder.path.join(name)];
        if let Some(folder) = folders.into_iter().find(|folder| is_local && folder.is_dir()) {
            return Ok(Some(folder));
        }
        let revision = self.config.text("revision")?;
        let revision = revision.map_or(String::new(), |revision| format!("@{}", revision.replace('/', "%2F")));
        Ok(split_id(name).map(|_| format!("hf://{name}{revision}").into()))
    }

    fn base_at(&self, address: &Path) -> Result<Folder> {
        let mut access = self.folder.repository.access().clone();
        access.reach = Reach::Headers;
        let repository = Repository::open(address, &access)?;
        let folder = repository.is_folder()?.then(|| Folder::open(&repository)).transpose()?;
        folder.filter(|folder| folder.has("config.json") || folder.has_mistral_format()).ok_or_else(|| {
            Error::model(address, "an adapter's base must be a checkpoint folder that holds config.json")
        })
    }
}
