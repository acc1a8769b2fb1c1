//! The pass that watches the inputs of matrices, for an importance matrix or a calibration.

use super::op::{Op, Routing, Squares};
use super::tensors::Matrix;
use super::value::{Value, ValueKind, Values};

/// The matrices whose inputs are watched.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Taps {
    pub layers: bool,
    pub head: bool,
    /// Whether the caller stops at each tap and takes the inputs, in place of their summed squares.
    /// Any value may then reach the host, and no device holds more than a stage.
    pub pauses: bool,
}

/// The tap on `input`, which `matrices` are about to multiply.
pub(super) fn tap(input: Value, matrices: &[Matrix], routing: Option<Routing>, values: &mut Values) -> Op {
    let Matrix { columns, experts, .. } = matrices[0];
    let mut tensors: Vec<_> = matrices.iter().map(|matrix| matrix.tensor).collect();
    // The pieces of a fused matrix are one tensor.
    tensors.dedup();
    let sums = values.of_kind(ValueKind::Sums, "summed squares", experts * columns);
    Op::Squares(Squares { input, sums, columns, experts, routing, tensors })
}

/// Puts a tap before each product.
pub(super) fn insert(ops: Vec<Op>, values: &mut Values) -> Vec<Op> {
    let mut tapped = Vec::new();
    for op in ops {
        if let Op::Project(product) = &op {
            tapped.push(tap(product.input, &Vec::from_iter(op.matrices().copied()), product.routing, values));
        }
        tapped.push(op);
    }
    tapped
}
