//! GGUF files and shard sets on disk.

use std::collections::HashMap;
use std::path::Path;

use crate::edit::journal;
use crate::error::{Defect, Error, Result};
use crate::file::InputFile;
use crate::header::{Header, MAGIC};
use crate::metadata::Metadata;
use crate::remote::StandIns;
use crate::shards::{Shard, ShardSet};
use crate::sniff;
use crate::source::TensorSource;
use crate::tensor::TensorInfo;

/// A memory-mapped GGUF model whose tensor data is all present.
#[derive(Debug)]
pub struct Gguf {
    set: ShardSet,
    files: Vec<InputFile>,
}

impl Gguf {
    /// Opens a file, or the whole set of which it is any shard.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &StandIns::new())
    }

    /// As [`open`](Self::open), for files that may be among `stand_ins`.
    pub fn open_with(path: impl AsRef<Path>, stand_ins: &StandIns) -> Result<Self> {
        let mut opened = HashMap::new();
        let set = ShardSet::gather(path.as_ref(), |path| {
            let mut file = InputFile::open(path)?;
            file.connect(stand_ins);
            let shard = read_shard(&file)?;
            opened.insert(path.to_owned(), file);
            Ok(shard)
        })?;
        if let Some(shard) = set.shards().iter().find(|shard| shard.header.big_endian) {
            return Err(Error::format(&shard.path, Defect::BigEndian));
        }
        set.check_complete()?;
        let files = set.shards().iter().filter_map(|shard| opened.remove(&shard.path)).collect();
        Ok(Self { set, files })
    }

    /// The headers of the model's files.
    pub fn set(&self) -> &ShardSet {
        &self.set
    }

    pub(crate) fn file(&self, shard: usize) -> &InputFile {
        &self.files[shard]
    }

    /// The file that holds `tensor`, and the position of its data.
    pub(crate) fn extent(&self, tensor: usize) -> (&InputFile, u64) {
        let (shard, position) = self.set.locate(tensor);
        (self.file(shard), position)
    }
}

impl ShardSet {
    /// Reads only the headers of a local set. Big-endian files and missing data are accepted.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::gather(path.as_ref(), |path| read_shard(&InputFile::open(path)?))
    }
}

fn read_shard(file: &InputFile) -> Result<Shard> {
    let (path, bytes) = (&file.path, file.bytes());
    if let Some(count) = sniff::raw_piece_count(&path.to_string_lossy()).filter(|&count| count > 1) {
        return Err(Error::format(path, Defect::RawPiece(count)));
    }
    if journal::interrupted(path, bytes).is_some() {
        return Err(Error::format(path, Defect::InterruptedEdit));
    }
    let len = bytes.len() as u64;
    let header = Header::read(bytes, path, len)?;
    let end = header.padded_len();
    if end < len && bytes[end as usize..].starts_with(MAGIC) {
        return Err(Error::format(path, Defect::Concatenated(end)));
    }
    Ok(Shard { path: path.clone(), len, header })
}

impl TensorSource for Gguf {
    fn path(&self) -> &Path {
        &self.files[0].path
    }

    fn files(&self) -> Vec<&Path> {
        self.files.iter().map(|file| file.path.as_path()).collect()
    }

    fn metadata(&self) -> &Metadata {
        self.set.metadata()
    }

    fn tensors(&self) -> &[TensorInfo] {
        self.set.tensors()
    }

    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<()> {
        let (file, position) = self.extent(tensor);
        file.read_at(position + offset, out)
    }

    fn version(&self) -> u32 {
        self.set.shards()[0].header.version
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        let (shard, position) = self.set.locate(tensor);
        self.files[shard].mapped(position, self.tensors()[tensor].byte_len())
    }
}
