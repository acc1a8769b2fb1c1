//! The values of `--pooling`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ggufkit_gguf::arch::Pooling;

pub fn parser() -> impl TypedValueParser<Value = Pooling> {
    let named = |name: String| Pooling::ALL.into_iter().find(|pooling| pooling.name() == name).ok_or("unknown pooling");
    PossibleValuesParser::new(Pooling::ALL.map(Pooling::name)).try_map(named)
}
