//! Properties of any model, with a fixed seed.

use std::fs;

use ggufkit_gguf::validate::{check_container, check_model};
use ggufkit_gguf::{
    Array, Edit, Gguf, Layout, MemoryModel, ShardSet, Sharding, TensorInfo, TensorSource, TensorType, Value, ValueType,
    Writer,
};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{option, sample};
use tempfile::tempdir;

use crate::sample::{assert_fails, assert_same, model};

/// Any bit pattern, so NaNs, bools above 1 and strings that are not UTF-8 occur.
fn value_of(ty: ValueType, depth: u32) -> BoxedStrategy<Value> {
    let from_bits = |make: fn(u64) -> Value| any::<u64>().prop_map(make).boxed();
    match ty {
        ValueType::U8 => from_bits(|bits| Value::U8(bits as u8)),
        ValueType::I8 => from_bits(|bits| Value::I8(bits as i8)),
        ValueType::U16 => from_bits(|bits| Value::U16(bits as u16)),
        ValueType::I16 => from_bits(|bits| Value::I16(bits as i16)),
        ValueType::U32 => from_bits(|bits| Value::U32(bits as u32)),
        ValueType::I32 => from_bits(|bits| Value::I32(bits as i32)),
        ValueType::U64 => from_bits(Value::U64),
        ValueType::I64 => from_bits(|bits| Value::I64(bits as i64)),
        ValueType::F32 => from_bits(|bits| Value::F32(f32::from_bits(bits as u32))),
        ValueType::F64 => from_bits(|bits| Value::F64(f64::from_bits(bits))),
        ValueType::Bool => from_bits(|bits| Value::Bool(bits as u8)),
        ValueType::String => vec(any::<u8>(), 0..20).prop_map(Value::String).boxed(),
        ValueType::Array => {
            let array = move |element| {
                vec(value_of(element, depth + 1), 0..4).prop_map(move |values| {
                    let array = Array::new(element, &values).unwrap();
                    assert_eq!(array.iter().collect::<Vec<_>>(), values);
                    array.into()
                })
            };
            value_type()
                .prop_filter("depth", move |&ty| depth < 3 || ty != ValueType::Array)
                .prop_flat_map(array)
                .boxed()
        }
    }
}

fn value_type() -> impl Strategy<Value = ValueType> {
    prop_oneof![3 => sample::select(ValueType::ALL.to_vec()), 1 => Just(ValueType::Array)]
}

prop_compose! {
    fn any_model()(
        keys in vec((".{1,8}", value_type().prop_flat_map(|ty| value_of(ty, 0))), 0..6),
        tensors in btree_map(".{1,8}", (sample::select(TensorType::ALL), 0..3u64, vec(0..4u64, 0..4)), 0..7),
        alignment in option::of(0..9u32),
        seed: u64,
    ) -> MemoryModel {
        let (mut model, mut random) = (MemoryModel::default(), fastrand::Rng::with_seed(seed));
        let alignment = alignment.map(|power| ("general.alignment".into(), Value::U32(1 << power)));
        for (key, value) in keys.into_iter().chain(alignment) {
            model.metadata.set(key, value);
        }
        for (name, (ty, blocks, mut shape)) in tensors {
            shape.insert(0, blocks * ty.block_len() as u64);
            let info = TensorInfo::new(name, &shape, ty).unwrap();
            let data = (0..info.byte_len()).map(|_| random.u8(..)).collect();
            model.push(info, data).unwrap();
        }
        model
    }
}

