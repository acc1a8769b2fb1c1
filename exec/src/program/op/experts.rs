//! Choosing experts, and joining their outputs.

use ggufkit_gguf::internal::Router;

use super::Finish;
use crate::program::tensors::Constant;
use crate::program::value::Value;

/// Sends vectors to experts. A route is one token's choice of one expert, and results have a vector for each route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Routing {
    /// For each route, the expert's number and its weight. Without them, each token goes to every expert in order. A
    /// matrix for each head is such a stack.
    pub routes: Option<Value>,
    /// The routes of each token.
    pub used: usize,
    /// Routes that share an input vector: all of a token's, or just one.
    pub sharing: usize,
}

impl Routing {
    /// Along `routes`.
    pub fn along(routes: Value, sharing: usize) -> Self {
        Self { routes: Some(routes), used: routes.width / 2, sharing }
    }

    /// The value that lists an operation's routes, if one does.
    pub fn list(routing: Option<Self>) -> Option<Value> {
        routing?.routes
    }

    /// The results that an operation gives for each token.
    pub fn results(routing: Option<Self>) -> usize {
        routing.map_or(1, |routing| routing.used)
    }

    /// The vectors that an operation reads for each token.
    pub fn inputs(routing: Option<Self>) -> usize {
        routing.map_or(1, |routing| routing.used / routing.sharing)
    }
}

/// The routes of one batch, on the host. A dense matrix is one expert, to which every token goes.
#[derive(Clone, Copy)]
pub(crate) struct Routes<'r> {
    listed: Option<&'r [f32]>,
    used: usize,
    sharing: usize,
    tokens: usize,
}

impl<'r> Routes<'r> {
    /// `listed` has the floats of [`Routing::list`].
    pub fn new(routing: Option<Routing>, listed: Option<&'r [f32]>, tokens: usize) -> Self {
        let sharing = routing.map_or(1, |routing| routing.sharing);
        Self { listed, used: Routing::results(routing), sharing, tokens }
    }

    pub fn expert(self, route: usize) -> usize {
        self.listed.map_or(route % self.used, |listed| listed[2 * route] as usize)
    }

    pub fn weight(self, route: usize) -> f32 {
        self.listed.map_or(1.0, |listed| listed[2 * route + 1])
    }

    /// The number of the input vector that takes `route`.
    pub fn vector(self, route: usize) -> usize {
        route / self.sharing
    }

    /// The numbers of the routes that lead to `expert`.
    pub fn to(self, expert: usize) -> impl Iterator<Item = usize> {
        (0..self.tokens * self.used).filter(move |&route| self.expert(route) == expert)
    }
}

/// Chooses each token's experts, best first, and weighs them. Of equal ones the lower number wins.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub scores: Value,
    pub routes: Value,
    pub router: Router,
    /// For each expert, what is added to its weight in the choice alone.
    pub bias: Option<Constant>,
    /// The numbers of the experts, if they are settled already.
    pub given: Option<Value>,
}

impl Route {
    /// The least sum by which weights are divided, as in llama.cpp.
    pub const LEAST_TOTAL: f32 = 1.0 / 16384.0;

    /// Whether the scores themselves rank the experts, as they do unless a bias or a group has a say.
    pub fn ranks_by_score(&self) -> bool {
        self.bias.is_none() && self.router.groups == 1
    }

    pub fn experts(&self) -> usize {
        self.scores.width
    }

    pub fn used(&self) -> usize {
        self.routes.width / 2
    }
}

/// The weighted sum of the outputs of each token's experts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Combine {
    pub routes: Value,
    pub expert_outputs: Value,
    /// False if the weights have multiplied the inputs already.
    pub weighs: bool,
    /// The output of an expert that every token uses.
    pub shared_output: Option<Value>,
    /// One score for each token, whose sigmoid weighs the shared output.
    pub shared_gate: Option<Value>,
    pub output: Value,
    pub finish: Finish,
}

impl Combine {
    pub fn used(&self) -> usize {
        self.routes.width / 2
    }
}
