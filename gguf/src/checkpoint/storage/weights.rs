//! The files that hold a checkpoint's weights, and where each tensor lies in them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};
use std::sync::Arc;

use safetensors::Dtype;

use super::torch;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::view::View;
use crate::document::Document;
use crate::error::{Error, Result};
use crate::repository::{DataFile, Repository};
use crate::tensor::TensorType;

const SINGLE: &str = "model.safetensors";
const TORCH_SINGLE: &str = "pytorch_model.bin";
const MISTRAL_SINGLE: &str = "consolidated.safetensors";

/// A tensor as the checkpoint stores it. Its data is known to lie inside its file.
#[derive(Clone, Debug)]
pub(in crate::checkpoint) struct Stored {
    pub file: usize,
    pub position: u64,
    pub dtype: Dtype,
    /// The dimensions, row length last.
    pub shape: Vec<u64>,
    /// Whether it is a matrix of 16 or 32 bits that is stored column by column, as PyTorch may do.
    pub is_column_major: bool,
}

impl Stored {
    /// The data as items of `ty`, which has the size of the stored type.
    pub fn view(&self, ty: TensorType) -> View {
        if self.is_column_major {
            return View::stored(vec![self.shape[1], self.shape[0]], ty, self.file, self.position).transposed();
        }
        View::stored(self.shape.clone(), ty, self.file, self.position)
    }

    pub fn byte_len(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.dtype.bitsize() as u64 / 8
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::checkpoint) struct Weights {
    pub files: Vec<Arc<DataFile>>,
    pub tensors: BTreeMap<String, Stored>,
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
        lent.tensors.retain(|name, _| wanted(name));
        self.files.clone_from(&lent.files);
        let both = self.published_hashes.take().zip(lent.published_hashes.as_ref());
        self.published_hashes = both.map(|(own, theirs)| own + theirs);
        Ok(lent)
    }

    /// Adds the files in `folder` that hold `wanted` tensors.
    fn with_files(mut self, folder: &mut Folder, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let preferred = if folder.has_mistral_format() { MISTRAL_SINGLE } else { SINGLE };
        let is_present = |single: &&str| folder.has(single) || folder.has(&format!("{single}.index.json"));
        let single = [preferred, TORCH_SINGLE].into_iter().find(is_present).unwrap_or(preferred);
        let index = format!("{single}.index.json");
        let index = match (folder.has(single), folder.has(&index)) {
            (true, _) => None,
            (false, true) => Some(folder.json(&index)?),
            (false, false) => return Err(folder.error(explain_absence(&folder.list("."), single))),
        };
        let mut homes = index.as_ref().map(homes_of_tensors).transpose()?;
        homes.iter_mut().for_each(|homes| homes.retain(|tensor, _| wanted(tensor)));
        let names = homes.as_ref().map_or([single].into(), |homes| homes.values().copied().collect::<BTreeSet<_>>());
        let paths: Vec<_> = names.into_iter().map(|name| folder.path.join(name)).collect();

        let repository = &folder.repository;
        repository.fetch_data(&paths)?;
        paths.iter().try_for_each(|path| self.add(repository.open_data(path)?))?;
        self.published_hashes = repository.published_hashes(&paths);
        let misplaced = homes.iter().flatten().find(|(tensor, _)| !self.tensors.contains_key(**tensor));
        if let Some((index, (tensor, file))) = index.as_ref().zip(misplaced) {
            return Err(index.error(format!("it puts {tensor} in {file:?}, which does not hold it")));
        }
        Ok(self)
    }

    fn add(&mut self, file: DataFile) -> Result<()> {
        for (name, stored) in self.add_file(file)? {
            let path = self.files[stored.file].path();
            if let Some(other) = self.tensors.insert(name.clone(), stored) {
                let other = self.files[other.file].path().display();
                return Err(Error::model(path, format!("tensor {name} is also in {other}")));
            }
        }
        Ok(())
    }

    /// Opens an adapter's file, and returns its tensors without listing them among the model's.
    pub fn add_adapter(
        &mut self,
        from: &Repository,
        name: &str,
        config: &Document,
    ) -> Result<BTreeMap<String, Stored>> {
        let path = from.path().join(name);
        from.fetch_data(std::slice::from_ref(&path))?;
        self.adapter = Some((self.files.len(), config.root.to_string()));
        self.add_file(from.open_data(&path)?)
    }

    fn add_file(&mut self, mut file: DataFile) -> Result<BTreeMap<String, Stored>> {
        let index = self.files.len();
        let is_pickle = file.path().extension().is_some_and(|extension| extension == "bin");
        let tensors = if is_pickle { torch::read(&mut file, index)? } else { super::safetensors::read(&file, index)? };
        file.set_boundaries(tensors.values().map(|stored| stored.position));
        self.files.push(Arc::new(file));
        Ok(tensors)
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

/// The name of the file that holds each tensor.
fn homes_of_tensors(index: &Document) -> Result<BTreeMap<&str, &str>> {
    let map = index.get("weight_map").and_then(|map| map.as_object());
    let mut homes = BTreeMap::new();
    for (tensor, file) in map.ok_or_else(|| index.error("weight_map is missing"))? {
        // Only the name is judged: in the hub's cache every file is a link out of its folder.
        let inside = |name: &&str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        let outside = || index.error(format!("it puts {tensor} in {file}, which is not a file inside its folder"));
        homes.insert(tensor.as_str(), file.as_str().filter(inside).ok_or_else(outside)?);
    }
    Ok(homes)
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
