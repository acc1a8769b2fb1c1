//! An importance matrix in either format: read, described, written again and merged.

use std::fs;

use anyhow::Result;
use ggufkit_quant::{Entry, Imatrix, ImatrixFormat};

const FORMATS: [ImatrixFormat; 2] = [ImatrixFormat::Gguf, ImatrixFormat::Legacy];

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("input");
    fs::write(&path, input)?;
    let imatrix = Imatrix::read(&path)?;
    assert_eq!(imatrix.statistics().len(), imatrix.entries().len());

    for format in FORMATS {
        let path = folder.path().join(format!("{format:?}"));
        imatrix.write(&path, format)?;
        // The legacy format cannot hold every name and sum.
        let copy = Imatrix::read(&path);
        if format == ImatrixFormat::Gguf {
            let copy = copy.expect("what was written can be read");
            for (name, entry) in imatrix.entries() {
                assert_eq!(copy.get(name).map(Entry::sums), Some(entry.sums()), "{name}");
            }
        }
    }
    imatrix.merge(&sample()?)?;
    Ok(())
}

/// Two layers, and a pair of experts of which one saw no input.
fn sample() -> Result<Imatrix> {
    let mut imatrix = Imatrix::new(4);
    (imatrix.chunk_count, imatrix.datasets) = (2, vec!["text".into()]);
    for (name, counts) in [("blk.0.w", vec![8]), ("blk.1.w", vec![8]), ("experts", vec![8, 0])] {
        imatrix.add(name, Entry::new(name, vec![8.0, 24.0, 0.0, 0.0], counts)?)?;
    }
    Ok(imatrix)
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("seed");
    let written = |format| {
        sample()?.write(&path, format)?;
        Ok(fs::read(&path)?)
    };
    FORMATS.into_iter().map(written).collect()
}
