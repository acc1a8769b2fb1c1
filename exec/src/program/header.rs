//! What a program is made from.

use std::path::Path;

use ggufkit_gguf::internal::{Description, EXPERT_TABLE};
use ggufkit_gguf::{Error as SourceError, Metadata, TensorInfo, TensorType};
use ggufkit_quant::Codec;

use super::CacheTypes;
use crate::error::{Error, Result};

/// A model without its tensor data. The tensors have no mismatch with the description.
#[derive(Clone, Copy)]
pub(crate) struct Header<'h> {
    pub path: &'h Path,
    pub model: &'h Description,
    pub tensors: &'h [TensorInfo],
    /// Models that run side by side may differ in this.
    pub cache: CacheTypes,
}

/// The description of a model whose header shows that it can run.
pub(crate) fn runnable(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Description> {
    let refuse = |problem: String| Error::from(SourceError::model(path, problem));
    let model = Description::read(metadata).map_err(|error| refuse(error.to_string()))?;
    if let Some(mismatch) = model.mismatches(tensors).first() {
        return Err(refuse(mismatch.to_string()));
    }
    if model.has_only_drafts(tensors) {
        return Err(refuse("it holds only draft blocks, which a runtime loads beside their model".into()));
    }
    let can_run = |tensor: &TensorInfo| match tensor.name().ends_with(EXPERT_TABLE) {
        true => tensor.ty() == TensorType::I32,
        false => Codec::of(tensor.ty()).is_some(),
    };
    if let Some(tensor) = tensors.iter().find(|tensor| !can_run(tensor)) {
        return Err(refuse(format!("tensor {} has the type {}, which cannot be run", tensor.name(), tensor.ty())));
    }
    Ok(model)
}
