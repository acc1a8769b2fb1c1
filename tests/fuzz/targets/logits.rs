//! A logits file: opened, and compared with a tiny model.

use std::fs;
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use anyhow::Result;
use ggufkit_exec::{Corpus, Device, LogitsFile, Model};
use ggufkit_gguf::MemoryModel;
use ggufkit_quant::Isa;

use super::bundle;

const BOS: Option<u32> = Some(1);

fn model() -> Model<'static> {
    static PARTS: LazyLock<(MemoryModel, Device)> = LazyLock::new(|| {
        let source = bundle::convert(&bundle::tiny()).expect("the tiny model converts");
        (source, Device::cpu(Some(NonZeroUsize::MIN), Isa::best()).expect("a thread starts"))
    });
    Model::load(&PARTS.0, &PARTS.1).expect("the tiny model loads")
}

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("input");
    fs::write(&path, input)?;
    let comparison = LogitsFile::open(&path)?.compare(&model(), BOS, usize::MAX, |_| ())?;
    let [median] = comparison.divergence_percentiles([0.5]);
    let figures = [median, comparison.divergence().value, comparison.reference_perplexity().value];
    assert!(comparison.tokens() > 0 && figures.iter().all(|figure| figure.is_finite()), "{comparison:?}");
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("seed");
    let written = |(context, chunks)| {
        let tokens = (0..bundle::VOCABULARY as u32).cycle().take(2 * context).collect();
        LogitsFile::write(&path, &model(), &Corpus::new(tokens, BOS, context, Some(chunks))?, |_| ())?;
        Ok(fs::read(&path)?)
    };
    [(4, 1), (5, 2), (9, 1)].into_iter().map(written).collect()
}
