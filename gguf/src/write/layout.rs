//! The plan of an output: every file, offset and byte count, before anything is written.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::big_endian::{BlockNumbers, swap_header};
use crate::error::{Defect, Error, Result};
use crate::file::InputFile;
use crate::files::{check_destinations, check_whole_model_name};
use crate::hash::hexadecimal;
use crate::header::{self, Header, descriptor_len};
use crate::metadata::Metadata;
use crate::shard_names::{prefix_of, shard_path};
use crate::source::TensorSource;
use crate::tensor::TensorInfo;
use crate::{keys, limits};

/// How to cut an output into shards. The default writes one file.
#[derive(Clone, Debug, Default)]
pub struct Sharding {
    /// The largest size of a file, header included. A larger tensor gets a shard of its own.
    pub max_bytes: Option<u64>,
    /// The most tensors in a file.
    pub max_tensors: Option<usize>,
    /// Leave the first shard without tensors, so that its metadata is cheap to change.
    pub metadata_first: bool,
    /// Write a set of one shard, rather than a plain file, when everything fits in one.
    pub always: bool,
    /// The indices of tensors that must start a shard, in order. One given twice leaves a shard empty.
    pub cuts: Vec<usize>,
}

/// One file of a [`Layout`].
#[derive(Clone, Debug)]
pub struct PlannedFile {
    /// Its final path.
    pub path: PathBuf,
    /// Its length in bytes.
    pub len: u64,
    /// The tensors that it holds.
    pub tensors: Range<usize>,
    pub(super) header: Vec<u8>,
    /// The position of each of its tensors.
    pub(super) positions: Vec<u64>,
    /// Where the text of the set id lies in the header of a shard.
    set_id_position: Option<usize>,
    /// Likewise for the source id, which is known only when the data has been read.
    pub(super) source_id_position: Option<usize>,
}

impl PlannedFile {
    /// The position of a shard's set id, and the id that follows from it and `influence`.
    pub(super) fn set_id_with(&self, influence: &[u8]) -> Option<(usize, String)> {
        let position = self.set_id_position?;
        Some((position, short_digest(&[&self.header[position..][..ID_LEN], influence].concat())))
    }

    /// Whether `bytes` start as this file's header does, whatever their source id.
    fn agrees_with(&self, bytes: &[u8]) -> bool {
        let source_id = self.source_id_position.map_or(0..0, |position| position..position + ID_LEN);
        let mut pairs = self.header.iter().zip(bytes).enumerate();
        pairs.all(|(position, (planned, found))| planned == found || source_id.contains(&position))
    }
}

/// Where every byte of an output will go.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) files: Vec<PlannedFile>,
    pub(super) tensors: Vec<TensorInfo>,
    /// Whether it is one shard of a set, which later runs trust, and which must so survive a power cut.
    pub(super) is_part: bool,
    pub(super) is_big_endian: bool,
    inputs: Vec<PathBuf>,
    warnings: Vec<String>,
}

impl Layout {
    /// Plans a model at `path`, made from `source`. Shards are named after `path` without `.gguf`.
    ///
    /// Split keys in `metadata` are dropped. A model that could not be read back is refused.
    pub fn plan(
        path: &Path,
        metadata: &Metadata,
        tensors: Vec<TensorInfo>,
        sharding: &Sharding,
        source: &dyn TensorSource,
    ) -> Result<Self> {
        Self::plan_with(path, metadata, tensors, sharding, source, false)
    }

    /// As [`plan`](Self::plan), with room in each shard for [`Writer::record_source`](super::Writer::record_source).
    pub fn plan_resumable(
        path: &Path,
        metadata: &Metadata,
        tensors: Vec<TensorInfo>,
        sharding: &Sharding,
        source: &dyn TensorSource,
    ) -> Result<Self> {
        Self::plan_with(path, metadata, tensors, sharding, source, true)
    }

