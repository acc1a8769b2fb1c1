//! Safetensors files for a layout: with random values, or with a hole in place of the data.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;

use half::bf16;

use super::layout::{Tensor, Values};

/// The usual limit on a published file.
const SHARD_BYTES: usize = 5_000_000_000;

/// Writes model.safetensors.
pub fn write_random(tensors: &[Tensor], folder: &Path) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut file = start_file(tensors, &folder.join("model.safetensors"));
    tensors.iter().for_each(|tensor| file.write_all(&random_data(tensor, &mut random)).unwrap());
}

/// Writes shards and their index. Only the headers, and tensors that state a shape, take space.
pub fn write_sparse(tensors: &[Tensor], folder: &Path) {
    let mut filled = 0;
    let shards = tensors.split_inclusive(|tensor| {
        filled += tensor.byte_len();
        let is_full = filled >= SHARD_BYTES;
        if is_full {
            filled = 0;
        }
        is_full
    });
    let shards: Vec<_> = shards.collect();
    let mut homes = Vec::new();
    for (index, shard) in shards.iter().enumerate() {
        let name = format!("model-{:05}-of-{:05}.safetensors", index + 1, shards.len());
        let mut file = start_file(shard, &folder.join(&name));
        let data_len: usize = shard.iter().map(Tensor::byte_len).sum();
        file.set_len(file.metadata().unwrap().len() + data_len as u64).unwrap();
        for tensor in *shard {
            match tensor.values {
                Values::Shape(_) => file.write_all(&random_data(tensor, &mut fastrand::Rng::with_seed(1))).unwrap(),
                _ => file.seek_relative(tensor.byte_len() as i64).unwrap(),
            }
        }
        homes.extend(shard.iter().map(|tensor| format!(r#"    "{}": "{name}""#, tensor.name)));
    }
    let index = format!("{{\n  \"weight_map\": {{\n{}\n  }}\n}}\n", homes.join(",\n"));
    fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
}

/// Creates a file with the header of `tensors`, whose data is to follow in order.
fn start_file(tensors: &[Tensor], path: &Path) -> File {
    let mut entries = vec![r#""__metadata__":{"format":"pt"}"#.to_owned()];
    let mut end = 0;
    for tensor @ Tensor { name, values, shape } in tensors {
        let start = end;
        end += tensor.byte_len();
        let dtype = values.dtype();
        entries.push(format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":[{start},{end}]}}"#));
    }
    let mut header = format!("{{{}}}", entries.join(",")).into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut file = File::create(path).unwrap();
    file.write_all(&(header.len() as u64).to_le_bytes()).unwrap();
    file.write_all(&header).unwrap();
    file
}

/// A large tensor repeats after a prime number of values, which is quick in a debug build.
fn random_data(tensor: &Tensor, random: &mut fastrand::Rng) -> Vec<u8> {
    const PERIOD: usize = 4099;
    let len: usize = tensor.shape.iter().product();
    let noise = |random: &mut fastrand::Rng| 0.08 * (random.f32() - random.f32());
    let mut period = Vec::new();
    for index in 0..len.min(PERIOD) {
        match tensor.values {
            Values::Bf16 => period.extend(bf16::from_f32(noise(random)).to_le_bytes()),
            Values::F32 => period.extend(noise(random).to_le_bytes()),
            Values::Gains => period.extend(bf16::from_f32(0.5 + 0.5 * random.f32()).to_le_bytes()),
            // Of either sign, and below 2.
            Values::Fp8 => period.push(random.u8(..) & 0xbf),
            Values::Scales => period.extend((0.04 + 0.02 * random.f32()).to_le_bytes()),
            Values::Fp4Pairs(_) => period.push(random.u8(..)),
            // From 1/8 to 1/2.
            Values::Fp8Scales => period.push(random.u8(0x20..=0x30)),
            Values::Nibbles => period.extend(random.u32(..).to_le_bytes()),
            Values::Steps => period.extend(bf16::from_f32(0.005 + 0.005 * random.f32()).to_le_bytes()),
            Values::Shape(shape) => period.extend((shape[index] as i64).to_le_bytes()),
            Values::Exponents(_) => period.push(random.u8(119..=121)),
            Values::Indices { below } => period.extend(((index % below) as i64).to_le_bytes()),
        }
    }
    let mut bytes = period.repeat(len.div_ceil(PERIOD));
    bytes.truncate(tensor.byte_len());
    bytes
}
