//! GGUF files and shard sets on disk.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::error::{Defect, Error, Result};
use crate::file::InputFile;
use crate::header::{Header, MAGIC};
use crate::journal;
use crate::metadata::Metadata;
use crate::repository::{Access, DataFile, Reach, Repository, StandIns};
use crate::shard_names::{parse_shard_path, shard_path};
use crate::shards::{Shard, ShardSet};
use crate::source::TensorSource;
use crate::tensor::TensorInfo;
use crate::{limits, sniff};

/// A GGUF model whose tensor data is all present. Its local files are mapped.
#[derive(Debug)]
pub struct Gguf {
    set: ShardSet,
    files: Vec<DataFile>,
    published_hashes: Option<String>,
}

impl Gguf {
    /// Opens a file, or the whole set of which it is any shard. One at an `hf://` address is downloaded.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &StandIns::new())
    }

    /// As [`open`](Self::open), for files that may be among `stand_ins`.
    pub fn open_with(path: impl AsRef<Path>, stand_ins: &StandIns) -> Result<Self> {
        Self::open_in(&Repository::open_with(path.as_ref(), &Access::default(), stand_ins)?)
    }

    /// As [`open`](Self::open), for the file that `repository` was opened at.
    pub fn open_in(repository: &Repository) -> Result<Self> {
        let mut opened = HashMap::new();
        let set = gather(repository, |file| {
            opened.insert(file.path().to_owned(), file);
        })?;
        if let Some(shard) = set.shards().iter().find(|shard| shard.header.big_endian) {
            return Err(Error::format(&shard.path, Defect::BigEndian));
        }
        set.check_complete()?;
        let files = set.shards().iter().filter_map(|shard| opened.remove(&shard.path)).collect();
        Ok(Self { set, files, published_hashes: repository.published_hashes(&named_set(repository.path())) })
    }

    /// The headers of the model's files.
    pub fn set(&self) -> &ShardSet {
        &self.set
    }

    /// One of the model's files, which must be on this machine.
    pub(crate) fn local_file(&self, shard: usize) -> Result<&InputFile> {
        let file = &self.files[shard];
        file.local().ok_or_else(|| Error::model(file.path(), "this needs the whole file; download it first"))
    }

    /// The file that holds `tensor`, and the position of its data.
    fn extent(&self, tensor: usize) -> (&DataFile, u64) {
        let (shard, position) = self.set.locate(tensor);
        (&self.files[shard], position)
    }
}

impl ShardSet {
    /// Reads only the headers of a set, at a path or an address. Big-endian files and missing data are accepted.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(&Repository::open(path, &Access::new(Reach::Headers))?)
    }

    /// As [`open`](Self::open), for the file that `repository` was opened at.
    pub fn open_in(repository: &Repository) -> Result<Self> {
        gather(repository, drop)
    }
}

/// Reads the headers of a set, and hands each of its open files to `keep`.
fn gather(repository: &Repository, mut keep: impl FnMut(DataFile)) -> Result<ShardSet> {
    if repository.hub_id().is_some() && repository.is_folder()? {
        return Err(repository.error_with_gguf_choices("this is a folder, not a GGUF file"));
    }
    repository.fetch_data(&named_set(repository.path()))?;
    ShardSet::gather(repository.path(), |path| {
        let mut file = repository.open_data(path)?;
        let shard = read_shard(&file)?;
        file.set_boundaries((0..shard.header.tensors.len()).map(|index| shard.header.position(index)));
        keep(file);
        Ok(shard)
    })
}

/// The files of the model at `path`, going by its name.
fn named_set(path: &Path) -> Vec<PathBuf> {
    match parse_shard_path(path).filter(|&(_, _, count)| count <= limits::SHARDS) {
        Some((prefix, _, count)) => (0..count).map(|index| shard_path(&prefix, index, count)).collect(),
        None => vec![path.into()],
    }
}

fn read_shard(file: &DataFile) -> Result<Shard> {
    /// For a file whose server does not tell its length.
    const ANY_LEN: u64 = u64::MAX >> 2;
    let path = file.path();
    if let Some(count) = sniff::raw_piece_count(&path.to_string_lossy()).filter(|&count| count > 1) {
        return Err(Error::format(path, Defect::RawPiece(count)));
    }
    if let Some(local) = file.local() {
        return read_local_shard(local);
    }
    let start = file.start()?;
    let len = file.len();
    let header = Header::read(std::io::BufReader::new(start), path, len.unwrap_or(ANY_LEN))?;
    Ok(Shard { path: path.into(), len: len.unwrap_or_else(|| header.padded_len()), header })
}

fn read_local_shard(file: &InputFile) -> Result<Shard> {
    let path = &file.path;
    let bytes = file.bytes();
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
        self.files[0].path()
    }

    fn files(&self) -> Vec<&Path> {
        self.files.iter().map(DataFile::path).collect()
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

    fn fingerprint(&self) -> Option<String> {
        self.published_hashes.clone()
    }

    fn check_unchanged(&self) -> Result<()> {
        self.files.iter().try_for_each(DataFile::check_unchanged)
    }

    fn version(&self) -> u32 {
        self.set.shards()[0].header.version
    }

    fn mapped(&self, tensor: usize) -> Option<&[u8]> {
        let (shard, position) = self.set.locate(tensor);
        self.files[shard].mapped(position, self.tensors()[tensor].byte_len())
    }
}