    fn plan_with(
        path: &Path,
        metadata: &Metadata,
        tensors: Vec<TensorInfo>,
        sharding: &Sharding,
        source: &dyn TensorSource,
        has_source_ids: bool,
    ) -> Result<Self> {
        let refuse = |problem: String| Error::output(path, problem);
        let alignment = header::alignment(metadata).map_err(|error| refuse(error.to_string()))?;
        header::check_distinct("tensor", tensors.iter().map(TensorInfo::name))
            .map_err(|defect: Defect| refuse(defect.to_string()))?;
        let total =
            tensors.iter().map(|tensor| u128::from(tensor.byte_len().next_multiple_of(alignment))).sum::<u128>();
        if total > 1 << 62 {
            return Err(refuse("the size of its tensors overflows 62 bits".into()));
        }
        let mut metadata = metadata.clone();
        for key in crate::split_keys::SPLIT_KEYS {
            metadata.remove(key);
        }
        let metadata = &metadata;
        let planner = Planner { metadata, tensors: &tensors, alignment, version: source.version(), has_source_ids };

        let whole = planner.file(path.into(), metadata, 0..tensors.len());
        let fits = sharding.max_bytes.is_none_or(|max| whole.len <= max)
            && sharding.max_tensors.is_none_or(|max| tensors.len() <= max);
        let files = if fits && !sharding.always && !sharding.metadata_first && sharding.cuts.is_empty() {
            check_whole_model_name(path)?;
            vec![whole]
        } else {
            let ranges = planner.cut(sharding);
            if ranges.len() as u64 > limits::SHARDS {
                return Err(refuse(format!("it needs {} shards, and a set holds {}", ranges.len(), limits::SHARDS)));
            }
            planner.shards(path, ranges, &set_id(&whole.header, source)?)
        };
        if let Some(file) = files.iter().find(|file| file.header.len() as u64 > limits::HEADER_BYTES) {
            let len = file.header.len();
            let limit = limits::HEADER_BYTES;
            return Err(refuse(format!("its header takes {len} bytes, above the limit of {limit}")));
        }
        files.iter().try_for_each(check_readable)?;

        let oversized = files.iter().filter(|file| sharding.max_bytes.is_some_and(|max| file.len > max));
        let warnings = oversized.map(|file| oversize_warning(file, &tensors)).collect();
        let inputs = source.files().into_iter().map(Into::into).collect();
        Ok(Self { files, tensors, is_part: false, is_big_endian: false, inputs, warnings })
    }

    /// The files, in order.
    pub fn files(&self) -> &[PlannedFile] {
        &self.files
    }

    /// Whether the files are shards, rather than one plain file.
    pub fn is_set(&self) -> bool {
        self.files.iter().any(|file| file.set_id_position.is_some())
    }

