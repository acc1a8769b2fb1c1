//! The GGUF format: F32 tensors `NAME.in_sum2` [columns, sets] and `NAME.counts` [1, sets].

use std::collections::HashMap;
use std::path::Path;

use ggufkit_gguf::{
    Array, Error, Gguf, KeyError, MemoryModel, Metadata, Result, Sharding, TensorInfo, TensorSource, TensorType, keys,
};

use super::{Entry, EntryError, Imatrix, floats};

const DATASETS: &str = "imatrix.datasets";
const CHUNK_COUNT: &str = "imatrix.chunk_count";
const CHUNK_SIZE: &str = "imatrix.chunk_size";
const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";

pub(super) fn read(path: &Path) -> Result<Imatrix> {
    let file = Gguf::open(path)?;
    let indices: HashMap<_, _> = file.tensors().iter().map(TensorInfo::name).zip(0..).collect();
    let values = |name: String| match indices.get(&*name) {
        Some(&index) if file.tensors()[index].ty() == TensorType::F32 => {
            let mut bytes = vec![0; file.tensors()[index].byte_len() as usize];
            file.read(index, 0, &mut bytes).map(|()| floats(&bytes))
        }
        _ => Err(Error::model(path, format!("the importance matrix lacks an F32 tensor {name}; collect it again"))),
    };
    let mut imatrix = described(file.metadata()).map_err(|error| Error::model(path, error))?;
    for tensor in file.tensors().iter().map(TensorInfo::name) {
        let Some(name) = tensor.strip_suffix(SUMS).or(tensor.strip_suffix(COUNTS)) else {
            let problem =
                format!("this is not an importance matrix: it holds {tensor}; make one with `ggufkit imatrix`");
            return Err(Error::model(path, problem));
        };
        if imatrix.get(name).is_none() {
            let entry = entry(name, values(format!("{name}{SUMS}"))?, &values(format!("{name}{COUNTS}"))?);
            entry.and_then(|entry| imatrix.add(name, entry)).map_err(|error| Error::model(path, error))?;
        }
    }
    Ok(imatrix)
}

/// An empty matrix with what `metadata` says of its origin. None of that is needed to quantize.
fn described(metadata: &Metadata) -> Result<Imatrix, KeyError> {
    let mut imatrix = Imatrix::new(metadata.optional(CHUNK_SIZE)?.unwrap_or(Imatrix::DEFAULT_CHUNK_SIZE));
    imatrix.chunk_count = metadata.optional(CHUNK_COUNT)?.unwrap_or(0);
    let datasets: Vec<&[u8]> = metadata.optional(DATASETS)?.unwrap_or_default();
    imatrix.datasets = datasets.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect();
    Ok(imatrix)
}

fn entry(name: &str, sums: Vec<f32>, counts: &[f32]) -> Result<Entry, EntryError> {
    if let Some(count) = counts.iter().find(|count| !(0.0..f32::INFINITY).contains(*count)) {
        return Err(EntryError::new(name, format!("has a count of {count}")));
    }
    Entry::new(name, sums, counts.iter().map(|count| count.round() as u64).collect())
}

pub(super) fn write(imatrix: &Imatrix, path: &Path) -> Result<()> {
    let mut file = MemoryModel::default();
    file.metadata.set(keys::TYPE, "imatrix");
    file.metadata.set(DATASETS, Array::of_strings(&imatrix.datasets));
    file.metadata.set(CHUNK_COUNT, imatrix.chunk_count);
    file.metadata.set(CHUNK_SIZE, imatrix.chunk_size);
    for (name, entry) in &imatrix.entries {
        let counts: Vec<f32> = entry.counts().iter().map(|&count| count as f32).collect();
        for (suffix, values) in [(SUMS, entry.sums()), (COUNTS, &counts)] {
            let shape = [values.len() / counts.len(), counts.len()].map(|dimension| dimension as u64);
            let rank = if counts.len() == 1 { 1 } else { 2 };
            let info = TensorInfo::new(format!("{name}{suffix}"), &shape[..rank], TensorType::F32);
            file.push(info.map_err(|error| Error::model(path, error))?, bytemuck::cast_slice(values).into())?;
        }
    }
    file.save(path, &Sharding::default()).map(drop)
}
