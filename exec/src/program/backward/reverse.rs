//! Reading the tape from its end: each node passes the gradient of its result on to its inputs.

use ggufkit_gguf::internal::Activation;

use super::{Node, Tape, whole_copy};
use crate::program::op::{
    Activate, Add, AttendBack, Backward, Factor, Finish, Op, PlainAttention, Project, RecurBack, Recurrence, Rotate,
    Routing, Scale, Span, Transfer,
};
use crate::program::value::{Value, ValueKind};

const ZERO: Finish = Finish { factor: 0.0, adds: false };

impl Tape<'_> {
    pub(super) fn reverse(&mut self, node: Node) {
        match node {
            Node::Op(op, saved) => {
                self.ops.extend(saved.map(|[value, copy]| Op::Transfer(whole_copy(copy, value))));
                self.reverse_op(op);
            }
            Node::Attention(of) => self.reverse_attention(of),
            Node::Recurrence(of) => self.reverse_recurrence(of),
            Node::Means(pool, means) => {
                let Some(&gradient) = self.gradients.get(&means) else { return };
                let [of_values, of_scores] = [pool.values, pool.scores].map(|value| self.like(value));
                self.emit(Backward::Pool { pool, gradient, of_values, of_scores });
                self.accumulate(pool.values, of_values);
                self.accumulate(pool.scores, of_scores);
            }
        }
    }

    fn reverse_op(&mut self, op: Op) {
        if let Op::Project(op) = op {
            return self.reverse_product(&op);
        }
        let result = op.uses().into_iter().find(|used| used.writes).expect("every operation has a result").value;
        // What only a choice depends on has none.
        let Some(&gradient) = self.gradients.get(&result) else { return };
        match op {
            Op::Add(Add { term, factor, sum }) => {
                self.reverse_transfer(
                    Transfer { finish: Finish { factor, adds: true }, ..whole_copy(term, sum) },
                    gradient,
                );
            }
            Op::Transfer(op) => self.reverse_transfer(op, gradient),
            Op::Rotate(op) => self.ops.push(Op::Rotate(Rotate { values: gradient, undoes: !op.undoes, ..op })),
            Op::Scale(op) => self.reverse_scale(op, gradient),
            Op::Normalise(op) => self.through(op.input, |of_input| Backward::Normalise { op, gradient, of_input }),
            Op::Convolve(op) => self.through(op.input, |of_input| Backward::Convolve { op, gradient, of_input }),
            Op::Route(op) => self.through(op.scores, |of_scores| Backward::Route { op, gradient, of_scores }),
            Op::Connect(op) => {
                let of_values = self.new_gradient(op.values);
                self.emit(Backward::Connect { op, gradient, of_values });
            }
            Op::Activate(op) => {
                let of_values = self.new_gradient(op.values);
                let of_linear = op.linear.map(|linear| self.like(linear));
                self.emit(Backward::Activate { op, gradient, of_values, of_linear });
                op.linear.into_iter().zip(of_linear).for_each(|(linear, term)| self.accumulate(linear, term));
            }
            Op::Backward(Backward::Sum { input, parts, len, .. }) => {
                let repeated = self.like(input);
                let copy = Transfer::new(Span::at(gradient, 0), Span::at(repeated, 0).every(len), parts, len);
                self.ops.push(Op::Transfer(copy));
                self.accumulate(input, repeated);
            }
            other => unreachable!("{other:?} is taken apart before it is recorded"),
        }
    }

    /// Adds `term`, which nothing else uses, to the gradient of `value`.
    fn accumulate(&mut self, value: Value, term: Value) {
        let sum = *self.gradients.entry(value).or_insert(term);
        if sum != term {
            self.ops.push(Op::Add(Add { term, factor: 1.0, sum }));
        }
    }

    /// Adds to the gradient of `input` what one operation makes.
    fn through(&mut self, input: Value, op: impl FnOnce(Value) -> Backward) {
        let term = self.like(input);
        self.emit(op(term));
        self.accumulate(input, term);
    }

    /// Adds up each `parts` neighbouring runs of `len` floats.
    fn summed(&mut self, input: Value, parts: usize, len: usize) -> Value {
        if parts == 1 {
            return input;
        }
        let output = self.values.intermediate("summed gradient", input.width / parts);
        self.emit(Backward::Sum { input, parts, len, output });
        output
    }

    /// Fills `value` with zeros, as a multiple of a finite `other`.
    pub(super) fn clear(&mut self, value: Value, other: Value) {
        let copy = Transfer::new(Span::at(other, 0), Span::at(value, 0), 1, value.width);
        self.ops.push(Op::Transfer(Transfer { repeats: true, finish: ZERO, ..copy }));
    }

    fn reverse_transfer(&mut self, op: Transfer, gradient: Value) {
        let Transfer { from, to, mut runs, mut len, .. } = op;
        let mut source = Span { value: gradient, ..to };
        let is_shared = runs > 1 && from.step == 0;
        if op.repeats || is_shared {
            let gathered = self.values.intermediate("gathered gradient", runs * len);
            self.ops.push(Op::Transfer(Transfer::new(source, Span::at(gathered, 0).every(len), runs, len)));
            let parts = std::mem::replace(if op.repeats { &mut len } else { &mut runs }, 1);
            source = Span::at(self.summed(gathered, parts, len), 0).every(len);
        }

        let known = self.gradients.get(&from.value).copied();
        let sum = known.unwrap_or_else(|| self.new_gradient(from.value));
        let adds = known.is_some() || runs * len < sum.width;
        if adds && known.is_none() {
            self.clear(sum, gradient);
        }
        let back = Transfer::new(source, Span { value: sum, ..from }, runs, len);
        self.ops.push(Op::Transfer(Transfer { finish: Finish { adds, ..op.finish }, ..back }));

        // What was overwritten has had no effect since.
        if to.value.kind == ValueKind::Residual && !op.finish.adds {
            let copy = Transfer::new(Span::at(sum, 0), Span { value: gradient, ..to }, op.runs, op.len);
            self.ops.push(Op::Transfer(Transfer { repeats: true, finish: ZERO, keeps_rest: true, ..copy }));
        }
    }

    fn reverse_scale(&mut self, op: Scale, gradient: Value) {
        if let Factor::Routes(routes) = op.factor {
            let used = routes.width / 2;
            let products = self.like(gradient);
            self.ops.push(Op::Transfer(whole_copy(gradient, products)));
            self.ops.push(Op::Activate(Activate {
                activation: Activation::Identity,
                values: products,
                linear: Some(op.values),
            }));
            let of_weights = self.summed(products, products.width / used, 1);
            let weights = Transfer::new(Span::at(routes, 1).every(2), Span::at(of_weights, 0).every(1), used, 1);
            self.reverse_transfer(weights, of_weights);
        }
        self.ops.push(Op::Scale(Scale { values: gradient, ..op }));
    }

    fn reverse_product(&mut self, op: &Project) {
        let gradients: Vec<_> = op.outputs.iter().map(|(_, output)| self.gradients.get(output).copied()).collect();
        self.watch(op, &gradients);
        let by_route = op.routing.map(|routing| Routing { sharing: 1, ..routing });
        let sharing = op.routing.map_or(1, |routing| routing.sharing);
        for ((matrix, _), gradient) in op.outputs.iter().zip(gradients) {
            let Some(gradient) = gradient else { continue };
            let output = self.values.intermediate("gradient of inputs", op.input.width * sharing);
            let product = Project::plain(gradient, vec![(matrix.transposed(), output)], by_route);
            self.ops.push(Op::Project(Project { finish: op.finish, ..product }));
            let term = self.summed(output, sharing, matrix.columns);
            self.accumulate(op.input, term);
        }
    }

    fn reverse_attention(&mut self, of: PlainAttention) {
        let op = of.op;
        let gradient = self.gradients[&op.output];
        let of_queries = self.like(op.queries);
        let width = of.keys_of_token() * op.queries.width;
        let [of_keys, of_values] = [(); 2].map(|()| self.values.intermediate("gradient by head", width));
        self.emit(Backward::Attend(AttendBack { of, gradient, of_queries, of_keys, of_values }));
        self.accumulate(op.queries, of_queries);
        for (value, by_head) in [(op.keys, of_keys), (op.values, of_values)] {
            let term = self.summed(by_head, op.shape.heads / op.shape.kv_heads, op.shape.size);
            self.accumulate(value, term);
        }
    }

    fn reverse_recurrence(&mut self, of: Recurrence) {
        let gradient = self.gradients[&of.output];
        let heads = of.heads();
        let [of_queries, of_keys] = [(); 2].map(|()| self.values.intermediate("gradient by head", heads * of.depth));
        let of_values = self.like(of.values);
        let of_gates = self.values.intermediate("gradient of gates", 2 * heads);
        self.emit(Backward::Recur(RecurBack { of, gradient, of_queries, of_keys, of_values, of_gates }));
        self.accumulate(of.values, of_values);
        for (value, by_head) in [(of.queries, of_queries), (of.keys, of_keys)] {
            let term = self.summed(by_head, heads / of.key_heads(), if of.is_grouped { of.depth } else { value.width });
            self.accumulate(value, term);
        }
        for (start, gates) in [of.times].into_iter().chain(of.strengths).enumerate() {
            let interleaved = Transfer::new(Span::at(gates, 0).every(1), Span::at(of_gates, start).every(2), heads, 1);
            self.reverse_transfer(interleaved, of_gates);
        }
    }
}
