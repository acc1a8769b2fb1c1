//! The patterns of architectures that are not supported. `fit` and pruning work on those too.

use super::terms::*;

const fn sliding(period: usize) -> Pattern {
    Pattern::sliding(Sliding::every(period))
}

const fn full_first(period: usize) -> Sliding {
    Sliding { full: Place::First, ..Sliding::every(period) }
}

const SMALLTHINKER: Pattern = Pattern::sliding(Sliding { fixed_window: Some(4096), ..full_first(4) });

pub(super) const PATTERNS: &[(&str, Pattern)] = &[
    ("afmoe", Pattern { without_rope: Some(Place::Last), ..sliding(4) }),
    ("baichuan", Pattern { special_depths: &[32, 40], ..Pattern::UNIFORM }),
    ("cohere2moe", Pattern::sliding(full_first(4))),
    ("exaone-moe", sliding(4)),
    ("gemma3n", sliding(5)),
    ("mellum", sliding(4)),
    ("plamo3", sliding(8)),
    ("smallthinker", Pattern { without_rope: Some(Place::First), ..SMALLTHINKER }),
];