    /// The tensors, in order.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The size of all files together.
    pub fn total_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.len).sum()
    }

    /// The layout of file `index` alone, in which tensors count from that file's first.
    pub fn shard(&self, index: usize) -> Option<Self> {
        let file = self.files.get(index)?;
        let tensors = self.tensors[file.tensors.clone()].to_vec();
        let inputs = self.inputs.clone();
        let files = vec![PlannedFile { tensors: 0..tensors.len(), ..file.clone() }];
        Some(Self { files, tensors, is_part: true, is_big_endian: self.is_big_endian, inputs, warnings: Vec::new() })
    }

    /// Makes the id of a set depend on `influence`: whatever shapes the data, besides the source and the header.
    pub fn distinguish(&mut self, influence: &[u8]) {
        for file in &mut self.files {
            if let Some((position, id)) = file.set_id_with(influence) {
                file.header[position..][..ID_LEN].copy_from_slice(id.as_bytes());
            }
        }
    }

    /// Makes the files big-endian. Their [`Writer`](super::Writer) still takes little-endian data, in whole blocks.
    ///
    /// Of the quantized types, only Q4_0, Q8_0, Q4_K, Q6_K, MXFP4 and NVFP4 are accepted.
    pub fn make_big_endian(&mut self) -> Result<()> {
        (0..self.tensors.len()).try_for_each(|tensor| self.block_numbers(tensor).map(drop))?;
        if !self.is_big_endian {
            self.is_big_endian = true;
            self.distinguish(b"big-endian");
            self.files.iter_mut().for_each(|file| swap_header(&mut file.header));
        }
        Ok(())
    }

    pub(super) fn block_numbers(&self, tensor: usize) -> Result<BlockNumbers> {
        let info = &self.tensors[tensor];
        BlockNumbers::of(info.ty()).ok_or_else(|| {
            let problem = format!(
                "tensor {} gets {}, which is not written big-endian; choose F32, F16, BF16 or Q8_0",
                info.name(),
                info.ty()
            );
            Error::output(&self.files[0].path, problem)
        })
    }

    /// Whether all files are there already, as shards of this very set that are no older than the inputs.
    ///
    /// A shard of another set is an error: if it were replaced and the run then stopped, loaders would mix the two.
    pub fn is_written(&self) -> Result<bool> {
        let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let newest_input = self.inputs.iter().filter_map(|path| changed(path)).max();
        self.files.iter().try_fold(true, |all, planned| {
            let (Some(_), true) = (planned.set_id_position, planned.path.is_file()) else { return Ok(false) };
            let file = InputFile::open(&planned.path)?;
            if !planned.agrees_with(file.bytes()) {
                let problem = "it is from another source or other settings, or from another version of ggufkit; \
                               delete that set, or write this one anew";
                return Err(Error::output(&planned.path, problem));
            }
            Ok(all && file.bytes().len() as u64 == planned.len && changed(&planned.path) >= newest_input)
        })
    }

    /// What [`Writer::record_source`](super::Writer::record_source) left in the existing copy of file `index`.
    pub fn recorded_source(&self, index: usize) -> Result<Option<u128>> {
        let planned = &self.files[index];
        let Some(position) = planned.source_id_position else { return Ok(None) };
        let file = InputFile::open(&planned.path)?;
        let digits = file.bytes().get(position..position + ID_LEN).and_then(|digits| str::from_utf8(digits).ok());
        Ok(digits.and_then(|digits| u128::from_str_radix(digits, 16).ok()))
    }

    /// Counts `path` among the inputs, which are never replaced.
    pub fn protect(&mut self, path: &Path) {
        self.inputs.push(path.into());
    }

    /// Checks, without writing, that the files can be created and harm no input.
    pub fn check_destination(&self) -> Result<()> {
        let files: Vec<_> = self.files.iter().map(|file| (file.path.as_path(), file.len)).collect();
        check_destinations(&files, &self.inputs.iter().map(PathBuf::as_path).collect::<Vec<_>>())
    }

    /// Shards that cannot be kept under the size limit.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

struct Planner<'a> {
    metadata: &'a Metadata,
    tensors: &'a [TensorInfo],
    alignment: u64,
    version: u32,
    has_source_ids: bool,
}

/// Hexadecimal digits in a set id or a source id.
const ID_LEN: usize = 32;
/// The bytes from the end of the source id to the start of the set id: a key, a type and a string's length.
const BETWEEN_IDS: usize = 8 + keys::SET_ID.len() + 4 + 8;

