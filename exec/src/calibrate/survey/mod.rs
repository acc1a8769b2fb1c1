//! Measuring what each type would cost each matrix.
//!
//! An error e in row r of a matrix adds about ½ G · e H eᵀ to the divergence, where H holds the second moments of the
//! inputs and G is the mean squared gradient at that row's output. A backward pass gives G for every row of the model.
//! A forward pass then gives H, and rounds some rows, drawn in proportion to G, to every type.

mod sensitivity;

use std::path::Path;

use ggufkit_gguf::TensorType;
use ggufkit_quant::internal::{LEAST_SAMPLES, Rounder, candidate_types, has_choice};
use ggufkit_quant::{Costs, Imatrix};
use rayon::prelude::*;

use self::sensitivity::Sensitivity;
use super::Progress;
use super::course::within;
use super::lineup::Lineup;
use super::memory::{Demand, Reservation};
use super::moments::total_weight;
use super::stream::Stream;
use super::tap::{Original, Tap};
use super::text::chunks;
use crate::error::Result;
use crate::eval::{Corpus, add_sums};
use crate::model::Model;
use crate::program::start::{LookupKind, Start};
use crate::program::tensors::{Matrix, codec};
use crate::program::{Goal, Purpose};
use crate::schedule::Room;

/// The most chunks that are used, on the CPU and on a GPU.
const CHUNKS: [usize; 2] = [16, 64];
/// Rows of a tensor, and the least of each expert, that are rounded to every type.
const SAMPLED_ROWS: (usize, usize) = (64, 8);
/// The share of the time that the backward pass takes.
const BACKWARD_SHARE: f64 = 0.5;

/// What each type would cost each matrix of `model`, for [`Target::choose`](ggufkit_quant::Target::choose), and an importance matrix.
///
/// With `feedback` the costs are those of a calibration; without, those of rounding with that matrix. Activations for
/// which there is no memory go to a file in the system's temporary folder.
pub fn survey(model: &Model, corpus: &Corpus, feedback: bool, progress: Progress) -> Result<(Costs, Imatrix)> {
    survey_within(model, corpus, feedback, (Room::of(model.device()).host, &std::env::temp_dir()), progress)
}

/// The same, in `room` bytes of memory and with that file in `folder`.
pub(super) fn survey_within(
    model: &Model,
    corpus: &Corpus,
    feedback: bool,
    (room, folder): (u64, &Path),
    progress: Progress,
) -> Result<(Costs, Imatrix)> {
    let source = model.source();
    let backward = reserve(model, corpus, Purpose::Backward(Goal::Squares), room)?;
    let forward = reserve(model, corpus, Purpose::Forward, room)?;
    let sequences = sequences(model, corpus);
    model.device().install(|| {
        let lineup = Lineup::open(source, &[], &backward, folder)?;
        let sensitivity = Sensitivity::measure(lineup, &sequences, &within(progress, 0.0, BACKWARD_SHARE))?;
        let mut imatrix = Imatrix::new(corpus.context() as u32);
        imatrix.chunk_count = sequences.len() as u32;
        let lineup = Lineup::open(source, &[], &forward, folder)?;
        let tokens = sequences.concat();
        let mut survey = Survey { lineup, sensitivity, tokens, feedback, imatrix, costs: Costs::new() };
        survey.examine_tables()?;
        survey.examine_matrices(&sequences, &within(progress, BACKWARD_SHARE, 1.0))?;
        Ok((survey.costs, survey.imatrix))
    })
}

/// Up to `count` of `0..all`, evenly spaced.
fn spread(count: usize, all: usize) -> impl Iterator<Item = usize> {
    (0..count.min(all)).map(move |index| (2 * index + 1) * all / (2 * count.min(all)))
}

