//! What the first screen says of a projector, whatever its type.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use ggufkit_gguf::Metadata;
use ggufkit_gguf::internal::Modality;
use serde::Serialize;

/// One encoder of a projector.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TowerSummary {
    /// `vision` or `audio`.
    pub modality: &'static str,
    pub projector_type: Option<String>,
    pub layers: Option<u64>,
    pub width: Option<u64>,
    pub heads: Option<u64>,
    pub patch_size: Option<u64>,
    /// The width of the text model that it is for.
    pub text_width: Option<u64>,
}

impl TowerSummary {
    pub(super) fn all_in(metadata: &Metadata) -> Vec<Self> {
        let summarise = |modality: Modality| {
            let setting = |name| metadata.get(&modality.key(name))?.as_u64();
            Self {
                modality: modality.name(),
                projector_type: modality.projector_type(metadata),
                layers: setting("block_count"),
                width: setting("embedding_length"),
                heads: setting("attention.head_count"),
                patch_size: setting("patch_size"),
                text_width: setting("projection_dim"),
            }
        };
        Modality::all_in(metadata).into_iter().map(summarise).collect()
    }
}
