//! The matrices that share an input, and what each of them sees.

use ggufkit_gguf::TensorSource;
use rayon::prelude::*;

use super::stream::{PausedBatch, Stream};
use crate::error::Result;
use crate::program::op::{Op, Routes, Routing, Squares};
use crate::program::{Program, Step, needed};
use crate::runner::Runner;

/// The share of the hidden states' error so far that a matrix which adds to them tries to undo.
const RESIDUAL_SHARE: f32 = 0.5;

/// A place where a program is about to multiply.
pub(super) struct Tap {
    pub stage: usize,
    pub step: usize,
    pub op: Squares,
    /// The rows of the matrix, if it is alone and adds its product straight to the hidden states.
    pub adds: Option<usize>,
    /// The values that a stream holds there for each token.
    pub held: usize,
}

/// One input of a matrix in the model as rounded so far.
pub(super) struct Sample<'s> {
    pub input: &'s [f32],
    /// The input in the original model, or the wanted output or the shortfall, or `input` again if neither is known.
    pub original: &'s [f32],
    /// Multiplies both: the weight of an expert's output.
    pub factor: f32,
}

/// What the original model says of a tap's inputs.
#[derive(Clone, Copy)]
pub(super) enum Original<'s> {
    Nothing,
    Inputs(&'s Stream),
    /// For each batch.
    Outputs(&'s [Vec<f32>]),
    /// For each batch, what the original matrix lacks of the wanted outputs when it gets these inputs.
    Shortfalls(&'s [Vec<f32>]),
}

impl Tap {
    /// For each stage before the head, the taps that have any of the `wanted` tensors, each with just those.
    pub fn by_stage(program: &Program, wanted: impl Fn(usize) -> bool) -> Vec<Vec<Self>> {
        (0..program.head()).map(|stage| Self::list(program, stage, &wanted)).collect()
    }

    fn list(program: &Program, stage: usize, wanted: impl Fn(usize) -> bool) -> Vec<Self> {
        let steps = &program.stages[stage].steps;
        let tap = |(step, own): (usize, &Step)| {
            let Op::Squares(op) = &own.op else { return None };
            let op = Squares { tensors: op.tensors.iter().copied().filter(|&tensor| wanted(tensor)).collect(), ..*op };
            let adds = match steps.get(step + 1).map(|next| &next.op) {
                Some(Op::Project(next)) if next.finish.adds && next.finish.factor != 0.0 => {
                    Some(next.outputs[0]).filter(|(_, sum)| *sum == program.residual).map(|(matrix, _)| matrix)
                }
                _ => None,
            };
            let mut held = needed(&steps[step..]);
            held.insert(program.residual);
            let held = held.iter().map(|value| value.width).sum();
            let adds = adds.filter(|matrix| matrix.scale.is_none()).map(|matrix| matrix.rows);
            (!op.tensors.is_empty()).then_some(Self { stage, step, op, adds, held })
        };
        steps.iter().enumerate().filter_map(tap).collect()
    }

    /// Takes the `original` stream through a matrix that adds. Gives the products that would bring
    /// the hidden states of `rounded` back towards it.
    pub fn wanted_outputs(
        &self,
        source: &dyn TensorSource,
        runner: &mut Runner,
        original: &mut Stream,
        rounded: &Stream,
    ) -> Result<Vec<Vec<f32>>> {
        let step = &runner.program().stages[self.stage].steps[self.step + 1];
        let end = self.step + 2;
        let Op::Project(op) = &step.op else { unreachable!("the tap's matrix adds") };
        let constants = step.load_constants(source)?;
        let matrix = op.outputs[0].0;
        let factor = op.finish.factor;
        let bias =
            matrix.bias.map_or(vec![0.0; matrix.rows], |bias| bytemuck::cast_slice(&constants[step.span(bias)]).into());

        // The hidden states on the host must be those that the product is added to.
        let writes_residual = |step: &Step| step.op.writes(runner.program().residual);
        let settled = runner.program().stages[self.stage].steps[..self.step].iter().rposition(writes_residual);
        original.advance(runner, self.stage, settled.map_or(0, |step| step + 1))?;
        let mut wanted = Vec::new();
        for (paused, drifted) in original.batches.iter_mut().zip(rounded.residuals()) {
            let mut values = paused.residual.clone();
            paused.run(runner, self.stage, original.step..end)?;
            let others = paused.residual.par_chunks(matrix.rows).zip(drifted.par_chunks(matrix.rows));
            values.par_chunks_mut(matrix.rows).zip(others).with_min_len(64).for_each(|(values, (after, drifted))| {
                for (((value, after), drifted), bias) in values.iter_mut().zip(after).zip(drifted).zip(&bias) {
                    *value = (after - *value + RESIDUAL_SHARE * (*value - drifted)) / factor - bias;
                }
            });
            wanted.push(values);
        }
        original.step = end;
        Ok(wanted)
    }

    /// For a matrix that adds: what the original one leaves of the hidden states of `stream`, which stands at this tap,
    /// beside the share of them that is to be kept.
    pub fn gains(&self, original: &mut Runner, stream: &Stream) -> Result<Vec<Vec<f32>>> {
        let mut gains = Vec::new();
        for before in &stream.batches {
            let mut after = before.clone();
            after.run(original, self.stage, self.step + 1..self.step + 2)?;
            let kept = before.residual.iter().map(|value| (1.0 - RESIDUAL_SHARE) * value);
            after.residual.iter_mut().zip(kept).for_each(|(value, kept)| *value -= kept);
            gains.push(after.residual);
        }
        Ok(gains)
    }

    /// What the product of the original matrix would have to gain for `rounded` to have the `wanted` [gains](Self::gains).
    pub fn shortfalls(&self, original: &mut Runner, wanted: &[Vec<f32>], rounded: &Stream) -> Result<Vec<Vec<f32>>> {
        let Op::Project(op) = &original.program().stages[self.stage].steps[self.step + 1].op else {
            unreachable!("the tap's matrix adds")
        };
        let factor = op.finish.factor;
        let mut shortfalls = self.gains(original, rounded)?;
        for (batch, wanted) in shortfalls.iter_mut().zip(wanted) {
            batch.iter_mut().zip(wanted).for_each(|(value, wanted)| *value = (wanted - *value) / factor);
        }
        Ok(shortfalls)
    }

    /// The inputs of `expert` in `stream`, which stands at this tap.
    pub fn samples<'s>(&self, expert: usize, stream: &'s Stream, original: Original<'s>) -> Vec<Sample<'s>> {
        let mut samples = Vec::new();
        for (index, paused) in stream.batches.iter().enumerate() {
            let routes = self.routes(paused);
            for route in routes.to(expert) {
                let input = self.input(paused, route);
                let token = route / Routing::results(self.op.routing);
                let in_original = match original {
                    Original::Nothing => None,
                    Original::Inputs(other) => self.input_of_token(&other.batches[index], token, expert),
                    Original::Outputs(all) | Original::Shortfalls(all) => {
                        all[index].chunks_exact(all[index].len() / paused.batch.tokens).nth(token)
                    }
                };
                let factor = routes.weight(route);
                samples.push(Sample { input, original: in_original.unwrap_or(input), factor });
            }
        }
        samples
    }

    fn routes<'s>(&self, paused: &'s PausedBatch) -> Routes<'s> {
        let listed = Routing::list(self.op.routing).map(|routes| paused.floats(routes));
        Routes::new(self.op.routing, listed, paused.batch.tokens)
    }

    fn input<'s>(&self, paused: &'s PausedBatch, route: usize) -> &'s [f32] {
        let vector = route / self.op.routing.map_or(1, |routing| routing.sharing);
        &paused.floats(self.op.input)[vector * self.op.columns..][..self.op.columns]
    }

    /// What `expert` gets of `token`. `None` if each expert has its own input, and the token went to others.
    fn input_of_token<'s>(&self, paused: &'s PausedBatch, token: usize, expert: usize) -> Option<&'s [f32]> {
        let first_route = token * Routing::results(self.op.routing);
        let Some(routing) = self.op.routing.filter(|routing| routing.sharing < routing.used) else {
            return Some(self.input(paused, first_route));
        };
        let route =
            (first_route..first_route + routing.used).find(|&route| self.routes(paused).expert(route) == expert);
        Some(self.input(paused, route?))
    }
}
