//! Shard sets: names, keys, limits, and sets that do not belong together.

use std::fs;
use std::path::{Path, PathBuf};

use ggufkit_gguf::{Gguf, MemoryModel, Sharding, Value, parse_shard_path};
use tempfile::tempdir;

use crate::sample::{assert_fails, assert_same, model, names};

fn two_each() -> Sharding {
    Sharding { max_tensors: Some(2), ..Sharding::default() }
}

fn save(model: &MemoryModel, folder: &Path, sharding: &Sharding) -> Vec<PathBuf> {
    model.save(&folder.join("m.gguf"), sharding).unwrap().files().iter().map(|file| file.path.clone()).collect()
}

#[test]
fn shards_have_the_names_and_key_types_of_llama_cpp() {
    let (folder, source) = (tempdir().unwrap(), model(0, &[10; 5]));
    let paths = save(&source, folder.path(), &two_each());
    assert_eq!(names(folder.path()), ["m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"]);
    for (index, path) in paths.iter().enumerate() {
        let set = Gguf::open(path).unwrap();
        assert_same(&set, &source);
        let header = &set.set().shards()[index].header;
        assert_eq!(header.tensors.len(), [2, 2, 1][index]);
        assert_eq!(header.metadata.get("split.no"), Some(&Value::U16(index as u16)));
        assert_eq!(header.metadata.get("split.count"), Some(&Value::U16(3)));
        assert_eq!(header.metadata.get("split.tensors.count"), Some(&Value::I32(5)));
        assert_eq!(header.metadata.get("general.name").is_some(), index == 0);
    }
}

#[test]
fn only_canonical_names_are_shard_names() {
    assert_eq!(parse_shard_path(Path::new("d/a-b-00002-of-00003.gguf")), Some(("d/a-b".into(), 1, 3)));
    for name in ["a-2-of-3.gguf", "a-00000-of-00003.gguf", "a-00004-of-00003.gguf", "a-00001-of-00003.bin"] {
        assert_eq!(parse_shard_path(Path::new(name)), None, "{name}");
    }
}

#[test]
fn an_oversized_tensor_gets_its_own_shard_and_a_warning() {
    let (folder, sharding) = (tempdir().unwrap(), Sharding { max_bytes: Some(1000), ..Sharding::default() });
    let layout = model(0, &[10, 5000, 10]).save(&folder.path().join("m.gguf"), &sharding).unwrap();
    assert_eq!(layout.files().iter().map(|file| file.tensors.clone()).collect::<Vec<_>>(), [0..1, 1..2, 2..3]);
    assert!(matches!(layout.warnings(), [warning] if warning.contains("tensor t1 alone")));
}

#[test]
fn stale_split_keys_are_not_written() {
    for sharding in [Sharding::default(), two_each()] {
        let (folder, mut source) = (tempdir().unwrap(), model(0, &[10; 3]));
        source.metadata.set("ggufkit.split.set_id", "stale");
        source.metadata.set("split.no", 4u16);
        source.metadata.set("split.count", 9u16);
        assert_same(&Gguf::open(&save(&source, folder.path(), &sharding)[0]).unwrap(), &model(0, &[10; 3]));
    }
}

#[test]
fn a_whole_model_cannot_take_the_name_of_a_shard() {
    let folder = tempdir().unwrap();
    let saved = model(0, &[10]).save(&folder.path().join("m-00001-of-00003.gguf"), &Sharding::default());
    assert_fails(saved, "the name of one shard");
}

#[test]
fn a_broken_set_names_the_shard_at_fault() {
    let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
    let paths = save(&model(0, &[32; 5]), folder.path(), &two_each());
    let strangers = save(&model(1, &[32; 5]), other.path(), &two_each());
    let second = fs::read(&paths[1]).unwrap();
    for (contents, expected) in [
        (fs::read(&strangers[1]).unwrap(), "00002-of-00003.gguf: this shard does not belong"),
        (second[..second.len() - 1].to_vec(), "00002-of-00003.gguf: the file is truncated"),
        (fs::read(&paths[2]).unwrap(), "calls it shard 3 of 3"),
    ] {
        fs::write(&paths[1], contents).unwrap();
        assert_fails(Gguf::open(&paths[0]), expected);
    }
    fs::remove_file(&paths[1]).unwrap();
    assert_fails(Gguf::open(&paths[0]), "shard 2 of 3 is missing");
    fs::rename(&paths[0], folder.path().join("renamed.gguf")).unwrap();
    assert_fails(Gguf::open(folder.path().join("renamed.gguf")), "does not end in -00001-of-00003.gguf");
}
