//! The safetensors files of a checkpoint.
//!
//! Layout of each: u64 header length, a JSON header, then the tensors back to back in row-major order.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path};
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata as Header, TensorInfo as Entry};

use crate::checkpoint::folder::{Folder, check_is_not_pointer};
use crate::checkpoint::view::View;
use crate::document::Document;
use crate::error::{Error, Result};
use crate::limits;
use crate::repository::{DataFile, Repository};
use crate::sniff::PROBE_BYTES;
use crate::tensor::TensorType;

const SINGLE: &str = "model.safetensors";
const MISTRAL_SINGLE: &str = "consolidated.safetensors";

/// A tensor as the checkpoint stores it. Its data is known to lie inside its file.
#[derive(Clone, Debug)]
pub(in crate::checkpoint) struct Stored {
    pub file: usize,
    pub position: u64,
    pub dtype: Dtype,
    /// The dimensions, row length last.
    pub shape: Vec<u64>,
}

impl Stored {
    /// The data as items of `ty`, which has the size of the stored type.
    pub fn view(&self, ty: TensorType) -> View {
        View::stored(self.shape.clone(), ty, self.file, self.position)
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
    /// Like transformers, prefers the single file to an index, and ignores any other weights.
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
        let single = if folder.has_mistral_format() { MISTRAL_SINGLE } else { SINGLE };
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
        let (header, data_start) = read_header(&file)?;
        let stored = |info: &Entry| Stored {
            file: self.files.len(),
            position: data_start + info.data_offsets.0 as u64,
            dtype: info.dtype,
            shape: info.shape.iter().map(|&dim| dim as u64).collect(),
        };
        let tensors: BTreeMap<_, _> = header.tensors().into_iter().map(|(name, info)| (name, stored(info))).collect();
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

/// The header, and the position of the data. Parsing checks that the tensors tile the data.
fn read_header(file: &DataFile) -> Result<(Header, u64)> {
    let path = file.path();
    let mut reader = file.start()?;
    let len = file.len().unwrap_or(u64::MAX);
    let damaged = |problem: String| Error::model(path, format!("{problem}; download or copy the file again"));
    let require = |needed: u64| match needed.checked_sub(len) {
        None | Some(0) => Ok(()),
        Some(missing) => Err(damaged(format!("the file is truncated: it has {len} bytes, and needs {missing} more"))),
    };
    let mut start = Vec::new();
    reader.by_ref().take(PROBE_BYTES as u64).read_to_end(&mut start).map_err(Error::io("read", path))?;
    check_is_not_pointer(path, &start)?;
    let mut reader = start.as_slice().chain(reader);

    require(8)?;
    let mut prefix = [0; 8];
    reader.read_exact(&mut prefix).map_err(Error::io("read", path))?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > limits::HEADER_BYTES {
        let limit = limits::HEADER_BYTES;
        return Err(damaged(format!(
            "this is not a safetensors file, or its header is above the limit of {limit} bytes"
        )));
    }
    let data_start = 8 + header_len;
    require(data_start)?;
    let mut json = vec![0; header_len as usize];
    reader.read_exact(&mut json).map_err(Error::io("read", path))?;
    let header: Header = serde_json::from_slice(&json)
        .map_err(|error| damaged(format!("the safetensors header is damaged: {error}")))?;
    require(data_start.saturating_add(header.data_len() as u64))?;
    Ok((header, data_start))
}

fn explain_absence(names: &[String], single: &str) -> String {
    let ending = |suffixes: &[&str]| names.iter().find(|name| suffixes.iter().any(|suffix| name.ends_with(suffix)));
    if let Some(name) = ending(&[".safetensors"]) {
        format!(
            "it holds {name}, but neither {single} nor {single}.index.json; get the missing file, or rename a whole model"
        )
    } else if let Some(name) = ending(&[".bin", ".pt", ".pth"]) {
        format!(
            "it has no safetensors weights, and PyTorch pickles such as {name} are never loaded because they can run \
             code; load the model in transformers and call save_pretrained to get {SINGLE}"
        )
    } else {
        format!("it has no weights: neither {single} nor {single}.index.json")
    }
}
