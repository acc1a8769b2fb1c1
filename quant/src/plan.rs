//! The plan of a conversion: every tensor's type and every output byte, before any work.

use std::path::Path;

use ggufkit_gguf::{Error, FileType, Layout, Metadata, Result, Sharding, TensorInfo, TensorSource, Writer, keys};

use crate::codec::Codec;
use crate::importance::{Importance, Norms};
use crate::recipe::{Reason, Recipe};
use crate::simd::Isa;
use crate::stream;

/// The version of the block formats, which llama.cpp records in every file.
const QUANTIZATION_VERSION: u32 = 2;

/// One tensor of a [`Plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedTensor {
    /// Its index in the source.
    pub source: usize,
    /// What will be written.
    pub info: TensorInfo,
    /// Why it has that type.
    pub reason: Reason,
    pub(crate) importance: Option<Importance>,
}

/// A model to be written under a [`Recipe`].
pub struct Plan<'a> {
    source: &'a dyn TensorSource,
    tensors: Vec<PlannedTensor>,
    layout: Layout,
}

impl<'a> Plan<'a> {
    /// Plans `source` under `recipe`, to be written at `path`. Nothing is created yet.
    pub fn new(source: &'a dyn TensorSource, recipe: &Recipe, path: &Path, sharding: &Sharding) -> Result<Self> {
        let all = source.tensors();
        if all.is_empty() {
            return Err(Error::model(source.path(), "it holds no tensors, so there is nothing to convert"));
        }
        // llama-quantize's order, on which its mix depends.
        let mut order: Vec<usize> = (0..all.len()).collect();
        order.sort_by_key(|&index| (all[index].layer(), all[index].name()));
        let ordered: Vec<_> = order.iter().map(|&index| &all[index]).collect();

        let norms = Norms::new(source);
        let mut tensors = Vec::new();
        for (&index, (ty, reason)) in order.iter().zip(recipe.assign(source.metadata(), &ordered)) {
            let info = all[index].with_type(ty).map_err(|error| Error::model(source.path(), error))?;
            check_convertible(&all[index], &info, recipe).map_err(|problem| Error::model(source.path(), problem))?;
            let encoded = ty.is_quantized() && ty != all[index].ty();
            let importance = if encoded { norms.estimate(&info)? } else { None };
            tensors.push(PlannedTensor { source: index, info, reason, importance });
        }
        let infos: Vec<_> = tensors.iter().map(|tensor| tensor.info.clone()).collect();
        let metadata = output_metadata(source.metadata(), recipe, &infos);
        let layout = Layout::plan(path, &metadata, infos, sharding, source)?;
        Ok(Self { source, tensors, layout })
    }

    /// The tensors, in the order of the output.
    pub fn tensors(&self) -> &[PlannedTensor] {
        &self.tensors
    }

    /// The files that will be written.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Writes the model on the current rayon pool, calling `progress` with each count of source
    /// bytes done. The bytes depend on neither `isa` nor the number of threads.
    ///
    /// On any error nothing is left behind, and existing files are untouched.
    pub fn write(&self, isa: Isa, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let writer = Writer::create(&self.layout)?;
        stream::run(self.source, &self.tensors, &writer, isa, progress)?;
        writer.finish()
    }
}

fn check_convertible(from: &TensorInfo, to: &TensorInfo, recipe: &Recipe) -> Result<(), String> {
    let (name, source, target) = (from.name(), from.ty(), to.ty());
    if matches!(source, ggufkit_gguf::TensorType::Unknown(_)) {
        return Err(format!("tensor {name} has the type {source}, which stock llama.cpp does not define"));
    }
    if source == target {
        return Ok(());
    }
    if let Some(ty) = [source, target].into_iter().find(|&ty| Codec::of(ty).is_none()) {
        return Err(format!("tensor {name} cannot go from {source} to {target}: {ty} is not supported"));
    }
    if source.is_quantized() && !recipe.allow_requantize {
        return Err(format!(
            "tensor {name} is already {source}, and rounding twice loses quality; \
             start from the original model, or pass --allow-requantize"
        ));
    }
    Ok(())
}

fn output_metadata(source: &Metadata, recipe: &Recipe, tensors: &[TensorInfo]) -> Metadata {
    let mut metadata = source.clone();
    metadata.set(keys::QUANTIZATION_VERSION, QUANTIZATION_VERSION);
    let main_float = || {
        let main = tensors.iter().max_by_key(|tensor| tensor.elements())?.ty();
        let unlabelled = source.get(keys::FILE_TYPE).is_none() && main.is_float();
        FileType::ALL.iter().copied().find(|preset| unlabelled && preset.base_type() == main)
    };
    if let Some(preset) = recipe.preset.or_else(main_float) {
        metadata.set(keys::FILE_TYPE, preset as u32);
    }
    metadata
}
