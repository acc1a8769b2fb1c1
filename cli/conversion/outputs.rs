//! The places of a conversion's outputs: checked before the work, held during it, and tidied after it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::TensorSource;
use ggufkit_gguf::files::{self, OldShards, Reservation};
use ggufkit_quant::Plan;

use super::Target;
use super::parts::Parts;
use crate::process;

/// Handles for what is neither an input nor an output: standard streams, signals, a report, a GPU.
const OTHER_HANDLES: usize = 16;

/// The checks that need no plan, for a source that has yet to be downloaded.
pub fn check_places(targets: &[Target], is_sharded: bool) -> Result<()> {
    let check = if is_sharded { files::check_output_folder } else { files::check_output };
    Ok(targets.iter().try_for_each(|target| check(&target.path))?)
}

/// Checks that the outputs can all be open beside their source, as they are in a verification.
pub fn check_all_can_open(source: &dyn TensorSource, plans: &[Plan]) -> Result<()> {
    let shards: usize = plans.iter().map(|plan| plan.layout().files().len()).sum();
    let needed = (source.files().len() + shards + OTHER_HANDLES) as u64;
    let limit = files::open_file_limit().unwrap_or(u64::MAX);
    ensure!(
        needed <= limit,
        "it needs {needed} open files, and `ulimit -n` allows {limit}; raise that, or write larger shards"
    );
    Ok(())
}

/// Checks all places, and keeps other processes from those that are written first.
pub fn reserve(parts: &Parts) -> Result<Reservation> {
    parts.check_destinations()?;
    let files = parts.rounds.iter().take(1).flatten().flat_map(|plan| plan.layout().files());
    Ok(Reservation::new(files.map(|file| file.path.as_path()))?)
}

/// What earlier runs left under the name of each of `plans`.
pub fn old_shards(plans: &[Plan], may_remove: bool) -> Vec<OldShards> {
    plans.iter().map(|plan| OldShards::find(&plan.layout().files()[0].path, may_remove)).collect()
}

/// The folder in which the calibration of `output` is kept.
pub fn calibration_folder(output: &Path) -> PathBuf {
    files::sibling(output, "calibration")
}

/// Makes an interrupt tell of the calibration that is kept for `output`.
pub fn advise_on_calibration(output: &Path) {
    let folder = calibration_folder(output);
    process::on_interrupt(move |_| {
        // This succeeds only if there is nothing to go on from.
        let _ = std::fs::remove_dir(&folder);
        let name = folder.display();
        folder.exists().then(|| {
            format!("{name} keeps the calibration so far; run the same command again to go on, or delete that folder")
        })
    });
}

/// Makes an interrupt tell how to finish a set that is written shard by shard.
pub fn advise_on_resuming() {
    process::on_interrupt(|_| Some("run the same command again to write the shards that are missing".into()));
}
