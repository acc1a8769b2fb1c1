//! Writing an output shard by shard: one for each of many processes, or those that an earlier run left undone.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggufkit_quant::Plan;

#[derive(Debug, clap::Args)]
pub struct PartArgs {
    /// Write only shard K of the set, counted from 1, and read only the data that it needs
    #[arg(long, value_name = "K", conflicts_with = "verify")]
    pub only_shard: Option<NonZeroUsize>,

    /// Give each shard its name as soon as it is whole, and keep those that an earlier run of this job finished
    #[arg(long)]
    resume: bool,
}

/// What a run has to write.
pub struct Parts<'a> {
    /// Each takes one pass over its part of the source, and is published before the next.
    pub rounds: Vec<Vec<Plan<'a>>>,
    pub kept: HashSet<PathBuf>,
}

impl PartArgs {
    pub fn is_given(&self) -> bool {
        self.only_shard.is_some() || self.resume
    }

    pub fn select<'a>(&self, plans: &[Plan<'a>]) -> Result<Parts<'a>> {
        let mut parts = Parts { rounds: Vec::new(), kept: HashSet::new() };
        if !self.is_given() {
            parts.rounds.push(plans.into());
            return Ok(parts);
        }
        let count = plans.iter().map(|plan| plan.layout().files().len()).max().unwrap_or(0);
        let wanted = self.only_shard.map_or(0..count, |number| number.get() - 1..number.get());
        ensure!(
            wanted.end <= count,
            "--only-shard {} is beyond the plan, which has {count}; --dry-run lists the shards",
            wanted.end
        );
        for index in wanted {
            let mut round = Vec::new();
            for shard in plans.iter().filter_map(|plan| plan.shard(index)) {
                if self.resume && shard.is_written()? {
                    parts.kept.insert(shard.layout().files()[0].path.clone());
                } else {
                    round.push(shard);
                }
            }
            parts.rounds.push(round);
        }
        Ok(parts)
    }
}

impl Parts<'_> {
    pub fn check_destinations(&self) -> Result<()> {
        Ok(self.rounds.iter().flatten().try_for_each(|plan| plan.layout().check_destination())?)
    }
}
