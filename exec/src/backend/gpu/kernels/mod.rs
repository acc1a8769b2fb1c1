//! Which kernels carry out an operation, with what constants, buffers and workgroups.

mod attention;
mod backward;
#[cfg(feature = "gpu")]
pub(super) mod desk;
#[cfg(feature = "gpu")]
pub(super) mod factor;
mod launch;
mod pooled;
mod products;
mod recurrent;
mod source;

use ggufkit_gguf::internal::NormKind;

pub(crate) use self::attention::LARGEST_HEAD;
#[cfg(feature = "gpu")]
pub(super) use self::attention::LONG_CONTEXT;
use self::launch::Context;
#[cfg(feature = "gpu")]
pub(super) use self::launch::{Args, Kernel};
pub(super) use self::launch::{Launch, Resource, Scratch};
pub(crate) use self::products::takes_tiles;
#[cfg(all(test, feature = "gpu"))]
pub(super) use self::source::TEMPLATES;
use super::Traits;
use super::sizes::memory_pieces;
use crate::program::op::{
    Activate, Add, Combine, Connect, Factor, Mix, Normalise, Op, Route, Routing, Scale, Squares, Transfer,
};
use crate::program::{Batch, Buffer, Step, Value};

/// The launches of `step`. If `exact`, inputs are never rounded to bytes.
pub(super) fn launches(step: &Step, batch: &Batch, traits: &Traits, exact: bool) -> Vec<Launch> {
    if !step.is_by_sequence {
        return of_operation(&Context { step, batch, traits, exact });
    }
    let memories = step.op.memories();
    let words = |resource: Resource| match resource {
        Resource::Buffer(buffer) => step
            .uses
            .iter()
            .map(|used| used.value)
            .find(|&value| step.buffer(value, batch.lane) == buffer)
            .map(|value| value.width),
        Resource::Memory { number, piece } => {
            let (_, memory) = memories.iter().find(|(own, _)| *own == number)?;
            Some(memory_pieces(*memory, traits)[piece].1 as usize / 4)
        }
        _ => None,
    };
    let of_one = of_operation(&Context { step, batch: &Batch { tokens: 1, ..*batch }, traits, exact });
    of_one.into_iter().map(|launch| launch.by_sequence(batch.tokens, words)).collect()
}

fn of_operation(context: &Context) -> Vec<Launch> {
    match &context.step.op {
        Op::Backward(op) => context.backward(op),
        Op::Project(op) => context.project(op),
        Op::Attend(op) => context.attend(op),
        Op::DeltaRule(op) => context.delta_rule(op),
        Op::Convolve(op) => context.convolve(op),
        Op::Select(op) => context.select(op),
        Op::AttendPooled(op) => context.attend_pooled(op),
        Op::Scan(op) => vec![context.scan(op)],
        Op::Scale(op) => vec![context.scale(op)],
        Op::Transfer(op) => vec![context.transfer(op)],
        Op::Rotate(op) => vec![context.rotate(op)],
        Op::Round(op) => vec![context.round(op)],
        Op::Connect(op) => vec![context.connect(op)],
        Op::Mix(op) => vec![context.mix(op)],
        Op::Normalise(op) => vec![context.normalise(op)],
        Op::Activate(op) => vec![context.activate(op)],
        Op::Combine(op) => vec![context.combine(op)],
        Op::Squares(op) => vec![context.squares(op)],
        Op::Add(op) => vec![context.add(op)],
        Op::SoftCap(op) => vec![context.elements(op.logits).real("CAP", op.cap)],
        Op::Route(op) => vec![context.route(op)],
    }
}

/// Where [`score`] takes the next tokens, and leaves eight values for each.
pub(super) const SCORE_SCRATCH: [Scratch; 2] = [Scratch::Scales, Scratch::Lists];

pub(super) fn score(rows: usize, vocabulary: usize, has_reference: bool, traits: &Traits) -> Launch {
    Launch::new("score", traits, &Batch::default())
        .with([("WIDTH", vocabulary)])
        .reads("logits", Resource::Buffer(Buffer::Logits))
        .reads("reference", has_reference.then_some(Resource::Reference))
        .reads("next", Resource::Scratch(SCORE_SCRATCH[0], rows))
        .writes("out", Resource::Scratch(SCORE_SCRATCH[1], 8 * rows))
        .over([rows, 1, 1])
}

