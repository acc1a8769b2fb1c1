//! Every command that writes, killed at random moments and run on a full disk.

#[cfg(target_os = "linux")]
mod full_disk;
mod jobs;
mod kills;
mod leftovers;
mod trial;
