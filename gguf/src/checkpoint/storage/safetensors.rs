//! A safetensors file: a u64 header length, a JSON header, then the tensors back to back in row-major order.

use std::collections::BTreeMap;
use std::io::Read;

use safetensors::tensor::{Metadata as Header, TensorInfo as Entry};

use super::table::Stored;
use crate::checkpoint::folder::check_is_not_pointer;
use crate::error::{Error, Result};
use crate::limits;
use crate::repository::DataFile;
use crate::sniff::PROBE_BYTES;

/// The tensors of `file`, which has this `index` among the checkpoint's.
pub(super) fn read(file: &DataFile, index: usize) -> Result<BTreeMap<String, Stored>> {
    let (header, data_start) = read_header(file)?;
    let stored = |info: &Entry| Stored {
        file: index,
        position: data_start + info.data_offsets.0 as u64,
        dtype: info.dtype,
        shape: info.shape.iter().map(|&dim| dim as u64).collect(),
        is_column_major: false,
    };
    Ok(header.tensors().into_iter().map(|(name, info)| (name, stored(info))).collect())
}

/// The header, and the position of the data. Parsing checks that the tensors tile the data.
fn read_header(file: &DataFile) -> Result<(Header, u64)> {
    let path = file.path();
    let mut reader = file.start()?;
    let len = file.len().unwrap_or(u64::MAX);
    let damaged = |problem: String| Error::model(path, format!("{problem}; download or copy the file again"));
    let require = |needed: u64| match needed.checked_sub(len) {
        None | Some(0) => Ok(()),
        Some(missing) => {
            let [len, missing] = [len, missing].map(crate::size::human);
            Err(damaged(format!("the file is truncated: it has {len}, and needs {missing} more")))
        }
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
