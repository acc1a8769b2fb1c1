//! Writing models: plan the whole output, then stream data into it, then publish it by renaming.

mod claim;
mod destination;
mod durable;
mod identity;
mod inputs;
mod layout;
mod leftovers;
mod names;
mod old_shards;
mod partial;
mod pending;
mod repack;
mod reservation;
mod staged;
mod writer;

pub(crate) use claim::Claim;
pub(crate) use destination::{check_destinations, check_whole_model_name};
pub(crate) use durable::{sync, sync_folder_of};
pub(crate) use identity::{Identity, link_count};
pub use layout::{Layout, PlannedFile, Sharding};
pub(crate) use leftovers::{Leftover, Unlocked, clear_leftovers};
pub(crate) use names::{hidden_sibling, strip_suffix};
pub use pending::abandon_outputs;
pub(crate) use pending::{defer_signals, record_finished};
pub use repack::Repack;
pub use staged::StagedFile;
pub use writer::Writer;

/// What a program needs, besides [`StagedFile`], to keep the rules for files over a whole run.
pub mod files {
    pub use super::destination::{check_output, check_output_folder};
    pub use super::inputs::protect_input;
    pub use super::names::sibling;
    pub use super::old_shards::OldShards;
    pub use super::partial::open_file_limit;
    pub use super::pending::abandon_and_list_finished;
    pub use super::reservation::Reservation;
}
