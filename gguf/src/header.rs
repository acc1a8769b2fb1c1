//! The header of one GGUF file: everything before the tensor data.
//!
//! Layout: `GGUF`, u32 version, u64 tensor count, u64 key count, the key/value pairs, the tensor
//! descriptors, then zeros up to the alignment.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use crate::error::{Defect, Result};
use crate::metadata::{KeyError, Metadata};
use crate::tensor::contested::{self, Extent};
use crate::tensor::{TensorInfo, TensorType};
use crate::value::encode_string;
use crate::wire::Wire;
use crate::{keys, limits, sniff};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
/// The version of new files. Version 2 has the same layout.
pub(crate) const VERSION: u32 = 3;
const DEFAULT_ALIGNMENT: u64 = 32;

/// A parsed header.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Header {
    /// The format version, 2 or 3.
    pub version: u32,
    /// Whether the file's numbers are big-endian. Parsed values are native either way.
    pub big_endian: bool,
    /// The key/value pairs.
    pub metadata: Metadata,
    /// The tensors of this file.
    pub tensors: Vec<TensorInfo>,
    /// Each tensor's distance from `data_start`.
    pub offsets: Vec<u64>,
    /// What `data_start` and every offset are multiples of.
    pub alignment: u64,
    /// The position of the data section in the file.
    pub data_start: u64,
}

impl Header {
    /// Parses the header of a file of `file_len` bytes, reading no further than its end.
    ///
    /// `path` names the file in errors. The tensor data need not be present.
    pub fn read(input: impl Read, path: &Path, file_len: u64) -> Result<Self> {
        let mut wire = Wire::new(input, path, file_len);
        let version = read_version(&mut wire)?;
        let tensor_count = wire.u64()?;
        let key_count = wire.u64()?;
        wire.subject = "the header".into();
        wire.at_most("the tensor count", tensor_count, limits::TENSORS)?;
        wire.at_most("the key count", key_count, limits::KEYS)?;

        let metadata = read_metadata(&mut wire, key_count)?;
        let alignment = alignment(&metadata).map_err(|error| wire.defect(error))?;
        let (tensors, offsets) = read_tensors(&mut wire, tensor_count)?;
        let data_start = wire.offset.next_multiple_of(alignment);
        let big_endian = wire.big_endian;
        let mut header = Self { version, big_endian, metadata, tensors, offsets, alignment, data_start };
        header.settle_extents(file_len).map_err(|defect| wire.defect(defect))?;
        Ok(header)
    }

    /// Settles the types that forks contest, gives each tensor of unknown type the bytes up to its
    /// successor, and refuses overlaps.
    fn settle_extents(&mut self, file_len: u64) -> Result<(), Defect> {
        let mut order: Vec<usize> = (0..self.tensors.len()).collect();
        order.sort_by_key(|&index| (self.offsets[index], self.tensors[index].elements() > 0));
        let data_len = file_len.saturating_sub(self.data_start);
        let to_end = |&offset: &u64| Extent { bytes: data_len.saturating_sub(offset), is_last: true };
        let mut extents: Vec<_> = self.offsets.iter().map(to_end).collect();
        for &[index, next] in order.array_windows() {
            extents[index] = Extent { bytes: self.offsets[next] - self.offsets[index], is_last: false };
        }

        contested::settle_types(&mut self.tensors, &extents, self.alignment);
        for (tensor, extent) in self.tensors.iter_mut().zip(&extents) {
            if matches!(tensor.ty(), TensorType::Unknown(_)) {
                tensor.set_opaque_len(extent.bytes);
            }
        }
        for &[index, next] in order.array_windows() {
            if self.tensors[index].byte_len() > extents[index].bytes {
                let [first, second] = [index, next].map(|index| self.tensors[index].name().into());
                return Err(Defect::Overlap { first, second });
            }
        }
        Ok(())
    }

    /// The position in the file of tensor `index`'s data.
    pub fn position(&self, index: usize) -> u64 {
        self.data_start + self.offsets[index]
    }

    fn end_of(&self, index: usize) -> u64 {
        self.position(index) + self.tensors[index].byte_len()
    }

    /// The length of the file with its last tensor padded.
    pub fn padded_len(&self) -> u64 {
        let end = (0..self.tensors.len()).map(|index| self.end_of(index)).max();
        end.unwrap_or(self.data_start).next_multiple_of(self.alignment)
    }

    /// Checks that a file of `file_len` bytes holds all tensor data.
    pub fn check_complete(&self, file_len: u64) -> Result<(), Defect> {
        let cut = (0..self.tensors.len()).filter(|&index| self.end_of(index) > file_len);
        let Some(first) = cut.min_by_key(|&index| self.offsets[index]) else { return Ok(()) };
        let expected = self.padded_len();
        Err(Defect::DataCut { tensor: self.tensors[first].name().into(), expected, missing: expected - file_len })
    }
}

