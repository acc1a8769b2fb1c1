//! The pass that gives each operation a device.

use super::op::{Op, Project};
use crate::fit::{Location, Placement};

/// An operation and where it runs.
#[derive(Debug)]
pub(super) struct Placed {
    pub op: Op,
    pub location: Location,
}

pub(super) fn all_at(ops: Vec<Op>, location: Location) -> Vec<Placed> {
    ops.into_iter().map(|op| Placed { op, location }).collect()
}

/// Products and their taps run where the matrices are. Attention runs at `cache`, and the rest at `home`.
pub(super) fn layer(ops: Vec<Op>, placement: &Placement, home: Location, cache: Location) -> Vec<Placed> {
    let mut placed = Vec::new();
    for op in ops {
        match &op {
            Op::Project(product) => placed.extend(by_matrix(product, placement)),
            Op::Squares(tap) => placed.push(Placed { location: placement.of_tensor(tap.tensors[0]), op }),
            Op::Attend(_) => placed.push(Placed { op, location: cache }),
            _ => placed.push(Placed { op, location: home }),
        }
    }
    placed
}

/// `product` whole if its matrices are on one device, and otherwise one product for each matrix.
fn by_matrix(product: &Project, placement: &Placement) -> Vec<Placed> {
    let locations: Vec<_> = product.outputs.iter().map(|(matrix, _)| placement.of_tensor(matrix.tensor)).collect();
    if locations.iter().all(|&location| location == locations[0]) {
        return vec![Placed { op: Op::Project(product.clone()), location: locations[0] }];
    }
    let single =
        |(&output, location)| Placed { op: Op::Project(Project { outputs: vec![output], ..*product }), location };
    product.outputs.iter().zip(locations).map(single).collect()
}
