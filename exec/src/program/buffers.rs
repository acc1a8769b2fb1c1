//! The pass that gives each value a buffer, and each layer its cache or state.

use std::collections::HashMap;

use super::op::{Memory, Op};
use super::place::Placed;
use super::value::{Buffer, Value, ValueKind};

/// Hands out working buffers, stage after stage. A buffer is free again once its value has been read for the last time.
#[derive(Default)]
pub(super) struct Assigner {
    /// The widest value that each working buffer has held.
    widths: Vec<usize>,
}

impl Assigner {
    pub fn working_buffers(&self) -> usize {
        self.widths.len()
    }

    /// The buffer of each value of one stage. The residual stream is that of the first lane.
    ///
    /// The caller sets the `lasting` values before the stage, or takes them after it.
    pub fn assign(&mut self, ops: &[Placed], lasting: &[Value]) -> HashMap<Value, Buffer> {
        let uses: Vec<_> = ops.iter().map(|placed| placed.op.uses()).collect();
        let mut last_use = HashMap::new();
        for (index, uses) in uses.iter().enumerate() {
            last_use.extend(uses.iter().map(|used| (used.value, index)));
        }

        let mut assigned = HashMap::new();
        let mut free: Vec<_> = (0..self.widths.len()).collect();
        for &value in lasting {
            assigned.entry(value).or_insert_with(|| self.take(value, &mut free));
            last_use.insert(value, ops.len());
        }
        for (index, uses) in uses.iter().enumerate() {
            for used in uses {
                assigned.entry(used.value).or_insert_with(|| self.take(used.value, &mut free));
            }
            // Inputs are freed only now, since no operation may write over what it reads.
            for used in uses {
                if let Buffer::Working(buffer) = assigned[&used.value]
                    && last_use[&used.value] == index
                    && !free.contains(&buffer)
                {
                    free.push(buffer);
                }
            }
        }
        assigned
    }

    fn take(&mut self, value: Value, free: &mut Vec<usize>) -> Buffer {
        match value.kind {
            ValueKind::Residual => Buffer::Residual(0),
            ValueKind::Logits => Buffer::Logits,
            ValueKind::Sums => Buffer::Sums,
            ValueKind::Intermediate => Buffer::Working(self.take_working(value.width, free)),
        }
    }

    /// The free buffer that must grow least to hold `width`, and among those the one that wastes least.
    fn take_working(&mut self, width: usize, free: &mut Vec<usize>) -> usize {
        let cost = |&buffer: &usize| (width.saturating_sub(self.widths[buffer]), self.widths[buffer], buffer);
        let buffer = free.iter().copied().min_by_key(cost).unwrap_or_else(|| {
            self.widths.push(0);
            self.widths.len() - 1
        });
        free.retain(|&other| other != buffer);
        self.widths[buffer] = self.widths[buffer].max(width);
        buffer
    }
}

/// Lets layers take turns with their memories. `shapes` are those that earlier layers have.
pub(super) fn share_memories(ops: &mut [Op], shapes: &mut Vec<Memory>) {
    let mut taken = Vec::new();
    for (number, shape) in ops.iter_mut().flat_map(Op::memories_mut) {
        let free = (0..shapes.len()).find(|known| shapes[*known] == shape && !taken.contains(known));
        *number = free.unwrap_or_else(|| {
            shapes.push(shape);
            shapes.len() - 1
        });
        taken.push(*number);
    }
}