fn read_version(wire: &mut Wire<impl Read>) -> Result<u32> {
    let mut start = Vec::new();
    wire.up_to(MAGIC.len(), &mut start)?;
    if start != MAGIC {
        wire.up_to(sniff::PROBE_BYTES, &mut start)?;
        return Err(wire.defect(sniff::identify(&start)));
    }
    // There is no byte-order flag: a small version read the wrong way round has no low bits.
    let stored = wire.u32()?;
    wire.big_endian = stored & 0xffff == 0;
    match if wire.big_endian { stored.swap_bytes() } else { stored } {
        version @ (2 | 3) => Ok(version),
        other => Err(wire.defect(Defect::Version(other))),
    }
}

fn read_metadata(wire: &mut Wire<impl Read>, count: u64) -> Result<Metadata> {
    let mut entries = Vec::new();
    for number in 1..=count {
        wire.subject = format!("key number {number}");
        let key = wire.name()?;
        wire.subject = format!("key {key}");
        entries.push((key, wire.tagged_value()?));
    }
    check_distinct("key", entries.iter().map(|(key, _)| key.as_str())).map_err(|defect| wire.defect(defect))?;
    Ok(Metadata::from_distinct(entries))
}

fn read_tensors(wire: &mut Wire<impl Read>, count: u64) -> Result<(Vec<TensorInfo>, Vec<u64>)> {
    let mut tensors = Vec::new();
    let mut offsets = Vec::new();
    for number in 1..=count {
        wire.subject = format!("tensor number {number}");
        let name = wire.name()?;
        wire.subject = format!("tensor {name}");
        let rank = wire.u32()?;
        wire.at_most("the rank", rank.into(), limits::RANK)?;
        let shape = (0..rank).map(|_| wire.u64()).collect::<Result<Vec<_>>>()?;
        let ty = contested::provisional_type(wire.u32()?);
        tensors.push(TensorInfo::new(name, &shape, ty).map_err(|error| wire.defect(error))?);
        let offset = wire.u64()?;
        wire.at_most("the data offset", offset, limits::DATA_OFFSET)?;
        offsets.push(offset);
    }
    check_distinct("tensor", tensors.iter().map(TensorInfo::name)).map_err(|defect| wire.defect(defect))?;
    Ok((tensors, offsets))
}

pub(crate) fn check_distinct<'a>(kind: &'static str, mut names: impl Iterator<Item = &'a str>) -> Result<(), Defect> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| Err(Defect::Duplicate { kind, name: name.into() }))
}

/// The alignment that `metadata` declares.
pub(crate) fn alignment(metadata: &Metadata) -> Result<u64, KeyError> {
    let alignment = metadata.optional(keys::ALIGNMENT)?.unwrap_or(DEFAULT_ALIGNMENT);
    if !alignment.is_power_of_two() || alignment > limits::ALIGNMENT {
        let problem = format!("is {alignment}, but must be a power of two up to {}", limits::ALIGNMENT);
        return Err(KeyError::new(keys::ALIGNMENT, problem));
    }
    Ok(alignment)
}

/// Bytes that the descriptor of `tensor` takes.
pub(crate) fn descriptor_len(tensor: &TensorInfo) -> u64 {
    (8 + tensor.name().len() + 4 + 8 * tensor.shape().len() + 4 + 8) as u64
}

/// The offsets of `tensors` laid end to end, and the length of all of them, padded.
pub(crate) fn pack(tensors: &[TensorInfo], alignment: u64) -> (Vec<u64>, u64) {
    let mut offsets = Vec::new();
    let mut end = 0;
    for tensor in tensors {
        offsets.push(end);
        end += tensor.byte_len().next_multiple_of(alignment);
    }
    (offsets, end)
}

/// The stored form of a header, without the final padding.
pub(crate) fn encode(version: u32, metadata: &Metadata, tensors: &[TensorInfo], offsets: &[u64]) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.extend(version.to_le_bytes());
    out.extend((tensors.len() as u64).to_le_bytes());
    out.extend((metadata.len() as u64).to_le_bytes());
    for (key, value) in metadata.iter() {
        encode_string(key.as_bytes(), &mut out);
        out.extend((value.value_type() as u32).to_le_bytes());
        value.encode(&mut out);
    }
    for (tensor, offset) in tensors.iter().zip(offsets) {
        encode_string(tensor.name().as_bytes(), &mut out);
        out.extend((tensor.shape().len() as u32).to_le_bytes());
        out.extend(tensor.shape().iter().flat_map(|dim| dim.to_le_bytes()));
        out.extend(tensor.ty().id().to_le_bytes());
        out.extend(offset.to_le_bytes());
    }
    out
}
