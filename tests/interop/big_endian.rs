//! Big-endian files against the `gguf` package's converter.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use ggufkit_gguf::TensorType::{BF16, F16, F32, MXFP4, NVFP4, Q4_0, Q4_K, Q6_K, Q8_0};
use ggufkit_gguf::{Layout, MemoryModel, Sharding, TensorInfo, TensorSource, Writer};

use crate::models::scratch;
use crate::tools::{ggufkit, run, variable};

/// The bytes of a little-endian file, once the package has turned it.
fn turned_by_the_package(file: &Path) -> Vec<u8> {
    let consent = file.with_extension("txt");
    fs::write(&consent, "YES\n").unwrap();
    let mut command = Command::new(variable("GGUFKIT_PYTHON"));
    command.args(["-m", "gguf.scripts.gguf_convert_endian"]).arg(file).arg("big");
    run(command.stdin(File::open(consent).unwrap()));
    fs::read(file).unwrap()
}

#[test]
fn every_type_of_block_is_turned_as_the_package_turns_it() {
    let folder = scratch();
    let [little, big] = ["little.gguf", "big.gguf"].map(|name| folder.path().join(name));
    let mut random = fastrand::Rng::with_seed(1);
    let mut model = MemoryModel::default();
    for ty in [F32, F16, BF16, Q4_0, Q8_0, Q4_K, Q6_K, MXFP4, NVFP4] {
        let info = TensorInfo::new(ty.to_string(), &[512, 3], ty).unwrap();
        let data = (0..info.byte_len()).map(|_| random.u8(..)).collect();
        model.push(info, data).unwrap();
    }
    model.save(&little, &Sharding::default()).unwrap();

    let mut layout = Layout::plan(&big, &model.metadata, model.tensors().into(), &Sharding::default(), &model).unwrap();
    layout.make_big_endian().unwrap();
    let writer = Writer::create(&layout).unwrap();
    for index in 0..model.tensors().len() {
        writer.write(index, 0, &model.load(index).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    assert!(fs::read(big).unwrap() == turned_by_the_package(&little));
}

#[test]
fn conversions_are_turned_as_the_package_turns_them() {
    let folder = scratch();
    let [little, big] = ["little.gguf", "big.gguf"].map(|name| folder.path().join(name));
    let checkpoint = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama");
    for flags in ["--outtype BF16", "--outtype Q8_0", "--vocab-only"] {
        run(ggufkit(&format!("convert {flags} -o")).arg(&little).arg(checkpoint));
        run(ggufkit(&format!("convert {flags} --bigendian -o")).arg(&big).arg(checkpoint));
        assert!(fs::read(&big).unwrap() == turned_by_the_package(&little), "{flags}");
    }
}
