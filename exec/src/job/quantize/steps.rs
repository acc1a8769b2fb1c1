//! The course of a conversion: open, plan, survey, write, check. Whatever would fail at the end is found out before
//! the long part.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::{OldShards, check_output, check_output_folder, open_file_limit};
use ggufkit_gguf::repository::{Reach, Repository};
use ggufkit_gguf::{Sharding, Totals};
use ggufkit_quant::Plan;

use super::report::{Conversion, ConvertedOutput};
use super::rounds::Rounds;
use super::tuning::{Tuner, write_calibrated};
use super::{Output, Quantize};
use crate::device::Device;
use crate::job::source::{Source, is_remote};
use crate::job::verify::Verifier;
use crate::job::verify::report::Verification;
use crate::job::watch::Watch;
use crate::job::{Note, Refusal};

/// Handles for what is neither an input nor an output: standard streams, signals, a report, a GPU.
const OTHER_HANDLES: usize = 16;

/// The outputs of a job, as far as they are settled.
struct Planned<'a> {
    outputs: Vec<Output>,
    sharding: Sharding,
    plans: Vec<Plan<'a>>,
    rounds: Rounds<'a>,
}

impl Quantize {
    pub(in crate::job) fn execute(&self, device: &Device, watch: &Watch) -> Result<Conversion> {
        self.check_options(watch)?;
        let (source, sharding) = self.open(watch)?;
        let tuner = self.is_tuned().then(|| Tuner::new(self, &source, device, watch)).transpose()?;
        let mut planned = self.plan(&source, sharding, tuner.as_ref())?;
        if self.dry_run {
            return self.rehearse(&source, planned, tuner.as_ref(), watch);
        }

        let mut settled = planned.outputs.iter().zip(&planned.plans).filter(|(output, _)| self.aim(output).is_none());
        settled.try_for_each(|(_, plan)| plan.check_imatrix())?;
        planned.rounds.check_destinations()?;
        let verifier = self.verifier(&source, &planned, device, watch);
        let verifier = verifier.context("the verification cannot run, so nothing was written")?;
        let mut reservation = planned.rounds.reserve()?;
        let calibrators =
            tuner.as_ref().map(|tuner| tuner.calibrators(&planned.outputs, &planned.plans)).transpose()?;
        let calibrators = calibrators.unwrap_or_default();

        let start = Instant::now();
        if let Some(tuner) = tuner.as_ref().filter(|_| self.has_aim()) {
            planned.plans = tuner.survey(calibrators.first(), &mut planned.outputs, &planned.sharding)?;
            planned.rounds = Rounds::of(self, &planned.plans)?;
            // Other types may need another number of shards.
            drop(reservation);
            reservation = planned.rounds.reserve()?;
        }

        let old_shards = self.old_shards(&planned);
        let mut report = self.announce(&source, &planned, watch);
        if calibrators.is_empty() {
            planned.rounds.write(&*source.tensors, device, watch)?;
        } else {
            write_calibrated(calibrators, &planned.plans, device, watch)?;
        }
        drop(reservation);
        old_shards.iter().for_each(|old| watch.clear_old_shards(old, false));
        report.seconds = Some(start.elapsed().as_secs_f64());

        report.verify = verifier.map(|verifier| verify(verifier, &planned.plans, watch)).transpose()?;
        Ok(report)
    }

    fn check_options(&self, watch: &Watch) -> Result<()> {
        let has_one_aim = self.target.is_some() || self.memory_target.is_some();
        ensure!(self.outputs.len() == 1 || (self.outputs.len() > 1 && !has_one_aim), Refusal::OutputCount);
        ensure!(!(self.goes_by_shard() && self.is_tuned()), Refusal::CalibrationByShards);
        ensure!(self.only_shard.is_none() || self.verification.is_none(), Refusal::VerificationOfShard);
        let is_big_endian = self.outputs.iter().any(|output| output.recipe.big_endian);
        ensure!(!is_big_endian || self.verification.is_none(), Refusal::VerificationOfBigEndian);

        let calibrated_on = self.calibration.as_ref().and_then(|options| options.text.as_deref());
        let scored_on = self.verification.as_ref().and_then(|options| options.text.file.as_deref());
        watch.protect(calibrated_on.into_iter().chain(scored_on));
        if calibrated_on.zip(scored_on).is_some_and(|(a, b)| same_file::is_same_file(a, b).unwrap_or(false)) {
            watch.note(Note::ScoresCalibrationText);
        }

        // A bad place should not cost a download.
        if is_remote(&self.source) && !self.dry_run {
            let check = if self.may_write_shards() { check_output_folder } else { check_output };
            self.outputs.iter().try_for_each(|output| check(&output.path))?;
        }
        Ok(())
    }

    fn open(&self, watch: &Watch) -> Result<(Source, Sharding)> {
        if self.projector {
            return Ok((self.open_projector(watch)?, Sharding::default()));
        }
        let reach = match self.only_shard {
            _ if self.runs_model() => Reach::Whole,
            _ if self.dry_run => Reach::Headers,
            Some(_) => Reach::Parts,
            None => Reach::Whole,
        };
        let repository = watch.locate(&self.source, reach)?;
        let source = watch.open_in(&self.source, &repository, &self.checkpoint)?;
        source.check_adapter_job(self.runs_model(), self.may_write_shards())?;
        ensure!(!self.keep_split || source.origin.is_none(), Refusal::CheckpointHasNoShards);
        Ok((source, if self.keep_split { mirror(&repository, watch)? } else { self.sharding.clone() }))
    }

