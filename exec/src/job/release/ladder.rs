//! Writing quants in groups that share the original model's passes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use ggufkit_gguf::Writer;
use ggufkit_quant::{Costs, Imatrix, Plan, Precision};

use super::folder::Folder;
use super::outline::Outline;
use super::{Quant, Release, Rounding};
use crate::calibrate::{Calibrator, survey};
use crate::device::Device;
use crate::error::Error;
use crate::eval::{CollectOptions, collect};
use crate::job::Stage;
use crate::job::quantize::bytes_read;
use crate::job::source::{Cancellable, Source};
use crate::job::watch::Watch;
use crate::model::Model;

/// The source, ready to run, with what has been measured of it.
pub(super) struct Ladder<'a> {
    job: &'a Release,
    outline: &'a Outline,
    source: &'a Source,
    model: Model<'a>,
    device: &'a Device,
    watch: &'a Watch,
    imatrix: Option<Arc<Imatrix>>,
    /// One survey serves all sizes.
    costs: Option<Costs>,
}

fn calibration_folder(folder: &Folder, tag: &str) -> PathBuf {
    folder.work(tag).join("calibration")
}

impl<'a> Ladder<'a> {
    pub fn new(
        job: &'a Release,
        outline: &'a Outline,
        source: &'a Source,
        device: &'a Device,
        watch: &'a Watch,
    ) -> Result<Self> {
        let model = Model::load(&*source.tensors, &device.with_precision(Precision::Fast))?;
        Ok(Self { job, outline, source, model, device, watch, imatrix: None, costs: None })
    }

    /// The importance matrix of the calibration's text. It is collected once.
    pub fn imatrix(&mut self) -> Result<Arc<Imatrix>> {
        if let Some(imatrix) = &self.imatrix {
            return Ok(imatrix.clone());
        }
        let corpus = &self.outline.corpus;
        let context = corpus.context();
        let mut imatrix = Imatrix::new(context as u32);
        imatrix.datasets.push(self.outline.dataset.clone());
        let meter = self.watch.meter(Stage::Collecting, (corpus.chunk_count() * context) as u64);
        let options = CollectOptions { output: true, perplexity: false };
        collect(&self.model, corpus, options, &mut imatrix, |_, _| Ok(meter.try_add(context as u64)?))?;
        Ok(self.imatrix.insert(Arc::new(imatrix)).clone())
    }

    fn costs(&mut self, folder: &Folder, tag: &str) -> Result<&Costs> {
        let costs = match self.costs.take() {
            Some(costs) => costs,
            None => {
                let meter = self.watch.share_meter(Stage::MeasuringSensitivity);
                let progress = |share| meter.set_share(share);
                let corpus = &self.outline.corpus;
                if self.job.rounding == Rounding::Calibrated {
                    Calibrator::for_target(&self.model, corpus, &calibration_folder(folder, tag))?.survey(&progress)?
                } else {
                    survey(&self.model, corpus, false, &progress)?.0
                }
            }
        };
        Ok(self.costs.insert(costs))
    }

    /// The plan of `quant`, in its working folder.
    pub fn plan(&mut self, quant: &Quant, folder: &Folder) -> Result<Plan<'a>> {
        let source = &*self.source.tensors;
        let sharding = &self.job.sharding;
        let path = folder.work(quant.tag()).join(self.outline.names.quant(quant.tag()));
        let mut recipe = quant.recipe(self.source.origin.is_some());
        match self.job.rounding {
            _ if quant.is_of_floats() => {}
            Rounding::Calibrated => {
                recipe.calibration = Some(self.outline.calibration(self.device));
                recipe.effort = self.job.effort(self.device);
            }
            // The smallest types of a size need an importance matrix.
            Rounding::Plain if quant.target().is_none() => {}
            Rounding::Weighted | Rounding::Plain => recipe.imatrix = Some(self.imatrix()?),
        }
        if let Some(target) = quant.target() {
            recipe = target.choose(source, &recipe, self.costs(folder, quant.tag())?, &path, sharding)?;
        }
        let plan = Plan::new(source, &recipe, &path, sharding)?;
        plan.check_imatrix()?;
        Ok(plan)
    }

    /// How many of the first `plans` can be made together, in memory and in `room` bytes of disk. It is at least one.
    pub fn group_len(&self, plans: &[Plan], room: u64) -> Result<usize> {
        let is_calibrated = self.job.rounding == Rounding::Calibrated;
        // A calibration's folder is as large as its output.
        let copies = if is_calibrated { 2 } else { 1 };
        let fits_disk =
            |len: usize| plans[..len].iter().map(|it| copies * it.layout().total_bytes()).sum::<u64>() <= room;
        let mut len = (2..=plans.len()).take_while(|&len| fits_disk(len)).last().unwrap_or(1);
        if !is_calibrated {
            return Ok(len);
        }
        loop {
            match Calibrator::check_ladder(&self.model, &self.outline.corpus, &Vec::from_iter(&plans[..len])) {
                Err(Error::CalibrationMemory { .. } | Error::Budget { .. }) if len > 1 => len -= 1,
                checked => return Ok(checked.map(|()| len)?),
            }
        }
    }

    /// Writes `plans`, which have these `tags`. Their calibrations stay, for a run that is interrupted before it has
    /// recorded them, until they are [cleaned up](Calibrator::clean_up).
    pub fn write(&self, tags: &[&str], plans: &[Plan], folder: &Folder) -> Result<Vec<Calibrator<'_, 'a>>> {
        let Self { device, watch, .. } = self;
        if self.job.rounding != Rounding::Calibrated {
            let meter = watch.meter(Stage::Writing, bytes_read(&*self.source.tensors, plans));
            device.install(|| Plan::write_all(plans, device.isa(), &|bytes| meter.add(bytes)))?;
            return Ok(Vec::new());
        }

        let mut calibrators: Vec<Calibrator> = Vec::new();
        for tag in tags {
            let path = calibration_folder(folder, tag);
            calibrators.push(match calibrators.first() {
                Some(first) => first.beside(&path)?,
                None => Calibrator::new(&self.model, &self.outline.corpus, &path)?,
            });
        }
        let meter = watch.share_meter(Stage::Calibrating);
        let rungs: Vec<_> = calibrators.iter().zip(plans).collect();
        let rounded = Calibrator::calibrate_ladder(&rungs, &|share| meter.set_share(share))?;
        drop(meter);
        for (rounded, plan) in rounded.into_iter().zip(plans) {
            let rounded = Cancellable(Box::new(rounded), watch.cancel());
            let meter = watch.meter(Stage::Writing, bytes_read(&rounded, std::slice::from_ref(plan)));
            let writer = device.install(|| plan.stage_from(&rounded, device.isa(), &|bytes| meter.add(bytes)))?;
            Writer::finish_all(vec![writer])?;
        }
        Ok(calibrators)
    }
}
