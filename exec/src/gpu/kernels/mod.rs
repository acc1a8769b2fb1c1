//! Which kernels carry out an operation, with what constants, buffers and workgroups.

mod attention;
mod launch;
mod products;
mod source;

use std::ops::Range;

use ggufkit_gguf::arch::Norm;
use ggufkit_quant::simd::LANES;

pub(crate) use self::attention::LARGEST_HEAD;
use self::launch::Context;
#[cfg(feature = "gpu")]
pub(super) use self::launch::{Args, Kernel};
pub(super) use self::launch::{Launch, Scratch, Target};
pub(crate) use self::products::takes_tiles;
#[cfg(all(test, feature = "gpu"))]
pub(super) use self::source::TEMPLATES;
use super::Traits;
use crate::forward::op::{Activate, Combine, Normalise, Op, Recur, Routing, Slot, Squares, channels};
use crate::forward::{Batch, Step};

/// The launches of `step`. If `exact`, inputs are never rounded to bytes.
pub(super) fn launches(step: &Step, batch: &Batch, traits: &Traits, exact: bool) -> Vec<Launch> {
    let context = Context { step, batch, traits, exact };
    match &step.op {
        Op::Project(op) => context.project(op),
        Op::Attend(op) => context.attend(op),
        Op::Recur(op) => context.recur(op),
        Op::Normalise(op) => vec![context.normalise(op)],
        Op::Activate(op) => vec![context.activate(op)],
        Op::Combine(op) => vec![context.combine(op)],
        Op::Squares(op) => vec![context.squares(op)],
        &Op::Cap { cap, width } => vec![context.elements(Slot::Logits, width).real("CAP", cap)],
        &Op::Route { experts, used } => {
            let launch = context.launch("route").with([("EXPERTS", experts), ("USED", used)]);
            let launch =
                launch.reads("scores", context.slot(Slot::Scores)).writes("routes", context.slot(Slot::Routes));
            vec![launch.by_teams(batch.tokens, 1)]
        }
    }
}

/// Where [`score`] takes the next tokens, and leaves eight values for each.
pub(super) const SCORE_SCRATCH: [Scratch; 2] = [Scratch::Scales, Scratch::Lists];

pub(super) fn score(rows: usize, vocabulary: usize, has_reference: bool, traits: &Traits) -> Launch {
    Launch::new("score", traits, &Batch::default())
        .with([("WIDTH", vocabulary)])
        .reads("logits", Target::Buffer(Slot::Logits as usize))
        .reads("reference", has_reference.then_some(Target::Reference))
        .reads("next", Target::Scratch(SCORE_SCRATCH[0], rows))
        .writes("out", Target::Scratch(SCORE_SCRATCH[1], 8 * rows))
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
        .reads("rows", Target::Buffer(0))
        .reads("columns", Target::Buffer(1))
        .writes("out", Target::Buffer(2))
        .over([width.div_ceil(SIDE), height.div_ceil(SIDE), 1])
        .summing([width, height, depth])
        .sliced_along(1)
}

impl Context<'_> {
    fn normalise(&self, op: &Normalise) -> Launch {
        self.launch("normalise")
            .with([
                ("WIDTH", op.norm.weight.len),
                ("VECTORS", op.vectors),
                ("CENTRES", usize::from(op.norm.kind == Norm::Layer)),
            ])
            .optional("NORM_AT", self.at(op.norm.weight))
            .optional("BIAS_AT", self.at(op.norm.bias))
            .real("EPSILON", op.norm.epsilon)
            .finish(op.finish)
            .input(self, op.from)
            .writes("out", self.slot(op.to))
            .over([op.vectors, self.batch.tokens, 1])
    }

    fn elements(&self, out: Slot, width: usize) -> Launch {
        self.launch("elements")
            .with([("WIDTH", width)])
            .writes("out", self.slot(out))
            .by_threads(width, self.batch.tokens)
    }

    fn activate(&self, op: &Activate) -> Launch {
        self.elements(op.values, op.width)
            .activation(Some(op.activation))
            .reads("linear", op.linear.map(|slot| self.slot(slot)))
    }

    fn combine(&self, op: &Combine) -> Launch {
        self.elements(op.to, op.width)
            .with([("USED", op.used)])
            .finish(op.finish)
            .reads("routes", self.slot(Slot::Routes))
            .reads("answers", self.slot(Slot::Answers))
            .reads("shared_answers", op.shared.then(|| self.slot(Slot::Mixed)))
            .reads("shared_gates", op.gated.then(|| self.slot(Slot::Scores)))
    }

    fn squares(&self, op: &Squares) -> Launch {
        self.launch("squares")
            .with([("WIDTH", op.columns)])
            .routing(op.routing)
            .reads("input", self.slot(op.input))
            .reads("routes", self.routes(op.routing))
            .writes("out", self.slot(Slot::Sums))
            .by_threads(op.columns, op.experts)
            .summing([op.columns, op.experts, self.batch.tokens, Routing::counts(op.routing).0])
    }

    fn routes(&self, routing: Option<Routing>) -> Option<Target> {
        routing.map(|_| self.slot(Slot::Routes))
    }

    fn recur(&self, op: &Recur) -> Vec<Launch> {
        let (shape, channels, tokens) = (op.shape, channels(op.shape), self.batch.tokens);
        let (state, convolved) =
            (Target::Memory { number: op.memory, piece: 0 }, Target::Scratch(Scratch::Bulk, tokens * channels));
        let launch = |name| {
            self.launch(name)
                .with([("KERNEL", shape.kernel), ("CHANNELS", channels), ("SIZE", shape.head_size)])
                .with([("KEY_HEADS", shape.key_heads), ("VALUE_HEADS", shape.value_heads)])
                .reads("input", self.slot(Slot::Queries))
        };
        let convolve = launch("convolve")
            .optional("TAPS_AT", self.at(op.taps))
            .real("EPSILON", op.epsilon)
            .reads("state", state)
            .writes("convolved", convolved)
            .by_teams(channels / shape.head_size, tokens);
        let delta = launch("delta")
            .optional("RATES_AT", self.at(op.decay_rates))
            .optional("TIME_BIAS_AT", self.at(op.time_bias))
            .reads("convolved", convolved)
            .reads("alphas", self.slot(Slot::Keys))
            .reads("betas", self.slot(Slot::Values))
            .writes("state", state)
            .writes("out", self.slot(Slot::Branch))
            .threads(128)
            .by_threads(4 * shape.head_size, shape.value_heads)
            // Each token reads the state, updates it and reads it again.
            .summing([3, tokens, shape.value_heads, shape.head_size, shape.head_size]);
        vec![convolve, delta]
    }
}
