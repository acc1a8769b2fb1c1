//! The tiny embedding models and rerankers in `tests/encoders`, with what transformers makes of some texts.

use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Expected {
    pub texts: Vec<String>,
    pub query: Option<String>,
    pub tokens: Vec<Vec<u32>>,
    pub results: Vec<Vec<f64>>,
}

pub fn encoder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/encoders").join(name)
}

/// Each one's name, and what is expected of it.
pub fn encoders() -> Vec<(String, Expected)> {
    let folders = encoder("").read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let read = |folder: &Path| serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let all: Vec<_> = folders.map(|entry| (entry.file_name().into_string().unwrap(), read(&entry.path()))).collect();
    assert!(all.len() >= 14);
    all
}

impl Expected {
    /// The arguments that make `embed` take these texts.
    pub fn arguments(&self) -> Vec<&str> {
        let query = self.query.iter().flat_map(|query| ["--query", query]);
        self.texts.iter().flat_map(|text| ["-p", text]).chain(query).collect()
    }

    /// The largest difference from the results, relative to the largest of those or to one.
    pub fn distance(&self, found: &[Vec<f64>]) -> f64 {
        let lens = |all: &[Vec<f64>]| all.iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!(lens(found), lens(&self.results));
        let expected = self.results.concat();
        let found = found.concat();
        assert!(found.iter().all(|value| value.is_finite()));
        let worst = found.iter().zip(&expected).map(|(found, expected)| (found - expected).abs()).fold(0.0, f64::max);
        worst / expected.iter().map(|value| value.abs()).fold(1.0, f64::max)
    }
}
