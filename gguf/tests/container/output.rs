//! The bytes of an output, and that it appears whole or not at all.

use std::fs;
use std::path::Path;

use ggufkit_gguf::{
    Array, Gguf, Layout, Sharding, TensorInfo, TensorSource, TensorType, Value, ValueType, Writer, limits,
};
use tempfile::tempdir;

use crate::sample::{Raw, assert_fails, assert_same, model, names};

fn plan(path: &Path, source: &dyn TensorSource) -> Layout {
    Layout::plan(path, source.metadata(), source.tensors().to_vec(), &Sharding::default(), source).unwrap()
}

#[test]
fn the_bytes_follow_the_format() {
    let (folder, mut model) = (tempdir().unwrap(), model(0, &[3, 40]));
    model.metadata.set("list", Array::from(&[7u32, 8][..]));
    model.save(&folder.path().join("m.gguf"), &Sharding::default()).unwrap();
    let keys = Raw::start(3, 2, 2)
        .string("general.name")
        .u32(8)
        .string("sample")
        .string("list")
        .u32(9)
        .u32(4)
        .u64(2)
        .u32(7)
        .u32(8);
    let header = keys.tensor("t0", &[3], 24, 0).tensor("t1", &[40], 24, 32).pad();
    let expected = header.bytes(&model.load(0).unwrap()).pad().bytes(&model.load(1).unwrap()).pad();
    assert_eq!(fs::read(folder.path().join("m.gguf")).unwrap(), expected.0);
}

#[test]
fn an_old_file_stands_until_the_new_one_is_whole() {
    let (folder, source) = (tempdir().unwrap(), model(0, &[8]));
    let path = folder.path().join("m.gguf");
    fs::write(&path, "old").unwrap();
    let (layout, data) = (plan(&path, &source), source.load(0).unwrap());
    let assert_untouched =
        || assert_eq!((names(folder.path()), fs::read(&path).unwrap()), (vec!["m.gguf".into()], b"old".to_vec()));

    drop(Writer::create(&layout).unwrap());
    assert_untouched();

    let writer = Writer::create(&layout).unwrap();
    writer.write(0, 0, &data[..5]).unwrap();
    assert_fails(writer.write(0, 5, &[0; 4]), "past the end of tensor t0");
    assert_fails(writer.finish(), "got 5 of its 8 bytes");
    assert_untouched();

    let writer = Writer::create(&layout).unwrap();
    writer.write(0, 5, &data[5..]).unwrap();
    writer.write(0, 0, &data[..5]).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"old");
    writer.finish().unwrap();
    assert_same(&Gguf::open(&path).unwrap(), &source);
    assert_eq!(names(folder.path()), ["m.gguf"]);
}

#[test]
fn an_input_is_never_replaced_under_any_name() {
    let folder = tempdir().unwrap();
    let (path, alias) = (folder.path().join("m.gguf"), folder.path().join("alias.gguf"));
    model(0, &[8]).save(&path, &Sharding::default()).unwrap();
    fs::hard_link(&path, &alias).unwrap();
    let input = Gguf::open(&path).unwrap();
    for output in [path, alias] {
        assert_fails(Writer::create(&plan(&output, &input)), "same file as an input");
    }
}

#[test]
fn unusable_destinations() {
    let (folder, source) = (tempdir().unwrap(), model(0, &[8]));
    assert_fails(source.save(folder.path(), &Sharding::default()), "it is a folder");
    assert_fails(source.save(&folder.path().join("absent/m.gguf"), &Sharding::default()), "does not exist");
    assert_eq!(names(folder.path()), [""; 0]);
}

#[cfg(unix)]
#[test]
fn a_lack_of_space_shows_before_writing() {
    let (folder, source) = (tempdir().unwrap(), model(0, &[]));
    let huge = vec![TensorInfo::new("t", &[1 << 60], TensorType::I8).unwrap()];
    let layout = Layout::plan(&folder.path().join("m.gguf"), &source.metadata, huge, &Sharding::default(), &source);
    assert_fails(layout.unwrap().check_destination(), "not enough disk space");
}

#[cfg(unix)]
#[test]
fn a_link_is_written_through() {
    let (folder, source) = (tempdir().unwrap(), model(0, &[8]));
    let (target, link) = (folder.path().join("target.gguf"), folder.path().join("link.gguf"));
    fs::write(&target, "old").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    source.save(&link, &Sharding::default()).unwrap();
    assert!(link.is_symlink());
    assert_same(&Gguf::open(&target).unwrap(), &source);
}

#[test]
fn a_running_writer_is_respected_and_a_dead_one_is_cleared() {
    let (folder, source) = (tempdir().unwrap(), model(0, &[8]));
    let path = folder.path().join("m.gguf");
    let layout = plan(&path, &source);
    let running = Writer::create(&layout).unwrap();
    assert_fails(Writer::create(&layout), "another process is writing it");
    drop(running);

    fs::write(folder.path().join(".m.gguf.partial"), "left by a killed process").unwrap();
    source.save(&path, &Sharding::default()).unwrap();
    assert_eq!(names(folder.path()), ["m.gguf"]);
}

#[test]
fn a_file_that_could_not_be_read_back_is_not_written() {
    let folder = tempdir().unwrap();
    let save = |key: &str, value: Value, tensor: &str, shape: &[u64]| {
        let mut model = model(0, &[]);
        model.metadata.set(key, value);
        model.push(TensorInfo::new(tensor, shape, TensorType::I8).unwrap(), vec![0]).unwrap();
        model.save(&folder.path().join("m.gguf"), &Sharding::default()).map(drop)
    };
    let long = "x".repeat(limits::NAME_BYTES as usize + 1);
    let nest = |value: Value, _| Value::from(Array::new(ValueType::Array, &[value]).unwrap());
    let deep = (0..limits::ARRAY_DEPTH).fold(Array::of_strings(["x"]).into(), nest);
    assert_fails(save(&long, 1u32.into(), "t", &[1]), "the name length");
    assert_fails(save("k", 1u32.into(), &long, &[1]), "the name length");
    assert_fails(save("k", 1u32.into(), "t", &[1; 9]), "the rank");
    assert_fails(save("k", deep, "t", &[1]), "the array depth");
    assert_fails(save("general.alignment", 48u32.into(), "t", &[1]), "power of two");
    assert_eq!(names(folder.path()), [""; 0]);
}

#[test]
fn sizes_that_overflow_are_refused() {
    let source = model(0, &[]);
    let tensors =
        (0..8).map(|index| TensorInfo::new(format!("t{index}"), &[1 << 62], TensorType::I8).unwrap()).collect();
    assert_fails(
        Layout::plan(Path::new("m.gguf"), &source.metadata, tensors, &Sharding::default(), &source),
        "overflows",
    );
}
