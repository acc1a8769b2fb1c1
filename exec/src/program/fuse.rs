//! The passes that join operations, so that a backend makes fewer trips through memory.

use ggufkit_gguf::internal::NormKind;

use super::op::{Activate, Add, Finish, Normalise, Op, Project};
use super::place::Placed;

/// A product that takes over a norm computes it again. For more products than this, once is cheaper.
const MOST_NORM_READERS: usize = 2;

/// Joins neighbouring products of one input.
pub(super) fn group_products(ops: Vec<Op>) -> Vec<Op> {
    let mut grouped = Vec::new();
    for op in ops {
        if let (Some(Op::Project(group)), Op::Project(next)) = (grouped.last_mut(), &op)
            && group.input == next.input
            && group.routing == next.routing
            && group.finish == next.finish
            && group.outputs.len() < Project::MOST_OUTPUTS
        {
            group.outputs.extend(&next.outputs);
        } else {
            grouped.push(op);
        }
    }
    grouped
}

/// Moves activations, additions and norms into their neighbours wherever the result is the same.
pub(super) fn into_neighbours(mut ops: Vec<Placed>) -> Vec<Placed> {
    let mut index = 0;
    while index < ops.len() {
        let (earlier, rest) = ops.split_at_mut(index);
        let (current, later) = rest.split_first_mut().expect("the index is within the list");
        let previous = earlier.last_mut().map(|placed| &mut placed.op);
        let is_absorbed = match (&current.op, previous) {
            (Op::Activate(activate), Some(previous)) => absorb_activation(previous, activate, later),
            (Op::Add(add), Some(previous)) => absorb_addition(previous, add, later),
            (Op::Normalise(normalise), _) => absorb_norm(normalise, later),
            _ => false,
        };
        if is_absorbed {
            ops.remove(index);
        } else {
            index += 1;
        }
    }
    ops
}

/// Lets the product that makes exactly an activation's inputs apply it.
fn absorb_activation(previous: &mut Op, activate: &Activate, later: &[Placed]) -> bool {
    let Op::Project(product) = previous else { return false };
    let inputs = std::iter::once(activate.values).chain(activate.linear);
    let makes_inputs = product.outputs.iter().map(|&(_, output)| output).eq(inputs);
    let is_linear_kept = activate.linear.is_some_and(|linear| later.iter().any(|placed| placed.op.reads(linear)));
    if !makes_inputs || is_linear_kept || product.activation.is_some() {
        return false;
    }
    product.activation = Some(activate.activation);
    true
}

/// Lets the operation that makes a term add it to the sum, in place of storing it.
fn absorb_addition(previous: &mut Op, add: &Add, later: &[Placed]) -> bool {
    if previous.reads(add.sum) || later.iter().any(|placed| placed.op.reads(add.term)) {
        return false;
    }
    let (output, finish) = match previous {
        Op::Project(op) if op.outputs.len() == 1 && op.activation.is_none() && op.routing.is_none() => {
            (&mut op.outputs[0].1, &mut op.finish)
        }
        Op::Normalise(op) => (&mut op.output, &mut op.finish),
        Op::Combine(op) => (&mut op.output, &mut op.finish),
        _ => return false,
    };
    if *output != add.term || *finish != Finish::STORE {
        return false;
    }
    *output = add.sum;
    *finish = add.as_finish();
    true
}

/// Lets the products that read a norm's result apply the norm themselves.
fn absorb_norm(normalise: &Normalise, later: &mut [Placed]) -> bool {
    let Normalise { norm, input, output, finish, .. } = *normalise;
    let readers: Vec<_> = (0..later.len()).filter(|&index| later[index].op.reads(output)).collect();
    let Some(&last) = readers.last() else { return false };
    let is_plain_rms =
        norm.kind == NormKind::Rms && norm.bias.is_none() && normalise.vectors() == 1 && finish == Finish::STORE;
    let are_products = readers.iter().all(
        |&index| matches!(&later[index].op, Op::Project(op) if op.input == output && op.columns() == output.width),
    );
    let is_input_changed = later[..=last].iter().any(|placed| placed.op.writes(input));
    if !is_plain_rms || !are_products || is_input_changed || readers.len() > MOST_NORM_READERS {
        return false;
    }
    for index in readers {
        if let Op::Project(product) = &mut later[index].op {
            product.input = input;
            product.norm = Some(norm);
        }
    }
    true
}
