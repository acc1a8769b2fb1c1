//! The settings of a model that loses layers.
//!
//! llama.cpp tells a layer's kind from its number: by a period, or by a count of layers at either end.
//! Each layer that stays must keep its kind, also in architectures that we cannot run.

use std::collections::BTreeSet;

use super::family::Family;
use super::keys::{ATTENTION_PERIOD, WINDOW, WINDOW_PERIOD};
use super::pattern::{Pattern, Place};
use crate::keys;
use crate::metadata::Metadata;
use crate::value::{Array, Value};

/// Keys that hold a period in any architecture.
const PERIOD_KEYS: &[(&str, Place)] = &[
    (WINDOW_PERIOD, Place::Last),
    (ATTENTION_PERIOD, Place::Last),
    ("interleave_moe_layer_step", Place::Last),
    ("moe_every_n_layers", Place::Second),
    ("rescale_every_n_layers", Place::Last),
];

/// Keys that tie layers to one another, or to a tensor outside them.
const LINKS: &[&str] = &["attention.shared_kv_layers", "embedding_length_per_layer_input"];

/// Keys that count the first layers, which differ from the rest.
const LEADING: &[&str] = &["leading_dense_block_count", "hash_layer_count"];

struct Pruning<'a> {
    metadata: &'a mut Metadata,
    architecture: String,
    pattern: Pattern,
    layers: usize,
    /// The old numbers of the layers that stay.
    kept: Vec<usize>,
}

/// Makes `metadata` describe the model without its `pruned` layers. An error says why no metadata can.
pub fn prune_layers(metadata: &mut Metadata, pruned: &BTreeSet<usize>) -> Result<(), String> {
    let architecture = metadata.text(keys::ARCHITECTURE).unwrap_or_default().into_owned();
    let mut pruning =
        Pruning { metadata, pattern: Pattern::of(&architecture), architecture, layers: 0, kept: Vec::new() };
    let Some(layers) = pruning.count("block_count") else { return Ok(()) };
    if layers as u64 > crate::limits::LAYERS {
        return Err(format!("its block count is above the limit of {} layers", crate::limits::LAYERS));
    }
    pruning.layers = layers;
    pruning.kept = (0..layers).filter(|layer| !pruned.contains(layer)).collect();
    pruning.refuse_the_inexpressible()?;
    pruning.follow_periods()?;
    pruning.follow_counts();
    pruning.shorten_lists();
    Ok(())
}

impl Pruning<'_> {
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    /// The value of a key that holds a count above zero.
    fn count(&self, name: &str) -> Option<usize> {
        let count = self.metadata.get(&self.key(name)).and_then(Value::as_u64)?;
        count.try_into().ok().filter(|&count| count > 0)
    }

    fn set(&mut self, name: &str, count: usize) {
        self.metadata.set(self.key(name), count as u32);
    }

    fn refuse_the_inexpressible(&self) -> Result<(), String> {
        let architecture = self.architecture.as_str();
        if let Some(name) = LINKS.iter().find(|name| self.count(name).is_some()) {
            return Err(format!("its layers cannot be pruned, since {} ties them together", self.key(name)));
        }
        for depth in [self.layers, self.kept.len()] {
            if self.pattern.special_depths.contains(&depth) {
                return Err(format!(
                    "llama.cpp computes attention differently in a {architecture} model of {depth} layers, \
                     so pruning from or to that depth would change every layer"
                ));
            }
        }
        let period = Pattern::ROPE_PERIOD;
        match self.pattern.without_rope {
            Some(place) if !self.keeps_kinds(&self.kept, place, period, period) => Err(broken_period(period)),
            _ => Ok(()),
        }
    }

    /// Whether `kept` layers, renumbered under the period `new`, have the kinds that they had under `old`.
    fn keeps_kinds(&self, kept: &[usize], place: Place, old: usize, new: usize) -> bool {
        kept.iter().enumerate().all(|(now, &before)| place.holds(now, new) == place.holds(before, old))
    }

    fn period(&self, name: &str) -> Option<usize> {
        let sliding = self.pattern.sliding.filter(|it| it.only_at_depth.is_none_or(|depth| depth == self.layers));
        let is_passed_over = |value: &Value| {
            let ignores_list = Family::named(&self.architecture).is_some() && !sliding.is_some_and(|it| it.takes_list);
            value.as_array().is_some() && ignores_list
        };
        if self.metadata.get(&self.key(name)).is_some_and(|value| !is_passed_over(value)) {
            return self.count(name);
        }
        let slides = |default_window| self.count(WINDOW).is_some() || default_window > 0;
        match name {
            WINDOW_PERIOD => sliding.filter(|it| slides(it.default_window)).map(|it| it.period),
            ATTENTION_PERIOD => self.pattern.recurrent_period,
            _ => None,
        }
    }

    /// Draft layers come last, and stand outside the pattern.
    fn first_draft(&self) -> usize {
        self.layers.saturating_sub(self.count("nextn_predict_layers").unwrap_or(0))
    }

    fn follow_periods(&mut self) -> Result<(), String> {
        let kept: Vec<_> = self.kept.iter().copied().filter(|&layer| layer < self.first_draft()).collect();
        for &(name, usual_place) in PERIOD_KEYS {
            let Some(old) = self.period(name) else { continue };
            let sliding = self.pattern.sliding.filter(|_| name == WINDOW_PERIOD);
            let place = sliding.map_or(usual_place, |sliding| sliding.full);
            if !self.keeps_kinds(&kept, place, old, old) {
                let new = (1..=kept.len() + 1).find(|&new| self.keeps_kinds(&kept, place, old, new));
                self.set(name, new.ok_or_else(|| broken_period(old))?);
            }
        }
        Ok(())
    }

    fn follow_counts(&mut self) {
        for name in LEADING {
            if let Some(count) = self.count(name) {
                self.set(name, self.kept.partition_point(|&layer| layer < count));
            }
        }
        if self.count("nextn_predict_layers").is_some() {
            let drafts = self.kept.iter().filter(|&&layer| layer >= self.first_draft()).count();
            self.set("nextn_predict_layers", drafts);
        }
        self.set("block_count", self.kept.len());
    }

    /// Shortens the architecture's lists that have an element for each layer.
    fn shorten_lists(&mut self) {
        let prefix = self.key("");
        let mut shortened = Vec::new();
        for (key, value) in self.metadata.iter().filter(|(key, _)| key.starts_with(&prefix) && !key.contains(".rope."))
        {
            // DeepSeek V4 lists the ratio of its draft block, whether or not the file has that.
            let fits = |len| len == self.layers || (len > self.layers && key.ends_with(".compress_ratios"));
            let Some(list) = value.as_array().filter(|list| fits(list.len())) else { continue };
            let elements: Vec<_> = list.iter().collect();
            let kept: Vec<_> = self.kept.iter().map(|&layer| elements[layer].clone()).collect();
            shortened.extend(Array::new(list.element_type(), &kept).map(|kept| (key.to_owned(), kept)));
        }
        for (key, list) in shortened {
            self.metadata.set(key, list);
        }
    }
}

fn broken_period(period: usize) -> String {
    format!(
        "its layers repeat in groups of {period}, and GGUF cannot express the order that this pruning would leave; \
         prune {period} layers in a row, the same places in every group, or the last layers"
    )
}
