//! Importance matrices: the two formats, merging, and statistics.

use ggufkit_quant::{Entry, Imatrix, ImatrixFormat};

fn imatrix(entries: &[(&str, &[f32], &[u64])]) -> Imatrix {
    let mut imatrix = Imatrix::new(4);
    imatrix.chunk_count = 2;
    for &(name, sums, counts) in entries {
        imatrix.add(name, Entry::new(name, sums.into(), counts.into()).unwrap()).unwrap();
    }
    imatrix
}

/// A legacy file of one entry `w`, with two calls, laid out from the format's description.
fn legacy(values: &[f32]) -> Vec<u8> {
    let int = |value: usize| (value as i32).to_le_bytes();
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [&int(1)[..], &int(1), b"w", &int(2), &int(values.len()), &data, &int(2), &int(1), b"t"].concat()
}

fn read(bytes: &[u8]) -> Result<Imatrix, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    Imatrix::read(file.path()).map_err(|error| error.to_string())
}

fn written(imatrix: &Imatrix, format: ImatrixFormat) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    imatrix.write(&folder.path().join("i"), format).unwrap();
    std::fs::read(folder.path().join("i")).unwrap()
}

#[test]
fn both_formats_keep_the_means_and_make_an_unseen_expert_neutral() {
    let mut original = imatrix(&[("w", &[8.0, 24.0, 0.0, 0.0], &[8, 0])]);
    original.datasets = vec!["s".into(), "t".into()];
    assert_eq!(written(&original, ImatrixFormat::Legacy), legacy(&[2.0, 6.0, 2.0, 2.0]));
    for format in [ImatrixFormat::Gguf, ImatrixFormat::Legacy] {
        assert_eq!(read(&written(&original, format)).unwrap().get("w").unwrap().means(), [1.0, 3.0, 1.0, 1.0]);
    }
    let again = read(&written(&original, ImatrixFormat::Gguf)).unwrap();
    assert_eq!((again.get("w"), &again.datasets, again.chunk_size), (original.get("w"), &original.datasets, 4));
}

#[test]
fn damaged_files_are_refused() {
    for bad in [f32::NAN, f32::INFINITY, -1.0] {
        assert!(read(&legacy(&[1.0, bad])).unwrap_err().contains("at index 1"));
    }
    let whole = legacy(&[1.0, 2.0]);
    let without_trailer = whole.len() - 9;
    for len in 0..whole.len() {
        assert_eq!(read(&whole[..len]).is_ok(), len == without_trailer, "{len} bytes");
    }
    let mut huge = whole;
    huge[13..17].copy_from_slice(&i32::MAX.to_le_bytes());
    assert!(read(&huge).unwrap_err().contains("w needs 8589934588 bytes"));
}

#[test]
fn a_name_in_a_legacy_file_has_at_most_256_bytes() {
    let named = |len| read(&written(&imatrix(&[(&"n".repeat(len), &[1.0], &[1])]), ImatrixFormat::Legacy));
    assert!(named(256).is_ok());
    assert!(named(257).unwrap_err().contains("257 bytes, where 1 to 256"));
}

#[test]
fn merging_adds_sums_and_counts_of_one_model() {
    let experts = imatrix(&[("w", &[1.0, 2.0], &[3, 0])]);
    let merged = experts.clone().merge(&imatrix(&[("w", &[10.0, 20.0], &[5]), ("v", &[1.0], &[1])])).unwrap();
    let entry = merged.get("w").unwrap();
    assert_eq!((entry.sums(), entry.counts()), (&[11.0, 22.0][..], &[8, 5][..]));
    assert_eq!((merged.entries().len(), merged.chunk_count), (2, 4));
    let error = experts.merge(&imatrix(&[("w", &[1.0; 3], &[1])])).unwrap_err();
    assert!(error.to_string().contains("different models"));
}

#[test]
fn statistics_follow_their_definitions() {
    let both = imatrix(&[("blk.0.w", &[0.0, 0.0, 0.0, 1.0], &[1]), ("blk.1.w", &[0.0, 2.0, 2.0, 4.0], &[2])]);
    let found = both.statistics().remove(1);
    assert_eq!([found.total, found.min, found.max, found.mean], [4.0, 0.0, 2.0, 1.0]);
    assert_eq!([found.deviation, found.active, found.entropy, found.outliers], [0.5f64.sqrt(), 0.75, 1.5, 0.25]);
    assert_eq!(found.similarity, Some(4.0 / 24f64.sqrt()));
}
