//! Choosing experts, and joining their outputs.

use ggufkit_gguf::internal::Router;

use super::Finish;
use crate::program::tensors::Constant;
use crate::program::value::Value;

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

/// Sends each token to every expert in order, with a weight of one. A matrix for each head is such a stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RouteToAll {
    pub routes: Value,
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