    fn plan<'a>(&self, source: &'a Source, sharding: Sharding, tuner: Option<&Tuner>) -> Result<Planned<'a>> {
        let mut outputs = self.outputs.clone();
        let mut plans = Vec::new();
        for output in &mut outputs {
            // A checkpoint's blocks are its trained weights, so there is no better original to start from.
            output.recipe.keep_mxfp4 |= source.origin.is_some() && !output.recipe.allow_requantize;
            output.recipe.keep_blocks |= source.origin.is_some() && !output.recipe.allow_requantize;
            if let Some(origin) = source.origin.as_ref().filter(|_| self.fp8_as_q8) {
                output.recipe.fp8_as_q8.extend(origin.fp8_tensors.iter().cloned());
            }
            output.recipe.calibration = None;
            source.extend_to_factors(&mut output.recipe)?;
            if let Some(tuner) = tuner {
                tuner.outline(output, &sharding)?;
            }
            plans.push(Plan::new(&*source.tensors, &output.recipe, &output.path, &sharding)?);
        }
        Ok(Planned { rounds: Rounds::of(self, &plans)?, outputs, sharding, plans })
    }

    /// The rest of a dry run.
    fn rehearse<'a>(
        &self,
        source: &Source,
        mut planned: Planned<'a>,
        tuner: Option<&Tuner<'a>>,
        watch: &Watch,
    ) -> Result<Conversion> {
        if let Some(tuner) = tuner.filter(|_| self.has_aim()) {
            planned.plans = tuner.survey(None, &mut planned.outputs, &planned.sharding)?;
            planned.rounds = Rounds::of(self, &planned.plans)?;
        }
        let mut report = self.announce(source, &planned, watch);
        for error in planned.plans.iter().filter_map(|plan| plan.check_imatrix().err()) {
            watch.note(Note::Output(error.to_string()));
        }
        // The plan is still worth having where it cannot be written.
        report.obstacle = planned.rounds.check_destinations().err().map(|error| error.to_string());
        if report.obstacle.is_none() {
            self.old_shards(&planned).iter().for_each(|old| watch.clear_old_shards(old, true));
        }
        Ok(report)
    }

    fn verifier(
        &self,
        source: &Source,
        planned: &Planned,
        device: &Device,
        watch: &Watch,
    ) -> Result<Option<Verifier<'_>>> {
        let Some(options) = &self.verification else { return Ok(None) };
        // All outputs will be open beside their source.
        let shards: usize = planned.plans.iter().map(|plan| plan.layout().files().len()).sum();
        let needed = (source.tensors.files().len() + shards + OTHER_HANDLES) as u64;
        let limit = open_file_limit().unwrap_or(u64::MAX);
        ensure!(needed <= limit, Refusal::TooManyFiles { needed, limit });

        let mut verifier = Verifier::new(options, source.clone(), device, watch)?;
        planned.outputs.iter().for_each(|output| verifier.accept_recipe(&output.recipe));
        Ok(Some(verifier))
    }

    /// What earlier runs left under the name of each output.
    fn old_shards(&self, planned: &Planned) -> Vec<OldShards> {
        let may_remove = self.may_write_shards() && self.only_shard.is_none();
        planned.plans.iter().map(|plan| OldShards::find(&plan.layout().files()[0].path, may_remove)).collect()
    }

    /// Tells the observer what will be written, and gives the same as a report.
    fn announce(&self, source: &Source, planned: &Planned, watch: &Watch) -> Conversion {
        let mut outputs = Vec::new();
        for (output, plan) in planned.outputs.iter().zip(&planned.plans) {
            let mut converted = ConvertedOutput::new(&*source.tensors, &output.recipe, plan, self.dry_run);
            converted.narrow(&planned.rounds);
            outputs.push(converted);
        }
        let report = Conversion { source: source.name.clone(), outputs, seconds: None, verify: None, obstacle: None };
        report.announce(watch);
        let from = Totals::of(source.tensors.tensors());
        watch.note(Note::Planned { from, to: Totals::of(planned.plans[0].layout().tensors()) });
        report
    }
}

/// The sharding of the GGUF model in `repository`. As in llama-quantize, one file gives a set of one shard.
fn mirror(repository: &Repository, watch: &Watch) -> Result<Sharding> {
    let mut cuts = Vec::new();
    let mut end = 0;
    for shard in watch.headers_in(repository)?.set.iter().flat_map(|set| set.shards()) {
        cuts.push(end);
        end += shard.header.tensors.len();
    }
    Ok(Sharding { cuts: cuts.split_off(1), always: true, ..Sharding::default() })
}

fn verify(verifier: Verifier, plans: &[Plan], watch: &Watch) -> Result<Verification> {
    let written = plans.iter().map(|plan| watch.open(&plan.layout().files()[0].path)).collect::<Result<Vec<_>>>()?;
    let names = written.iter().map(|model| model.name.as_str()).collect::<Vec<_>>().join(", ");
    let verb = if written.len() == 1 { "was" } else { "were" };
    verifier.run(&written, true, watch).with_context(|| format!("{names} {verb} written, but not verified"))
}
