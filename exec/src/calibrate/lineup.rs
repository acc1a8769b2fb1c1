//! A model beside altered copies of itself, each able to stop within a layer.

use ggufkit_gguf::{Error as SourceError, TensorSource, TensorType};
use ggufkit_quant::Matrix;
use ggufkit_quant::internal::{Rounder, explain};

use super::memory::request;
use super::moments::Accumulator;
use super::overlay::Calibrated;
use super::stream::Stream;
use crate::device::Device;
use crate::embedder::cosine;
use crate::error::Result;
use crate::model::Model;
use crate::program::Batch;
use crate::program::tensors::codec;
use crate::runner::Runner;
use crate::schedule::Room;

pub(super) struct Lineup<'a> {
    pub source: &'a dyn TensorSource,
    pub original: Runner<'a>,
    pub altered: Vec<Runner<'a>>,
    pub accumulator: Accumulator<'a>,
}

impl<'a> Lineup<'a> {
    /// Loads all models on `device`, which comes from [`Demand::reserve`](super::memory::Demand::reserve).
    pub fn open(
        source: &'a dyn TensorSource,
        altered: &[&'a Calibrated<'a>],
        device: &'a Device,
        context: usize,
    ) -> Result<Self> {
        let room = Room::of(device);
        let mut models = vec![Model::load(source, device)?];
        for &copy in altered {
            models.push(Model::load(copy, device)?);
        }
        let mut runners = Runner::open(&Vec::from_iter(&models), &request(device, context))?;
        let on_gpu =
            |index: usize| runners.iter().map(|runner| runner.schedule().plan.gpus[index].total()).sum::<u64>();
        let gpu = (0..device.gpus.len()).find(|&index| on_gpu(index) > 0);
        let gpu =
            gpu.map(|index| (&device.gpus[index], room.traits[index], room.gpus[index].saturating_sub(on_gpu(index))));
        let accumulator = Accumulator { device, gpu };
        let original = runners.remove(0);
        Ok(Self { source, original, altered: runners, accumulator })
    }

    /// The bytes of one of the `experts` of `tensor`. They are read, since a mapping would stay resident.
    pub fn read(&self, tensor: usize, expert: usize, experts: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.source.tensors()[tensor].byte_len() as usize / experts];
        self.source.read(tensor, (expert * bytes.len()) as u64, &mut bytes)?;
        Ok(bytes)
    }

    /// Rounds `rows`, which are an expert of `tensor` or part of one, to `ty`. Gives the bytes and their cost.
    pub fn round(
        &self,
        rounder: &Rounder,
        tensor: usize,
        expert: usize,
        rows: &[u8],
        ty: TensorType,
    ) -> Result<(Vec<u8>, f64)> {
        let info = &self.source.tensors()[tensor];
        let matrix =
            Matrix::new(info.ty(), info.row_len() as usize, rows).expect("these are whole rows of a model that runs");
        let len = matrix.rows() * matrix.columns();
        let mut out = vec![0; ty.bytes_for(len)];
        let cost = rounder.round(self.accumulator.device.isa, matrix, codec(ty), &mut out);
        self.accumulator.device.check_cancelled()?;
        let first = (expert * len) as u64;
        let cost = cost.map_err(|error| SourceError::model(self.source.path(), explain(error, info, ty, first)))?;
        Ok((out, cost))
    }

    /// The mean KL divergence of each of `streams`, under the first copy's head, from `reference` under the original's.
    /// For an encoder, it is the mean cosine distance between their tokens' vectors.
    pub fn divergences(&mut self, reference: &Stream, streams: &[&Stream]) -> Result<Vec<f64>> {
        let program = self.original.program();
        let rows = self.original.schedule().choices.logit_rows;
        let stage = program.head();
        let width = program.residual.width;
        if program.stages[stage].steps.is_empty() {
            return Ok(streams.iter().map(|stream| mean_cosine_distance(reference, stream, width)).collect());
        }
        let mut sums = vec![0.0; streams.len()];
        let mut count = 0;
        for (index, paused) in reference.batches.iter().enumerate() {
            // The first tokens have too little context to be typical.
            let skipped = if paused.batch.position == 0 { paused.batch.tokens / 8 } else { 0 };
            for first in (skipped..paused.batch.tokens).step_by(rows) {
                let tokens = rows.min(paused.batch.tokens - first);
                let run_head = |runner: &mut Runner, stream: &Stream| {
                    let residual = &stream.batches[index].residual[first * width..][..tokens * width];
                    runner.put(runner.program().residual, residual, stage, 0)?;
                    runner.run(Batch { stage, tokens, ..Batch::default() }, &mut Vec::new())
                };
                run_head(&mut self.original, reference)?;
                self.original.wait()?;
                for (stream, sum) in streams.iter().zip(&mut sums) {
                    run_head(&mut self.altered[0], stream)?;
                    let scored = self.altered[0].score(&vec![0; tokens], Some(&mut self.original))?;
                    *sum += scored.iter().map(|observed| observed.divergence).sum::<f64>();
                }
                count += tokens;
            }
        }
        Ok(sums.into_iter().map(|sum| sum / count as f64).collect())
    }
}

fn mean_cosine_distance(first: &Stream, second: &Stream, width: usize) -> f64 {
    let [first, second] = [first, second].map(|stream| stream.residuals().flat_map(|batch| batch.chunks(width)));
    let distances: Vec<_> = first.zip(second).map(|(first, second)| 1.0 - cosine(first, second)).collect();
    distances.iter().sum::<f64>() / distances.len() as f64
}
