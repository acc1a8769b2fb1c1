//! Writing models: plan the whole output, then stream data into it, then publish it by renaming.

mod destination;
mod layout;
mod leftovers;
mod repack;
mod staged;
mod writer;

pub(crate) use destination::{check_destinations, check_whole_model_name, sync_folder_of};
pub use layout::{Layout, PlannedFile, Sharding};
pub(crate) use leftovers::{clear_leftovers, remove_if_abandoned};
pub use repack::Repack;
pub use staged::{StagedFile, abandon_outputs};
pub use writer::Writer;
