//! What our reader accepts in a file and llama.cpp's does not.

use super::{Finding, RECONVERT};
use crate::error::{Defect, Error};
use crate::header::Header;
use crate::metadata::Metadata;
use crate::shards::{Shard, ShardSet};
use crate::tensor::TensorInfo;
use crate::value::ValueType;
use crate::{Value, keys};

const MAX_NAME_BYTES: usize = 63;
const MAX_RANK: usize = 4;
/// llama.cpp asserts this of the address at which it maps a file's data.
pub(crate) const MAPPED_ALIGNMENT: u64 = 32;
const REPACK: &str = "rewrite the file with `ggufkit quantize IN OUT COPY`";

/// Checks each file of `set`, whatever model it holds.
pub fn check_container(set: &ShardSet) -> Vec<Finding> {
    let mut findings = Vec::new();
    for shard in set.shards() {
        let header = &shard.header;
        let defects =
            header.big_endian.then_some(Defect::BigEndian).into_iter().chain(header.check_complete(shard.len).err());
        findings.extend(defects.flat_map(|defect| Finding::from_error(Error::format(&shard.path, defect))));

        let first = findings.len();
        findings.extend(check_header(&header.metadata, &header.tensors));
        findings.extend(header.tensors.iter().filter_map(|tensor| super::types::check_known(tensor, header.alignment)));
        findings.extend(check_offsets(header).or_else(|| check_length(shard)));
        findings.extend(check_data_start(header.data_start).filter(|_| !header.tensors.is_empty()));
        if set.shards().len() > 1 {
            for finding in &mut findings[first..] {
                finding.message = format!("{}: {}", shard.path.display(), finding.message);
            }
        }
    }
    findings.extend(set.shards().first().and_then(|shard| check_alignment(shard.header.alignment)));
    findings
}

/// The checks that need no file.
pub(super) fn check_header(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let entries = metadata.iter().filter_map(|(key, value)| check_entry(key, value));
    entries.chain(tensors.iter().filter_map(check_tensor)).collect()
}

/// Those two tools copy the key, and pad to 32 whatever it says.
fn check_alignment(alignment: u64) -> Option<Finding> {
    (alignment != MAPPED_ALIGNMENT).then(|| {
        let message =
            format!("at an alignment of {alignment}, llama-quantize and llama-gguf-split may write damaged files");
        let remedy = format!("before using those, run `ggufkit edit --delete {}`", keys::ALIGNMENT);
        Finding::note("unusual-alignment", message, remedy)
    })
}

fn check_entry(key: &str, value: &Value) -> Option<Finding> {
    let delete = format!("remove it with `ggufkit edit --delete '{key}'`");
    if key.is_empty() {
        return Some(Finding::error("empty-key", "a key has an empty name, on which llama.cpp aborts", delete));
    }
    match value {
        Value::Array(array) if array.element_type() == ValueType::Array => {
            Some(Finding::error("nested-array", format!("key {key} is an array of arrays"), delete))
        }
        Value::String(bytes) if str::from_utf8(bytes).is_err() => Some(Finding::warning(
            "invalid-utf8",
            format!("key {key} is not valid UTF-8"),
            "set it again with `ggufkit edit`",
        )),
        // The model's own keys are checked once, with the model.
        _ if crate::split_keys::SPLIT_KEYS.contains(&key) => super::model::check_type(key, value, ""),
        _ => None,
    }
}

fn check_tensor(tensor: &TensorInfo) -> Option<Finding> {
    let name = tensor.name();
    let shape = tensor.shape();
    Some(if name.len() > MAX_NAME_BYTES {
        let message =
            format!("the name of tensor {name} takes {} bytes, above llama.cpp's {MAX_NAME_BYTES}", name.len());
        Finding::error("long-tensor-name", message, "shorten it with `ggufkit edit --rename-tensor`")
    } else if shape.len() > MAX_RANK {
        Finding::error(
            "bad-shape",
            format!("tensor {name} has {} dimensions, above llama.cpp's {MAX_RANK}", shape.len()),
            RECONVERT,
        )
    } else if shape.iter().skip(1).any(|&dim| dim == 0) {
        let message = format!("tensor {name} has the shape {shape:?}, whose zero crashes llama.cpp");
        Finding::error("bad-shape", message, "remove it with `ggufkit edit --delete-tensor`")
    } else {
        return None;
    })
}

/// Data must follow the order of the descriptors, with nothing between but padding.
fn check_offsets(header: &Header) -> Option<Finding> {
    let mut expected = 0;
    for (tensor, &offset) in header.tensors.iter().zip(&header.offsets) {
        if offset != expected {
            let message =
                format!("tensor {} lies at offset {offset}, where llama.cpp needs it at {expected}", tensor.name());
            return Some(Finding::error("bad-offset", message, REPACK));
        }
        expected = (offset + tensor.byte_len()).next_multiple_of(header.alignment);
    }
    None
}

pub(super) fn check_data_start(start: u64) -> Option<Finding> {
    (!start.is_multiple_of(MAPPED_ALIGNMENT)).then(|| {
        let message = format!(
            "the data starts at byte {start}, not a multiple of {MAPPED_ALIGNMENT}, so llama.cpp aborts on mapping it"
        );
        Finding::error("misaligned-data", message, format!("run `ggufkit edit --delete {}`", keys::ALIGNMENT))
    })
}

fn check_length(shard: &Shard) -> Option<Finding> {
    let extra = shard.len.checked_sub(shard.header.padded_len()).filter(|&extra| extra > 0)?;
    let remedy = format!("if a download was resumed wrongly, get the file again; otherwise {REPACK}");
    Some(Finding::warning("trailing-data", format!("{extra} bytes follow the last tensor"), remedy))
}