impl Planner<'_> {
    fn padded(&self, len: u64) -> u64 {
        len.next_multiple_of(self.alignment)
    }

    fn file(&self, path: PathBuf, metadata: &Metadata, range: Range<usize>) -> PlannedFile {
        let tensors = &self.tensors[range.clone()];
        let (offsets, end) = header::pack(tensors, self.alignment);
        let header = header::encode(self.version, metadata, tensors, &offsets);
        let data_start = self.padded(header.len() as u64);
        let positions = offsets.iter().map(|offset| data_start + offset).collect();
        // The ids are the last values, and the descriptors follow them.
        let metadata_end = header.len() - tensors.iter().map(descriptor_len).sum::<u64>() as usize;
        let set_id_position = metadata.get(keys::SET_ID).map(|_| metadata_end - ID_LEN);
        let source_id_position = metadata.get(keys::SOURCE_ID).and(set_id_position).map(|at| at - BETWEEN_IDS - ID_LEN);
        let len = data_start + end;
        PlannedFile { path, len, tensors: range, header, positions, set_id_position, source_id_position }
    }

    /// Only the first shard carries the model's metadata, but each must declare its own alignment.
    fn shard_metadata(&self, index: usize, count: usize, set_id: &str) -> Metadata {
        let mut metadata = if index == 0 { self.metadata.clone() } else { Metadata::default() };
        if let Some(alignment) = self.metadata.get(keys::ALIGNMENT) {
            metadata.set(keys::ALIGNMENT, alignment.clone());
        }
        metadata.set(keys::SPLIT_INDEX, index as u16);
        metadata.set(keys::SPLIT_COUNT, count as u16);
        metadata.set(keys::SPLIT_TENSORS, self.tensors.len() as i32);
        if self.has_source_ids {
            metadata.set(keys::SOURCE_ID, "0".repeat(ID_LEN).as_str());
        }
        metadata.set(keys::SET_ID, set_id);
        metadata
    }

    /// Fills shards greedily, in tensor order.
    fn cut(&self, sharding: &Sharding) -> Vec<Range<usize>> {
        let bare_header = |index| {
            let metadata = self.shard_metadata(index, 0, &"0".repeat(ID_LEN));
            header::encode(self.version, &metadata, &[], &[]).len() as u64
        };
        let later_header = bare_header(1);
        let mut ranges = Vec::new();
        let mut start = 0;
        let mut header_len = bare_header(0);
        let mut data_len = 0;
        for (index, tensor) in self.tensors.iter().enumerate() {
            let descriptor = descriptor_len(tensor);
            let data = self.padded(tensor.byte_len());
            let grown = self.padded(header_len + descriptor) + data_len + data;
            let full = sharding.max_bytes.is_some_and(|max| grown > max)
                || sharding.max_tensors.is_some_and(|max| index - start >= max);
            let cuts = sharding.cuts.iter().filter(|&&cut| cut == index).count();
            for _ in 0..cuts.max((full || (index == 0 && sharding.metadata_first)).into()) {
                ranges.push(start..index);
                (start, header_len, data_len) = (index, later_header, 0);
            }
            header_len += descriptor;
            data_len += data;
        }
        ranges.push(start..self.tensors.len());
        ranges
    }

    fn shards(&self, path: &Path, ranges: Vec<Range<usize>>, set_id: &str) -> Vec<PlannedFile> {
        let prefix = prefix_of(path);
        let count = ranges.len();
        let plan = |(index, range)| {
            let path = shard_path(&prefix, index as u64, count as u64);
            self.file(path, &self.shard_metadata(index, count, set_id), range)
        };
        ranges.into_iter().enumerate().map(plan).collect()
    }
}

/// An id that tells apart models of the same shape, and is the same on every run.
///
/// It covers the header and the source's fingerprint, or else a sample of every source tensor. So it is known before
/// any data flows, and to a process that writes a single shard.
fn set_id(header: &[u8], source: &dyn TensorSource) -> Result<String> {
    const SAMPLE_BYTES: u64 = 4096;
    if let Some(fingerprint) = source.fingerprint() {
        return Ok(short_digest(&[header, fingerprint.as_bytes()].concat()));
    }
    let sample = |(index, tensor): (usize, &TensorInfo)| {
        let mut sample = vec![0; tensor.byte_len().min(SAMPLE_BYTES) as usize];
        source.read(index, (tensor.byte_len() - sample.len() as u64) / 2, &mut sample)?;
        Ok(xxhash_rust::xxh3::xxh3_128(&sample).to_le_bytes())
    };
    let samples: Vec<_> = source.tensors().par_iter().enumerate().map(sample).collect::<Result<_>>()?;
    Ok(short_digest(&[header, samples.as_flattened()].concat()))
}

fn short_digest(bytes: &[u8]) -> String {
    hexadecimal(&Sha256::digest(bytes)[..ID_LEN / 2])
}

/// Holds a planned header to the reader's limits by reading it.
fn check_readable(file: &PlannedFile) -> Result<()> {
    match Header::read(file.header.as_slice(), &file.path, file.len) {
        Err(Error::Format { defect, .. }) => Err(Error::output(&file.path, defect.to_string())),
        other => other.map(drop),
    }
}

fn oversize_warning(file: &PlannedFile, tensors: &[TensorInfo]) -> String {
    let content = match &tensors[file.tensors.clone()] {
        [] => "the metadata".into(),
        [tensor, ..] => format!("tensor {}", tensor.name()),
    };
    format!(
        "{content} alone is above the size limit, so {} takes {}",
        file.path.display(),
        crate::size::human(file.len)
    )
}
