//! How a model gives one result for a whole text.

/// What makes one vector of the vectors of a text's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Nothing: each token keeps its own.
    None,
    /// Their mean.
    Mean,
    /// That of the first token.
    First,
    /// That of the last token.
    Last,
    /// A head scores a query and a document.
    Rank,
}

impl Pooling {
    /// In the order of their values of `pooling_type`.
    pub const ALL: [Self; 5] = [Self::None, Self::Mean, Self::First, Self::Last, Self::Rank];

    /// As llama.cpp's `--pooling` spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Mean => "mean",
            Self::First => "cls",
            Self::Last => "last",
            Self::Rank => "rank",
        }
    }
}

/// A reranker's head: the pooled vector passes `cls`, an activation, `cls.norm` and `cls.output`, if it has those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// The first token's vector, and tanh.
    Bert,
    /// The mean, and GELU.
    ModernBert,
    /// The last token's vector. The results then go through a softmax.
    Qwen,
}
