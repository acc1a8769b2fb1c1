//! One file for each named defect.

use ggufkit_gguf::{Gguf, Result, ShardSet, TensorSource, TensorType, Value};

use crate::sample::{Raw, assert_fails};

fn open(raw: &Raw) -> Result<Gguf> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &raw.0).unwrap();
    Gguf::open(&file)
}

fn key(name: &str) -> Raw {
    Raw::start(3, 0, 1).string(name)
}

fn one_tensor(shape: &[u64], ty: u32, offset: u64) -> Raw {
    Raw::start(3, 1, 0).tensor("t", shape, ty, offset).pad()
}

#[test]
fn each_defect_is_named() {
    let whole = || one_tensor(&[8], 0, 0).bytes(&[0; 32]);
    let two =
        |second: &str, offset| Raw::start(3, 2, 0).tensor("a", &[16], 0, 0).tensor(second, &[16], 0, offset).pad();
    for (raw, expected) in [
        (Raw(vec![]), "an empty file"),
        (Raw(b"<!DOCTYPE html>".to_vec()), "an HTML or XML page"),
        (Raw(b"version https://git-lfs.github.com/spec/v1".to_vec()), "Git LFS pointer"),
        (Raw::start(1, 0, 0), "version 1"),
        (Raw::start(4, 0, 0), "version 4"),
        (Raw::start(3, u64::MAX, 0), "the tensor count"),
        (Raw::start(3, 0, u64::MAX), "the key count"),
        (Raw::start(3, 0, 1).u64(1 << 40), "the name length"),
        (Raw::start(3, 0, 1).u64(1).bytes(&[0xff]), "not UTF-8"),
        (key("k").u32(13), "key k has the unknown value type 13"),
        (key("k").u32(8).u64(u64::MAX), "truncated or damaged: key k"),
        (key("k").u32(9).u32(10).u64(1 << 61), "truncated or damaged: key k"),
        (key("k").u32(9).u32(8).u64(1 << 40), "truncated or damaged: key k"),
        ((0..100).fold(key("k").u32(9), |raw, _| raw.u32(9).u64(1)), "the array depth"),
        (Raw::start(3, 0, 2).string("k").u32(4).u32(1).string("k").u32(4).u32(2), "key k appears twice"),
        (key("general.alignment").u32(4).u32(0), "power of two"),
        (key("general.alignment").u32(4).u32(48), "power of two"),
        (one_tensor(&[1; 9], 0, 0), "the rank"),
        (one_tensor(&[1 << 32, 1 << 32], 0, 0), "overflows"),
        (one_tensor(&[33], 2, 0), "multiple of 32"),
        (one_tensor(&[8], 0, u64::MAX), "the data offset"),
        (one_tensor(&[8], 0, 0).bytes(&[0; 31]), "1 B of its 96 B are missing, from tensor t"),
        (two("a", 64), "tensor a appears twice"),
        (two("b", 32), "a and b overlap"),
        (whole().bytes(&whole().0), "second GGUF file starts at byte 96"),
    ] {
        assert_fails(open(&raw), expected);
    }
}

#[test]
fn version_2_and_missing_final_padding_are_accepted() {
    let model = open(&Raw::start(2, 1, 0).tensor("t", &[1], 0, 0).pad().u32(7)).unwrap();
    assert_eq!(*model.load(0).unwrap(), [7, 0, 0, 0]);
}

#[test]
fn a_tensor_of_unknown_type_reaches_to_its_successor() {
    let model =
        open(&Raw::start(3, 2, 0).tensor("a", &[5], 200, 0).tensor("b", &[8], 0, 64).pad().bytes(&[1; 96])).unwrap();
    assert_eq!((model.tensors()[0].ty(), model.tensors()[0].byte_len()), (TensorType::Unknown(200), 64));
}

#[test]
fn a_big_endian_file_gives_its_header_but_not_its_data() {
    let fields: [&[u8]; 8] = [
        b"GGUF",
        &3u32.to_be_bytes(),
        &0u64.to_be_bytes(),
        &1u64.to_be_bytes(),
        &1u64.to_be_bytes(),
        b"k",
        &4u32.to_be_bytes(),
        &258u32.to_be_bytes(),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fields.concat()).unwrap();
    assert_eq!(ShardSet::open(&file).unwrap().metadata().get("k"), Some(&Value::U32(258)));
    assert_fails(Gguf::open(&file), "big-endian");
}
