//! Writing models: plan the whole output, then stream data into it.

mod big_endian;
mod layout;
mod writer;

pub use self::layout::{Layout, PlannedFile, Sharding};
pub use self::writer::Writer;
