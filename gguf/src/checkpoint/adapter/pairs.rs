//! From PEFT's factors to the pairs of a LoRA file.
//!
//! What converting does to the rows of a matrix it does to those of B, and what it does to the columns, to those of A.

use std::collections::BTreeMap;

use super::contents::{Factors, weight_of};
use crate::arch::dialect::Rearrangement;
use crate::arch::dialect::translation::Translation;
use crate::arch::role::EMBEDDING;
use crate::checkpoint::text::rearrange;
use crate::checkpoint::view::{BlockScales, View};

/// A and B as they are written.
pub(super) type Pair = [View; 2];

/// The pair for each adapted tensor of the GGUF model, in a file whose one alpha is `alpha`.
pub(super) fn of(
    modules: &BTreeMap<String, Factors>,
    alpha: f32,
    translation: &Translation,
) -> Result<BTreeMap<String, Pair>, String> {
    let mut targets: BTreeMap<String, BTreeMap<Option<u32>, Pair>> = BTreeMap::new();
    for (module, factors) in modules {
        let destinations = translation.dialect.destinations(&weight_of(module));
        if destinations.is_empty() {
            let family = translation.family.name;
            return Err(format!("it adapts {module}, which a {family} model lacks; is it for another model?"));
        }
        for destination in destinations {
            let mut pair = [factors.a.clone(), with_scale(factors, alpha)];
            for &change in destination.rearrangements {
                pair = rearranged(pair, change, translation).map_err(|problem| format!("{module} {problem}"))?;
            }
            // Whether the inputs are tokens decides which way round a matrix is stored.
            if factors.is_embedding != (destination.name == EMBEDDING) {
                return Err(format!("{module} {}", super::file::only_merges("is adapted as no LoRA file can be")));
            }
            if factors.is_embedding {
                pair[0] = pair[0].clone().transposed();
            }
            if targets.entry(destination.name).or_default().insert(destination.expert, pair).is_some() {
                return Err(format!("it adapts {module} twice, under different names"));
            }
        }
    }
    targets.into_iter().map(|(name, parts)| Ok((name.clone(), join(&name, parts)?))).collect()
}

/// llama.cpp scales every product by the file's alpha over the pair's rank. B takes on what that leaves of a module's scale.
fn with_scale(factors: &Factors, alpha: f32) -> View {
    let block = factors.b.matrix_shape();
    let rest = (factors.scale * block.1 as f64 / f64::from(alpha)) as f32;
    if (rest - 1.0).abs() <= f32::EPSILON {
        return factors.b.clone();
    }
    BlockScales { values: factors.b.clone().widened(), scales: View::vector(&[rest]), block }.view()
}

/// An error completes a sentence about the module.
fn rearranged([a, b]: Pair, change: Rearrangement, translation: &Translation) -> Result<Pair, String> {
    use Rearrangement::*;
    match change {
        // B × A is `[outputs, inputs]` however the matrix is stored, and llama.cpp takes a vector for one row.
        Transpose | Squeeze(0) => Ok([a, b]),
        RopePairs(_) | Half(_) | Alternate(_) | GroupProjections | TileValueRows | TileChannels | UngroupChannels
        | UngroupGates => Ok([a, rearrange::apply(change, b, false, translation)?]),
        TileValueColumns => Ok([rearrange::apply(change, a, false, translation)?, b]),
        _ => Err(super::file::only_merges("takes a form in GGUF that no LoRA file can adapt")),
    }
}

/// Stacks the pairs of experts that are adapted one by one.
fn join(name: &str, parts: BTreeMap<Option<u32>, Pair>) -> Result<Pair, String> {
    let (experts, mut pairs): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    if experts == [None] {
        return Ok(pairs.remove(0));
    }
    let is_whole = experts.iter().zip(0..).all(|(&expert, number)| expert == Some(number));
    let is_even = pairs.iter().all(|pair| (0..2).all(|side| pair[side].shape == pairs[0][side].shape));
    if !is_whole || !is_even {
        return Err(super::file::only_merges(&format!("the experts of {name} are not all adapted, with one rank")));
    }
    Ok([0, 1].map(|side| {
        let is_mixed = pairs.iter().any(|pair| pair[side].ty != pairs[0][side].ty);
        let views = pairs.iter().map(|pair| pair[side].clone());
        View::stacked(if is_mixed { views.map(View::widened).collect() } else { views.collect() })
    }))
}
