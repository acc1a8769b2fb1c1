//! Splitting and merging: the same tensors in other files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggufkit_gguf::internal::{OldShards, Reservation, check_output};
use ggufkit_gguf::{Gguf, Repack, Sharding, TensorSource, Totals, keys};

use super::watch::Watch;
use super::written::Written;
use crate::job::{self, Note, Observer, Refusal, Stage};

/// The tensors in a shard when no limit is given, as in llama-gguf-split.
const DEFAULT_MAX_TENSORS: usize = 128;

/// Cuts a model into shards.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Split {
    /// A GGUF file, or any shard of a set.
    pub source: PathBuf,
    /// Shards are named PREFIX-00001-of-0000N.gguf. A final `.gguf` is dropped first.
    pub prefix: PathBuf,
    /// Without a limit or cuts, a shard holds 128 tensors. The result is always a set.
    pub sharding: Sharding,
    /// Only plans.
    pub dry_run: bool,
}

impl Split {
    /// With 128 tensors in a shard.
    pub fn new(source: impl Into<PathBuf>, prefix: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), prefix: prefix.into(), sharding: Sharding::default(), dry_run: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Written> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Written> {
        let mut sharding = Sharding { always: true, ..self.sharding.clone() };
        if sharding.max_bytes.is_none() && sharding.cuts.is_empty() {
            sharding.max_tensors.get_or_insert(DEFAULT_MAX_TENSORS);
        }
        repack(&watch.open_gguf(&self.source)?, &self.prefix, &sharding, self.dry_run, watch)
    }
}

/// Joins a set of shards into one file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merge {
    /// Any shard of the set.
    pub source: PathBuf,
    /// Further shards, which are only checked to be of the same set.
    pub others: Vec<PathBuf>,
    /// The file to write.
    pub output: PathBuf,
    /// Replaces the output if it exists.
    pub replace: bool,
    /// Only plans.
    pub dry_run: bool,
}

impl Merge {
    /// Into a file that does not exist yet.
    pub fn new(source: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), others: Vec::new(), output: output.into(), replace: false, dry_run: false }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Written> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Written> {
        let source = watch.open_gguf(&self.source)?;
        let members: Vec<_> = source.files().into_iter().filter_map(|path| path.canonicalize().ok()).collect();
        let is_member = |path: &Path| path.canonicalize().is_ok_and(|path| members.contains(&path));
        for shard in &self.others {
            ensure!(
                is_member(&watch.gguf_path(shard)?),
                Refusal::OtherSet { shard: shard.clone(), first: self.source.clone() }
            );
        }
        let has_split_keys = source.set().shards()[0].header.metadata.get(keys::SPLIT_COUNT).is_some();
        ensure!(has_split_keys, Refusal::NotAShard(self.source.clone()));
        ensure!(!is_member(&self.output), Refusal::OutputIsShard(self.output.clone()));

        self.check_absent()?;
        // Once the name is held, no other run can create the file. A bad place is left to the plan, which knows the size.
        let holds_name = !self.dry_run && check_output(&self.output).is_ok();
        let _reservation = holds_name.then(|| Reservation::new([&*self.output])).transpose()?;
        self.check_absent()?;
        repack(&source, &self.output, &Sharding::default(), self.dry_run, watch)
    }

    fn check_absent(&self) -> Result<()> {
        ensure!(self.replace || !self.output.exists(), Refusal::OutputExists(self.output.clone()));
        Ok(())
    }
}

fn repack(source: &Gguf, output: &Path, sharding: &Sharding, dry_run: bool, watch: &Watch) -> Result<Written> {
    watch.protect(source.files());
    let repack = Repack::new(source, output, sharding)?;
    for warning in repack.warnings().iter().chain(repack.layout().warnings()) {
        watch.note(Note::Output(warning.clone()));
    }
    repack.layout().check_destination()?;
    let old_shards = OldShards::find(&repack.layout().files()[0].path, sharding.always);
    if !dry_run {
        let meter = watch.meter(Stage::Copying, Totals::of(source.tensors()).bytes);
        repack.try_write(&|bytes| meter.try_add(bytes))?;
    }
    watch.clear_old_shards(&old_shards, dry_run);
    Ok(Written::new(repack.layout(), repack.faults(), dry_run))
}
