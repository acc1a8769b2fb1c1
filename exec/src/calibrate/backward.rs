//! Taking sequences through a model and their gradients back, a layer at a time.
//!
//! Only the residual stream before each layer is kept. The layer's other values are computed again on the way back.

use std::collections::HashMap;
use std::ops::Range;

use super::stream::Stream;
use crate::backend::shelf::{Held, Shelf};
use crate::error::Result;
use crate::program::{Batch, Program, Reversal, Value};
use crate::runner::Runner;

/// Gives a reversal of the head what it is [given](Reversal::given), for these tokens of the sequence with this number.
/// For an encoder, it gives the gradient of their last hidden states.
pub(super) type Targets<'t> = &'t mut dyn FnMut(usize, Range<usize>) -> Result<Held>;

/// What one reversal has found of all sequences.
#[derive(Default)]
pub(super) struct Found {
    /// For each of its watched gradients, that of each sequence.
    pub watched: Vec<Vec<Held>>,
    pub sums: HashMap<Value, Held>,
}

/// Targets whose gradients have the model's own uncertainty as their second moments: labels that it draws itself. An
/// encoder has no labels, so every direction of its hidden states counts alike.
pub(super) fn random_targets(
    program: &Program,
    shelf: &Shelf,
    seed: u64,
) -> impl FnMut(usize, Range<usize>) -> Result<Held> + use<> {
    let is_encoder = program.stages[program.head()].steps.is_empty();
    let width = if is_encoder { program.residual.width } else { 1 };
    let shelf = shelf.clone();
    let mut random = fastrand::Rng::with_seed(seed);
    move |_, tokens| {
        let value = |_| if is_encoder { random.f32() - 0.5 } else { random.f32() };
        shelf.keep_copy(&Vec::from_iter((0..tokens.len() * width).map(value)))
    }
}

/// The residual stream of each of `sequences` before each stage up to the head, or with `only_last` just before that.
pub(super) fn ascend(
    runner: &mut Runner,
    shelf: &Shelf,
    sequences: &[Vec<u32>],
    only_last: bool,
) -> Result<Vec<Vec<Held>>> {
    let mut stream = Stream::embed(runner, shelf, sequences)?;
    let mut inputs = Vec::new();
    for stage in 0..runner.program().head() {
        inputs.extend((!only_last).then(|| stream.residuals().cloned().collect()));
        stream.finish(runner, stage)?;
    }
    inputs.push(stream.residuals().cloned().collect());
    Ok(inputs)
}

/// Runs every reversal on `sequences`, and shows `visit` what each has found. Gives the gradient of each sequence's
/// residual stream before the first layer.
pub(super) fn descend(
    runner: &mut Runner,
    shelf: &Shelf,
    sequences: &[Vec<u32>],
    targets: Targets,
    mut visit: impl FnMut(&Reversal, Found) -> Result<()>,
) -> Result<Vec<Held>> {
    let schedule = runner.shared_schedule();
    let program = &schedule.program;
    let mut inputs = ascend(runner, shelf, sequences, false)?;
    let mut gradients = Vec::new();
    if program.reversals[0].of != program.head() {
        let all = sequences.iter().enumerate().map(|(index, tokens)| targets(index, 0..tokens.len()));
        gradients = all.collect::<Result<_>>()?;
    }
    for reversal in &program.reversals {
        inputs.truncate(reversal.of + 1);
        let found = Found { watched: vec![Vec::new(); reversal.watched.len()], ..Found::default() };
        let mut turn = Turn { runner, shelf, reversal, found };
        for (index, input) in inputs[reversal.of].iter().enumerate() {
            if reversal.of == program.head() {
                gradients.push(turn.through_head(input, &mut |tokens| targets(index, tokens))?);
            } else {
                gradients[index] = turn.through_layer(input, &gradients[index])?;
            }
        }
        let found = turn.found;
        runner.wait()?;
        visit(reversal, found)?;
    }
    Ok(gradients)
}

/// One reversal in progress.
struct Turn<'t, 'a> {
    runner: &'t mut Runner<'a>,
    shelf: &'t Shelf,
    reversal: &'t Reversal,
    found: Found,
}

impl Turn<'_, '_> {
    fn run(&mut self, given: &Held, tokens: usize) -> Result<()> {
        let stage = self.reversal.stage;
        self.runner.put(self.reversal.given, given, stage, 0)?;
        for (value, mut sums) in self.runner.run_summing(Batch { stage, tokens, ..Batch::default() }, self.shelf)? {
            if let Some(earlier) = self.found.sums.get(&value) {
                sums = self.shelf.blend(&[(1.0, earlier), (1.0, &sums)])?;
            }
            self.found.sums.insert(value, sums);
        }
        Ok(())
    }

    fn through_layer(&mut self, input: &Held, gradient: &Held) -> Result<Held> {
        let Reversal { stage, result, watched, .. } = self.reversal;
        let residual = self.runner.program().residual;
        self.runner.put(residual, input, *stage, 0)?;
        self.run(gradient, input.len() / residual.width)?;
        for (watched, kept) in watched.iter().zip(&mut self.found.watched) {
            kept.push(self.runner.keep(watched.gradient, *stage, self.shelf)?);
        }
        self.runner.keep(*result, *stage, self.shelf)
    }

    /// The head takes a few tokens at a time, since their logits are large.
    fn through_head(&mut self, input: &Held, targets: &mut dyn FnMut(Range<usize>) -> Result<Held>) -> Result<Held> {
        let Reversal { stage, result, .. } = *self.reversal;
        let residual = self.runner.program().residual;
        let most = self.runner.program().extent.logit_rows;
        let mut gradient = Vec::with_capacity(input.len());
        for (slice, first) in input.on_host()?.chunks(most * residual.width).zip((0..).step_by(most)) {
            let tokens = slice.len() / residual.width;
            self.runner.put_floats(residual, slice, stage)?;
            self.run(&targets(first..first + tokens)?, tokens)?;
            gradient.extend(self.runner.get(result, stage)?);
        }
        self.shelf.keep_copy(&gradient)
    }
}
