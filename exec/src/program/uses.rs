//! The values, constants, matrices and memory that each operation touches.

use super::op::{Finish, Memory, Normalisation, Op, Routing};
use super::tensors::{Constant, Matrix};
use super::value::Value;

/// What an operation does with a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub value: Value,
    pub reads: bool,
    pub writes: bool,
}

fn read(value: Value) -> Use {
    Use { value, reads: true, writes: false }
}

fn write(value: Value) -> Use {
    Use { value, reads: false, writes: true }
}

fn update(value: Value) -> Use {
    Use { value, reads: true, writes: true }
}

fn result(value: Value, finish: Finish) -> Use {
    if finish.adds { update(value) } else { write(value) }
}

fn routed_input(input: Value, routing: Option<Routing>) -> impl Iterator<Item = Use> {
    std::iter::once(input).chain(routing.map(|routing| routing.routes)).map(read)
}

impl Op {
    pub fn uses(&self) -> Vec<Use> {
        match self {
            Self::Project(op) => {
                let outputs = op.outputs.iter().map(|&(_, output)| result(output, op.finish));
                routed_input(op.input, op.routing).chain(outputs).collect()
            }
            Self::Normalise(op) => vec![read(op.input), result(op.output, op.finish)],
            Self::Activate(op) => op.linear.map(read).into_iter().chain([update(op.values)]).collect(),
            Self::Add(op) => vec![read(op.term), update(op.sum)],
            Self::Attend(op) => vec![read(op.queries), read(op.keys), read(op.values), write(op.output)],
            Self::DeltaRule(op) => vec![read(op.input), read(op.alpha), read(op.beta), write(op.output)],
            Self::Route(op) => vec![read(op.scores), write(op.routes)],
            Self::Combine(op) => {
                let inputs = [Some(op.routes), Some(op.expert_outputs), op.shared_output, op.shared_gate];
                inputs.into_iter().flatten().map(read).chain([result(op.output, op.finish)]).collect()
            }
            Self::SoftCap(op) => vec![update(op.logits)],
            Self::Squares(op) => routed_input(op.input, op.routing).chain([write(op.sums)]).collect(),
        }
    }

    pub fn reads(&self, value: Value) -> bool {
        self.uses().iter().any(|used| used.reads && used.value == value)
    }

    pub fn writes(&self, value: Value) -> bool {
        self.uses().iter().any(|used| used.writes && used.value == value)
    }

    /// The small tensors that it reads, perhaps with repeats.
    pub fn constants(&self) -> Vec<Constant> {
        let of = |norm: Option<Normalisation>| [norm.map(|norm| norm.weight), norm.and_then(|norm| norm.bias)];
        let all: Vec<_> = match self {
            Self::Project(op) => {
                self.matrices().flat_map(|matrix| [matrix.bias, matrix.scale]).chain(of(op.norm)).collect()
            }
            Self::Normalise(op) => of(Some(op.norm)).into(),
            Self::Attend(op) => op
                .norms
                .into_iter()
                .flat_map(of)
                .chain([op.rotation.map(|rotation| rotation.rates), op.sinks])
                .collect(),
            Self::DeltaRule(op) => [op.convolution, op.decay_rates, op.time_bias].map(Some).into(),
            Self::Activate(_)
            | Self::Add(_)
            | Self::Route(_)
            | Self::Combine(_)
            | Self::SoftCap(_)
            | Self::Squares(_) => Vec::new(),
        };
        all.into_iter().flatten().collect()
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        let outputs = if let Self::Project(op) = self { &op.outputs[..] } else { &[] };
        outputs.iter().map(|(matrix, _)| matrix)
    }

    /// The number and shape of the memory that it keeps. Operations with one number take turns with it.
    pub fn memory(&self) -> Option<(usize, Memory)> {
        match self {
            Self::Attend(op) => Some((op.memory, Memory::Cache(op.shape))),
            Self::DeltaRule(op) => Some((op.memory, Memory::State(op.shape))),
            _ => None,
        }
    }
}
