//! What the ggufkit program and its tests need from this crate, and no other program should use.
//!
//! Nothing here is promised: it may change in any release. The crates depend on one another's exact versions.

pub use crate::eval::scoring_memory;
pub use crate::session::session_memory;
