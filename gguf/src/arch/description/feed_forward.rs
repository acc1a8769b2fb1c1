//! What a layer does to each token by itself.

/// A layer's feed-forward block.
#[derive(Clone, Copy, Debug)]
pub enum FeedForward {
    /// One block, of this inner width.
    Dense(usize),
    /// A mixture of experts.
    Experts(Experts),
    /// A dense block beside a mixture. Each has norms of its own before and after it, and so has the router.
    Both(usize, Experts),
    /// The layer is only a mixer.
    Absent,
}

/// A mixture of experts. A router chooses some for each token, and weighs them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Experts {
    /// Experts in a layer.
    pub count: usize,
    /// How many of them a token uses.
    pub used: usize,
    /// The inner width of one.
    pub width: usize,
    /// The inner width of the expert that every token uses, or zero.
    pub shared_width: usize,
}

/// How a router's logits choose experts and weigh them.
///
/// The experts with the highest gated logits are chosen. A layer's selection bias counts in that choice, and not in
/// the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Router {
    /// What turns logits into weights.
    pub gating: Gating,
    /// Whether the chosen weights are divided by their sum.
    pub renormalises: bool,
    /// Then multiplies them.
    pub scale: f32,
    /// Experts come in this many groups, each ranked by the sum of its best two.
    pub groups: usize,
    /// The best groups, from which the experts are chosen.
    pub used_groups: usize,
    /// Whether a weight multiplies its expert's input, and not its output.
    pub weighs_input: bool,
}

/// A function from a router's logits to weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gating {
    /// Over all experts.
    Softmax,
    /// Of each logit.
    Sigmoid,
    /// √(ln(1 + eˣ)) of each logit.
    RootOfSoftplus,
}

impl Router {
    /// The softmax of the chosen logits.
    pub const SOFTMAX: Self = Self {
        gating: Gating::Softmax,
        renormalises: true,
        scale: 1.0,
        groups: 1,
        used_groups: 1,
        weighs_input: false,
    };
    /// The sigmoids of the chosen logits, over their sum.
    pub const SIGMOID: Self = Self { gating: Gating::Sigmoid, ..Self::SOFTMAX };

    /// The same without the division.
    pub(crate) const fn unnormalised(self) -> Self {
        Self { renormalises: false, ..self }
    }
}

impl Gating {
    /// Its value of `expert_gating_func`.
    pub const fn number(self) -> u32 {
        match self {
            Self::Softmax => 1,
            Self::Sigmoid => 2,
            Self::RootOfSoftplus => 4,
        }
    }
}
