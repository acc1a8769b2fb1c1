//! The last pass of a high effort: moving the scales of rounded blocks toward the original's predictions.
//!
//! Codes stay as they are. Each block gets a factor, which Adam fits to the KL divergence from the original.

use std::collections::BTreeMap;
use std::ops::Range;

use ggufkit_gguf::{TensorInfo, TensorSource};
use ggufkit_quant::internal::can_rescale;
use rayon::prelude::*;

use super::Progress;
use super::backward::{Found, ascend, descend};
use super::lineup::Lineup;
use super::memory::Reservation;
use super::rung::Rung;
use super::text::Text;
use crate::backend::shelf::{Held, Shelf};
use crate::error::Result;
use crate::program::{Batch, Reversal, Summed};
use crate::runner::Runner;

/// The piece with the factors of every tensor in turn. It is empty if they were no gain.
const NAME: &str = "factors";
/// Each step loads the whole model again, so one with more weights than this takes the smaller number.
const STEPS: [usize; 2] = [16, 8];
const MANY_WEIGHTS: u64 = 1 << 30;
/// The most sequences of one step, on the CPU and on a GPU.
const SEQUENCES: [usize; 2] = [1, 16];
/// How far the logarithm of a factor moves in a first step of so many tokens. It then falls evenly to zero. With fewer
/// tokens more of a gradient is chance, so the rate goes with the root of their number.
const RATE: (f32, f32) = (1e-3, 4096.0);
/// What Adam keeps in each step of its means of the gradient, and of its square.
const MEMORY: (f32, f32) = (0.8, 0.99);

/// The state of one tensor's blocks.
struct Blocks {
    factors: Held,
    /// Adam's two means, in pairs.
    means: Held,
}

struct Distillation<'d> {
    rung: &'d Rung<'d>,
    /// It has no memory, so that the states of all tensors need not fit there.
    shelf: Shelf,
    tensors: BTreeMap<usize, Blocks>,
}

/// Gives the result of `rung` the factors that it gains from on held-out text, if there are any.
pub(super) fn run(
    source: &dyn TensorSource,
    reservation: &Reservation,
    text: &Text,
    rung: &Rung,
    progress: Progress,
) -> Result<()> {
    let infos = rung.draft.tensors();
    let blocks = |tensor: usize| (tensor, infos[tensor].elements() as usize / infos[tensor].ty().block_len());
    let has_scales = |&tensor: &usize| rung.draft.is_replaced(tensor) && can_rescale(infos[tensor].ty());
    let counts: Vec<_> = (0..infos.len()).filter(has_scales).map(blocks).collect();
    let shelf = Shelf::new(reservation.device.isa, 0, rung.store.folder());
    let piece = match rung.store.find(&rung.key, NAME) {
        Some(piece) => piece,
        None => {
            let mut distillation = Distillation::new(rung, &shelf, &counts)?;
            let mut lineup = Lineup::open(source, &[rung.draft], reservation, rung.store.folder())?;
            let gains = distillation.fit(&mut lineup, text, progress)?;
            let mut piece = rung.store.begin(&rung.key, NAME)?;
            for blocks in distillation.tensors.values().filter(|_| gains) {
                piece.write(bytemuck::cast_slice(&blocks.factors.on_host()?))?;
            }
            piece.finish()?
        }
    };
    let mut offset = 0;
    for (tensor, count) in counts.into_iter().filter(|_| piece.len > 0) {
        let factors = shelf.keep(count, |out| Ok(piece.read(offset, bytemuck::cast_slice_mut(out))?))?;
        rung.result.rescale(tensor, Some(factors));
        offset += (count * size_of::<f32>()) as u64;
    }
    Ok(())
}

