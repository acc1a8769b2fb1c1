//! The forward pass, for every family and backend.
//!
//! It is a list of operations, made from a model's header alone. The memory plan adds up what the
//! list needs, and backends carry it out, so the two cannot disagree.

mod build;
pub(crate) mod op;
pub(crate) mod tensors;
mod uses;

use std::ops::Range;

use ggufkit_gguf::TensorSource;

use self::op::Op;
use self::tensors::{Constant, Matrix};
use self::uses::Use;
use crate::error::Result;
use crate::plan::Location;

/// What a program is made for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// The most tokens in a sequence.
    pub context: usize,
    /// The most that pass through a layer together.
    pub batch: usize,
    /// The most that pass through the output head together.
    pub logit_rows: usize,
    /// Whether a sequence is finished with one layer before it enters the next, so that layers can
    /// take turns with one cache.
    pub by_layer: bool,
    pub taps: Taps,
}

/// The matrices whose inputs are watched.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Taps {
    pub layers: bool,
    pub head: bool,
    /// Whether the caller stops at each tap and takes the inputs, in place of their summed squares.
    /// Any slot then reaches the host, and no device holds more than a stage.
    pub pauses: bool,
}

pub(crate) struct Program {
    pub extent: Extent,
    pub embedding: Matrix,
    pub embedding_scale: f32,
    pub positions: Option<Matrix>,
    /// The layers; then what the head's tap needs, which may be nothing; then the head.
    pub stages: Vec<Stage>,
}

/// Steps whose weights are loaded together.
pub(crate) struct Stage {
    /// The most tokens that it takes at once.
    pub tokens: usize,
    pub steps: Vec<Step>,
}

/// An operation and where it runs.
#[derive(Debug)]
pub(crate) struct Step {
    /// Its place in the program.
    pub id: usize,
    pub op: Op,
    pub location: Location,
    pub uses: Vec<Use>,
    /// Its constants, which are loaded as one run of words, each from a multiple of four.
    constants: Vec<(Constant, usize)>,
}

/// The tokens that a step runs on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Batch {
    /// Named in the error if a value is not finite.
    pub stage: usize,
    /// Which hidden states they are among, and from which token on. Only the head starts past zero.
    pub lane: usize,
    pub first: usize,
    pub tokens: usize,
    /// Of the first token, in its sequence.
    pub position: usize,
}

impl Program {
    /// Each step, with the most tokens that it takes.
    pub fn steps(&self) -> impl Iterator<Item = (&Step, usize)> {
        self.stages.iter().flat_map(|stage| stage.steps.iter().map(|step| (step, stage.tokens)))
    }

    /// The stage of the output head.
    pub fn head(&self) -> usize {
        self.stages.len() - 1
    }
}

impl Step {
    pub fn new(id: usize, op: Op, location: Location) -> Self {
        let mut step = Self { id, uses: op.uses(), op, location, constants: Vec::new() };
        for constant in step.op.constants() {
            if step.constants.iter().all(|(known, _)| *known != constant) {
                step.constants.push((constant, step.constant_words()));
            }
        }
        step
    }

    pub fn constant_words(&self) -> usize {
        self.constants.last().map_or(0, |(constant, start)| start + constant.len.next_multiple_of(4))
    }

    /// Where one of the step's constants lies among them.
    pub fn span(&self, wanted: Constant) -> Range<usize> {
        let (_, start) = self.constants.iter().find(|(constant, _)| *constant == wanted).expect("it is the step's own");
        *start..start + wanted.len
    }

    pub fn load_constants(&self, source: &dyn TensorSource) -> Result<Vec<u32>> {
        let mut words = Vec::with_capacity(self.constant_words());
        for (constant, _) in &self.constants {
            constant.load(source, &mut words)?;
            words.resize(words.len().next_multiple_of(4), 0);
        }
        Ok(words)
    }
}
