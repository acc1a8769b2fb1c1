//! The values, constants, matrices and memory that each operation touches.

use super::op::{Backward, Combine, Factor, Finish, Memory, Normalisation, Op, Pool, Ring, Routing, Scale};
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
    std::iter::once(input).chain(Routing::list(routing)).map(read)
}

/// What joining experts touches, beside their routes and their results.
fn joining(op: &Combine) -> impl Iterator<Item = Use> {
    op.shared_output.into_iter().chain(op.shared_gate).map(read).chain([result(op.output, op.finish)])
}

impl Op {
    pub fn uses(&self) -> Vec<Use> {
        match self {
            Self::Project(op) => {
                let outputs = op.outputs.iter().map(|&(_, output)| result(output, op.finish));
                routed_input(op.input, op.routing).chain(outputs).chain(op.combine.iter().flat_map(joining)).collect()
            }
            Self::Normalise(op) if op.gate.is_some() => vec![read(op.input), update(op.output)],
            Self::Normalise(op) => vec![read(op.input), result(op.output, op.finish)],
            Self::Activate(op) => op.linear.map(read).into_iter().chain([update(op.values)]).collect(),
            Self::Add(op) => vec![read(op.term), update(op.sum)],
            Self::Attend(op) => vec![read(op.queries), read(op.keys), read(op.values), write(op.output)],
            Self::DeltaRule(op) => vec![read(op.input), read(op.alpha), read(op.beta), write(op.output)],
            Self::Scale(op) => match op.factor {
                Factor::Routes(routes) => vec![read(routes), update(op.values)],
                Factor::Constant(_) | Factor::Position(_) => vec![update(op.values)],
            },
            Self::Transfer(op) => {
                let destination = if op.keeps_rest { update(op.to.value) } else { result(op.to.value, op.finish) };
                op.pieces().map(|piece| read(piece.from.value)).chain([destination]).collect()
            }
            Self::Rotate(op) => vec![update(op.values)],
            Self::Round(op) => vec![update(op.values)],
            Self::Select(op) => {
                let inputs = [op.queries, op.weights, op.pool.values, op.pool.scores];
                inputs.into_iter().map(read).chain([write(op.chosen)]).collect()
            }
            Self::AttendPooled(op) => {
                let pooled = op.pool.into_iter().flat_map(|pool| [pool.values, pool.scores]);
                let inputs = [op.queries, op.keys].into_iter().chain(pooled).chain(op.chosen);
                inputs.map(read).chain([write(op.output)]).collect()
            }
            Self::Convolve(op) => vec![read(op.input), write(op.output)],
            Self::Scan(op) => vec![read(op.input), read(op.steps), write(op.output)],
            Self::Connect(op) => vec![update(op.values)],
            Self::Mix(op) => vec![read(op.input), read(op.weights), result(op.output, op.finish)],
            Self::Route(op) => [op.scores].into_iter().chain(op.given).map(read).chain([write(op.routes)]).collect(),
            Self::Combine(op) => [op.routes, op.expert_outputs].map(read).into_iter().chain(joining(op)).collect(),
            Self::SoftCap(op) => vec![update(op.logits)],
            Self::Squares(op) => routed_input(op.input, op.routing).chain([write(op.sums)]).collect(),
            Self::Backward(op) => {
                let [inputs, outputs] = op.values();
                inputs.into_iter().map(read).chain(outputs.into_iter().map(write)).collect()
            }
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
        let of_pool = |pool: Pool| [pool.place_scores, pool.norm.weight, pool.rotation.rates].map(Some);
        let all: Vec<_> = match self {
            Self::Project(op) => {
                self.matrices().flat_map(|matrix| [matrix.bias, matrix.scale]).chain(of(op.norm)).collect()
            }
            Self::Normalise(op) => of(Some(op.norm)).into(),
            Self::Attend(op) => op
                .norms
                .into_iter()
                .flat_map(of)
                .chain([op.rotation.map(|rotation| rotation.rates), op.sinks, op.distance_bias])
                .collect(),
            Self::DeltaRule(op) => [op.convolution, op.decay_rates, op.time_bias].map(Some).into(),
            Self::Scale(op) => vec![if let Factor::Constant(factor) = op.factor { Some(factor) } else { None }],
            Self::Rotate(op) => vec![Some(op.rotation.rates)],
            Self::Select(op) => of_pool(op.pool).into(),
            Self::AttendPooled(op) => op.pool.into_iter().flat_map(of_pool).chain([Some(op.sinks)]).collect(),
            Self::Convolve(op) => vec![Some(op.weights), op.bias],
            Self::Scan(op) => [op.decay_rates, op.time_bias, op.skips].map(Some).into(),
            Self::Connect(op) => vec![Some(op.scales), Some(op.biases)],
            Self::Route(op) => vec![op.bias],
            Self::Backward(op) => op.constants(),
            Self::Activate(_)
            | Self::Add(_)
            | Self::Transfer(_)
            | Self::Round(_)
            | Self::Mix(_)
            | Self::Combine(_)
            | Self::SoftCap(_)
            | Self::Squares(_) => Vec::new(),
        };
        all.into_iter().flatten().collect()
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        let outputs = if let Self::Project(op) = self { &op.outputs[..] } else { &[] };
        let scaled = if let Self::Backward(Backward::Scales(op)) = self { Some(&op.matrix) } else { None };
        outputs.iter().map(|(matrix, _)| matrix).chain(scaled)
    }

    /// Whether a token's result depends on its place in its sequence.
    pub fn is_positional(&self) -> bool {
        matches!(self, Self::Rotate(_) | Self::Scale(Scale { factor: Factor::Position(_), .. }))
            || !self.memories().is_empty()
    }

    /// The number and shape of each memory that it keeps. Operations with one number take turns with it.
    pub fn memories(&self) -> Vec<(usize, Memory)> {
        self.clone().memories_mut().into_iter().map(|(number, shape)| (*number, shape)).collect()
    }

    /// The same, for giving them other numbers.
    pub(super) fn memories_mut(&mut self) -> Vec<(&mut usize, Memory)> {
        match self {
            Self::Attend(op) => vec![(&mut op.memory, Memory::Cache(op.shape))],
            Self::DeltaRule(op) => vec![(&mut op.memory, Memory::State(op.shape))],
            Self::Convolve(op) => {
                let history = op.history();
                vec![(&mut op.memory, Memory::Floats(history))]
            }
            Self::Scan(op) => vec![(&mut op.memory, Memory::Floats(op.shape.inner() * op.shape.state_size))],
            Self::Select(op) => pool_memories(&mut op.pool).into(),
            Self::AttendPooled(op) => {
                op.pool.iter_mut().flat_map(pool_memories).chain([ring_memory(&mut op.recent)]).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn ring_memory(ring: &mut Ring) -> (&mut usize, Memory) {
    (&mut ring.memory, Memory::Floats(ring.rows * ring.width))
}

fn pool_memories(pool: &mut Pool) -> [(&mut usize, Memory); 3] {
    let [values, scores] = pool.pending.each_mut().map(ring_memory);
    [values, scores, (&mut pool.memory, Memory::Entries(pool.most_entries.saturating_mul(pool.size)))]
}
