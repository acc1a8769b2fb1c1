//! The matrices that share an input, and what each of them sees.

use std::borrow::Cow;

use ggufkit_gguf::TensorSource;

use super::stream::{PausedBatch, Stream};
use crate::backend::shelf::{Held, Row};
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
#[derive(Clone, Copy)]
pub(super) struct Sample<'s> {
    pub input: Row<'s>,
    /// The input in the original model, or the wanted output, or the shortfall.
    pub original: Row<'s>,
    /// False if the original says nothing of this input. `original` is then any row.
    pub is_paired: bool,
    /// Multiplies both: the weight of an expert's output, and that of the token.
    pub factor: f32,
}

/// What the original model says of a tap's inputs.
#[derive(Clone, Copy)]
pub(super) enum Original<'s> {
    Nothing,
    Inputs(&'s Stream),
    /// For each batch.
    Outputs(&'s [Held]),
    /// For each batch, what the original matrix lacks of the wanted outputs when it gets these inputs.
    Shortfalls(&'s [Held]),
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
                Some(Op::Project(next)) if next.finish.adds && next.finish.factor != 0.0 && next.routing.is_none() => {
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
    ) -> Result<Vec<Held>> {
        let step = &runner.program().stages[self.stage].steps[self.step + 1];
        let end = self.step + 2;
        let Op::Project(op) = &step.op else { unreachable!("the tap's matrix adds") };
        let constants = step.load_constants(source)?;
        let matrix = op.outputs[0].0;
        let factor = op.finish.factor;
        let shelf = &rounded.shelf;
        let bias =
            matrix.bias.map(|bias| shelf.keep_copy(bytemuck::cast_slice(&constants[step.span(bias)]))).transpose()?;

        // The hidden states that are kept must be those that the product is added to.
        let writes_residual = |step: &Step| step.op.writes(runner.program().residual);
        let settled = runner.program().stages[self.stage].steps[..self.step].iter().rposition(writes_residual);
        original.advance(runner, self.stage, settled.map_or(0, |step| step + 1))?;
        let mut wanted = Vec::new();
        for (paused, drifted) in original.batches.iter_mut().zip(rounded.residuals()) {
            let before = paused.residual.clone();
            paused.run(runner, shelf, self.stage, original.step..end)?;
            let terms = [(1.0, &paused.residual), (RESIDUAL_SHARE - 1.0, &before), (-RESIDUAL_SHARE, drifted)];
            let mut terms = Vec::from(terms.map(|(share, floats)| (share / factor, floats)));
            terms.extend(bias.as_ref().map(|bias| (-1.0, bias)));
            wanted.push(shelf.blend(&terms)?);
        }
        original.step = end;
        runner.wait().map(|()| wanted)
    }

    /// For a matrix that adds: what the original one leaves of the hidden states of `stream`, which stands at this tap,
    /// beside the share of them that is to be kept.
    pub fn gains(&self, original: &mut Runner, stream: &Stream) -> Result<Vec<Held>> {
        let mut gains = Vec::new();
        for before in &stream.batches {
            let mut after = before.clone();
            after.run(original, &stream.shelf, self.stage, self.step + 1..self.step + 2)?;
            gains.push(stream.shelf.blend(&[(1.0, &after.residual), (RESIDUAL_SHARE - 1.0, &before.residual)])?);
        }
        original.wait().map(|()| gains)
    }

    /// What the product of the original matrix would have to gain for `rounded` to have the `wanted` [gains](Self::gains).
    pub fn shortfalls(&self, original: &mut Runner, wanted: &[Held], rounded: &Stream) -> Result<Vec<Held>> {
        let Op::Project(op) = &original.program().stages[self.stage].steps[self.step + 1].op else {
            unreachable!("the tap's matrix adds")
        };
        let share = op.finish.factor.recip();
        let gains = self.gains(original, rounded)?.into_iter().zip(wanted);
        gains.map(|(gain, wanted)| rounded.shelf.blend(&[(share, wanted), (-share, &gain)])).collect()
    }

    /// Whether its matrices are experts that choose among the same inputs, so that what one sees says something of all.
    pub fn has_common_inputs(&self) -> bool {
        self.op.routing.is_some_and(|routing| routing.routes.is_some() && routing.sharing == routing.used)
    }

    /// The inputs of each expert in `stream`, which stands at this tap. `factors` weigh its tokens.
    pub fn samples<'s>(
        &self,
        stream: &'s Stream,
        original: Original<'s>,
        factors: Option<&[f32]>,
    ) -> Result<Vec<Vec<Sample<'s>>>> {
        let used = Routing::results(self.op.routing);
        let has_own_inputs = Routing::inputs(self.op.routing) > 1;
        let mut samples = vec![Vec::new(); self.op.experts];
        let mut first_token = 0;
        for (index, paused) in stream.batches.iter().enumerate() {
            let listed = self.listed_routes(paused)?;
            let routes = Routes::new(self.op.routing, listed.as_deref(), paused.batch.tokens);
            let inputs = paused.floats(self.op.input);
            let (originals, listed) = match original {
                Original::Nothing => (inputs, None),
                Original::Inputs(other) => {
                    (other.batches[index].floats(self.op.input), self.listed_routes(&other.batches[index])?)
                }
                Original::Outputs(all) | Original::Shortfalls(all) => (&all[index], None),
            };
            let original_routes = Routes::new(self.op.routing, listed.as_deref(), paused.batch.tokens);

            for route in 0..paused.batch.tokens * used {
                let (token, expert) = (route / used, routes.expert(route));
                // Where each expert has its own input, the original may have sent the token to others.
                let paired = match original {
                    Original::Inputs(_) if has_own_inputs => (token * used..(token + 1) * used)
                        .find(|&other| original_routes.expert(other) == expert)
                        .map(|other| original_routes.vector(other)),
                    Original::Nothing => None,
                    _ => Some(token),
                };
                samples[expert].push(Sample {
                    input: Row { of: inputs, index: routes.vector(route) },
                    original: Row { of: originals, index: paired.unwrap_or(0) },
                    is_paired: paired.is_some(),
                    factor: routes.weight(route) * factors.map_or(1.0, |factors| factors[first_token + token]),
                });
            }
            first_token += paused.batch.tokens;
        }
        Ok(samples)
    }

    fn listed_routes<'s>(&self, paused: &'s PausedBatch) -> Result<Option<Cow<'s, [f32]>>> {
        Routing::list(self.op.routing).map(|routes| paused.floats(routes).on_host()).transpose()
    }
}