prop_compose! {
    fn any_sharding()(
        max_bytes in option::of(1..4000u64), max_tensors in option::of(1..5usize), metadata_first: bool, always: bool,
    ) -> Sharding {
        Sharding { max_bytes, max_tensors, metadata_first, always, ..Sharding::default() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_model_survives_any_sharding(model in any_model(), sharding in prop_oneof![Just(Sharding::default()), any_sharding()]) {
        let folder = tempdir().unwrap();
        let layout = model.save(&folder.path().join("m.gguf"), &sharding).unwrap();
        let read = Gguf::open(&layout.files().last().unwrap().path).unwrap();
        assert_same(&read, &model);

        let alignment = model.metadata.optional::<u64>("general.alignment").unwrap().unwrap_or(32);
        for tensor in 0..model.tensors().len() {
            prop_assert_eq!(read.set().locate(tensor).1 % alignment, 0);
        }
        for file in layout.files() {
            prop_assert_eq!(file.path.metadata().unwrap().len(), file.len);
            prop_assert!(sharding.max_tensors.is_none_or(|max| file.tensors.len() <= max));
            prop_assert!(sharding.max_bytes.is_none_or(|max| file.len <= max || file.tensors.len() <= 1));
        }
        prop_assert!(!sharding.metadata_first || layout.files()[0].tensors.is_empty());
    }

    #[test]
    fn any_metadata_survives_the_other_byte_order(model in any_model()) {
        let folder = tempdir().unwrap();
        let path = folder.path().join("m.gguf");
        let tensors = vec![TensorInfo::new("ids", &[1, 2], TensorType::I32).unwrap()];
        let mut layout = Layout::plan(&path, &model.metadata, tensors.clone(), &Sharding::default(), &model).unwrap();
        layout.make_big_endian().unwrap();
        assert_fails(Writer::create(&layout).unwrap().write(0, 2, &[0; 4]), "part of a block");
        let writer = Writer::create(&layout).unwrap();
        writer.write(0, 0, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();
        writer.finish().unwrap();

        let read = ShardSet::open(&path).unwrap();
        let header = &read.shards()[0].header;
        prop_assert!(header.big_endian && header.metadata.iter().eq(model.metadata.iter()));
        prop_assert_eq!(&header.tensors, &tensors);
        prop_assert_eq!(&fs::read(&path).unwrap()[header.data_start as usize..][..8], [4, 3, 2, 1, 8, 7, 6, 5]);
    }
}

/// The first shard of two, with nested arrays among its keys and no padding after its data.
fn with_each_damage(damage: impl Fn(&[u8], usize) -> Vec<Vec<u8>>, check: impl Fn(ggufkit_gguf::Result<Gguf>)) {
    let (folder, mut model) = (tempdir().unwrap(), model(0, &[5, 32, 7]));
    model.metadata.set("general.alignment", 16u32);
    model.metadata.set("nested", Array::new(ValueType::Array, &[Array::of_strings(["a", "bc"]).into()]).unwrap());
    let layout = model.save(&folder.path().join("m.gguf"), &Sharding { max_tensors: Some(2), ..Default::default() });
    let path = layout.unwrap().files()[0].path.clone();
    let bytes = fs::read(&path).unwrap();
    for damaged in (0..bytes.len()).flat_map(|position| damage(&bytes, position)) {
        fs::remove_file(&path).unwrap();
        fs::write(&path, damaged).unwrap();
        check(Gguf::open(&path));
    }
}

#[test]
fn every_cut_is_an_error() {
    with_each_damage(|bytes, len| vec![bytes[..len].to_vec()], |opened| assert!(opened.is_err()));
}

#[test]
fn every_changed_byte_gives_an_error_or_a_readable_model() {
    let change = |bytes: &[u8], at: usize| {
        let old = bytes[at];
        [0, 9, 0x3f, 0xff, old ^ 1, old ^ 0x80].map(|new| [&bytes[..at], &[new], &bytes[at + 1..]].concat()).to_vec()
    };
    with_each_damage(change, |opened| match opened {
        Ok(model) => {
            for array in model.metadata().iter().filter_map(|(_, value)| value.as_array()) {
                assert_eq!(array.iter().count(), array.len());
            }
            for (index, tensor) in model.tensors().iter().enumerate() {
                assert_eq!(model.load(index).unwrap().len() as u64, tensor.byte_len());
            }
        }
        Err(error) => assert!(error.to_string().contains("-of-00002.gguf"), "{error}"),
    });
}

#[test]
fn every_changed_byte_that_opens_can_be_validated_and_edited() {
    let change = |bytes: &[u8], at: usize| {
        [1, 0x80].map(|bit| [&bytes[..at], &[bytes[at] ^ bit], &bytes[at + 1..]].concat()).to_vec()
    };
    let folder = tempdir().unwrap();
    with_each_damage(change, |opened| {
        let Ok(model) = opened else { return };
        let findings = [check_container(model.set()), check_model(model.metadata(), model.tensors())].concat();
        assert!(findings.iter().any(|finding| finding.code == "nested-array"));

        let mut edit = Edit::open(model.path()).unwrap();
        edit.set("added", &"a".repeat(40).as_str().into()).unwrap();
        let plan = edit.plan(Some(&folder.path().join("out.gguf"))).unwrap();
        plan.write(&|_| ()).unwrap();
        let edited = Gguf::open(plan.files().next().unwrap().0).unwrap();
        assert_eq!(edited.tensors(), model.tensors());
        assert!((0..model.tensors().len()).all(|index| edited.load(index).unwrap() == model.load(index).unwrap()));
        plan.files().for_each(|(path, _)| fs::remove_file(path).unwrap());
    });
}
