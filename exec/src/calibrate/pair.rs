//! A model beside an altered copy of itself, each able to stop within a layer.

use ggufkit_gguf::{Error as SourceError, TensorSource, TensorType};
use ggufkit_quant::Matrix;
use ggufkit_quant::feedback::{Rounder, explain};

use super::moments::{DEPTH, Summer};
use super::overlay::Calibrated;
use super::stream::Stream;
use super::tap::Tap;
use crate::error::{Error, Result};
use crate::forward::op::Slot;
use crate::forward::tensors::codec;
use crate::forward::{Batch, Taps};
use crate::model::Model;
use crate::runner::Runner;
use crate::schedule::{Job, Room};

/// Rows that a thread holds while it rounds, counted in every form that they take.
const ROWS_IN_HAND: usize = 1024;

pub(super) struct Pair<'a> {
    pub source: &'a dyn TensorSource,
    pub original: Runner<'a>,
    pub altered: Runner<'a>,
    pub summer: Summer<'a>,
    /// The host's memory, and what the runners take of it.
    room: u64,
    planned: u64,
}

impl<'a> Pair<'a> {
    pub fn open(model: &'a Model<'a>, altered: &'a Calibrated<'a>, context: usize) -> Result<Self> {
        let (device, taps) = (model.device(), Taps { layers: true, head: true, pauses: true });
        let (room, job) =
            (Room::of(device), Job { context, batch: device.batch, chunks: Some(1), taps, spare_per_logit: 0 });
        let mut runners = Runner::open(&[model, &Model::load(altered, device)?], &job)?;
        let plans = || runners.iter().map(|runner| &runner.schedule().plan);
        let on_gpu = |index: usize| plans().map(|plan| plan.gpus[index].total()).sum::<u64>();
        let gpu = (0..device.gpus.len()).find(|&index| on_gpu(index) > 0);
        let gpu =
            gpu.map(|index| (&device.gpus[index], room.traits[index], room.gpus[index].saturating_sub(on_gpu(index))));
        let (summer, planned) =
            (Summer { isa: device.isa, gpu, note: device.note }, plans().map(|plan| plan.host.total()).sum());
        let (altered, original) = (runners.remove(1), runners.remove(0));
        Ok(Self { source: model.source(), original, altered, summer, room: room.host, planned })
    }

    /// Checks that at each of `taps` there is memory for `chunks` sequences of both models, the
    /// statistics and the tensors, beside `more` bytes.
    pub fn check_memory<'t>(&self, taps: impl Iterator<Item = &'t Tap>, chunks: usize, more: usize) -> Result<()> {
        let program = self.original.program();
        let at = |tap: &Tap| {
            let (columns, width) = (tap.op.columns, program.embedding.columns);
            let streams = chunks * program.extent.context * (tap.held + tap.adds.map_or(tap.held, |rows| width + rows));
            let statistics = (2 * columns + tap.adds.unwrap_or(columns) + 2 * DEPTH) * columns;
            let in_hand = rayon::current_num_threads() * ROWS_IN_HAND * columns;
            let tensors = tap.op.tensors.iter().map(|&tensor| self.source.tensors()[tensor].byte_len());
            4 * (streams + statistics + in_hand) as u64 + 2 * tensors.sum::<u64>()
        };
        let needed = self.planned + taps.map(at).max().unwrap_or(0) + more as u64;
        if needed > self.room {
            return Err(Error::CalibrationMemory { path: self.source.path().into(), needed, available: self.room });
        }
        Ok(())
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
        let cost = rounder.round(self.summer.isa, matrix, codec(ty), &mut out);
        Ok((
            out,
            cost.map_err(|error| {
                SourceError::model(self.source.path(), explain(error, info, ty, (expert * len) as u64))
            })?,
        ))
    }

    /// The mean KL divergence of each of `streams`, under the altered head, from `reference` under the original's.
    pub fn divergences(&mut self, reference: &Stream, streams: &[&Stream]) -> Result<Vec<f64>> {
        let (program, rows) = (self.original.program(), self.original.schedule().settings.logit_rows);
        let (stage, width, mut sums, mut count) =
            (program.head(), program.embedding.columns, vec![0.0; streams.len()], 0);
        for (index, piece) in reference.pieces.iter().enumerate() {
            // The first tokens have too little context to be typical.
            let skipped = if piece.batch.position == 0 { piece.batch.tokens / 8 } else { 0 };
            for first in (skipped..piece.batch.tokens).step_by(rows) {
                let tokens = rows.min(piece.batch.tokens - first);
                let run_head = |runner: &mut Runner, stream: &Stream| {
                    let hidden = &stream.pieces[index].slots[&Slot::Hidden][first * width..][..tokens * width];
                    runner.put(Slot::Hidden, hidden, stage, 0)?;
                    runner.run(Batch { stage, tokens, ..Batch::default() }, &mut Vec::new())
                };
                run_head(&mut self.original, reference)?;
                self.original.wait()?;
                for (stream, sum) in streams.iter().zip(&mut sums) {
                    run_head(&mut self.altered, stream)?;
                    let scored = self.altered.score(&vec![0; tokens], Some(&mut self.original))?;
                    *sum += scored.iter().map(|observed| observed.divergence).sum::<f64>();
                }
                count += tokens;
            }
        }
        Ok(sums.into_iter().map(|sum| sum / count as f64).collect())
    }
}
