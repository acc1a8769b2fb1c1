//! A real file system that runs out of space.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use super::jobs;
use super::trial::Trial;
use crate::support::{Run, Sandbox};

const BLOCK: usize = 4096;

/// A sandbox on a small tmpfs of its own.
struct Disk(Sandbox);

impl Disk {
    fn new() -> Self {
        let (sandbox, mut mount) = (Sandbox::new(), Command::new("mount"));
        Run::of(mount.args(["-t", "tmpfs", "-o", "size=16m,nr_inodes=128", "tmpfs"]).arg(sandbox.path(""))).ok();
        Self(sandbox)
    }

    /// Takes all space but `left` bytes, until the nameless file is dropped.
    fn take_space(&self, left: u64) -> Vec<File> {
        let mut file = tempfile::tempfile_in(self.0.path("")).unwrap();
        while file.write_all(&[0; BLOCK]).is_ok() {}
        file.set_len(file.metadata().unwrap().len() - left).unwrap();
        vec![file]
    }

    /// Takes all inodes but `left`, until the nameless files are dropped.
    fn take_inodes(&self, left: usize) -> Vec<File> {
        let mut files: Vec<_> = std::iter::from_fn(|| tempfile::tempfile_in(self.0.path("")).ok()).collect();
        files.truncate(files.len() - left);
        files
    }

    fn used_bytes(&self) -> u64 {
        let volume = rustix::fs::statvfs(self.0.path("")).unwrap();
        (volume.f_blocks - volume.f_bfree) * volume.f_frsize
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(self.0.path("")).status();
    }
}

#[test]
#[ignore = "mounts a tmpfs, which needs root"]
fn every_command_fails_cleanly_and_succeeds_once_there_is_room() {
    for &job in
        [jobs::CONVERSIONS, jobs::CALIBRATION, jobs::FILE_TOOLS, jobs::MEASUREMENTS, jobs::REPORT].concat().iter()
    {
        let disk = Disk::new();
        let mut trial = Trial::new(&disk.0, job);
        let used_after = disk.used_bytes();
        trial.reset(false);
        let growth = used_after.saturating_sub(disk.used_bytes());
        trial.assert_next_run_finishes();

        let no_inodes = || disk.take_inodes(0);
        let (no_space, too_little_space) = (|| disk.take_space(0), || disk.take_space(growth / 2));
        let three_inodes = || disk.take_inodes(3);
        let shortages: &[&dyn Fn() -> Vec<File>] = match job.arguments {
            // A link takes an inode, and no space.
            "links ." => &[&no_inodes, &three_inodes],
            _ => &[&no_inodes, &no_space, &too_little_space],
        };
        for (shortage, with_earlier) in shortages.iter().flat_map(|shortage| [(shortage, false), (shortage, true)]) {
            trial.reset(with_earlier);
            let taken = shortage();
            println!("{}: {} bytes in use, with an earlier result: {with_earlier}", job.arguments, disk.used_bytes());
            disk.0.run(job.arguments).fails_with("space");
            let state = trial.assert_unharmed();
            assert!(!state.keys().any(|name| name.starts_with('.')), "{}: {:?}", job.arguments, state.keys());
            drop(taken);
            trial.assert_next_run_finishes();
        }
    }
}

#[test]
#[ignore = "mounts a tmpfs, which needs root"]
fn the_space_that_a_killed_run_holds_is_used_again() {
    for arguments in ["quantize m.gguf out.gguf Q8_0", "quantize m.gguf out.gguf Q8_0 --split-max-tensors 4"] {
        let disk = Disk::new();
        jobs::model(&disk.0);
        disk.0.write(".out.gguf.partial", disk.0.read("m.gguf"));
        let _taken = disk.take_space(0);
        disk.0.run(&format!("{arguments} --dry-run")).ok();
        assert!(disk.0.path(".out.gguf.partial").exists());
        disk.0.run(arguments).ok();
        assert!(!disk.0.path(".out.gguf.partial").exists());
    }
}
