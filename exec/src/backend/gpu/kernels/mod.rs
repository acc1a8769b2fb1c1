//! Which kernels carry out an operation, with what constants, buffers and workgroups.

mod attention;
mod launch;
mod products;
mod source;

use std::ops::Range;

use ggufkit_gguf::internal::NormKind;
use ggufkit_quant::internal::simd::LANES;

pub(crate) use self::attention::LARGEST_HEAD;
use self::launch::Context;
#[cfg(feature = "gpu")]
pub(super) use self::launch::{Args, Kernel};
pub(super) use self::launch::{Launch, Resource, Scratch};
pub(crate) use self::products::takes_tiles;
#[cfg(all(test, feature = "gpu"))]
pub(super) use self::source::TEMPLATES;
use super::Traits;
use crate::program::op::{Activate, Add, Combine, DeltaRule, Normalise, Op, Route, Routing, Squares};
use crate::program::{Batch, Buffer, Step, Value};

/// The launches of `step`. If `exact`, inputs are never rounded to bytes.
pub(super) fn launches(step: &Step, batch: &Batch, traits: &Traits, exact: bool) -> Vec<Launch> {
    let context = Context { step, batch, traits, exact };
    match &step.op {
        Op::Project(op) => context.project(op),
        Op::Attend(op) => context.attend(op),
        Op::DeltaRule(op) => context.delta_rule(op),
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

/// Adds to `height` rows of some panels of sums, from panel `first` on, the product of two matrices of `depth` rows.
pub(super) fn moments(panels: Range<usize>, height: usize, depth: usize, upper: bool, traits: &Traits) -> Launch {
    /// The rows, and the columns, of a workgroup.
    const SIDE: usize = 128;
    let launch = Launch::new("moments", traits, &Batch { tokens: depth, position: panels.start, ..Batch::default() });
    let mut launch = launch.threads(256).with([("UPPER", usize::from(upper))]);
    (launch.args.cells, launch.args.splits) = (height as u32, panels.len() as u32);
    let width = panels.len() * LANES;
    launch
        .reads("rows", Resource::Panels(0))
        .reads("columns", Resource::Panels(1))
        .writes("out", Resource::Panels(2))
        .over([width.div_ceil(SIDE), height.div_ceil(SIDE), 1])
        .summing([width, height, depth])
        .sliced_along(1)
}

impl Context<'_> {
    fn normalise(&self, op: &Normalise) -> Launch {
        self.launch("normalise")
            .with([
                ("WIDTH", op.norm.weight.len),
                ("VECTORS", op.vectors()),
                ("CENTRES", usize::from(op.norm.kind == NormKind::Layer)),
            ])
            .optional("NORM_AT", self.at(op.norm.weight))
            .optional("BIAS_AT", self.at(op.norm.bias))
            .real("EPSILON", op.norm.epsilon)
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

    fn route(&self, op: &Route) -> Launch {
        self.launch("route")
            .with([("EXPERTS", op.experts()), ("USED", op.used())])
            .reads("scores", self.buffer(op.scores))
            .writes("routes", self.buffer(op.routes))
            .by_teams(self.batch.tokens, 1)
    }

    fn combine(&self, op: &Combine) -> Launch {
        self.elements(op.output)
            .with([("USED", op.used())])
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
        routing.map(|routing| self.buffer(routing.routes))
    }

    fn delta_rule(&self, op: &DeltaRule) -> Vec<Launch> {
        let shape = op.shape;
        let channels = op.shape.channels();
        let tokens = self.batch.tokens;
        let state = Resource::Memory { number: op.memory, piece: 0 };
        let convolved = Resource::Scratch(Scratch::Bulk, tokens * channels);
        let launch = |name| {
            self.launch(name)
                .with([("KERNEL", shape.kernel), ("CHANNELS", channels), ("SIZE", shape.head_size)])
                .with([("KEY_HEADS", shape.key_heads), ("VALUE_HEADS", shape.value_heads)])
                .reads("input", self.buffer(op.input))
        };
        let convolve = launch("convolve")
            .optional("TAPS_AT", self.at(op.convolution))
            .real("EPSILON", op.epsilon)
            .reads("state", state)
            .writes("convolved", convolved)
            .by_teams(channels / shape.head_size, tokens);
        let delta = launch("delta")
            .optional("RATES_AT", self.at(op.decay_rates))
            .optional("TIME_BIAS_AT", self.at(op.time_bias))
            .reads("convolved", convolved)
            .reads("alphas", self.buffer(op.alpha))
            .reads("betas", self.buffer(op.beta))
            .writes("state", state)
            .writes("out", self.buffer(op.output))
            .threads(128)
            .by_threads(4 * shape.head_size, shape.value_heads)
            // Each token reads the state, updates it and reads it again.
            .summing([3, tokens, shape.value_heads, shape.head_size, shape.head_size]);
        vec![convolve, delta]
    }
}
