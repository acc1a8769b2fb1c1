//! What the ggufkit program and its tests need from this crate, and no other program should use.
//!
//! Nothing here is promised: it may change in any release. The crates depend on one another's exact versions.

pub use crate::calibrate::embedding_gradients;
pub use crate::eval::scoring_memory;
pub use crate::job::release::documents::card_and_chart;
pub use crate::job::release::own_text::rewrite_card;
pub use crate::job::score::tasks::count_tasks;
pub use crate::job::text_file::{ANY_LENGTH, read_text_file};
pub use crate::job::verify::chats::count_conversations;
pub use crate::session::session_memory;
pub use crate::text::unescape;

/// Text for people, which the program's reports and the library's pages share.
pub mod render {
    pub use crate::job::checks::{complaints as check_complaints, table as check_table, tally as check_tally};
    pub use crate::job::fit::wording::{grouped, mib};
    pub use crate::render::*;
}
