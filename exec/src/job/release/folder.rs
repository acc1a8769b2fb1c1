//! The folder of a release, and what is known to be finished in it.
//!
//! Each part is made in a working folder of its own, and is finished once that folder has a record of it. So jobs on
//! different parts share no file. The last run gathers the records into the manifest.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::{Reservation, StagedFile, check_output, free_bytes};

use super::manifest::{MANIFEST, Manifest, Part, ReleaseFile, VERSION};
use super::names::is_same_quant;
use crate::job::watch::Watch;
use crate::job::{Note, Refusal};

const WORK: &str = ".ggufkit";
const RECORD: &str = "record.json";

pub(super) struct Folder {
    pub path: PathBuf,
    /// As the last whole run left it.
    pub manifest: Manifest,
    /// By tag: those of the manifest, and those that were recorded since.
    pub parts: BTreeMap<String, Part>,
}

/// The entries of `folder`. One that cannot be read has none.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn bytes_under(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(about) if about.is_dir() => entries(path).map(|entry| bytes_under(&entry)).sum(),
        about => about.map_or(0, |about| about.len()),
    }
}

fn create(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}

impl Folder {
    /// Changes nothing. `uploaded` is the manifest on the hub, which tells of parts that were made elsewhere.
    pub fn read(path: &Path, uploaded: Option<Manifest>, watch: &Watch) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), Refusal::NotAFolder(path.into()));
        let mut parts = uploaded.as_ref().map_or(Vec::new(), |uploaded| uploaded.parts.clone());
        let manifest = Manifest::read(&path.join(MANIFEST), watch)?.or(uploaded).unwrap_or_default();
        parts.extend(manifest.parts.clone());
        for work in entries(&path.join(WORK)) {
            // A damaged record costs only its part.
            let record = Manifest::read(&work.join(RECORD), watch).ok().flatten();
            parts.extend(record.into_iter().flat_map(|record| record.parts));
        }
        let parts = parts.into_iter().map(|part| (part.tag.clone(), part)).collect();
        Ok(Self { path: path.into(), manifest, parts })
    }

    /// Where the part with this tag is made.
    pub fn work(&self, tag: &str) -> PathBuf {
        self.path.join(WORK).join(tag)
    }

    /// Makes that folder, and keeps other processes from the part.
    pub fn claim(&self, tag: &str) -> Result<Reservation> {
        create(&self.work(tag))?;
        let claimed = Reservation::new([self.work(tag).join("claim").as_path()]);
        claimed.with_context(|| format!("cannot work on {tag} in {}", self.path.display()))
    }

    /// Makes the release's folder, and keeps other processes from assembling it.
    pub fn claim_all(&self) -> Result<Reservation> {
        create(&self.path)?;
        Ok(Reservation::new([self.path.join(MANIFEST).as_path()])?)
    }

    /// The bytes that a run can still write. What is unfinished counts, since it is used again or replaced.
    pub fn room(&self) -> u64 {
        let existing = self.path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        free_bytes(existing).map_or(u64::MAX, |free| free.saturating_add(bytes_under(&self.path.join(WORK))))
    }

    /// Whether each file of `part` is here as it was written.
    pub fn has(&self, part: &Part, watch: &Watch) -> Result<bool> {
        for file in &part.files {
            let path = self.path.join(&file.path);
            if !path.is_file() {
                return Ok(false);
            }
            if ReleaseFile::of(&path, file.path.clone(), watch)? != *file {
                watch.note(Note::ChangedSinceRelease(path));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Moves the files of `part` from `made` to their places, deletes those that they supersede, and records it.
    pub fn finish(&mut self, part: Part, made: &[PathBuf]) -> Result<()> {
        // Loaders start from the first shard, so it comes last.
        for (file, from) in part.files.iter().zip(made).rev() {
            let to = self.path.join(&file.path);
            create(to.parent().unwrap_or(&self.path))?;
            check_output(&to)?;
            fs::rename(from, &to).with_context(|| format!("cannot replace {}", to.display()))?;
        }
        for path in self.superseded(&part, self.models()) {
            self.delete(&path)?;
        }

        let record = Manifest { version: VERSION, parts: vec![part.clone()], ..Manifest::default() };
        let staged = StagedFile::create(&self.work(&part.tag).join(RECORD))?;
        staged.write_at(0, record.text()?.as_bytes())?;
        StagedFile::publish(vec![staged])?;
        self.parts.insert(part.tag.clone(), part);
        Ok(())
    }

    /// Those of `paths` that belong to an earlier form of `part`. If it failed, there are none.
    pub fn superseded(&self, part: &Part, paths: Vec<String>) -> Vec<String> {
        let Some(first) = part.files.first() else { return Vec::new() };
        let has = |part: &Part, path: &str| part.files.iter().any(|file| file.path == path);
        // Another source's quant under another name may be its only copy.
        let is_alike = |other: &&Part| other.tag == part.tag && other.source_key == part.source_key;
        let earlier = || self.manifest.parts.iter().chain(self.parts.values()).filter(is_alike);
        let is_earlier = |path: &str| is_same_quant(path, &first.path, &part.tag) || earlier().any(|it| has(it, path));
        paths.into_iter().filter(|path| is_earlier(path) && !has(part, path)).collect()
    }

    /// The GGUF files in the folder and one level down.
    pub fn models(&self) -> Vec<String> {
        let top = entries(&self.path).filter(|entry| !entry.ends_with(WORK));
        let all = top.flat_map(|entry| entries(&entry).chain([entry]));
        let models = all.filter(|path| path.extension().is_some_and(|ending| ending == "gguf"));
        let name = |path: PathBuf| Some(path.strip_prefix(&self.path).ok()?.to_str()?.replace('\\', "/"));
        models.filter_map(name).collect()
    }

    /// Deletes a file of the release, and the folder of its shards if it was the last.
    pub fn delete(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        if !path.exists() {
            return Ok(());
        }
        check_output(&path)?;
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        if let Some((shards, _)) = name.split_once('/') {
            // This fails, as it should, while anything is left.
            let _ = fs::remove_dir(self.path.join(shards));
        }
        Ok(())
    }

    /// Deletes the working folders of `tags`, but for those in which another process works.
    pub fn tidy<'t>(&self, tags: impl IntoIterator<Item = &'t str>) -> Result<()> {
        for tag in tags.into_iter().filter(|tag| self.work(tag).exists()) {
            let Ok(claim) = self.claim(tag) else { continue };
            drop(claim);
            match fs::remove_dir_all(self.work(tag)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("cannot remove {}", self.work(tag).display()))?,
            }
        }
        // These fail, as they should, while anything is left to go on from.
        entries(&self.path.join(WORK)).for_each(|work| drop(fs::remove_dir(work)));
        let _ = fs::remove_dir(self.path.join(WORK));
        Ok(())
    }

    /// The working folders that hold unfinished work.
    pub fn unfinished(&self) -> Vec<PathBuf> {
        entries(&self.path.join(WORK)).collect()
    }
}
