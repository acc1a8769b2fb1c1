//! The rules for files: an output is claimed, staged and then published by renaming, and no input is ever replaced.

mod claim;
mod destination;
mod durable;
mod identity;
mod inputs;
mod leftovers;
mod names;
mod old_shards;
mod partial;
mod pending;
pub(crate) mod reservation;
mod staged;

pub(crate) use self::claim::Claim;
pub(crate) use self::destination::{check_destinations, check_whole_model_name};
pub use self::destination::{check_output, check_output_folder, free_bytes};
pub(crate) use self::durable::{sync, sync_folder_of};
pub(crate) use self::identity::{Identity, link_count};
pub use self::inputs::{Protection, protect_input};
pub(crate) use self::leftovers::{Leftover, Unlocked, clear_leftovers};
pub(crate) use self::names::hidden_sibling;
pub use self::names::sibling;
pub use self::old_shards::OldShards;
pub use self::partial::open_file_limit;
pub use self::pending::{abandon_and_list_finished, abandon_outputs};
pub(crate) use self::pending::{defer_signals, record_finished};
pub use self::reservation::Reservation;
pub use self::staged::StagedFile;