/// `count` numbers of `weights`, evenly spaced along their running sum. A heavy one may come more than once.
fn spread_by(count: usize, weights: &[f64]) -> Vec<usize> {
    let step = weights.iter().sum::<f64>() / count as f64;
    let mut drawn = Vec::new();
    let mut sum = 0.0;
    for (index, weight) in weights.iter().enumerate() {
        sum += weight;
        while drawn.len() < count && (drawn.len() as f64 + 0.5) * step <= sum {
            drawn.push(index);
        }
    }
    drawn
}

fn sequences(model: &Model, corpus: &Corpus) -> Vec<Vec<u32>> {
    let all = chunks(corpus);
    spread(CHUNKS[usize::from(!model.device().gpus.is_empty())], all.len()).map(|index| all[index].clone()).collect()
}

/// The memory of each pass of a survey in `room` bytes.
pub(super) fn reservations(model: &Model, corpus: &Corpus, room: u64) -> [Result<Reservation>; 2] {
    [Purpose::Backward(Goal::Squares), Purpose::Forward].map(|purpose| reserve(model, corpus, purpose, room))
}

fn reserve(model: &Model, corpus: &Corpus, purpose: Purpose, room: u64) -> Result<Reservation> {
    let tensors = model.source().tensors();
    let rows: u64 = tensors.iter().map(|tensor| tensor.elements() / tensor.row_len().max(1)).sum();
    let demand = Demand {
        altered: &[],
        purpose,
        wanted: &|tensor| has_choice(&tensors[tensor]),
        sequences: sequences(model, corpus).len(),
        context: corpus.context(),
        further: &|_| rows as usize * size_of::<f64>(),
    };
    demand.reserve(model, room)
}

struct Survey<'s> {
    lineup: Lineup<'s>,
    sensitivity: Sensitivity,
    /// Those of the text.
    tokens: Vec<u32>,
    feedback: bool,
    imatrix: Imatrix,
    costs: Costs,
}

