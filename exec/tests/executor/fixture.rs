//! The checkpoints, their expected results, and altered copies.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ggufkit_exec::{CollectOptions, Corpus, Device};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, MemoryModel, TensorSource};
use ggufkit_quant::{Isa, Precision};

pub const FAMILIES: [&str; 2] = ["llama", "gpt2"];

/// The fields are described in `tests/fixtures/make.py`.
#[derive(serde::Deserialize)]
pub struct Expected {
    pub tokens: Vec<u32>,
    pub positions: Vec<usize>,
    pub logits: Vec<Vec<f32>>,
    pub text_tokens: Vec<u32>,
    #[serde(default)]
    pub far: Vec<usize>,
    #[serde(default)]
    pub far_logits: Vec<Vec<f32>>,
    pub context: usize,
    pub chunks: usize,
    pub perplexity: f64,
}

impl Expected {
    pub fn corpus(&self) -> Corpus {
        Corpus::new(self.text_tokens.clone(), None, self.context, None).unwrap()
    }
}

fn root() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "tests", "fixtures"].iter().collect()
}

/// The name of every checkpoint.
pub fn all() -> Vec<String> {
    let folders = root().read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    folders.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

pub fn open(family: &str) -> (Checkpoint, Expected) {
    let folder = root().join(family);
    let json =
        std::fs::read(folder.join("expected.json")).unwrap_or_else(|error| panic!("{family}: {error}; run make.py"));
    let expected = serde_json::from_slice(&json).unwrap();
    (Checkpoint::open(&folder, &CheckpointOptions::default()).unwrap(), expected)
}

/// A copy of `source` in which `change` has edited the data of the tensor `name`.
pub fn altered(source: &dyn TensorSource, name: &str, change: impl Fn(&mut [u8])) -> MemoryModel {
    let (mut model, target) = (MemoryModel::default(), source.find(name).unwrap());
    model.metadata = source.metadata().clone();
    for (index, info) in source.tensors().iter().enumerate() {
        let mut data = source.load(index).unwrap().into_owned();
        if index == target {
            change(&mut data);
        }
        model.push(info.clone(), data).unwrap();
    }
    model
}

pub fn device(threads: usize, isa: Isa, precision: Precision) -> Device {
    Device::cpu(NonZeroUsize::new(threads), isa).unwrap().with_precision(precision)
}

pub fn exact() -> Device {
    device(2, Isa::best(), Precision::Exact)
}

pub fn random_tokens(len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..len).map(|_| random.u32(..384)).collect()
}

/// The default value, after `change`.
pub fn default_with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}

pub fn collect_everything() -> CollectOptions {
    default_with(|options: &mut CollectOptions| (options.output, options.perplexity) = (true, true))
}