impl Context<'_> {
    fn normalise(&self, op: &Normalise) -> Launch {
        self.launch("normalise")
            .with([
                ("WIDTH", op.run),
                ("OWN_WEIGHTS", op.norm.weight.len / op.run),
                ("VECTORS", op.vectors()),
                ("CENTRES", usize::from(op.norm.kind == NormKind::Layer)),
            ])
            .optional("NORM_AT", self.at(op.norm.weight))
            .optional("BIAS_AT", self.at(op.norm.bias))
            .real("EPSILON", op.norm.epsilon)
            .activation(op.gate)
            .finish(op.finish)
            .input(self, op.input)
            .writes("out", self.buffer(op.output))
            .over([op.vectors(), self.batch.tokens, 1])
    }

    fn elements(&self, out: Value) -> Launch {
        self.launch("elements")
            .with([("WIDTH", out.width)])
            .writes("out", self.buffer(out))
            .by_threads(out.width, self.batch.tokens)
    }

    fn activate(&self, op: &Activate) -> Launch {
        self.elements(op.values)
            .activation(Some(op.activation))
            .reads("linear", op.linear.map(|value| self.buffer(value)))
    }

    fn add(&self, op: &Add) -> Launch {
        self.elements(op.sum).real("FACTOR", op.factor).reads("terms", self.buffer(op.term))
    }

    fn scale(&self, op: &Scale) -> Launch {
        let launch = self.elements(op.values);
        match op.factor {
            Factor::Constant(factor) => launch.optional("FACTOR_AT", self.at(factor)),
            Factor::Position(it) => {
                launch.with([("PERIOD", it.period), ("OFFSET", it.offset)]).real("GROWTH", it.scale)
            }
            Factor::Routes(routes) => launch.with([("PARTS", routes.width / 2)]).reads("routes", self.buffer(routes)),
        }
    }

    fn transfer(&self, op: &Transfer) -> Launch {
        let Transfer { from, to, runs, len, .. } = *op;
        let second = op.then.into_iter().flat_map(|(from, len)| {
            [("THEN_WIDTH", from.value.width), ("THEN_START", from.start), ("THEN_STEP", from.step), ("THEN_LEN", len)]
        });
        self.launch("transfer")
            .with(second)
            .reads("then", op.then.map(|(from, _)| self.buffer(from.value)))
            .with([("FROM_WIDTH", from.value.width), ("FROM_START", from.start), ("FROM_STEP", from.step)])
            .with([("TO_WIDTH", to.value.width), ("TO_START", to.start), ("TO_STEP", to.step)])
            .with([("RUNS", runs), ("LEN", len), ("REPEATS", usize::from(op.repeats))])
            .finish(op.finish)
            .input(self, from.value)
            .writes("out", self.buffer(to.value))
            .by_threads(op.pieces().map(|piece| runs * piece.len).sum(), self.batch.tokens)
    }

    fn connect(&self, op: &Connect) -> Launch {
        self.launch("connect")
            .with([("WIDTH", op.values.width), ("STREAMS", op.shape.streams), ("ITERATIONS", op.shape.iterations)])
            .optional("SCALES_AT", self.at(op.scales))
            .optional("BIASES_AT", self.at(op.biases))
            .real("EPSILON", op.shape.epsilon)
            .writes("out", self.buffer(op.values))
            .by_threads(self.batch.tokens, 1)
    }

    fn mix(&self, op: &Mix) -> Launch {
        self.elements(op.output)
            .with([("LEN", op.len), ("SOURCES", op.sources()), ("WEIGHTS", op.weights.width), ("FIRST", op.first)])
            .finish(op.finish)
            .reads("sources", self.buffer(op.input))
            .reads("weights", self.buffer(op.weights))
    }

    fn route(&self, op: &Route) -> Launch {
        let router = op.router;
        self.launch("route")
            .with([("EXPERTS", op.experts()), ("USED", op.used()), ("GATING", router.gating.number() as usize)])
            .with([("GROUPS", router.groups), ("USED_GROUPS", router.used_groups)])
            .with([("BY_SCORE", usize::from(op.ranks_by_score()))])
            .optional("BIAS_AT", self.at(op.bias))
            .real("SCALE", router.scale)
            .real("LEAST_TOTAL", router.renormalises.then_some(Route::LEAST_TOTAL))
            .reads("given", op.given.map(|given| self.buffer(given)))
            .reads("scores", self.buffer(op.scores))
            .writes("routes", self.buffer(op.routes))
            .by_teams(self.batch.tokens, 1)
    }

    fn combine(&self, op: &Combine) -> Launch {
        self.elements(op.output)
            .with([("USED", op.used()), ("WEIGHS", usize::from(op.weighs))])
            .finish(op.finish)
            .reads("routes", self.buffer(op.routes))
            .reads("expert_outputs", self.buffer(op.expert_outputs))
            .reads("shared_outputs", op.shared_output.map(|value| self.buffer(value)))
            .reads("shared_gates", op.shared_gate.map(|value| self.buffer(value)))
    }

    fn squares(&self, op: &Squares) -> Launch {
        self.launch("squares")
            .with([("WIDTH", op.columns)])
            .routing(op.routing)
            .reads("input", self.buffer(op.input))
            .reads("routes", self.routes(op.routing))
            .writes("out", self.buffer(op.sums))
            .by_threads(op.columns, op.experts)
            .summing([op.columns, op.experts, self.batch.tokens, Routing::results(op.routing)])
    }

    fn routes(&self, routing: Option<Routing>) -> Option<Resource> {
        Routing::list(routing).map(|routes| self.buffer(routes))
    }
}
