//! The sizes of a model's layers, from the keys that all of llama.cpp's architectures share.

use std::borrow::Cow;
use std::collections::HashSet;

use super::description::{Attention, Delta, Description, Experts, FeedForward, Layer, Mixer, NormKind, Norms, Scales};
use super::family::{Activation, Family};
use super::keys::*;
use super::pattern::{Pattern, Place};
use crate::limits;
use crate::metadata::{KeyError, Metadata};
use crate::tensor::{TensorInfo, split_layer};
use crate::value::Value;

/// How the names of a recurrent mixer's tensors start.
const RECURRENT_PARTS: [&str; 3] = ["ssm_", "shortconv.", "time_mix_"];

/// Each layer's window, if it has one.
type Windows = Vec<Option<usize>>;

struct Outliner<'a> {
    keys: Keys<'a>,
    family: Option<&'static Family>,
    pattern: Pattern,
    width: usize,
    layers: usize,
}

impl Description {
    /// The sizes of a model of any architecture. A size that the header lacks is zero.
    ///
    /// For an architecture that is not supported, `tensors` show which layers are recurrent, and their norms.
    pub fn outline(metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Self, KeyError> {
        let architecture: Cow<str> = metadata.required(crate::keys::ARCHITECTURE)?;
        let keys = Keys { metadata, architecture: &architecture };
        let blocks = keys.count_or(LAYERS, 0)?;
        keys.check_positive(LAYERS, blocks)?;
        let too_deep = format!("is above the limit of {} layers", limits::LAYERS);
        keys.check(LAYERS, blocks as u64 <= limits::LAYERS, &too_deep)?;
        let draft_layers = keys.count_or(DRAFT_LAYERS, 0)?;
        keys.check(DRAFT_LAYERS, draft_layers < blocks, "must be below the block count")?;

        let family = Family::named(&architecture);
        let outliner = Outliner {
            family,
            pattern: Pattern::of(&architecture),
            width: keys.count_or(WIDTH, 0)?,
            layers: blocks - draft_layers,
            keys,
        };
        let windows = outliner.windows()?;
        Ok(Self {
            architecture: architecture.to_string(),
            family,
            width: outliner.width,
            vocabulary: outliner.vocabulary(),
            trained_context: outliner.keys.count_or(CONTEXT, 0)?,
            has_unplaced_window: windows.is_none(),
            layers: outliner.layers(tensors, &windows.unwrap_or_else(|| vec![None; outliner.layers]))?,
            draft_layers,
            is_causal: outliner.flag("attention.causal", true),
            norm: family.map_or(NormKind::Rms, |family| family.norm),
            norm_epsilon: 0.0,
            activation: family.map_or(Activation::Silu, |family| family.activation),
            scales: Scales { embedding: 1.0, residual: 1.0, logits: 1.0, logit_cap: None },
        })
    }
}

impl Outliner<'_> {
    fn flag(&self, name: &str, default: bool) -> bool {
        self.keys.value(name).and_then(Value::as_bool).unwrap_or(default)
    }

    fn vocabulary(&self) -> usize {
        let tokens = self.keys.metadata.get(crate::keys::TOKENS).and_then(Value::as_array);
        let listed = tokens.map(|tokens| tokens.len()).filter(|&count| count > 0);
        listed.or_else(|| self.keys.count(VOCABULARY).ok().flatten()).unwrap_or(0)
    }

    fn layers(&self, tensors: &[TensorInfo], windows: &Windows) -> Result<Vec<Layer>, KeyError> {
        let mut parts = vec![HashSet::new(); self.layers];
        for (layer, part) in tensors.iter().filter_map(|tensor| split_layer(tensor.name())) {
            if let Some(parts) = parts.get_mut(layer) {
                parts.insert(part);
            }
        }
        let attentions = self.attentions(windows)?;
        let feed_forwards = self.feed_forwards()?;
        let mut layers = Vec::new();
        for (number, parts) in parts.iter().enumerate() {
            let has_norm = |name: &str| parts.contains(&*format!("{name}.weight"));
            layers.push(Layer {
                mixer: self.mixer(number, attentions[number], parts)?,
                feed_forward: feed_forwards[number],
                norms: self.family.map_or_else(|| Norms::inferred(has_norm), |family| family.norms),
                is_parallel: self.flag("use_parallel_residual", false),
            });
        }
        Ok(layers)
    }

    /// `None` if the header states a window, and nothing says where it applies.
    fn windows(&self) -> Result<Option<Windows>, KeyError> {
        let sliding = self.pattern.sliding;
        let is_ignored = self.family.is_some() && sliding.is_none();
        let default = sliding.map_or(0, |sliding| sliding.default_window);
        let stated = if is_ignored { 0 } else { self.keys.count_or(WINDOW, default)? };
        if stated == 0 {
            return Ok(Some(vec![None; self.layers]));
        }
        let window = sliding.and_then(|sliding| sliding.fixed_window).unwrap_or(stated);
        let is_list = self.keys.value(WINDOW_PERIOD).is_some_and(|value| value.as_array().is_some());
        // For the supported families, llama.cpp takes a period and passes over a list.
        if is_list && self.family.is_none() {
            let slides = self.keys.per_layer(WINDOW_PERIOD, self.layers)?.unwrap_or_default();
            return Ok(Some(slides.iter().map(|&slides| (slides != 0).then_some(window)).collect()));
        }
        let stated_period = if is_list { None } else { self.keys.count(WINDOW_PERIOD)? };
        let Some(period) = stated_period.or(sliding.map(|sliding| sliding.period)) else { return Ok(None) };
        let full = sliding.map_or(Place::Last, |sliding| sliding.full);
        Ok(Some((0..self.layers).map(|layer| (!full.holds(layer, period)).then_some(window)).collect()))
    }

