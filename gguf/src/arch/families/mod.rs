//! The table of families, with a file for each lineage.

mod bert;
mod cohere;
mod deepseek;
mod deepseek4;
mod foreign;
mod gemma;
mod gemma4;
mod glm;
mod gpt;
mod granite;
mod laguna;
mod liquid;
mod llama;
mod llama4;
mod mistral;
mod muse;
mod nemotron;
mod olmo;
mod phi;
mod qwen;
mod singles;
mod t5;

use std::collections::BTreeSet;

use std::borrow::Cow;

pub(crate) use self::mistral::NATIVE_CLASS;
use super::family::Family;
use super::pattern::Pattern;
use crate::keys;
use crate::metadata::{KeyError, Metadata};

/// What the file of a lineage builds its rows from.
mod terms {
    pub(super) use crate::arch::demands::Demands;
    pub(super) use crate::arch::description::{
        Description, Gating, Mixer, NormKind, Norms, QkNorm, Ranking, Router, Temperature,
    };
    pub(super) use crate::arch::dialect::names::{Name, Rearrangement};
    pub(super) use crate::arch::dialect::settings::{Fallback, Setting, Source};
    pub(super) use crate::arch::dialect::translation::Translation;
    pub(super) use crate::arch::dialect::{Dialect, TokenizerClass, names, settings};
    pub(super) use crate::arch::family::{Activation, Drafts, Family, Position, Stacks};
    pub(super) use crate::arch::keys::{self, Keys};
    pub(super) use crate::arch::parts;
    pub(super) use crate::arch::parts::Need::{Absent, Optional, Required};
    pub(super) use crate::arch::pattern::{DenseLayers, Headless, Pattern, Place, Sliding, SlidingRope};
    pub(super) use crate::error::Result;
    pub(super) use crate::metadata::KeyError;
}

const LINEAGES: &[&[Family]] = &[
    llama::FAMILIES,
    gpt::FAMILIES,
    phi::FAMILIES,
    qwen::FAMILIES,
    gemma::FAMILIES,
    granite::FAMILIES,
    olmo::FAMILIES,
    gemma4::FAMILIES,
    mistral::FAMILIES,
    llama4::FAMILIES,
    glm::FAMILIES,
    deepseek::FAMILIES,
    deepseek4::FAMILIES,
    cohere::FAMILIES,
    liquid::FAMILIES,
    nemotron::FAMILIES,
    laguna::FAMILIES,
    muse::FAMILIES,
    singles::FAMILIES,
    bert::FAMILIES,
    t5::FAMILIES,
];

/// Every supported family.
pub static FAMILIES: &[Family] = &joined::<{ count() }>();

const fn count() -> usize {
    let mut count = 0;
    let mut rest = LINEAGES;
    while let [lineage, later @ ..] = rest {
        count += lineage.len();
        rest = later;
    }
    count
}

/// `Family` is not `Copy`, since the released one was not, so rows are copied field by field.
const fn joined<const N: usize>() -> [Family; N] {
    let mut all = [llama::LLAMA; N];
    let mut filled = 0;
    let mut rest = LINEAGES;
    while let [lineage, later @ ..] = rest {
        let mut index = 0;
        while index < lineage.len() {
            all[filled + index] = Family { ..lineage[index] };
            index += 1;
        }
        filled += index;
        rest = later;
    }
    all
}

impl Family {
    /// The family called `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name)
    }

    /// The family that `metadata` declares.
    pub fn of(metadata: &Metadata) -> Result<&'static Self, KeyError> {
        let name: Cow<str> = metadata.required(keys::ARCHITECTURE)?;
        Self::named(&name).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
            let problem = format!(
                "is {name}, which ggufkit cannot run. Quantize it with a preset, which needs no support for the \
                 architecture, and measure it with llama.cpp's llama-perplexity; the supported families are {}",
                known.join(", ")
            );
            KeyError::new(keys::ARCHITECTURE, problem)
        })
    }
}

impl Pattern {
    /// The pattern of any of llama.cpp's architectures.
    pub(crate) fn of(architecture: &str) -> Self {
        let foreign = || foreign::PATTERNS.iter().find(|(name, _)| *name == architecture).map(|(_, pattern)| *pattern);
        Family::named(architecture).map(|family| family.pattern).or_else(foreign).unwrap_or(Self::UNIFORM)
    }
}

/// The classes of transformers that can be converted, in order.
pub fn supported_classes() -> BTreeSet<&'static str> {
    let classes = FAMILIES.iter().flat_map(|family| family.dialects).flat_map(|dialect| dialect.classes);
    classes.copied().filter(|&class| class != NATIVE_CLASS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_architecture_has_one_row() {
        let mut names: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
        names.extend(foreign::PATTERNS.iter().map(|(name, _)| *name));
        names.sort_unstable();
        let repeated = names.windows(2).find(|pair| pair[0] == pair[1]);
        assert_eq!(repeated, None, "a family that becomes supported leaves foreign.rs");
    }
}