impl Survey<'_> {
    /// Adds to the costs of `tensor` those of its `rows`, times `gain` and averaged.
    fn add(&mut self, tensor: usize, rows: &[usize], rounder: &Rounder, gain: f64) -> Result<()> {
        let lineup = &self.lineup;
        let info = &lineup.source.tensors()[tensor];
        let count = (info.elements() / info.row_len()) as usize;
        let sample = rows.iter().map(|&row| lineup.read(tensor, row, count)).collect::<Result<Vec<_>>>()?.concat();
        let matrix = lineup.matrix(tensor, &sample);
        let blank = || candidate_types(info).into_iter().map(|ty| (ty, 0.0)).collect();
        let costs = self.costs.entry(info.name().into()).or_insert_with(blank);
        let share = 0.5 * gain / (rows.len() * self.tokens.len()) as f64;
        let device = lineup.accumulator.device;
        let add_cost = |(ty, total): &mut (TensorType, f64)| {
            let mut out = vec![0; ty.bytes_for(matrix.rows() * matrix.columns())];
            let cost = rounder.round(device.isa, matrix, codec(*ty), &mut out);
            cost.map(|cost| *total += share * cost).map_err(|error| (error, *ty))
        };
        let added = costs.par_iter_mut().filter(|(ty, _)| *ty != info.ty()).try_for_each(add_cost);
        device.check_cancelled()?;
        added.map_err(|(error, ty)| lineup.explain_sampled(error, tensor, ty, rows))
    }

    /// The tables whose rows start the residual stream, as far as the text looks them up.
    fn examine_tables(&mut self) -> Result<()> {
        let schedule = self.lineup.original.shared_schedule();
        let Start { embedding, scale, streams, lookups, norm_epsilon, .. } = &schedule.program.start;
        let rows: Vec<_> =
            spread(4 * SAMPLED_ROWS.0, self.tokens.len()).map(|index| self.tokens[index] as usize).collect();
        let norm =
            norm_epsilon.map_or(Ok(1.0), |epsilon| self.mean_square(embedding, &rows).map(|mean| mean + epsilon))?;
        let mut tables = vec![(embedding, 0..streams * embedding.columns, scale * scale / norm)];
        for lookup in lookups {
            if let LookupKind::Scaled(scale) = lookup.kind {
                tables.push((&lookup.table, lookup.start..lookup.start + lookup.table.columns, scale * scale));
            }
        }
        for (table, span, squared_scale) in tables {
            if has_choice(&self.lineup.source.tensors()[table.tensor]) {
                let gain =
                    f64::from(squared_scale) * self.sensitivity.start[span].iter().sum::<f64>() / table.columns as f64;
                let rounder = Rounder::weighted(vec![1.0; table.columns], &self.lineup.accumulator.device.cancel);
                self.add(table.tensor, &rows, &rounder, gain)?;
            }
        }
        Ok(())
    }

    fn mean_square(&self, table: &Matrix, rows: &[usize]) -> Result<f32> {
        let mut values = vec![0.0; table.columns];
        let mut sum = 0.0;
        for &row in rows {
            codec(table.ty).decode(
                self.lineup.accumulator.device.isa,
                &self.lineup.read(table.tensor, row, table.rows)?,
                &mut values,
            );
            sum += values.iter().map(|value| value * value).sum::<f32>();
        }
        Ok(sum / (rows.len() * table.columns) as f32)
    }

    fn examine_matrices(&mut self, sequences: &[Vec<u32>], progress: Progress) -> Result<()> {
        let tensors = self.lineup.source.tensors();
        let taps = Tap::by_stage(self.lineup.original.program(), |tensor| has_choice(&tensors[tensor]));
        let mut stream = Stream::embed(&mut self.lineup.original, &self.lineup.accumulator.shelf, sequences)?;
        let mut known: Vec<_> =
            self.sensitivity.rows.values().map(|rows| rows.iter().sum::<f64>() / rows.len() as f64).collect();
        known.sort_by(f64::total_cmp);
        let typical = known.get(known.len() / 2).copied().unwrap_or(1.0);
        for (stage, of_stage) in taps.iter().enumerate() {
            for tap in of_stage {
                stream.advance(&mut self.lineup.original, stage, tap.step)?;
                self.examine(tap, &stream, typical)?;
            }
            stream.finish(&mut self.lineup.original, stage)?;
            progress((stage + 1) as f64 / taps.len() as f64);
        }
        Ok(())
    }

    /// Rows that only a choice depends on have no gradient, and are taken to have the `typical` one.
    fn examine(&mut self, tap: &Tap, stream: &Stream, typical: f64) -> Result<()> {
        let columns = tap.op.columns;
        let mut sums = Vec::new();
        let mut counts = Vec::new();
        for (expert, samples) in tap.samples(stream, Original::Nothing, None)?.iter().enumerate() {
            let accumulator = &self.lineup.accumulator;
            let rounder = match self.feedback {
                true => accumulator.fitting(samples, columns, Original::Nothing, None)?.rounder,
                false => Rounder::weighted(accumulator.squares(samples, columns)?, &accumulator.device.cancel),
            };
            sums.extend(if samples.len() < LEAST_SAMPLES {
                accumulator.squares(samples, columns)?
            } else {
                rounder.squares().into()
            });
            counts.push(samples.len() as u64);
            for &tensor in &tap.op.tensors {
                let len = self.lineup.source.tensors()[tensor].elements() as usize / (columns * tap.op.experts);
                let first = expert * len;
                let known = self.sensitivity.rows.get(&tensor);
                let squares = known.map_or(vec![typical; len], |rows| rows[first..first + len].into());
                let drawn = spread_by((SAMPLED_ROWS.0 / tap.op.experts).max(SAMPLED_ROWS.1), &squares);
                let rows: Vec<_> = drawn.into_iter().map(|row| first + row).collect();
                let gain = squares.iter().sum::<f64>() / total_weight(samples).max(f64::MIN_POSITIVE);
                self.add(tensor, &rows, &rounder, if samples.is_empty() { 0.0 } else { gain })?;
            }
        }
        add_sums(&mut self.imatrix, self.lineup.source, &tap.op.tensors, &sums, &counts)
    }
}
