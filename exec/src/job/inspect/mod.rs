//! What a model is, from its headers.

mod adapter;
pub(super) mod report;
mod summary;
mod towers;

use std::path::PathBuf;

use anyhow::Result;
use ggufkit_gguf::{ShardSet, TensorType, Totals};
use ggufkit_quant::Statistics;

use self::report::{Figures, Inspection, ListedTensor, Summary};
use super::source::Headers;
use super::watch::Watch;
use crate::hardware;
use crate::job::{self, Note, Observer, Stage};

/// Describes a model. A remote one is downloaded only for statistics.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspect {
    /// The model to describe.
    pub model: PathBuf,
    /// Lists the metadata.
    pub metadata: bool,
    /// Lists the tensors whose names contain this. An empty text lists all.
    pub tensors: Option<String>,
    /// Reads the listed tensors, or all, and adds statistics of their values.
    pub statistics: bool,
}

impl Inspect {
    /// Only the summary.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: model.into(), metadata: false, tensors: None, statistics: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Inspection> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Inspection> {
        let headers = watch.headers(&self.model)?;
        if let Some(Err(error)) = headers.set.as_ref().map(ShardSet::check_complete) {
            watch.note(Note::Source(error.to_string()));
        }
        let filter = self.tensors.as_deref().or(self.statistics.then_some(""));
        Ok(Inspection {
            summary: Summary::new(self.model.display().to_string(), &headers),
            tensors: filter.map(|filter| self.list(&headers, filter, watch)).transpose()?,
            metadata: self.metadata.then_some(headers.metadata),
        })
    }

    fn list(&self, headers: &Headers, filter: &str, watch: &Watch) -> Result<Vec<ListedTensor>> {
        let indices =
            Vec::from_iter((0..headers.tensors.len()).filter(|&index| headers.tensors[index].name().contains(filter)));
        if indices.is_empty() && !filter.is_empty() {
            watch.note(Note::NoTensorMatches(filter.into()));
        }
        let mut tensors: Vec<_> = indices.iter().map(|&index| listed(headers, index)).collect();
        if !self.statistics {
            return Ok(tensors);
        }

        let source = watch.open(&self.model)?.tensors;
        let isa = hardware::isa()?;
        let meter = watch.meter(Stage::Reading, Totals::of(indices.iter().map(|&index| &headers.tensors[index])).bytes);
        for (tensor, index) in tensors.iter_mut().zip(indices) {
            tensor.statistics = Statistics::of(&*source, index, isa)?.map(|found| {
                let Statistics { min, max, zeros, not_finite, .. } = found;
                Figures { min, max, mean: found.mean(), deviation: found.deviation(), zeros, not_finite }
            });
            meter.add(tensor.size_bytes.unwrap_or(0));
        }
        Ok(tensors)
    }
}

fn listed(headers: &Headers, index: usize) -> ListedTensor {
    let tensor = &headers.tensors[index];
    let (file, offset) = headers.set.as_ref().map(|set| set.locate(index)).unzip();
    ListedTensor {
        name: tensor.name().into(),
        r#type: tensor.ty(),
        shape: tensor.shape().into(),
        parameters: tensor.elements(),
        size_bytes: is_known(tensor.ty()).then(|| tensor.byte_len()),
        file,
        offset,
        statistics: None,
    }
}

fn is_known(ty: TensorType) -> bool {
    !matches!(ty, TensorType::Unknown(_))
}
