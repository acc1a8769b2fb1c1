//! What an inspection finds.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use ggufkit_gguf::{Metadata, TensorType};
use serde::{Serialize, Serializer};

pub use super::adapter::AdapterSummary;
pub use super::summary::{Dimensions, SpecialToken, Summary, TokenizerSummary, TypeShare};
pub use super::towers::TowerSummary;
use crate::render::value::Json;

/// A model's summary, and the lists that were asked for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "with_types")]
    pub metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensors: Option<Vec<ListedTensor>>,
}

/// In JSON, metadata is an object that gives each key's `type` and `value`, in file order.
fn with_types<S: Serializer>(metadata: &Option<Metadata>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Entry<'a> {
        r#type: String,
        value: Json<'a>,
    }
    let entries = metadata.iter().flat_map(Metadata::iter);
    serializer.collect_map(entries.map(|(key, value)| (key, Entry { r#type: value.type_name(), value: Json(value) })))
}

/// One tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ListedTensor {
    pub name: String,
    pub r#type: TensorType,
    /// Row length first.
    pub shape: Vec<u64>,
    pub parameters: u64,
    /// `None` if the type is unknown.
    pub size_bytes: Option<u64>,
    /// An index into `files`, and the position of the data there. `None` in a checkpoint.
    pub file: Option<usize>,
    pub offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Figures>,
}

/// Of the finite values, apart from `not_finite`.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Figures {
    pub min: f32,
    pub max: f32,
    pub mean: f64,
    pub deviation: f64,
    pub zeros: u64,
    pub not_finite: u64,
}
