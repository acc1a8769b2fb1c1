//! What the other ggufkit crates need from this one, and no other program should use.
//!
//! Nothing here is promised: it may change in any release. The crates depend on one another's exact versions.

pub use crate::arch::description::{
    Attention, Compression, Delta, Description, FeedForward, Gating, HyperConnections, Indexer, Latent, Layer, Mixer,
    NormKind, Norms, QkNorm, Ranking, Router, Scales, StateSpace, Temperature,
};
pub use crate::arch::families::supported_classes;
pub use crate::arch::family::Activation;
pub use crate::arch::keys::Keys;
pub use crate::arch::projector::{CLAMPS, FixedTypes, Modality, Tower};
pub use crate::arch::pruning::prune_layers;
pub use crate::arch::role::{EMBEDDING, EXPERT_TABLE, FeedForwardPart, OUTPUT, Role};
pub use crate::arch::rope::{Rope, RopeScaling};
pub use crate::arch::tensors::TensorMismatch;
pub use crate::bpe::alphabet;
pub use crate::bpe::merging::merge;
pub use crate::charsmap::Charsmap;
pub use crate::checkpoint::card::{apply_overrides, describe_fine_tune, describe_sources};
pub use crate::checkpoint::folder::strict_json;
pub use crate::checkpoint::tokenizer::layout::to_first_tokenizer_layout;
pub use crate::checkpoint::{DRAFTS_APART, TEXT_ONLY, Weightless};
pub use crate::files::{
    OldShards, Protection, Reservation, StagedFile, abandon_and_list_finished, check_output, check_output_folder,
    free_bytes, open_file_limit, protect_input, sibling,
};
pub use crate::hash::hexadecimal;
pub use crate::pretokenizers::{Bos, LATER_NAMES, SCHEMES, Scheme, Side, Spaces, Spelling, Step};
#[cfg(feature = "hub")]
pub use crate::repository::hub::parse_for_fuzzing;
pub use crate::schema::KeyType;
pub use crate::split_keys::{SPLIT_KEYS, UNSPLIT_ALIGNMENT};
pub use crate::stop_texts::STOP_TEXTS;
pub use crate::tensor::split_layer;
pub use crate::validate::label::{is_true_label, label_of, size_label};
pub use crate::validate::output::raise_alignment;
pub use crate::validate::template::without_generation_tags;

/// The layout of a LoRA file.
pub mod lora {
    pub use crate::lora::*;
}

/// Sizes and counts as people read them.
pub mod size {
    pub use crate::size::*;
}

/// The remedy for a fault that no edit can mend.
pub const RECONVERT: &str = crate::validate::RECONVERT;
