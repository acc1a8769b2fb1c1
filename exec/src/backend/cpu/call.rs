//! One step on one batch, and how it reaches its values and constants.

use super::math::Normaliser;
use super::{Buffers, MemoryKey};
use crate::program::op::{Normalisation, Routes, Routing};
use crate::program::tensors::Constant;
use crate::program::{Batch, Buffer, Step, Value, ValueKind};

#[derive(Clone, Copy)]
pub(super) struct Call<'c> {
    pub step: &'c Step,
    pub batch: &'c Batch,
    pub constants: &'c [u32],
}

impl<'c> Call<'c> {
    pub fn constant(&self, constant: Constant) -> &'c [f32] {
        bytemuck::cast_slice(&self.constants[self.step.span(constant)])
    }

    pub fn norm(&self, norm: Normalisation) -> Normaliser<'c> {
        Normaliser {
            kind: norm.kind,
            epsilon: norm.epsilon,
            weight: self.constant(norm.weight),
            bias: norm.bias.map(|bias| self.constant(bias)),
        }
    }

    pub fn buffer(&self, value: Value) -> Buffer {
        self.step.buffer(value, self.batch.lane)
    }

    pub fn memory(&self, number: usize) -> MemoryKey {
        [number, self.batch.sequence]
    }

    /// The batch's floats of `value`.
    pub fn input<'b>(&self, buffers: &'b Buffers, value: Value) -> &'b [f32] {
        let earlier = if value.kind == ValueKind::Residual { self.batch.first * value.width } else { 0 };
        &buffers[self.buffer(value)][self.batch.start_of(value) + earlier..][..value.len(self.batch.tokens)]
    }

    pub fn routes<'b>(&self, buffers: &'b Buffers, routing: Option<Routing>) -> Routes<'b> {
        Routes::new(routing, Routing::list(routing).map(|routes| self.input(buffers, routes)), self.batch.tokens)
    }

    /// Calls `work` with the batch's floats of `value` to change, and the other buffers to read.
    pub fn output(&self, buffers: &mut Buffers, value: Value, work: impl FnOnce(&mut [f32], &Buffers)) {
        self.outputs(buffers, [value], |[out], buffers| work(out, buffers));
    }

    /// The same for several values.
    pub fn outputs<const N: usize>(
        &self,
        buffers: &mut Buffers,
        values: [Value; N],
        work: impl FnOnce([&mut [f32]; N], &Buffers),
    ) {
        let mut taken = values.map(|value| (value, std::mem::take(&mut buffers[self.buffer(value)])));
        let outputs = taken
            .each_mut()
            .map(|(value, all)| &mut all[self.batch.start_of(*value)..][..value.len(self.batch.tokens)]);
        work(outputs, buffers);
        taken.into_iter().for_each(|(value, all)| buffers[self.buffer(value)] = all);
    }
}