impl<'d> Distillation<'d> {
    /// For tensors with these counts of blocks.
    fn new(rung: &'d Rung, shelf: &Shelf, counts: &[(usize, usize)]) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for &(tensor, count) in counts {
            let factors = shelf.keep_copy(&vec![1.0; count])?;
            tensors.insert(tensor, Blocks { factors, means: shelf.keep_copy(&vec![0.0; 2 * count])? });
        }
        Ok(Self { rung, shelf: shelf.clone(), tensors })
    }

    /// Fits the factors, and tells whether the held-out text gains from them.
    fn fit(&mut self, lineup: &mut Lineup, text: &Text, progress: Progress) -> Result<bool> {
        let Lineup { original: teacher, altered, accumulator, .. } = lineup;
        let (student, shelf, device) = (&mut altered[0], &accumulator.shelf, accumulator.device);
        let last_states =
            |runner: &mut Runner, sequences| Ok::<_, crate::Error>(ascend(runner, shelf, sequences, true)?.remove(0));
        let reference = last_states(teacher, &text.held_out)?;
        let before = divergence(&last_states(student, &text.held_out)?, &reference, student, teacher)?;

        let weights: u64 = self.rung.draft.tensors().iter().map(TensorInfo::elements).sum();
        let steps = STEPS[usize::from(weights > MANY_WEIGHTS)];
        let each = (text.sequences.len() / steps).clamp(1, SEQUENCES[usize::from(!device.gpus.is_empty())]);
        let sequences = &text.sequences[..text.sequences.len().min(steps * each)];
        let first_rate = RATE.0 * ((each * sequences[0].len()) as f32 / RATE.1).sqrt();
        let taught = last_states(teacher, sequences)?;
        let steps = sequences.len().div_ceil(each);
        for (step, (sequences, taught)) in sequences.chunks(each).zip(taught.chunks(each)).enumerate() {
            let states = taught.iter().map(Held::on_host).collect::<Result<Vec<_>>>()?;
            let mut targets = |sequence: usize, tokens| {
                run_head(teacher, &states[sequence], tokens)?;
                teacher.keep_logits(shelf)
            };
            let rate = first_rate * (1.0 - step as f32 / steps as f32);
            descend(student, shelf, sequences, &mut targets, |reversal, found| {
                self.update(reversal, &found, step, rate)
            })?;
            progress((step + 1) as f64 / steps as f64);
        }

        let after = divergence(&last_states(student, &text.held_out)?, &reference, student, teacher)?;
        let verdict = if after < before { "kept" } else { "dropped" };
        device.note(&format!(
            "distilled scales are {verdict}: on held-out text, the divergence went from {before:.5} to {after:.5}"
        ));
        Ok(after < before)
    }

    /// Takes one `step` for the tensors of `reversal`. The rest of this backward pass does not read them.
    fn update(&mut self, reversal: &Reversal, found: &Found, step: usize, rate: f32) -> Result<()> {
        let [first_share, second_share] = [MEMORY.0, MEMORY.1].map(|kept| 1.0 - kept.powi(step as i32 + 1));
        // The pieces of a fused matrix are one tensor.
        for pieces in reversal.sums.chunk_by(|first, second| first.matrix.tensor == second.matrix.tensor) {
            let tensor = pieces[0].matrix.tensor;
            let Some(blocks) = self.tensors.get_mut(&tensor) else { continue };
            let mut factors = blocks.factors.on_host()?.into_owned();
            let mut means = blocks.means.on_host()?.into_owned();
            for Summed { sums, matrix, .. } in pieces {
                let per_row = matrix.columns / matrix.ty.block_len();
                for (expert, gradients) in found.sums[sums].on_host()?.chunks(matrix.rows * per_row).enumerate() {
                    let first = matrix.rows_of(expert).start * per_row;
                    let states = factors[first..].par_iter_mut().zip(&mut means.as_chunks_mut().0[first..]);
                    states.zip(gradients).with_min_len(1 << 14).for_each(|((factor, [mean, square]), gradient)| {
                        *mean = MEMORY.0 * *mean + (1.0 - MEMORY.0) * gradient;
                        *square = MEMORY.1 * *square + (1.0 - MEMORY.1) * gradient * gradient;
                        let size = (*square / second_share).sqrt();
                        if size.is_normal() {
                            *factor *= 1.0 - rate * *mean / first_share / size;
                        }
                    });
                }
            }
            *blocks = Blocks { factors: self.shelf.keep_copy(&factors)?, means: self.shelf.keep_copy(&means)? };
            self.rung.draft.rescale(tensor, Some(blocks.factors.clone()));
        }
        Ok(())
    }
}

/// Makes the logits of these `tokens` of a sequence, from its last `states`.
fn run_head(runner: &mut Runner, states: &[f32], tokens: Range<usize>) -> Result<()> {
    let (residual, stage) = (runner.program().residual, runner.program().head());
    runner.put_floats(residual, &states[residual.len(tokens.start)..residual.len(tokens.end)], stage)?;
    runner.run(Batch { stage, tokens: tokens.len(), ..Batch::default() }, &mut Vec::new())
}

/// The mean KL divergence of the student from the teacher, where they have these last states.
fn divergence(own: &[Held], reference: &[Held], student: &mut Runner, teacher: &mut Runner) -> Result<f64> {
    let (width, rows) = (student.program().residual.width, student.program().extent.logit_rows);
    let mut sum = 0.0;
    let mut count = 0;
    for (own, reference) in own.iter().zip(reference) {
        let (own, reference) = (own.on_host()?, reference.on_host()?);
        let len = own.len() / width;
        // The first tokens have too little context to be typical.
        for first in (len / 8..len).step_by(rows) {
            let tokens = first..len.min(first + rows);
            run_head(teacher, &reference, tokens.clone())?;
            teacher.wait()?;
            run_head(student, &own, tokens.clone())?;
            let scored = student.score(&vec![0; tokens.len()], Some(teacher))?;
            sum += scored.iter().map(|observed| observed.divergence).sum::<f64>();
            count += tokens.len();
        }
    }
    Ok(sum / count as f64)
}