    /// The attention that each layer has, unless it is recurrent.
    fn attentions(&self, windows: &Windows) -> Result<Vec<Attention>, KeyError> {
        let keys = &self.keys;
        let heads = keys.per_layer(HEADS, self.layers)?.unwrap_or_else(|| vec![0; self.layers]);
        let kv_heads = keys.per_layer(KV_HEADS, self.layers)?.unwrap_or_else(|| heads.clone());
        let usual_size = heads.iter().find(|&&heads| heads > 0).map_or(0, |heads| self.width / heads);
        let key_size = keys.count_or(HEAD_SIZE, usual_size)?;
        let value_size = keys.count_or(VALUE_SIZE, if self.family.is_some() { key_size } else { usual_size })?;
        let sliding_key_size = keys.count_or("attention.key_length_swa", key_size)?;
        let sliding_value_size = keys.count_or("attention.value_length_swa", value_size)?;
        let is_latent = keys.count_or("attention.key_length_mla", 0)? > 0;
        let sharing = keys.count_or("attention.shared_kv_layers", 0)?;
        let caching = if self.flag("attention.causal", true) { self.layers.saturating_sub(sharing) } else { 0 };

        let attention = |layer: usize| {
            let slides = windows[layer].is_some();
            let key_size = if slides { sliding_key_size } else { key_size };
            Attention {
                heads: heads[layer],
                kv_heads: kv_heads[layer],
                key_size,
                value_size: if slides { sliding_value_size } else { value_size },
                window: windows[layer],
                is_latent,
                has_cache: layer < caching,
                is_gated: self.family.is_some_and(|family| family.gated_queries),
                qk_norm: self.family.and_then(|family| family.qk_norm),
                rope: None,
                scale: (key_size as f32).sqrt().recip(),
            }
        };
        Ok((0..self.layers).map(attention).collect())
    }

    /// `parts` are the names of the layer's tensors.
    fn mixer(&self, layer: usize, attention: Attention, parts: &HashSet<&str>) -> Result<Mixer, KeyError> {
        let period = match (self.family, self.pattern.recurrent_period) {
            (Some(_), None) => 1,
            (_, usual) => self.keys.count_or(ATTENTION_PERIOD, usual.unwrap_or(1))?.max(1),
        };
        let recurs_by_period = !Place::Last.holds(layer, period);
        if self.family.is_some() {
            return Ok(if recurs_by_period { Mixer::Delta(self.delta()?) } else { Mixer::Attention(attention) });
        }
        let has = |start: &str| parts.iter().any(|part| part.starts_with(start));
        let recurs = recurs_by_period || RECURRENT_PARTS.into_iter().any(has);
        let attends = attention.heads > 0 && attention.kv_heads > 0 && (!recurs || has("attn_output."));
        let state = if recurs { self.foreign_state(attention.heads)? } else { 0 };
        Ok(Mixer::Foreign { attention: attends.then_some(attention), state })
    }

    fn delta(&self) -> Result<Delta, KeyError> {
        Ok(Delta {
            kernel: self.keys.count_or("ssm.conv_kernel", 0)?,
            key_heads: self.keys.count_or(KEY_HEADS, 0)?,
            value_heads: self.keys.count_or(VALUE_HEADS, 0)?,
            head_size: self.keys.count_or("ssm.state_size", 0)?,
        })
    }

    /// The values that a recurrent layer keeps: the inputs that its convolution still needs, and its state proper.
    fn foreign_state(&self, heads: usize) -> Result<u64, KeyError> {
        let product = |factors: &[usize]| factors.iter().fold(1, |all: usize, &factor| all.saturating_mul(factor));
        let keys = &self.keys;
        let past = keys.count_or("ssm.conv_kernel", 1)?.saturating_sub(1);
        let (history, state) = if let Some(head_size) = keys.count("wkv.head_size")? {
            (keys.count_or("token_shift_count", 2)? * self.width, head_size * self.width)
        } else if let Some(kernel) = keys.count("shortconv.l_cache")? {
            (kernel.saturating_sub(1) * self.width, 0)
        } else if let Some(head_size) = keys.count("kda.head_dim")? {
            (product(&[past, 3, heads, head_size]), product(&[heads, head_size, head_size]))
        } else {
            let inner = keys.count_or("ssm.inner_size", 0)?;
            let state_size = keys.count_or("ssm.state_size", 0)?;
            let channels = product(&[2, keys.count_or(KEY_HEADS, 0)?, state_size]).saturating_add(inner);
            (product(&[past, channels]), inner * state_size)
        };
        Ok(history.saturating_add(state) as u64)
    }

    fn feed_forwards(&self) -> Result<Vec<FeedForward>, KeyError> {
        let keys = &self.keys;
        let widths = keys.per_layer(FEED_FORWARD, self.layers)?.unwrap_or_else(|| vec![0; self.layers]);
        let count = keys.count_or("expert_count", 0)?;
        if count == 0 {
            return Ok(widths.into_iter().map(FeedForward::Dense).collect());
        }
        let used = keys.count_or("expert_used_count", 0)?;
        let own_widths = keys.per_layer("expert_feed_forward_length", self.layers)?.unwrap_or_default();
        let shared_width = keys.count_or("expert_shared_feed_forward_length", 0)?;
        let experts = |(layer, dense_width): (usize, usize)| {
            let width = own_widths.get(layer).copied().filter(|&width| width > 0).unwrap_or(dense_width);
            FeedForward::Experts(Experts { count, used, width, shared_width })
        };
        Ok(widths.into_iter().enumerate().map(experts).collect())
    }
}
