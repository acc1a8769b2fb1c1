//! llama.cpp's conversion scripts. Started under the name of one, the binary turns its flags into those of `convert`.

mod flags;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::Parser;

use self::flags::{Checkpoint, Lora};

const CHECKPOINT: &str = "convert_hf_to_gguf.py";
const LORA: &str = "convert_lora_to_gguf.py";
pub const NAMES: [&str; 2] = [CHECKPOINT, LORA];

const LAUNCHER: &str = include_str!("launcher.py");

/// The Python file that starts `program` as the script `name`.
pub fn launcher(name: &str, program: &Path) -> String {
    let literal = program.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    LAUNCHER.replace("@NAME@", name).replace("@PROGRAM@", &literal)
}

/// Whether `contents` are a launcher, perhaps of another program.
pub fn is_launcher(contents: &[u8]) -> bool {
    contents.starts_with(LAUNCHER.split_inclusive('\n').take(2).collect::<String>().as_bytes())
}

/// Whether the binary was started as one of the scripts.
pub fn is_acting() -> bool {
    std::env::args_os().next().is_some_and(|program| NAMES.iter().any(|name| program == *name))
}

/// The `ggufkit` command line that `arguments` stand for, or `None` if they asked only for a list, which is then
/// printed. The first is the program.
pub fn expand(arguments: Vec<OsString>) -> Result<Option<Vec<OsString>>> {
    match arguments.first().and_then(|program| program.to_str()) {
        Some(CHECKPOINT) => Checkpoint::parse_from(arguments).command_line(),
        Some(LORA) => Lora::parse_from(arguments).command_line().map(Some),
        _ => Ok(Some(arguments)),
    }
}
