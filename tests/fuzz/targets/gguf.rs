//! A GGUF file or a set of two shards: opened, validated, and its settings and tokenizer loaded.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ggufkit_gguf::arch::Hyperparameters;
use ggufkit_gguf::validate::{check_container, check_model};
use ggufkit_gguf::{Gguf, ShardSet, Sharding, TensorSource, Value, shard_path};
use ggufkit_quant::{Isa, check_data};
use serde_json::Value as Json;

use super::bundle;

/// Stands between the two shards of an input.
const NEXT_SHARD: &[u8] = b"<next shard>";

/// Like `inspect`, this accepts a header without its data, which keeps inputs small.
pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut path = folder.path().join("m.gguf");
    if let Some(at) = input.windows(NEXT_SHARD.len()).position(|bytes| bytes == NEXT_SHARD) {
        for (index, bytes) in [(0, &input[..at]), (1, &input[at + NEXT_SHARD.len()..])] {
            path = shard_path(&folder.path().join("m"), index, 2);
            fs::write(&path, bytes)?;
        }
    } else {
        fs::write(&path, input)?;
    }

    let set = ShardSet::open(&path)?;
    check_container(&set);
    check_model(set.metadata(), set.tensors());
    set.metadata().iter().for_each(|(_, value)| decode(value));
    if set.check_complete().is_ok() {
        read_data(&path)?;
    }
    let settings = Hyperparameters::read(set.metadata());
    super::use_tokenizer(set.metadata())?;
    Ok(settings.map(drop)?)
}

/// The elements of an array are decoded only on demand.
fn decode(value: &Value) {
    value.as_array().into_iter().flat_map(|array| array.iter()).for_each(|element| decode(&element));
}

fn read_data(path: &Path) -> Result<()> {
    let file = Gguf::open(path)?;
    for (index, tensor) in file.tensors().iter().enumerate() {
        let mut bytes = vec![0; tensor.byte_len() as usize];
        file.read(index, 0, &mut bytes).expect("an open file holds all of its data");
        assert_eq!(file.mapped(index), Some(&bytes[..]));
        check_data(&file, index, Isa::best())?;
    }
    Ok(())
}

/// Whole tiny models, and the header of each fixture.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let (whole, halves) = (Sharding::default(), Sharding { max_tensors: Some(6), ..Sharding::default() });
    let mut seeds = vec![
        saved(&bundle::tiny(), &whole, true)?,
        saved(&bundle::tiny(), &halves, true)?,
        saved(&bundle::tiny_with_everything(), &whole, true)?,
    ];
    for fixture in bundle::fixtures()? {
        seeds.push(saved(&fixture, &whole, false)?);
    }
    Ok(seeds)
}

fn saved(files: &Json, sharding: &Sharding, with_data: bool) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let layout = bundle::convert(files)?.save(&folder.path().join("m.gguf"), sharding)?;
    let mut shards = Vec::new();
    for shard in ShardSet::open(&layout.files()[0].path)?.shards() {
        let len = if with_data { shard.len } else { shard.header.data_start };
        shards.push(fs::read(&shard.path)?[..len as usize].to_vec());
    }
    Ok(shards.join(NEXT_SHARD))
}
