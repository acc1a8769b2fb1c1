//! Each limit of docs/limits.md on a container, met and passed by one.

use std::io::{self, Read};
use std::path::Path;

use ggufkit_gguf::{Header, Layout, MemoryModel, Result, Shard, ShardSet, Sharding, TensorInfo, TensorType};

use crate::sample::{Raw, assert_fails};

/// Reads the header of a huge file that holds `raw` and then zeros.
fn read(raw: Raw) -> Result<Header> {
    Header::read(raw.0.chain(io::repeat(0)), Path::new("m.gguf"), 1 << 40)
}

fn key(name: &str) -> Raw {
    Raw::start(3, 0, 1).string(name)
}

fn tensor(name: &str, shape: &[u64], offset: u64) -> Raw {
    const I8: u32 = 24;
    Raw::start(3, 1, 0).tensor(name, shape, I8, offset)
}

#[test]
fn a_value_at_its_limit_is_read_and_the_next_is_refused() {
    type Make = fn(u64) -> Raw;
    let cases: [(u64, Make); 7] = [
        (65_536, |count| (0..count).fold(Raw::start(3, 0, count), |raw, n| raw.string(&n.to_string()).u32(4).u32(0))),
        (65_535, |len| key(&"k".repeat(len as usize))),
        (65_535, |len| tensor(&"t".repeat(len as usize), &[1], 0)),
        (8, |depth| (1..depth).fold(key("k").u32(9), |raw, _| raw.u32(9).u64(1))),
        (8, |rank| tensor("t", &vec![1; rank as usize], 0)),
        (1 << 62, |offset| tensor("t", &[1], offset)),
        // The preamble, the key and the string's length take 45 bytes.
        (256 << 20, |len| key("k").u32(8).u64(len - 45)),
    ];
    for (limit, make) in cases {
        read(make(limit)).unwrap();
        assert_fails(read(make(limit + 1)).map(drop), &format!("is {}, above the limit of {limit};", limit + 1));
    }
}

#[test]
fn the_tensor_count() {
    let without_descriptors = |count| Header::read(&Raw::start(3, count, 0).0[..], Path::new("m.gguf"), 24);
    assert_fails(without_descriptors(1_048_576), "tensor number 1 at byte 24 needs 8 bytes");
    assert_fails(without_descriptors(1_048_577), "above the limit of 1048576");
}

#[test]
fn the_size_of_a_tensor() {
    assert_eq!(read(tensor("t", &[(1 << 63) - 1], 0)).unwrap().tensors[0].byte_len(), (1 << 63) - 1);
    assert_fails(read(tensor("t", &[1 << 63], 0)), "overflows 63 bits");
    assert_fails(TensorInfo::new("t", &[1 << 61], TensorType::F32), "overflows 63 bits");
}

#[test]
fn the_alignment() {
    let aligned = |alignment| read(key("general.alignment").u32(4).u32(alignment));
    assert_eq!(aligned(1 << 24).unwrap().data_start, 1 << 24);
    assert_fails(aligned(1 << 25), "up to 16777216");
}

#[test]
fn the_shards_of_a_set() {
    let gather = |count| {
        let raw = || Raw::start(3, 0, 2).string("split.no").u32(4).u32(0).string("split.count").u32(4).u32(count);
        ShardSet::gather(Path::new("m.gguf"), |path| Ok(Shard { path: path.into(), len: 0, header: read(raw())? }))
    };
    assert_fails(gather(65_535), "does not end in -00001-of-65535.gguf");
    assert_fails(gather(65_536), "split.count is 65536, above the limit of 65535");

    let (source, mut sharding) = (MemoryModel::default(), Sharding::default());
    sharding.max_tensors = Some(1);
    let tensors = (0..65_536).map(|n| TensorInfo::new(n.to_string(), &[1], TensorType::I8).unwrap()).collect();
    let planned = Layout::plan(Path::new("m.gguf"), &source.metadata, tensors, &sharding, &source);
    assert_fails(planned.map(drop), "65536 shards, and a set holds 65535");
}
