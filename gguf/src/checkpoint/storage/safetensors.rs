//! The safetensors files of a checkpoint.
//!
//! Layout of each: u64 header length, a JSON header, then the tensors back to back in row-major order.

use std::io::Read;
use std::sync::Arc;

use safetensors::tensor::{Metadata as Header, TensorInfo as Entry};

use super::index::Index;
use super::table::{Stored, Table, TableBuilder};
use crate::checkpoint::folder::{Folder, check_is_not_pointer};
use crate::document::Document;
use crate::error::{Error, Result};
use crate::limits;
use crate::repository::{DataFile, Repository};
use crate::sniff::PROBE_BYTES;

const SINGLE: &str = "model.safetensors";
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
    /// Like transformers, prefers the single file to an index, and ignores any other weights.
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
        let single = if folder.has_mistral_format() { MISTRAL_SINGLE } else { SINGLE };
        let name = format!("{single}.index.json");
        let text = match (folder.has(single), folder.has(&name)) {
            (true, _) => None,
            (false, true) => folder.text(&name)?,
            (false, false) => return Err(folder.error(explain_absence(&folder.list("."), single))),
        };
        let index = text.as_deref().map(|text| Index::parse(folder.locate(&name), text, wanted)).transpose()?;
        let names = index.as_ref().map_or([single].into(), Index::files);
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
            index.check_all_found(|tensor| self.tensors.contains(tensor))?;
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
        let (header, data_start) = read_header(&file)?;
        let entries = header.tensors();
        let position = |info: &Entry| data_start + info.data_offsets.0 as u64;
        for (name, info) in &entries {
            let shape = info.shape.iter().map(|&dim| dim as u64).collect();
            table.add(name, Stored { file: self.files.len(), position: position(info), dtype: info.dtype, shape });
        }
        file.set_boundaries(entries.values().map(|info| position(info)));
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
