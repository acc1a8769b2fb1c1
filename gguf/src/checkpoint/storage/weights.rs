//! The files that hold a checkpoint's weights.

use std::sync::Arc;

use super::index::Index;
use super::table::{Table, TableBuilder};
use super::{safetensors, torch};
use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::{Error, Result};
use crate::repository::{DataFile, Repository};

const SINGLE: &str = "model.safetensors";
const TORCH_SINGLE: &str = "pytorch_model.bin";
const MISTRAL_SINGLE: &str = "consolidated.safetensors";

#[derive(Clone, Debug, Default)]
pub(in crate::checkpoint) struct Weights {
    pub files: Vec<Arc<DataFile>>,
    pub tensors: Arc<Table>,
    /// The hub's hashes of the model's own files, if it is from the hub.
    published_hashes: Option<String>,
    /// The index of an adapter's file, and its settings.
    adapter: Option<(usize, String)>,
}

impl Weights {
    /// Like transformers, prefers safetensors to a pickle and the single file to an index, and ignores any other weights.
    pub fn open(folder: &mut Folder) -> Result<Self> {
        Self::default().with_files(folder, |_| true)
    }

    /// The `wanted` tensors of another checkpoint. Their files join these, so that views of either can be read.
    pub fn borrow(&mut self, lender: &mut Folder, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let mut lent = Self { files: self.files.clone(), ..Self::default() }.with_files(lender, &wanted)?;
        lent.tensors = Arc::new(lent.tensors.filtered(wanted));
        self.files.clone_from(&lent.files);
        let both = self.published_hashes.take().zip(lent.published_hashes.as_ref());
        self.published_hashes = both.map(|(own, theirs)| own + theirs);
        Ok(lent)
    }

    /// Adds the files in `folder` that hold `wanted` tensors, and lists what is in those.
    fn with_files(mut self, folder: &mut Folder, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let preferred = if folder.has_mistral_format() { MISTRAL_SINGLE } else { SINGLE };
        let is_present = |single: &&str| folder.has(single) || folder.has(&format!("{single}.index.json"));
        let single = [preferred, TORCH_SINGLE].into_iter().find(is_present).unwrap_or(preferred);
        let name = format!("{single}.index.json");
        let text = match (folder.has(single), folder.has(&name)) {
            (true, _) => None,
            (false, true) => folder.text(&name)?,
            (false, false) => return Err(folder.error(explain_absence(&folder.list("."), single))),
        };
        let index = text.as_deref().map(|text| Index::parse(folder.locate(&name), text)).transpose()?;
        let names = index.as_ref().map_or(Ok([single.into()].into()), |index| index.files(&wanted))?;
        let paths: Vec<_> = names.into_iter().map(|name| folder.path.join(name)).collect();

        let repository = &folder.repository;
        repository.fetch_data(&paths)?;
        let mut table = TableBuilder::default();
        paths.iter().try_for_each(|path| self.add_file(repository.open_data(path)?, &mut table))?;
        self.tensors = Arc::new(table.finish());
        if let Some((name, files)) = self.tensors.duplicate() {
            let [first, second] = files.map(|file| self.files[file].path());
            return Err(Error::model(second, format!("tensor {name} is also in {}", first.display())));
        }
        self.published_hashes = repository.published_hashes(&paths);
        if let Some(index) = index {
            index.check_none_missing(|tensor| wanted(tensor) && !self.tensors.contains(tensor))?;
        }
        Ok(self)
    }

    /// Opens an adapter's file, and returns its tensors without listing them among the model's.
    pub fn add_adapter(&mut self, from: &Repository, name: &str, config: &Document) -> Result<Table> {
        let path = from.path().join(name);
        from.fetch_data(std::slice::from_ref(&path))?;
        self.adapter = Some((self.files.len(), config.root.to_string()));
        let mut table = TableBuilder::default();
        self.add_file(from.open_data(&path)?, &mut table)?;
        Ok(table.finish())
    }

    /// Opens a further file of the checkpoint, and returns its tensors without listing them among the model's.
    pub fn add_module(&mut self, folder: &Folder, name: &str) -> Result<Table> {
        let paths = [folder.path.join(name)];
        folder.repository.fetch_data(&paths)?;
        let both = self.published_hashes.take().zip(folder.repository.published_hashes(&paths));
        self.published_hashes = both.map(|(own, added)| own + &added);
        let mut table = TableBuilder::default();
        self.add_file(folder.repository.open_data(&paths[0])?, &mut table)?;
        Ok(table.finish())
    }

    fn add_file(&mut self, mut file: DataFile, table: &mut TableBuilder) -> Result<()> {
        let index = self.files.len();
        let is_pickle = file.path().extension().is_some_and(|extension| extension == "bin");
        let tensors = if is_pickle { torch::read(&mut file, index)? } else { safetensors::read(&file, index)? };
        file.set_boundaries(tensors.values().map(|stored| stored.position));
        tensors.into_iter().for_each(|(name, stored)| table.add(&name, stored));
        self.files.push(Arc::new(file));
        Ok(())
    }

    /// What fixes the content of all files, if the model is from the hub. An adapter is small, and is hashed.
    pub fn fingerprint(&self) -> Option<String> {
        let mut fingerprint = self.published_hashes.clone()?;
        if let Some((file, settings)) = &self.adapter {
            let hash = xxhash_rust::xxh3::xxh3_128(self.files[*file].local()?.bytes());
            fingerprint += &format!("{hash:032x}{settings}");
        }
        Some(fingerprint)
    }
}

fn explain_absence(names: &[String], single: &str) -> String {
    let ending = |suffixes: &[&str]| names.iter().find(|name| suffixes.iter().any(|suffix| name.ends_with(suffix)));
    let missing = |name: &str, single: &str| {
        format!(
            "it holds {name}, but neither {single} nor {single}.index.json; get the missing file, or rename a whole model"
        )
    };
    if let Some(name) = ending(&[".safetensors"]) {
        missing(name, single)
    } else if let Some(name) = ending(&[".bin", ".pt", ".pth"]) {
        missing(name, TORCH_SINGLE)
    } else {
        format!("it has no weights: neither {single} nor {single}.index.json")
    }
}
