//! The operations of a backward pass, and steps that go by sequence.

use ggufkit_gguf::TensorType;

use super::{Cases, SINGLE};
use crate::program::op::*;
use crate::program::{Purpose, Value, ValueKind, Values};

/// The tokens of the one batch.
const TOKENS: usize = 70;

/// The backward operations for a forward one, if it has such as it is.
fn reversed(op: &Op, new: &mut impl FnMut(usize) -> Value) -> Vec<Backward> {
    let attend = |of: PlainAttention, new: &mut dyn FnMut(usize) -> Value| {
        let width = of.op.output.width;
        let [of_keys, of_values] = [(); 2].map(|()| new(of.keys_of_token() * width));
        Backward::Attend(AttendBack { of, gradient: new(width), of_queries: new(width), of_keys, of_values })
    };
    match *op {
        Op::Normalise(op) => {
            vec![Backward::Normalise { op, gradient: new(op.input.width), of_input: new(op.input.width) }]
        }
        Op::Activate(op) => {
            let [gradient, of_values, of_linear] = [(); 3].map(|()| new(op.values.width));
            vec![Backward::Activate { op, gradient, of_values, of_linear: Some(of_linear) }]
        }
        Op::Route(op) => vec![Backward::Route { op, gradient: new(op.routes.width), of_scores: new(op.experts()) }],
        Op::Convolve(op) => {
            vec![Backward::Convolve { op, gradient: new(op.input.width), of_input: new(op.input.width) }]
        }
        Op::Connect(op) => {
            vec![Backward::Connect { op, gradient: new(op.values.width), of_values: new(op.values.width) }]
        }
        Op::Attend(op) if !op.gated && op.shape.size <= 64 => {
            vec![attend(PlainAttention { op, ratio: None, chosen: None }, new)]
        }
        Op::AttendPooled(op @ AttendPooled { pool: Some(pool), chosen: Some(_), .. }) => {
            let shape = Heads { heads: op.sinks.len, kv_heads: 1, size: pool.size, cells: 0 };
            let keys = new(2 * pool.size);
            let plain = Attend::plain(shape, false, &mut Values::default());
            let own = Attend {
                queries: op.queries,
                keys,
                values: keys,
                window: Some(op.window),
                sinks: Some(op.sinks),
                ..plain
            };
            let [of_values, of_scores] = [(); 2].map(|()| new(pool.values.width));
            vec![
                Backward::Means { pool, output: new(pool.size) },
                Backward::Pool { pool, gradient: new(pool.size), of_values, of_scores },
                attend(PlainAttention { op: own, ratio: Some(pool.ratio), chosen: op.chosen }, new),
            ]
        }
        _ => Vec::new(),
    }
}

impl Cases {
    /// Follows the cases that there are.
    pub(super) fn backward(&mut self) {
        let mut values = Values::after(1000);
        let mut new = |width| values.intermediate("gradient", width);
        for index in 0..self.all.len() {
            let (name, magnitude) = (self.all[index].name.clone(), self.all[index].magnitude);
            for (part, op) in reversed(&self.all[index].op, &mut new).into_iter().enumerate() {
                let name = format!("gradient of {name}{}", ["", ", 2", ", 3"][part]);
                self.add(name, Op::Backward(op), &[TOKENS], 5.0 * SINGLE).magnitude = magnitude;
            }
        }
        for (name, corrects) in [("gradient of a delta rule", true), ("gradient of a state space", false)] {
            let [heads, columns, depth] = [4, 11, 18];
            let of = Recurrence {
                queries: new(2 * depth),
                keys: new(2 * depth),
                values: new(heads * columns),
                times: new(heads),
                strengths: corrects.then(|| new(heads)),
                output: new(heads * columns),
                depth,
                is_grouped: !corrects,
                scale: 0.7,
                decay_rates: self.constant(heads, -1.0),
                time_bias: self.constant(heads, -1.0),
                skips: (!corrects).then(|| self.constant(heads, 1.0)),
            };
            let [of_queries, of_keys] = [(); 2].map(|()| new(heads * depth));
            let [gradient, of_values] = [(); 2].map(|()| new(heads * columns));
            let op = RecurBack { of, gradient, of_queries, of_keys, of_values, of_gates: new(2 * heads) };
            self.add(name, Op::Backward(Backward::Recur(op)), &[37], 5.0 * SINGLE).magnitude = 0.5;
        }

        let [logits, of_logits] = [(); 2].map(|()| new(1003));
        let others = [
            ("sums of runs", Backward::Sum { input: logits, parts: 17, len: 59, output: new(59) }),
            ("drawing tokens", Backward::Draw { logits, chances: new(1), tokens: new(1) }),
            ("gradient of a loss", Backward::Seed(Seed { logits, target: new(1), cap: Some(9.0), of_logits })),
            ("gradient of a divergence", Backward::Seed(Seed { logits, target: new(1003), cap: None, of_logits })),
        ];
        for (name, op) in others {
            self.add(name, Op::Backward(op), &[5], SINGLE).magnitude = 8.0;
        }

        for (ty, experts) in [(TensorType::Q4_K, 1), (TensorType::IQ4_NL, 3)] {
            let matrix = self.matrix(ty, 512, 75, experts);
            let routing = (experts > 1).then(|| Routing::along(values.intermediate("routes", 2 * 2), 2));
            let input = values.intermediate("input", 512);
            let gradient = values.intermediate("gradient", 75 * Routing::results(routing));
            let sums = values.of_kind(ValueKind::Sums, "sums", experts * 75 * 512 / ty.block_len());
            let op = Backward::Scales(ScaleGradient { matrix, routing, input, gradient, sums });
            self.add(format!("gradient of {ty} scales"), Op::Backward(op), &[19], SINGLE).is_sliced = true;
        }
    }

    /// The cases of mixers again, with a sequence for each token.
    pub(super) fn by_sequence(&mut self) {
        for index in 0..self.all.len() {
            let case = &self.all[index];
            let is_wanted = match &case.op {
                Op::Attend(op) => op.shape.size == 64,
                Op::DeltaRule(op) => op.shape.is_grouped,
                op => op.is_positional(),
            };
            if is_wanted {
                let name = format!("{}, side by side", case.name);
                let (op, tolerance) = (case.op.clone(), case.tolerance);
                self.add(name, op, &[3; 9], tolerance).purpose = Purpose::Sampling;
            }
        }
    }
}
