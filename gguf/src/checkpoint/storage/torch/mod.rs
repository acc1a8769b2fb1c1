//! The files that `torch.save` writes, read as data. Only a dictionary of tensors is accepted.

mod archive;
mod legacy;
mod objects;
mod pickle;

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use self::objects::{Id, Object, Objects, Tensor};
use super::table::Stored;
use crate::checkpoint::folder::check_is_not_pointer;
use crate::error::{Error, Result};
use crate::repository::DataFile;
use crate::sniff::PROBE_BYTES;

const BIG_ENDIAN: &str = "it was saved on a big-endian machine; load it in transformers and call save_pretrained";

struct Contents {
    objects: Objects,
    root: Id,
    /// The bytes of the file that each storage has, by its key.
    places: HashMap<Rc<str>, Range<u64>>,
}

/// The tensors of `file`, which has this `index` among the checkpoint's.
pub(super) fn read(file: &mut DataFile, index: usize) -> Result<BTreeMap<String, Stored>> {
    let path = &file.path().to_owned();
    let mut reader = file.start()?;
    let len = file.len().ok_or_else(|| Error::model(path, "the server does not tell its length; download it first"))?;
    let mut start = Vec::new();
    reader.by_ref().take(PROBE_BYTES as u64).read_to_end(&mut start).map_err(Error::io("read", path))?;
    check_is_not_pointer(path, &start)?;
    let contents = match start[..] {
        [b'P', b'K', ..] => {
            drop(reader);
            archive::read(file, len)
        }
        [0x80, ..] => legacy::read(start.as_slice().chain(reader), len),
        _ => Err("this is not a file that torch.save wrote; download or copy the file again".into()),
    };
    contents.and_then(|contents| contents.tensors(index)).map_err(|problem| Error::model(path, problem))
}

impl Contents {
    fn tensors(&self, file: usize) -> Result<BTreeMap<String, Stored>, String> {
        const REMEDY: &str = "only a model's state_dict can be read";
        let Object::Dict(items) = &self.objects[self.root] else {
            return Err(format!("it does not hold a dictionary; {REMEDY}"));
        };
        let mut tensors = BTreeMap::new();
        for &[key, value] in items.as_chunks().0 {
            let name = self.objects.text(key).ok_or_else(|| format!("it has a key that is not text; {REMEDY}"))?;
            let Object::Tensor(tensor) = &self.objects[value] else {
                return Err(format!("its entry {name:?} is not a tensor; {REMEDY}"));
            };
            let stored = self.locate(tensor, file).map_err(|problem| format!("tensor {name} {problem}"))?;
            if tensors.insert(name.to_string(), stored).is_some() {
                return Err(format!("it holds tensor {name} twice"));
            }
        }
        Ok(tensors)
    }

    fn locate(&self, tensor: &Tensor, file: usize) -> Result<Stored, String> {
        let Tensor { storage, dtype, offset, shape, strides } = tensor;
        let place = self.places.get(&storage.key).ok_or("has no data in the file")?;
        let size = dtype.bitsize() as u64 / 8;
        let count = shape.iter().try_fold(1u64, |count, &len| count.checked_mul(len));
        let end = count.and_then(|count| count.checked_add(*offset)?.checked_mul(size));
        if end.is_none_or(|end| end > place.end - place.start) {
            return Err(format!("of shape {shape:?} runs past the end of its data"));
        }
        let axes = || shape.iter().zip(strides);
        let is_column_major = !shape.contains(&0) && !is_dense(axes().rev());
        if is_column_major && !(shape.len() == 2 && matches!(size, 2 | 4) && is_dense(axes())) {
            return Err(format!("has shape {shape:?} and strides {strides:?}; make it contiguous, and save it again"));
        }
        Ok(Stored {
            file,
            position: place.start + offset * size,
            dtype: *dtype,
            shape: shape[..].into(),
            is_column_major,
        })
    }
}

/// Whether values lie back to back along `axes`: lengths and strides, from the fastest to the slowest.
fn is_dense<'a>(mut axes: impl Iterator<Item = (&'a u64, &'a u64)>) -> bool {
    axes.try_fold(1, |expected, (&len, &stride)| (len == 1 || stride == expected).then(|| expected * len)).is_some()
}
