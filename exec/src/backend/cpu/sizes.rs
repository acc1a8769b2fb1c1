//! What the CPU backend allocates for its share of a program.

use ggufkit_quant::Precision;
use ggufkit_quant::internal::WorkspacePlan;

use super::Options;
use super::attention::ScratchSize;
use super::backward::floats_of_task;
use super::cache::Geometry;
use super::delta::State;
use super::weights::Weights;
use crate::backend::Share;
use crate::fit::Usage;
use crate::program::Step;
use crate::program::op::{Memory, Op, Routing};

pub(super) struct Sizes {
    pub scratch: [usize; 2],
    pub workspace: WorkspacePlan,
    /// For each thread.
    pub attention: ScratchSize,
    pub rope: usize,
}

impl Sizes {
    pub fn of(share: &Share, options: &Options) -> Self {
        let workspace = WorkspacePlan::new(options.isa, options.precision, options.threads);
        let workspace = if options.precision == Precision::Fast { workspace.rounding_floats() } else { workspace };
        let mut sizes = Self { scratch: [0; 2], workspace, attention: ScratchSize::default(), rope: 0 };
        for (step, tokens) in share.steps() {
            let scratch = match &step.op {
                Op::Project(op) => {
                    // A single token's experts are one job, which may have an input for each.
                    let inputs = tokens.max(Routing::inputs(op.routing));
                    step.op.matrices().for_each(|matrix| sizes.workspace.add(matrix.ty, matrix.columns, inputs));
                    let rows: usize = step.op.matrices().map(|matrix| matrix.rows).sum();
                    let gathers = op.norm.is_some() || op.routing.is_some();
                    let scatters = op.finish.adds || op.routing.is_some();
                    let joined = op.combine.map_or(0, |combine| combine.output.len(tokens));
                    [joined.max(usize::from(gathers) * inputs * op.columns()), usize::from(scatters) * tokens * rows]
                }
                Op::Normalise(op) => [op.input.len(tokens), 0],
                Op::Combine(op) => [op.output.len(tokens), 0],
                Op::Attend(op) => {
                    sizes.attention.add(&Geometry::new(op.shape, options));
                    sizes.rope = sizes.rope.max(op.rotation.map_or(0, |rotation| tokens * rotation.rates.len));
                    [op.shape.heads, op.shape.kv_heads].map(|heads| tokens * heads * op.shape.size)
                }
                Op::DeltaRule(op) => [tokens + op.shape.kernel - 1, tokens].map(|inputs| inputs * op.shape.channels()),
                Op::Rotate(op) => {
                    sizes.rope = sizes.rope.max(tokens * op.rotation.rates.len);
                    [0; 2]
                }
                Op::Convolve(op) => [op.history() + op.input.len(tokens), 0],
                Op::Route(op) => [2 * op.experts(), op.router.groups],
                Op::Select(op) => [op.pool.size + op.pool.rotation.rates.len, op.pool.most_entries],
                Op::AttendPooled(op) => [op.pool.map_or(0, |pool| pool.size + pool.rotation.rates.len), 0],
                Op::Activate(_)
                | Op::Add(_)
                | Op::Scale(_)
                | Op::Transfer(_)
                | Op::Round(_)
                | Op::Scan(_)
                | Op::Connect(_)
                | Op::Mix(_)
                | Op::SoftCap(_)
                | Op::Backward(_)
                | Op::Squares(_) => [0; 2],
            };
            sizes.scratch = [0, 1].map(|index| sizes.scratch[index].max(scratch[index]));
        }
        sizes
    }
}

pub(crate) fn memory_bytes(memory: Memory, options: &Options) -> u64 {
    match memory {
        Memory::Cache(shape) => Geometry::new(shape, options).cache_bytes(),
        Memory::State(shape) => State::bytes_for(shape),
        Memory::Floats(len) | Memory::Entries(len) => (len as u64).saturating_mul(4),
    }
}

pub(crate) fn usage(share: &Share, options: &Options) -> Usage {
    let sizes = Sizes::of(share, options);
    let floats = share.working_lens().chain(sizes.scratch).chain([sizes.rope]);
    let (sum, largest) = floats.fold((0, 0), |(sum, largest), len| (sum + 4 * len, largest.max(4 * len)));
    let mut usage = Usage {
        weights: Weights::bytes_for(share),
        state: 4 * share.further_lanes().sum::<usize>() as u64,
        compute: (sum + sizes.workspace.bytes() + options.threads * sizes.attention.bytes()) as u64,
        largest_buffer: largest as u64,
        ..Usage::default()
    };
    let passing = |(step, tokens): (&Step, usize)| match &step.op {
        Op::Backward(op) => (4 * options.threads * floats_of_task(op, tokens)) as u64,
        _ => 0,
    };
    usage.compute += share.steps().map(passing).max().unwrap_or(0);
    for memory in share.memories().into_values() {
        let bytes = memory_bytes(memory, options).saturating_mul(share.program.extent.sequences() as u64);
        usage = usage.plus(&memory.usage(bytes));
    }
    usage
}
