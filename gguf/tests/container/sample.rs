//! Models and raw headers for the tests.

use std::fmt::{Debug, Display};
use std::path::Path;

use ggufkit_gguf::{MemoryModel, TensorInfo, TensorSource, TensorType};

/// A model with one tensor of random bytes for each length.
pub fn model(seed: u64, lengths: &[u64]) -> MemoryModel {
    let (mut model, mut random) = (MemoryModel::default(), fastrand::Rng::with_seed(seed));
    model.metadata.set("general.name", "sample");
    for (index, &len) in lengths.iter().enumerate() {
        let info = TensorInfo::new(format!("t{index}"), &[len], TensorType::I8).unwrap();
        model.push(info, (0..len).map(|_| random.u8(..)).collect()).unwrap();
    }
    model
}

/// Compares both ways of getting at the data.
#[track_caller]
pub fn assert_same(found: &dyn TensorSource, expected: &dyn TensorSource) {
    assert_eq!(found.metadata(), expected.metadata());
    assert_eq!(found.tensors(), expected.tensors());
    for index in 0..expected.tensors().len() {
        let data = expected.load(index).unwrap();
        assert_eq!(found.mapped(index), Some(&*data));
        let (start, mut tail) = (data.len() / 3, vec![0; data.len() - data.len() / 3]);
        found.read(index, start as u64, &mut tail).unwrap();
        assert_eq!(tail, data[start..]);
    }
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, impl Display>, expected: &str) {
    let error = result.expect_err(expected).to_string();
    assert!(error.contains(expected), "{error:?} lacks {expected:?}");
}

/// The sorted names in a folder, hidden ones included.
pub fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A file spelled out field by field from the format's description, without the writer.
pub struct Raw(pub Vec<u8>);

impl Raw {
    pub fn start(version: u32, tensors: u64, keys: u64) -> Self {
        Self(b"GGUF".to_vec()).u32(version).u64(tensors).u64(keys)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn string(self, text: &str) -> Self {
        self.u64(text.len() as u64).bytes(text.as_bytes())
    }

    pub fn tensor(self, name: &str, shape: &[u64], ty: u32, offset: u64) -> Self {
        shape.iter().fold(self.string(name).u32(shape.len() as u32), |raw, &dim| raw.u64(dim)).u32(ty).u64(offset)
    }

    pub fn pad(mut self) -> Self {
        self.0.resize(self.0.len().next_multiple_of(32), 0);
        self
    }
}
