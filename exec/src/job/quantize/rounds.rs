//! Writing outputs all at once, or shard by shard: one for each of many processes, or those left undone.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_gguf::TensorSource;
use ggufkit_gguf::internal::Reservation;
use ggufkit_quant::Plan;

use super::Quantize;
use crate::device::Device;
use crate::job::watch::Watch;
use crate::job::{Note, Refusal, Stage};

/// What a job has to write.
pub(super) struct Rounds<'a> {
    /// Each takes one pass over its part of the source, and is published before the next.
    all: Vec<Vec<Plan<'a>>>,
    /// The indices of the shards that the job deals with.
    pub shards: Range<usize>,
    /// Those of them that an earlier run finished.
    pub kept: HashSet<PathBuf>,
}

impl<'a> Rounds<'a> {
    pub fn of(job: &Quantize, plans: &[Plan<'a>]) -> Result<Self> {
        let count = plans.iter().map(|plan| plan.layout().files().len()).max().unwrap_or(0);
        let shards = job.only_shard.map_or(0..count, |number| number.get() - 1..number.get());
        ensure!(shards.end <= count, Refusal::NoSuchShard { asked: shards.end, count });
        let mut rounds = Self { all: Vec::new(), shards: shards.clone(), kept: HashSet::new() };
        if !job.goes_by_shard() {
            rounds.all.push(plans.into());
            return Ok(rounds);
        }
        for index in shards {
            let mut round = Vec::new();
            for shard in plans.iter().filter_map(|plan| plan.shard(index)) {
                if job.resume && shard.is_written()? {
                    rounds.kept.insert(shard.layout().files()[0].path.clone());
                } else {
                    round.push(shard);
                }
            }
            rounds.all.push(round);
        }
        Ok(rounds)
    }

    pub fn check_destinations(&self) -> Result<()> {
        Ok(self.all.iter().flatten().try_for_each(|plan| plan.layout().check_destination())?)
    }

    /// Checks all places, and keeps other processes from those that are written first.
    pub fn reserve(&self) -> Result<Reservation> {
        self.check_destinations()?;
        let files = self.all.iter().take(1).flatten().flat_map(|plan| plan.layout().files());
        Ok(Reservation::new(files.map(|file| file.path.as_path()))?)
    }

    pub fn write(&self, source: &dyn TensorSource, device: &Device, watch: &Watch) -> Result<()> {
        if self.all.len() > 1 {
            watch.note(Note::KeepsShards);
        }
        let meter = watch.meter(Stage::Writing, self.all.iter().map(|plans| bytes_read(source, plans)).sum());
        let write = |plans: &Vec<Plan>| Plan::write_all(plans, device.isa(), &|bytes| meter.add(bytes));
        Ok(device.install(|| self.all.iter().try_for_each(write))?)
    }
}

pub(in crate::job) fn bytes_read(source: &dyn TensorSource, plans: &[Plan]) -> u64 {
    let read: HashSet<_> = plans.iter().flat_map(Plan::tensors).map(|tensor| tensor.source).collect();
    read.into_iter().map(|index| source.tensors()[index].byte_len()).sum()
}
