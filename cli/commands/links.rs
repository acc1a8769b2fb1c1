//! `links`: the binary under the names of llama.cpp's tools.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::StagedFile;
use serde::Serialize;

use super::Outcome;
use crate::links::TOOLS;
use crate::output::{self, Format, Report, escape};
use crate::scripts;

const EXAMPLE: &str = "\
Example:
  ggufkit links ~/ggufkit-links && PATH=~/ggufkit-links:$PATH ./publish.sh";

/// Create llama-quantize, convert_hf_to_gguf.py and five more of llama.cpp's tools, which all run ggufkit
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The folder for the links; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Links {
    links: Vec<String>,
}

impl Report for Links {
    fn text(&self) -> String {
        self.links.iter().map(|link| escape(link) + "\n").collect()
    }
}

pub fn run(Args { folder, format }: Args) -> Result<Outcome> {
    let program = std::env::current_exe().context("cannot find the running program")?;
    let links = TOOLS.map(|(tool, _)| folder.join(format!("{tool}{EXE_SUFFIX}")));
    let (present, absent): (Vec<_>, Vec<_>) = links.iter().partition(|link| link.symlink_metadata().is_ok());
    for link in present {
        let is_ours = same_file::is_same_file(link, &program).unwrap_or(false);
        ensure!(is_ours, "{} exists and is not this program; delete it, or choose another folder", link.display());
    }
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for link in absent {
        #[cfg(unix)]
        let created = std::os::unix::fs::symlink(&program, link);
        // Symbolic links need a privilege on Windows.
        #[cfg(not(unix))]
        let created = std::fs::hard_link(&program, link);
        created.with_context(|| format!("cannot create {}", link.display()))?;
    }
    let mut links = Vec::from(links);
    for name in scripts::NAMES {
        let script = folder.join(name);
        if script.symlink_metadata().is_ok() && !std::fs::read(&script).is_ok_and(|it| scripts::is_launcher(&it)) {
            output::warn(format!("{} exists and is not ggufkit's, so it stays", script.display()));
            continue;
        }
        write_script(&script, &scripts::launcher(name, &program))?;
        links.push(script);
    }
    format.print(&Links { links: links.iter().map(|link| link.display().to_string()).collect() })?;
    Ok(Outcome::Done)
}

/// A script that is right already is not touched, so its folder may be read-only.
fn write_script(path: &Path, text: &str) -> Result<()> {
    if !std::fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        let file = StagedFile::create(path)?;
        file.write_at(0, text.as_bytes())?;
        StagedFile::publish(vec![file])?;
    }
    #[cfg(unix)]
    if rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_err() {
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .with_context(|| format!("cannot make {} executable", path.display()))?;
    }
    Ok(())
}
