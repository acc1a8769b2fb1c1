//! The type's name in the name of an output.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap_lex::OsStrExt;

/// Ours. The others are those of convert_hf_to_gguf.py.
pub const TYPE: &str = "{type}";
const UPPER_CASE: [&str; 3] = [TYPE, "{FTYPE}", "{OUTTYPE}"];
const LOWER_CASE: [&str; 2] = ["{ftype}", "{outtype}"];

pub fn are_in(template: &Path) -> bool {
    UPPER_CASE.iter().chain(&LOWER_CASE).any(|placeholder| template.as_os_str().contains(placeholder))
}

/// `template` with `name`, such as `Q4_K_M`, in place of each placeholder.
pub fn fill(template: &Path, name: &str) -> PathBuf {
    let mut path = OsString::from(template);
    for (placeholders, name) in [(&UPPER_CASE[..], name.to_uppercase()), (&LOWER_CASE[..], name.to_lowercase())] {
        for placeholder in placeholders {
            path = path.split(placeholder).collect::<Vec<_>>().join(OsStr::new(&name));
        }
    }
    path.into()
}
