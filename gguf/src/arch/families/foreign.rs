//! The patterns of architectures that are not supported. `fit` and pruning work on those too.

use super::terms::*;

const fn sliding(period: usize) -> Pattern {
    Pattern::sliding(Sliding::every(period))
}

const fn full_first(period: usize) -> Sliding {
    Sliding { full: Place::First, ..Sliding::every(period) }
}

const GEMMA2: Pattern = Pattern::sliding(Sliding { default_window: 4096, ..Sliding::every(2) });
const LLAMA4: Pattern =
    Pattern::sliding(Sliding { default_window: 8192, fixed_window: Some(8192), ..Sliding::every(4) });
const SMALLTHINKER: Pattern = Pattern::sliding(Sliding { fixed_window: Some(4096), ..full_first(4) });

pub(super) const PATTERNS: &[(&str, Pattern)] = &[
    ("afmoe", Pattern { without_rope: Some(Place::Last), ..sliding(4) }),
    ("baichuan", Pattern { special_depths: &[32, 40], ..Pattern::UNIFORM }),
    ("cohere2", sliding(4)),
    ("cohere2moe", Pattern::sliding(full_first(4))),
    ("exaone-moe", sliding(4)),
    ("exaone4", Pattern { special_depths: &[64], ..sliding(4) }),
    ("gemma-embedding", sliding(6)),
    ("gemma2", Pattern { special_depths: &[46], ..GEMMA2 }),
    ("gemma3n", sliding(5)),
    ("laguna", Pattern::sliding(full_first(4))),
    ("llama4", Pattern { without_rope: Some(Place::Last), ..LLAMA4 }),
    ("mellum", sliding(4)),
    ("modern-bert", Pattern::sliding(full_first(3))),
    ("muse-glimmer", sliding(4)),
    ("plamo3", sliding(8)),
    ("qwen3next", Pattern::recurrent(4)),
    ("smallthinker", Pattern { without_rope: Some(Place::First), ..SMALLTHINKER }),
];
