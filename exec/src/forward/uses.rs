//! The slots, constants, matrices and memory that each operation touches.

use super::op::{Attend, Heads, Memory, Normalisation, Op, Recur, Routing, Slot, channels};
use super::tensors::{Constant, Matrix};

/// What an operation does with a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub slot: Slot,
    width: usize,
    pub reads: bool,
    pub writes: bool,
}

impl Use {
    /// The values that a batch of `tokens` has in the slot.
    pub fn len(&self, tokens: usize) -> usize {
        if self.slot == Slot::Sums { self.width } else { self.width * tokens }
    }
}

impl Op {
    pub fn uses(&self) -> Vec<Use> {
        let read = |slot, width| Use { slot, width, reads: true, writes: false };
        let write = |slot, width, reads| Use { slot, width, reads, writes: true };
        let inputs = |slot, columns, routing: Option<Routing>| {
            let routes = routing.map(|routing| read(Slot::Routes, 2 * routing.used));
            std::iter::once(read(slot, columns * Routing::counts(routing).1)).chain(routes)
        };
        match self {
            Self::Project(op) => {
                let results = Routing::counts(op.routing).0;
                let outputs = op.outputs.iter().map(|(matrix, to)| write(*to, matrix.rows * results, op.finish.adds));
                inputs(op.input, op.columns(), op.routing).chain(outputs).collect()
            }
            Self::Normalise(op) => {
                let width = op.vectors * op.norm.weight.len;
                vec![read(op.from, width), write(op.to, width, op.finish.adds)]
            }
            Self::Activate(op) => op
                .linear
                .map(|slot| read(slot, op.width))
                .into_iter()
                .chain([write(op.values, op.width, true)])
                .collect(),
            Self::Attend(Attend { shape: Heads { heads, kv_heads, size, .. }, gated, .. }) => vec![
                read(Slot::Queries, heads * size * (1 + usize::from(*gated))),
                read(Slot::Keys, kv_heads * size),
                read(Slot::Values, kv_heads * size),
                write(Slot::Mixed, heads * size, false),
            ],
            Self::Recur(Recur { shape, .. }) => vec![
                read(Slot::Queries, channels(*shape)),
                read(Slot::Keys, shape.value_heads),
                read(Slot::Values, shape.value_heads),
                write(Slot::Branch, shape.value_heads * shape.head_size, false),
            ],
            Self::Route { experts, used } => vec![read(Slot::Scores, *experts), write(Slot::Routes, 2 * used, false)],
            Self::Combine(op) => {
                let mut uses = vec![read(Slot::Routes, 2 * op.used), read(Slot::Answers, op.used * op.width)];
                uses.extend(op.shared.then(|| read(Slot::Mixed, op.width)));
                uses.extend(op.gated.then(|| read(Slot::Scores, 1)));
                uses.push(write(op.to, op.width, op.finish.adds));
                uses
            }
            Self::Cap { width, .. } => vec![write(Slot::Logits, *width, true)],
            Self::Squares(op) => inputs(op.input, op.columns, op.routing)
                .chain([write(Slot::Sums, op.experts * op.columns, false)])
                .collect(),
        }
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
                .chain([op.rotation.map(|rotation| rotation.turns), op.sinks])
                .collect(),
            Self::Recur(op) => [op.taps, op.decay_rates, op.time_bias].map(Some).into(),
            _ => Vec::new(),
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
            Self::Recur(op) => Some((op.memory, Memory::State(op.shape))),
            _ => None,
        }
    }
}
