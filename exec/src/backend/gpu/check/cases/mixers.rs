//! The operations that carry information between tokens.

use ggufkit_gguf::internal::{Activation, Delta, Rope, StateSpace};

use super::{Cases, HALF, SINGLE};
use crate::backend::gpu::LARGEST_HEAD;
use crate::backend::gpu::kernels::LONG_CONTEXT;
use crate::program::Values;
use crate::program::op::*;
use crate::program::tensors::{Constant, Origin};

fn rotation(dims: usize, adjacent: bool) -> Rotation {
    let rope = Rope { adjacent, magnitude: 1.1, ..Rope::plain(dims, 10_000.0, 1024) };
    let rates = Constant { origin: Origin::RopeRates { rope, divisors: None }, len: dims };
    Rotation { rates, adjacent, magnitude: rope.magnitude }
}

impl Cases {
    pub(super) fn attention(&mut self) {
        let shapes = [
            ("plain", 128, 128, None, false),
            ("window and sinks", 64, 64, Some(45), false),
            ("gated, normed", 256, 64, None, true),
            ("chunks and a cap", 32, 32, Some(50), false),
            ("widest heads", LARGEST_HEAD, 64, None, false),
            ("odd heads, split cache", 20, 10, None, false),
        ];
        for (name, size, rotated, window, gated) in shapes {
            let tokens = if size == 20 { 270usize } else { 70 };
            let heads = 4;
            let cells = window.map_or(2 * tokens, |window| window + tokens).next_multiple_of(Heads::BLOCK);
            let op = Attend {
                norms: [(); 2].map(|()| gated.then(|| self.norm(size))),
                rotation: Some(rotation(rotated, size == 128)),
                has_rotated_keys: size == 64,
                window,
                is_chunked: size == 32,
                cap: (size == 32).then_some(3.0),
                sinks: window.map(|_| self.constant(heads, 2.0)),
                ..Attend::plain(Heads { heads, kv_heads: 2, size, cells }, gated, &mut Values::default())
            };
            let case = self.add(format!("attention, {name}"), Op::Attend(op), &[1, tokens, 1, 63, 1, 1], 3.0 * HALF);
            // Scores spread widely enough that sums must be rescaled.
            case.magnitude = 4.0;
            case.max_buffer = (size == 20).then_some(100_000);
            case.is_sliced = window.is_some();
        }
        for (size, heads) in [(16, 3), (144, 2)] {
            let shape = Heads { heads, kv_heads: 1, size, cells: LONG_CONTEXT + 2 * Heads::BLOCK };
            let op =
                Attend { sinks: Some(self.constant(heads, 2.0)), ..Attend::plain(shape, true, &mut Values::default()) };
            let batches = [LONG_CONTEXT, 1, 70, 1];
            self.add(format!("attention to a long context, heads of {size}"), Op::Attend(op), &batches, 3.0 * HALF)
                .magnitude = 4.0;
        }
        for (name, window) in [("with biases for distances", None), ("within a window", Some(70))] {
            let op = Attend {
                is_bidirectional: true,
                window,
                distance_bias: window.is_none().then(|| self.constant(4 * Attend::DISTANCES, 2.0)),
                ..Attend::plain(Heads { heads: 4, kv_heads: 2, size: 32, cells: 256 }, false, &mut Values::default())
            };
            self.add(format!("attention both ways, {name}"), Op::Attend(op), &[200], 3.0 * HALF).magnitude = 4.0;
        }
    }

    /// Few values, since one that lies between two levels may go either way. Rotating spreads that over a run.
    pub(super) fn cache_rounding(&mut self) {
        let kinds = [
            ("BF16", Rounding::Bf16, 40, None),
            ("Q8_0", Rounding::Bytes, 256, Some(256)),
            ("Q4_0", Rounding::Signed(16), 128, Some(64)),
            ("Q5_1", Rounding::Offset(32), 96, None),
            ("IQ4_NL", Rounding::Tabled, 64, Some(64)),
        ];
        for (name, rounding, width, rotation) in kinds {
            let op = Round { values: Values::default().intermediate("keys", width), rounding, rotation };
            self.add(format!("rounding for a {name} cache"), Op::Round(op), &[2, 1], HALF / 2.0);
        }
    }

