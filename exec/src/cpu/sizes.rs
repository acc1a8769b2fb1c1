//! What the CPU backend allocates for its share of a program.

use ggufkit_quant::{Precision, WorkspacePlan};

use super::attention::ScratchSize;
use super::cache::Geometry;
use super::delta::State;
use super::weights::Weights;
use crate::backend::Share;
use crate::device::Device;
use crate::forward::op::{Memory, Op, Routing, Slot, channels};
use crate::plan::Usage;

pub(super) struct Sizes {
    pub scratch: [usize; 2],
    pub workspace: WorkspacePlan,
    /// For each thread.
    pub attention: ScratchSize,
    pub turns: usize,
}

impl Sizes {
    pub fn of(share: &Share, device: &Device) -> Self {
        let workspace = WorkspacePlan::new(device.isa, device.precision, device.threads());
        let workspace = if device.precision == Precision::Fast { workspace.rounding_floats() } else { workspace };
        let mut sizes = Self { scratch: [0; 2], workspace, attention: ScratchSize::default(), turns: 0 };
        for (step, tokens) in share.steps() {
            let scratch = match &step.op {
                Op::Project(op) => {
                    // A single token's experts are one job, which may have an input for each.
                    let inputs = tokens.max(Routing::counts(op.routing).1);
                    step.op.matrices().for_each(|matrix| sizes.workspace.add(matrix.ty, matrix.columns, inputs));
                    let rows: usize = step.op.matrices().map(|matrix| matrix.rows).sum();
                    let (gathers, scatters) =
                        (op.norm.is_some() || op.routing.is_some(), op.finish.adds || op.routing.is_some());
                    [usize::from(gathers) * tokens * op.columns(), usize::from(scatters) * tokens * rows]
                }
                Op::Normalise(op) => [tokens * op.vectors * op.norm.weight.len, 0],
                Op::Combine(op) => [tokens * op.width, 0],
                Op::Attend(op) => {
                    sizes.attention.add(&Geometry::new(op.shape, device));
                    sizes.turns = sizes.turns.max(op.rotation.map_or(0, |rotation| tokens * rotation.turns.len));
                    [op.shape.heads, op.shape.kv_heads].map(|heads| tokens * heads * op.shape.size)
                }
                Op::Recur(op) => [tokens + op.shape.kernel - 1, tokens].map(|inputs| inputs * channels(op.shape)),
                _ => [0; 2],
            };
            sizes.scratch = [0, 1].map(|index| sizes.scratch[index].max(scratch[index]));
        }
        sizes
    }
}

pub(crate) fn memory_bytes(memory: Memory, device: &Device) -> u64 {
    match memory {
        Memory::Cache(shape) => Geometry::new(shape, device).cache_bytes(),
        Memory::State(shape) => State::bytes_for(shape),
    }
}

pub(crate) fn usage(share: &Share, device: &Device) -> Usage {
    let sizes = Sizes::of(share, device);
    let floats = share.buffers().take(Slot::COUNT).chain(sizes.scratch).chain([sizes.turns]);
    let (sum, largest) = floats.fold((0, 0), |(sum, largest), len| (sum + 4 * len, largest.max(4 * len)));
    let mut usage = Usage {
        weights: Weights::bytes_for(share),
        state: share.carried_bytes(),
        compute: (sum + sizes.workspace.bytes() + device.threads() * sizes.attention.bytes()) as u64,
        largest_buffer: largest as u64,
        ..Usage::default()
    };
    for memory in share.memories().into_values() {
        usage = usage.plus(&memory.usage(memory_bytes(memory, device)));
    }
    usage
}
