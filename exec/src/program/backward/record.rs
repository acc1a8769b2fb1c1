//! Putting a stage on the tape. Operations that do several things are taken apart.

use ggufkit_gguf::internal::{Activation, NormKind};

use super::{Node, Tape, whole_copy};
use crate::program::op::{
    Activate, Add, Attend, AttendPooled, Backward, Combine, Convolve, DeltaRule, Factor, Finish, Heads, Mix,
    Normalisation, Normalise, Op, PlainAttention, Pool, Recurrence, Rotate, Rotation, Scale, Scan, Span, Transfer,
};
use crate::program::tensors::{Constant, Origin};
use crate::program::value::Value;

impl Tape<'_> {
    pub(super) fn record(&mut self, op: Op) {
        match op {
            Op::Attend(op) => self.record_attention(op),
            Op::AttendPooled(op) => self.record_pooled_attention(op),
            Op::DeltaRule(op) => self.record_delta_rule(op),
            Op::Scan(op) => self.record_scan(op),
            Op::Convolve(op) => self.record_convolution(op),
            Op::Combine(op) => self.record_combination(op),
            Op::Mix(op) => self.record_mix(op),
            // A choice has no gradient, rounding passes it on, and the seed allows for the cap.
            Op::Select(_) | Op::Round(_) | Op::SoftCap(_) => self.ops.push(op),
            _ => self.push(op),
        }
    }

    /// Records an operation that can be reversed as it is.
    fn push(&mut self, op: Op) {
        let changed = op.uses().into_iter().find(|used| used.reads && used.writes);
        let saved = changed.map(|used| [used.value, self.values.intermediate("saved", used.value.width)]);
        self.ops.extend(saved.map(|[value, copy]| Op::Transfer(whole_copy(value, copy))));
        self.ops.push(op.clone());
        self.nodes.push(Node::Op(op, saved));
    }

    fn take(&mut self, from: Span, runs: usize, len: usize) -> Value {
        let taken = self.values.intermediate("taken", runs * len);
        self.push(Op::Transfer(Transfer::new(from, Span::at(taken, 0).every(len), runs, len)));
        taken
    }

    /// Cuts a value into neighbouring parts of these widths.
    fn cut<const N: usize>(&mut self, whole: Value, widths: [usize; N]) -> [Value; N] {
        std::array::from_fn(|part| self.take(Span::at(whole, widths[..part].iter().sum()), 1, widths[part]))
    }

    /// `count` floats of `values` from `start` on, each `len` times over.
    fn repeat_each(&mut self, values: Value, start: usize, count: usize, len: usize) -> Value {
        let repeated = self.values.intermediate("repeated", count * len);
        let copy = Transfer::new(Span::at(values, start).every(1), Span::at(repeated, 0).every(len), count, len);
        self.push(Op::Transfer(Transfer { repeats: true, ..copy }));
        repeated
    }

    fn normalise(&mut self, norm: Normalisation, run: usize, factor: f32, input: Value) -> Value {
        let output = self.values.intermediate("normalised", input.width);
        let finish = Finish { factor, adds: false };
        self.push(Op::Normalise(Normalise { finish, ..Normalise::plain(norm, run, input, output) }));
        output
    }

    fn activate(&mut self, activation: Activation, values: Value, linear: Option<Value>) {
        self.push(Op::Activate(Activate { activation, values, linear }));
    }

    /// The sum of the `parts` of `input`.
    fn sum(&mut self, input: Value, parts: usize) -> Value {
        let len = input.width / parts;
        let output = self.values.intermediate("sum", len);
        self.push(Op::Backward(Backward::Sum { input, parts, len, output }));
        output
    }

    fn finish(&mut self, result: Value, output: Value, finish: Finish) {
        self.push(Op::Transfer(Transfer { finish, ..whole_copy(result, output) }));
    }

    /// Normalised and rotated copies of the heads that start at `from`.
    fn ready_heads(
        &mut self,
        from: Span,
        shape: [usize; 2],
        norm: Option<Normalisation>,
        rope: Option<Rotation>,
    ) -> Value {
        let [heads, size] = shape;
        let taken = self.take(from, heads, size);
        let values = norm.map_or(taken, |norm| self.normalise(norm, size, 1.0, taken));
        if let Some(rotation) = rope {
            self.push(Op::Rotate(Rotate::plain(values, size, rotation)));
        }
        values
    }

    fn record_attention(&mut self, op: Attend) {
        let Heads { heads, kv_heads, size, .. } = op.shape;
        let step = op.queries.width / heads;
        let queries = self.ready_heads(Span::at(op.queries, 0).every(step), [heads, size], op.norms[0], op.rotation);
        let key_rope = op.rotation.filter(|_| !op.has_rotated_keys);
        let keys = self.ready_heads(Span::at(op.keys, 0).every(size), [kv_heads, size], op.norms[1], key_rope);
        let output = if op.gated { self.values.intermediate("attended", op.output.width) } else { op.output };
        let plain = Attend { queries, keys, output, gated: false, norms: [None; 2], rotation: None, ..op };
        self.ops.push(Op::Attend(plain));
        self.nodes.push(Node::Attention(PlainAttention { op: plain, ratio: None, chosen: None }));
        if op.gated {
            let to = Span::at(op.output, 0).every(size);
            self.push(Op::Transfer(Transfer::new(Span::at(op.queries, size).every(step), to, heads, size)));
            self.activate(Activation::Sigmoid, op.output, Some(output));
        }
    }

    /// Each token's key, followed by the entry of the block that it completes.
    fn keys_with_entries(&mut self, keys: Value, pool: Pool) -> Value {
        let size = pool.size;
        let means = self.values.intermediate("means", size);
        self.emit(Backward::Means { pool, output: means });
        self.nodes.push(Node::Means(pool, means));
        let entries = self.normalise(pool.norm, size, 1.0, means);
        let offset = size - pool.rotation.rates.len;
        self.push(Op::Rotate(Rotate { offset, lag: pool.ratio - 1, ..Rotate::plain(entries, size, pool.rotation) }));

        let both = self.values.intermediate("keys and entries", 2 * size);
        for (part, start) in [(keys, 0), (entries, size)] {
            let copy = Transfer::new(Span::at(part, 0), Span::at(both, start), 1, size);
            self.push(Op::Transfer(Transfer { keeps_rest: start > 0, ..copy }));
        }
        both
    }

    fn record_pooled_attention(&mut self, op: AttendPooled) {
        self.ops.push(Op::AttendPooled(op));
        let keys = op.pool.map_or(op.keys, |pool| self.keys_with_entries(op.keys, pool));
        let shape = Heads { heads: op.sinks.len, kv_heads: 1, size: op.keys.width, cells: 0 };
        let plain = Attend {
            queries: op.queries,
            keys,
            values: keys,
            output: op.output,
            scale: op.scale,
            window: Some(op.window),
            sinks: Some(op.sinks),
            ..Attend::plain(shape, false, self.values)
        };
        let ratio = op.pool.map(|pool| pool.ratio);
        self.nodes.push(Node::Attention(PlainAttention { op: plain, ratio, chosen: op.chosen }));
    }

    fn record_convolution(&mut self, op: Convolve) {
        self.push(Op::Convolve(Convolve { activation: Activation::Identity, ..op }));
        if op.activation != Activation::Identity {
            self.activate(op.activation, op.output, None);
        }
    }

    fn record_delta_rule(&mut self, op: DeltaRule) {
        self.ops.push(Op::DeltaRule(op));
        let size = op.shape.head_size;
        let output = self.values.intermediate("convolved", op.input.width);
        let weights = op.convolution;
        self.record_convolution(Convolve {
            input: op.input,
            output,
            memory: 0,
            weights,
            bias: None,
            activation: Activation::Silu,
        });
        let key_width = op.shape.key_heads * size;
        let [queries, keys, values] = self.cut(output, [key_width, key_width, op.output.width]);

        // A root mean square of 1 / √size is a length of one.
        let scale = (size as f32).sqrt().recip();
        let weight = Constant { origin: Origin::Ones, len: size };
        let norm = Normalisation { kind: NormKind::Rms, epsilon: (op.epsilon * scale).powi(2), weight, bias: None };
        let [queries, keys] = [queries, keys].map(|heads| self.normalise(norm, size, scale, heads));
        self.nodes.push(Node::Recurrence(Recurrence {
            queries,
            keys,
            values,
            times: op.alpha,
            strengths: Some(op.beta),
            output: op.output,
            depth: size,
            is_grouped: op.shape.is_grouped,
            scale,
            decay_rates: op.decay_rates,
            time_bias: op.time_bias,
            skips: None,
        }));
    }

    fn record_scan(&mut self, op: Scan) {
        self.ops.push(Op::Scan(op));
        let key_width = op.shape.groups * op.shape.state_size;
        let [values, keys, queries] = self.cut(op.input, [op.shape.inner(), key_width, key_width]);
        self.nodes.push(Node::Recurrence(Recurrence {
            queries,
            keys,
            values,
            times: op.steps,
            strengths: None,
            output: op.output,
            depth: op.shape.state_size,
            is_grouped: true,
            scale: 1.0,
            decay_rates: op.decay_rates,
            time_bias: op.time_bias,
            skips: Some(op.skips),
        }));
    }

    fn record_combination(&mut self, op: Combine) {
        if op.weighs {
            self.push(Op::Scale(Scale { values: op.expert_outputs, factor: Factor::Routes(op.routes) }));
        }
        let sum = self.sum(op.expert_outputs, op.used());
        if let Some(mut term) = op.shared_output {
            if let Some(gate) = op.shared_gate {
                let gates = self.repeat_each(gate, 0, 1, term.width);
                self.activate(Activation::Sigmoid, gates, Some(term));
                term = gates;
            }
            self.push(Op::Add(Add { term, factor: 1.0, sum }));
        }
        self.finish(sum, op.output, op.finish);
    }

    /// Every source times its share in every result, as `[sources, results, len]`, and then their sum.
    fn record_mix(&mut self, op: Mix) {
        let terms = self.repeat_each(op.weights, op.first, op.sources() * op.results(), op.len);
        let sources = self.values.intermediate("repeated sources", terms.width);
        for source in 0..op.sources() {
            let to = Span::at(sources, source * op.output.width).every(op.len);
            let copy = Transfer::new(Span::at(op.input, source * op.len), to, op.results(), op.len);
            self.push(Op::Transfer(Transfer { keeps_rest: source > 0, ..copy }));
        }
        self.activate(Activation::Identity, terms, Some(sources));
        let sum = self.sum(terms, op.sources());
        self.finish(sum, op.output, op.finish);
    }
}
