//! The passes that join operations, so that a backend makes fewer trips through memory.

use ggufkit_gguf::internal::NormKind;

use super::op::{Activate, Add, Combine, Finish, Normalise, Op, Project, Transfer};
use super::place::Placed;
use super::value::{Value, ValueKind};

/// A product that takes over a norm computes it again. For more products than this, once is cheaper.
const MOST_NORM_READERS: usize = 3;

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

/// Moves activations, sums, norms and copies into their neighbours wherever the result is the same.
pub(super) fn into_neighbours(mut ops: Vec<Placed>) -> Vec<Placed> {
    let mut index = 0;
    while index < ops.len() {
        let (earlier, rest) = ops.split_at_mut(index);
        let (current, later) = rest.split_first_mut().expect("the index is within the list");
        let shares_device = earlier.last().is_some_and(|previous| previous.location == current.location);
        let previous = earlier.last_mut().map(|placed| &mut placed.op);
        let is_absorbed = match (&current.op, previous) {
            (Op::Activate(activate), Some(Op::Project(product))) => absorb_activation(product, activate, later),
            (Op::Activate(activate), Some(Op::Normalise(norm))) => absorb_gate(norm, activate, later),
            (Op::Combine(combine), Some(Op::Project(product))) if shares_device => absorb_combine(product, combine),
            (Op::Transfer(second), Some(Op::Transfer(first))) if follows(first, second) => {
                first.then = Some((second.from, second.len));
                true
            }
            (Op::Transfer(transfer), _) => absorb_spacing(transfer, later),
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

fn is_read(value: Value, later: &[Placed]) -> bool {
    later.iter().any(|placed| placed.op.reads(value))
}

/// Lets the product that makes exactly an activation's inputs apply it.
fn absorb_activation(product: &mut Project, activate: &Activate, later: &[Placed]) -> bool {
    let inputs = std::iter::once(activate.values).chain(activate.linear);
    let makes_inputs = product.outputs.iter().map(|&(_, output)| output).eq(inputs);
    let is_linear_kept = activate.linear.is_some_and(|linear| is_read(linear, later));
    if !makes_inputs || is_linear_kept || product.activation.is_some() {
        return false;
    }
    product.activation = Some(activate.activation);
    true
}

/// Lets a norm whose result is an activation's linear part apply that activation.
fn absorb_gate(norm: &mut Normalise, activate: &Activate, later: &[Placed]) -> bool {
    let is_plain = norm.finish == Finish::STORE && norm.gate.is_none() && norm.input != activate.values;
    if !is_plain || activate.linear != Some(norm.output) || is_read(norm.output, later) {
        return false;
    }
    norm.output = activate.values;
    norm.gate = Some(activate.activation);
    true
}

/// Lets the experts' last product join its own results.
fn absorb_combine(product: &mut Project, combine: &Combine) -> bool {
    let makes_results = matches!(product.outputs[..], [(_, output)] if output == combine.expert_outputs);
    if makes_results {
        product.combine = Some(*combine);
    }
    makes_results
}

fn is_plain_copy(transfer: &Transfer) -> bool {
    let is_intermediate = transfer.from.value.kind == ValueKind::Intermediate;
    is_intermediate && transfer.finish == Finish::STORE && !transfer.repeats && transfer.then.is_none()
}

/// Whether each run of `second` lands just after one of `first`.
fn follows(first: &Transfer, second: &Transfer) -> bool {
    let has_same_runs = first.to.value == second.to.value && first.runs == second.runs;
    let is_next = first.to.step == second.to.step && second.to.start == first.to.start + first.len;
    is_plain_copy(first) && is_plain_copy(second) && has_same_runs && is_next
}

/// Lets the next product, which has a matrix for each run of a copy, read those runs where they are.
fn absorb_spacing(transfer: &Transfer, later: &mut [Placed]) -> bool {
    let Transfer { from, to, runs, len, .. } = *transfer;
    let [Placed { op: Op::Project(product), .. }, rest @ ..] = later else { return false };
    let takes_runs = product.input == to.value && product.routing.is_some() && product.columns() == len;
    let is_even = runs * from.step == from.value.width && runs * len == to.value.width;
    // A GPU reads four floats at a time.
    let is_aligned = from.start.is_multiple_of(4) && from.step.is_multiple_of(4);
    if !is_plain_copy(transfer) || !takes_runs || !is_even || !is_aligned || is_read(to.value, rest) {
        return false;
    }
    product.input = from.value;
    product.spacing = Some((from.start, from.step));
    true
}

/// Lets the operation that makes a term add it to the sum, in place of storing it.
fn absorb_addition(previous: &mut Op, add: &Add, later: &[Placed]) -> bool {
    if previous.reads(add.sum) || is_read(add.term, later) {
        return false;
    }
    let (output, finish) = match previous {
        Op::Project(op) if op.outputs.len() == 1 && op.activation.is_none() && op.routing.is_none() => {
            (&mut op.outputs[0].1, &mut op.finish)
        }
        Op::Normalise(op) if op.gate.is_none() => (&mut op.output, &mut op.finish),
        Op::Combine(op) | Op::Project(Project { combine: Some(op), .. }) => (&mut op.output, &mut op.finish),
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