    pub(super) fn pooling(&mut self) {
        const SIZE: usize = 44;
        const HEADS: usize = 3;
        const BATCHES: [usize; 5] = [1, 41, 1, 1, 30];
        let mut values = Values::default();
        let [queries, output] = ["queries", "output"].map(|name| values.intermediate(name, HEADS * SIZE));
        for (name, undoes) in [("rotation", false), ("rotation, undone", true)] {
            let op =
                Rotate { values: queries, head_size: SIZE, offset: 8, rotation: rotation(36, undoes), undoes, lag: 3 };
            self.add(name, Op::Rotate(op), &[2, 5], SINGLE);
        }

        let [overlapping, plain] = [(4, 2), (8, 1)].map(|(ratio, blocks)| Pool {
            values: values.intermediate("values", blocks * SIZE),
            scores: values.intermediate("scores", blocks * SIZE),
            place_scores: self.constant(ratio * blocks * SIZE, 0.0),
            norm: self.norm(SIZE),
            rotation: rotation(12, true),
            ratio,
            size: SIZE,
            pending: [1, 2].map(|memory| Ring { memory, rows: 49, width: blocks * SIZE }),
            memory: 3,
            most_entries: BATCHES.iter().sum::<usize>() / ratio,
        });
        let chosen = values.intermediate("chosen", 5);
        let op = Select { queries, weights: values.intermediate("weights", HEADS), pool: overlapping, chosen };
        self.add("choosing entries", Op::Select(op), &BATCHES, SINGLE).is_sliced = true;

        let keys = values.intermediate("keys", SIZE);
        let recent = Ring { memory: 0, rows: 50, width: SIZE };
        let sinks = self.constant(HEADS, 1.0);
        let op = AttendPooled {
            queries,
            keys,
            output,
            recent,
            window: 9,
            pool: Some(plain),
            chosen: None,
            scale: 0.5,
            sinks,
        };
        self.add("attention to entries", Op::AttendPooled(op), &BATCHES, SINGLE).is_sliced = true;
        let op = AttendPooled { pool: Some(overlapping), chosen: Some(chosen), ..op };
        self.add("attention to chosen entries", Op::AttendPooled(op), &BATCHES, SINGLE);
    }

    pub(super) fn delta_rule(&mut self) {
        let mut values = Values::default();
        for head_size in [18, 128] {
            let shape = Delta { kernel: 4, key_heads: 2, value_heads: 4, head_size, is_grouped: head_size == 18 };
            let op = DeltaRule {
                input: values.intermediate("input", shape.channels()),
                alpha: values.intermediate("alpha", 4),
                beta: values.intermediate("beta", 4),
                output: values.intermediate("output", 4 * head_size),
                memory: 0,
                shape,
                convolution: self.constant(4 * shape.channels(), 0.0),
                decay_rates: self.constant(4, -1.0),
                time_bias: self.constant(4, -2.0),
                epsilon: 1e-6,
            };
            self.add(format!("gated delta, heads of {head_size}"), Op::DeltaRule(op), &[2, 37, 1, 1], 5.0 * SINGLE);
        }
    }

    pub(super) fn state_space(&mut self) {
        let mut values = Values::default();
        let shape = StateSpace { kernel: 4, heads: 6, head_size: 7, state_size: 18, groups: 2 };
        let [input, convolved] = ["input", "convolved"].map(|name| values.intermediate(name, shape.channels()));
        let weights = self.constant(shape.kernel * shape.channels(), 0.0);
        let bias = Some(self.constant(shape.channels(), 0.0));
        let op = Convolve { input, output: convolved, memory: 0, weights, bias, activation: Activation::Silu };
        self.add("convolution", Op::Convolve(op), &[2, 9, 1, 1], SINGLE);

        let op = Scan {
            input,
            steps: values.intermediate("steps", shape.heads),
            output: values.intermediate("output", shape.inner()),
            memory: 0,
            shape,
            decay_rates: self.constant(shape.heads, -1.0),
            time_bias: self.constant(shape.heads, -1.0),
            skips: self.constant(shape.heads, 1.0),
        };
        self.add("state space", Op::Scan(op), &[2, 37, 1, 1], SINGLE);
    }
}
