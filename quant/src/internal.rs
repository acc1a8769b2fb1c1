//! What the other ggufkit crates need from this one, and no other program should use.
//!
//! Nothing here is promised: it may change in any release. The crates depend on one another's exact versions.

pub use crate::budget::{candidate_types, has_choice, size_in_terms_of, taken_and_allowed};
pub use crate::cancel::Cancel;
pub use crate::ceilings::Ceilings;
pub use crate::codec::explain;
pub use crate::device::{RowLayout, table as gpu_table};
pub use crate::dispatch;
pub use crate::feedback::{Conditioning, Drift, Interleaving, LEAST_SAMPLES, Panels, Part, Rounder, RowFeedback};
pub use crate::formats::float::{F16, F32, Float};
pub use crate::formats::tabled::IQ4_LEVELS;
pub use crate::matmul::WorkspacePlan;
pub use crate::parallel::share;
pub use crate::rescale::{can_rescale, rescale};

/// Vectors of 16 lanes on every instruction set.
pub mod simd {
    pub use crate::simd::{LANES, Line, Target, load_padded, prefetch, store_clipped};
}
