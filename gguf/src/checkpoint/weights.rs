//! The safetensors files of a checkpoint.
//!
//! Layout of each: u64 header length, a JSON header, then the tensors back to back in row-major order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use safetensors::Dtype;
use safetensors::tensor::{Metadata as Header, TensorInfo as Entry};

use super::folder::{Document, Folder, open_input};
use super::view::View;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::limits;
use crate::remote::StandIns;
use crate::tensor::TensorType;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// A tensor as the checkpoint stores it. Its data is known to lie inside its file.
#[derive(Debug)]
pub(super) struct Stored {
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

#[derive(Debug, Default)]
pub(super) struct Weights {
    pub files: Vec<InputFile>,
    pub tensors: BTreeMap<String, Stored>,
}

impl Weights {
    /// Like transformers, prefers the single file to an index, and ignores any other weights.
    pub fn open(folder: &mut Folder, stand_ins: &StandIns) -> Result<Self> {
        let mut weights = Self::default();
        if folder.has(SINGLE) {
            weights.add(&folder.path.join(SINGLE))?;
        } else if folder.has(INDEX) {
            let index = folder.json(INDEX)?;
            weights.add_indexed(&folder.path, &index)?;
        } else {
            return Err(folder.error(explain_absence(&folder.list("."))));
        }
        weights.files.iter_mut().for_each(|file| file.connect(stand_ins));
        Ok(weights)
    }

    fn add_indexed(&mut self, folder: &Path, index: &Document) -> Result<()> {
        let map = index.get("weight_map").and_then(|map| map.as_object());
        let map = map.ok_or_else(|| index.error("weight_map is missing"))?;
        let mut names = BTreeSet::new();
        for (tensor, file) in map {
            // Only the name is judged: in the hub's cache every file is a link out of its folder.
            let inside = |name: &&str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            let outside = || index.error(format!("it puts {tensor} in {file}, which is not a file inside its folder"));
            names.insert(file.as_str().filter(inside).ok_or_else(outside)?);
        }
        names.into_iter().try_for_each(|name| self.add(&folder.join(name)))?;
        match map.iter().find(|(tensor, _)| !self.tensors.contains_key(*tensor)) {
            Some((tensor, file)) => Err(index.error(format!("it puts {tensor} in {file}, which does not hold it"))),
            None => Ok(()),
        }
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        for (name, stored) in self.add_file(path)? {
            if let Some(other) = self.tensors.insert(name.clone(), stored) {
                let other = self.files[other.file].path.display();
                return Err(Error::model(path, format!("tensor {name} is also in {other}")));
            }
        }
        Ok(())
    }

    /// Opens one more file, and returns its tensors without listing them among the model's.
    pub fn add_file(&mut self, path: &Path) -> Result<BTreeMap<String, Stored>> {
        let file = open_input(path)?;
        let (header, data_start) = read_header(&file)?;
        let stored = |info: &Entry| Stored {
            file: self.files.len(),
            position: data_start + info.data_offsets.0 as u64,
            dtype: info.dtype,
            shape: info.shape.iter().map(|&dim| dim as u64).collect(),
        };
        let tensors = header.tensors().into_iter().map(|(name, info)| (name, stored(info))).collect();
        self.files.push(file);
        Ok(tensors)
    }
}

/// The header, and the position of the data. Parsing checks that the tensors tile the data.
fn read_header(file: &InputFile) -> Result<(Header, u64)> {
    let len = file.bytes().len() as u64;
    let damaged = |problem: String| Error::model(&file.path, format!("{problem}; download or copy the file again"));
    let require = |needed: u64| match needed.checked_sub(len) {
        None | Some(0) => Ok(()),
        Some(missing) => Err(damaged(format!("the file is truncated: it has {len} bytes, and needs {missing} more"))),
    };
    require(8)?;
    let mut prefix = [0; 8];
    file.read_at(0, &mut prefix)?;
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
    file.read_at(8, &mut json)?;
    let header: Header = serde_json::from_slice(&json)
        .map_err(|error| damaged(format!("the safetensors header is damaged: {error}")))?;
    require(data_start.saturating_add(header.data_len() as u64))?;
    Ok((header, data_start))
}

fn explain_absence(names: &[String]) -> String {
    let ending = |suffixes: &[&str]| names.iter().find(|name| suffixes.iter().any(|suffix| name.ends_with(suffix)));
    if let Some(name) = ending(&[".safetensors"]) {
        format!("it holds {name}, but neither {SINGLE} nor {INDEX}; get the missing file, or rename a whole model")
    } else if let Some(name) = ending(&[".bin", ".pt", ".pth"]) {
        format!(
            "it has no safetensors weights, and PyTorch pickles such as {name} are never loaded because they can run \
             code; load the model in transformers and call save_pretrained to get {SINGLE}"
        )
    } else {
        format!("it has no weights: neither {SINGLE} nor {INDEX}")
    }
}
