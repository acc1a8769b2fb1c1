//! Values as text for people, in which nothing from a file can act on a terminal or a page.

mod escape;
mod table;
pub mod value;

use std::path::PathBuf;

pub use ggufkit_gguf::internal::size::{self, counted};

pub use self::escape::{escape, escape_html, escape_json, escape_lines, escape_markdown};
pub use self::table::Table;

/// The names of `files`, or of a long list the first and the last.
pub fn list_files(files: &[PathBuf]) -> String {
    match files {
        [first, _, _, _, .., last] => format!("{} to {} ({} files)", first.display(), last.display(), files.len()),
        _ => files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", "),
    }
}
