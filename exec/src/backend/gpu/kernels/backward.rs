//! The launches of a backward pass.

use ggufkit_gguf::internal::NormKind;

use super::launch::{Context, Launch, Resource, Scratch};
use crate::program::Value;
use crate::program::op::{AttendBack, Backward, Heads, Pool, RecurBack, Route, Seed};

/// The rows, and the columns, that a workgroup of `product.wgsl` makes.
const SIDE: usize = 64;

/// A matrix for each head, within a buffer.
#[derive(Clone, Copy)]
struct Strided {
    resource: Resource,
    shape: [usize; 2],
    /// From one row to the next, and from one column to the next.
    steps: [usize; 2],
    /// From one head's matrix to the next, and the heads that share one.
    head_step: usize,
    sharing: usize,
}

impl Strided {
    fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], steps: [self.steps[1], self.steps[0]], ..self }
    }
}

impl Context<'_> {
    pub(super) fn backward(&self, op: &Backward) -> Vec<Launch> {
        let tokens = self.batch.tokens;
        let launch = match *op {
            Backward::Attend(op) => return self.attend_back(&op),
            Backward::Recur(op) => return self.recur_back(&op),
            Backward::Scales(op) => return self.scale_gradient(&op),
            Backward::Sum { input, parts, len, output } => self
                .touching("backward/sum", [("input", input)], [("out", output)])
                .with([("WIDTH", output.width), ("PARTS", parts), ("LEN", len)])
                .by_threads(output.width, tokens),
            Backward::Normalise { op, gradient, of_input } => self
                .touching("backward/normalise", [("input", op.input), ("gradient", gradient)], [("out", of_input)])
                .with([("WIDTH", op.run), ("OWN_WEIGHTS", op.norm.weight.len / op.run), ("VECTORS", op.vectors())])
                .with([("CENTRES", usize::from(op.norm.kind == NormKind::Layer))])
                .optional("NORM_AT", self.at(op.norm.weight))
                .real("EPSILON", op.norm.epsilon)
                .real("FACTOR", op.finish.factor)
                .over([op.vectors(), tokens, 1]),
            Backward::Activate { op, gradient, of_values, of_linear } => self
                .touching(
                    "backward/activate",
                    [("values", op.values), ("gradient", gradient)],
                    [("of_values", of_values)],
                )
                .reads("linear", op.linear.map(|value| self.buffer(value)))
                .writes("of_linear", of_linear.map(|value| self.buffer(value)))
                .with([("WIDTH", gradient.width)])
                .activation(Some(op.activation))
                .by_threads(gradient.width, tokens),
            Backward::Route { op, gradient, of_scores } => self.route_back(&op, gradient, of_scores),
            Backward::Convolve { op, gradient, of_input } => self
                .touching("backward/convolve", [("gradient", gradient)], [("out", of_input)])
                .with([("KERNEL", op.kernel()), ("CHANNELS", gradient.width)])
                .optional("TAPS_AT", self.at(op.weights))
                .by_threads(gradient.width, tokens),
            Backward::Connect { op, gradient, of_values } => self
                .touching("backward/connect", [("values", op.values), ("gradient", gradient)], [("out", of_values)])
                .with([("WIDTH", gradient.width), ("STREAMS", op.shape.streams), ("ITERATIONS", op.shape.iterations)])
                .optional("SCALES_AT", self.at(op.scales))
                .optional("BIASES_AT", self.at(op.biases))
                .real("EPSILON", op.shape.epsilon)
                .by_threads(tokens, 1),
            Backward::Means { pool, output } => self.pooling(&pool, output),
            Backward::Pool { pool, gradient, of_values, of_scores } => self
                .pooling(&pool, of_values)
                .reads("gradient", self.buffer(gradient))
                .writes("of_scores", self.buffer(of_scores)),
            Backward::Seed(op @ Seed { logits, target, cap, of_logits }) => {
                let target = (if op.has_teacher() { "teacher" } else { "labels" }, target);
                self.by_logits(logits, target, of_logits).real("CAP", cap)
            }
            Backward::Draw { logits, chances, tokens } => self.by_logits(logits, ("chances", chances), tokens),
        };
        vec![launch]
    }

    fn touching<const READ: usize, const WRITTEN: usize>(
        &self,
        name: &'static str,
        read: [(&'static str, Value); READ],
        written: [(&'static str, Value); WRITTEN],
    ) -> Launch {
        let launch =
            read.into_iter().fold(self.launch(name), |launch, (name, value)| launch.reads(name, self.buffer(value)));
        written.into_iter().fold(launch, |launch, (name, value)| launch.writes(name, self.buffer(value)))
    }

    fn by_logits(&self, logits: Value, other: (&'static str, Value), out: Value) -> Launch {
        let launch = self.touching("backward/logits", [("logits", logits), other], [("out", out)]);
        launch.with([("WIDTH", logits.width)]).over([self.batch.tokens, 1, 1])
    }

    fn route_back(&self, op: &Route, gradient: Value, of_scores: Value) -> Launch {
        let read = [("scores", op.scores), ("routes", op.routes), ("gradient", gradient)];
        self.touching("backward/route", read, [("out", of_scores)])
            .with([("EXPERTS", op.experts()), ("USED", op.used()), ("GATING", op.router.gating.number() as usize)])
            .real("SCALE", op.router.scale)
            .real("LEAST_TOTAL", op.router.renormalises.then_some(Route::LEAST_TOTAL))
            .by_threads(op.experts(), self.batch.tokens)
    }

    fn pooling(&self, pool: &Pool, out: Value) -> Launch {
        self.touching("backward/pool", [("values", pool.values), ("scores", pool.scores)], [("out", out)])
            .with([("RATIO", pool.ratio), ("SIZE", pool.size), ("BLOCKS", pool.blocks())])
            .optional("PLACES_AT", self.at(pool.place_scores))
            .by_threads(out.width, self.batch.tokens)
    }

    /// For each of `heads`, `out` = `factor` · `left` · `right`. The columns of `out` are neighbours.
    fn product(&self, heads: usize, factor: f32, [left, right, out]: [Strided; 3]) -> Launch {
        let [rows, depth] = left.shape;
        let columns = right.shape[1];
        self.launch("backward/product")
            .threads(256)
            .with([("ROWS", rows), ("COLUMNS", columns), ("DEPTH", depth)])
            .with([("LEFT_LINE", left.steps[0]), ("LEFT_DEPTH", left.steps[1])])
            .with([("LEFT_HEAD", left.head_step), ("LEFT_SHARING", left.sharing)])
            .with([("RIGHT_LINE", right.steps[1]), ("RIGHT_DEPTH", right.steps[0])])
            .with([("RIGHT_HEAD", right.head_step), ("RIGHT_SHARING", right.sharing)])
            .with([("OUT_LINE", out.steps[0]), ("OUT_HEAD", out.head_step)])
            .real("FACTOR", factor)
            .reads("left", left.resource)
            .reads("right", right.resource)
            .writes("out", out.resource)
            .over([columns.div_ceil(SIDE), rows.div_ceil(SIDE), heads])
            .summing([heads, rows, columns, depth])
            .sliced_along(2)
    }

    fn attend_back(&self, back: &AttendBack) -> Vec<Launch> {
        let op = &back.of.op;
        let Heads { heads, kv_heads, size, .. } = op.shape;
        let tokens = self.batch.tokens;
        let seen = tokens * back.of.keys_of_token();
        let by_head = |value, rows: usize, own_heads: usize| Strided {
            resource: self.buffer(value),
            shape: [rows, size],
            steps: [own_heads * size, 1],
            head_step: size,
            sharing: heads / own_heads,
        };
        let [queries, gradient, of_queries] =
            [op.queries, back.gradient, back.of_queries].map(|it| by_head(it, tokens, heads));
        let [keys, values] = [op.keys, op.values].map(|value| by_head(value, seen, kv_heads));
        let [of_keys, of_values] = [back.of_keys, back.of_values].map(|value| by_head(value, seen, heads));
        let [weights, of_scores] = [Scratch::Bulk, Scratch::Partials].map(|kind| Strided {
            resource: Resource::Scratch(kind, heads * tokens * seen),
            shape: [tokens, seen],
            steps: [seen, 1],
            head_step: tokens * seen,
            sharing: 1,
        });

        let soften = self
            .masking(self.launch("backward/attend"), op)
            .with([("KEYS", seen)])
            .optional("RATIO", back.of.ratio)
            .optional("CHOSEN", back.of.chosen.map(|chosen| chosen.width))
            .reads("chosen", back.of.chosen.map(|chosen| self.buffer(chosen)))
            .writes("scores", weights.resource)
            .writes("gradient", of_scores.resource)
            .by_teams(tokens, heads);
        vec![
            self.product(heads, op.scale, [queries, keys.transposed(), weights]),
            self.product(heads, 1.0, [gradient, values.transposed(), of_scores]),
            soften,
            self.product(heads, op.scale, [of_scores, keys, of_queries]),
            self.product(heads, op.scale, [of_scores.transposed(), queries, of_keys]),
            self.product(heads, 1.0, [weights.transposed(), gradient, of_values]),
        ]
    }

    fn recur_back(&self, op: &RecurBack) -> Vec<Launch> {
        let of = &op.of;
        let updates = Resource::Scratch(Scratch::Bulk, 2 * of.values.len(self.batch.tokens));
        let read = [
            ("queries", of.queries),
            ("keys", of.keys),
            ("values", of.values),
            ("times", of.times),
            ("gradient", op.gradient),
        ];
        let written = [
            ("of_queries", op.of_queries),
            ("of_keys", op.of_keys),
            ("of_values", op.of_values),
            ("of_gates", op.of_gates),
        ];
        let part = |(part, threads): (usize, usize)| {
            self.touching("backward/recur", read, written)
                .reads("strengths", of.strengths.map(|value| self.buffer(value)))
                .writes("updates", updates)
                .threads(self.traits.team)
                .with([("PART", part), ("HEADS", of.heads()), ("KEY_HEADS", of.key_heads())])
                .with([("DEPTH", of.depth), ("COLUMNS", of.columns()), ("GROUPED", usize::from(of.is_grouped))])
                .optional("RATES_AT", self.at(of.decay_rates))
                .optional("TIME_BIAS_AT", self.at(of.time_bias))
                .optional("SKIPS_AT", self.at(of.skips))
                .real("SCALE", of.scale)
                .by_threads(threads, of.heads())
                .summing([4, self.batch.tokens, of.values.width, of.depth])
        };
        [of.columns(), of.depth, 1].into_iter().enumerate().map(part).collect()
    }
}
