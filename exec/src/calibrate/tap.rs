//! The matrices that share an input, and what each of them sees.

use ggufkit_gguf::TensorSource;
use rayon::prelude::*;

use super::stream::{Piece, Stream, needed};
use crate::cpu::routes_to;
use crate::error::Result;
use crate::forward::op::{Op, Routing, Slot, Squares};
use crate::forward::{Program, Step};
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
    /// The input in the original model, or the wanted output, or `input` again if neither is known.
    pub original: &'s [f32],
    /// Multiplies both: the weight of an expert's answer.
    pub factor: f32,
}

/// What the original model says of a tap's inputs.
#[derive(Clone, Copy)]
pub(super) enum Original<'s> {
    Nothing,
    Inputs(&'s Stream),
    /// For each piece.
    Outputs(&'s [Vec<f32>]),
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
                Some(Op::Project(next)) if next.finish.adds && next.finish.factor != 0.0 => Some(next.outputs[0].0),
                _ => None,
            };
            let mut held = needed(&steps[step..]);
            held.insert(Slot::Hidden, program.embedding.columns);
            let (adds, held) =
                (adds.filter(|matrix| matrix.scale.is_none()).map(|matrix| matrix.rows), held.values().sum());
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
        let (step, end) = (&runner.program().stages[self.stage].steps[self.step + 1], self.step + 2);
        let Op::Project(op) = &step.op else { unreachable!("the tap's matrix adds") };
        let (constants, matrix, factor) = (step.load_constants(source)?, op.outputs[0].0, op.finish.factor);
        let bias =
            matrix.bias.map_or(vec![0.0; matrix.rows], |bias| bytemuck::cast_slice(&constants[step.span(bias)]).into());

        // The hidden states on the host must be those that the product is added to.
        let writes_hidden = |step: &Step| step.uses.iter().any(|used| used.writes && used.slot == Slot::Hidden);
        let settled = runner.program().stages[self.stage].steps[..self.step].iter().rposition(writes_hidden);
        original.advance(runner, self.stage, settled.map_or(0, |step| step + 1))?;
        let mut wanted = Vec::new();
        for (piece, drifted) in original.pieces.iter_mut().zip(rounded.hidden()) {
            let mut values = piece.slots[&Slot::Hidden].clone();
            piece.run(runner, self.stage, original.step..end)?;
            let others = piece.slots[&Slot::Hidden].par_chunks(matrix.rows).zip(drifted.par_chunks(matrix.rows));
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

    /// The inputs of `expert` in `stream`, which stands at this tap.
    pub fn samples<'s>(&self, expert: usize, stream: &'s Stream, original: Original<'s>) -> Vec<Sample<'s>> {
        let Squares { input: slot, columns, routing, .. } = self.op;
        let Routing { used, sharing } = routing.unwrap_or(Routing { used: 1, sharing: 1 });
        let input = |piece: &'s Piece, route: usize| &piece.slots[&slot][route / sharing * columns..][..columns];
        let of_piece = |(index, piece): (usize, &'s Piece)| {
            let routes: Vec<_> = match routing {
                Some(_) => routes_to(&piece.slots[&Slot::Routes], expert).collect(),
                None => (0..piece.batch.tokens).collect(),
            };
            let sample = move |route: usize| {
                let token = route / used;
                let twin = match original {
                    Original::Nothing => None,
                    Original::Outputs(all) => all[index].chunks_exact(all[index].len() / piece.batch.tokens).nth(token),
                    Original::Inputs(other) if sharing == used => Some(input(&other.pieces[index], route)),
                    // The original model may have sent the token to other experts.
                    Original::Inputs(other) => (other.pieces[index].vectors(Slot::Routes, 2 * used).nth(token))
                        .and_then(|routes| routes_to(routes, expert).next())
                        .map(|place| input(&other.pieces[index], token * used + place)),
                };
                let factor = routing.map_or(1.0, |_| piece.slots[&Slot::Routes][2 * route + 1]);
                Sample { input: input(piece, route), original: twin.unwrap_or(input(piece, route)), factor }
            };
            routes.into_iter().map(sample)
        };
        stream.pieces.iter().enumerate().flat_map(of_piece).collect()
    }
}
