//! Writing models: plan the whole output, then stream data into it, then publish it by renaming.

mod layout;
mod staged;
mod writer;

pub use layout::{Layout, PlannedFile, Sharding};
pub use staged::{StagedFile, abandon_outputs};
pub use writer::Writer;
