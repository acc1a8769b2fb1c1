//! The sizes of a model's layers, from the keys that all of llama.cpp's architectures share.

use std::borrow::Cow;
use std::collections::HashSet;

use super::description::*;
use super::family::{Activation, Family, Stacks};
use super::keys::*;
use super::pattern::{DenseLayers, Headless, Pattern, Place};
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
    /// The layers and the drafts that follow them.
    blocks: usize,
    first_draft: usize,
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
            blocks,
            first_draft: blocks - draft_layers,
            keys,
        };
        let windows = outliner.windows()?;
        let has_unplaced_window = windows.is_none();
        let mut layers = outliner.layers(tensors, &windows.unwrap_or_else(|| vec![None; blocks]))?;
        let drafts = layers.split_off(outliner.first_draft);
        Ok(Self {
            architecture: architecture.to_string(),
            family,
            width: outliner.width,
            vocabulary: outliner.vocabulary(),
            trained_context: outliner.keys.count_or(CONTEXT, 0)?,
            has_unplaced_window,
            layers,
            drafts,
            is_causal: outliner.is_causal(),
            norm: family.map_or(NormKind::Rms, |family| family.norm),
            norm_epsilon: 0.0,
            after_norm_epsilon: 0.0,
            first_norm: None,
            final_norm: Some("output_norm"),
            pooling: Pooling::None,
            ranking: Ranking::Bert,
            decoder_layers: 0,
            normalises_embedding: false,
            router: family.map_or(Router::SOFTMAX, |family| family.router),
            expert_input_width: None,
            layer_input_width: 0,
            hyper_connections: None,
            activation: family.map_or(Activation::Silu, |family| family.activation),
            scales: Scales { embedding: 1.0, residual: 1.0, logits: 1.0, logit_cap: None },
        })
    }
}

impl Outliner<'_> {
    fn flag(&self, name: &str, default: bool) -> bool {
        self.keys.value(name).and_then(Value::as_bool).unwrap_or(default)
    }

    /// Whether llama.cpp keeps a cache for it.
    fn is_causal(&self) -> bool {
        let is_encoder = self.family.is_some_and(|it| matches!(it.stacks, Stacks::Encoder | Stacks::FirstOfTwo));
        !is_encoder && self.flag(CAUSAL, true)
    }

    /// A count for each block. A list may stop short of the drafts, which then follow the last layer.
    fn per_block(&self, name: &str) -> Result<Option<Vec<usize>>, KeyError> {
        let counts = self.keys.per_layer(name, self.blocks).or_else(|_| self.keys.per_layer(name, self.first_draft))?;
        Ok(counts.map(|mut counts| {
            counts.resize(self.blocks, counts[counts.len() - 1]);
            counts
        }))
    }

    fn vocabulary(&self) -> usize {
        let tokens = self.keys.metadata.get(crate::keys::TOKENS).and_then(Value::as_array);
        let listed = tokens.map(|tokens| tokens.len()).filter(|&count| count > 0);
        listed.or_else(|| self.keys.count(VOCABULARY).ok().flatten()).unwrap_or(0)
    }

    fn layers(&self, tensors: &[TensorInfo], windows: &Windows) -> Result<Vec<Layer>, KeyError> {
        let mut parts = vec![HashSet::new(); self.blocks];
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
            let norms = self.family.map_or_else(|| Norms::inferred(has_norm), |family| family.norms);
            let mut layer = Layer {
                mixer: self.mixer(number, attentions[number], parts)?,
                feed_forward: feed_forwards[number],
                norms,
                is_parallel: norms == Norms::SHARED || self.flag("use_parallel_residual", false),
                has_expert_table: false,
            };
            if self.pattern.headless == Some(Headless::StateSpaceOrNothing) && number < self.first_draft {
                keep_one_block(&mut layer);
            }
            layers.push(layer);
        }
        Ok(layers)
    }

    /// `None` if the header states a window, and nothing says where it applies.
    fn windows(&self) -> Result<Option<Windows>, KeyError> {
        let sliding = self.pattern.sliding.filter(|it| it.only_at_depth.is_none_or(|depth| depth == self.blocks));
        let is_ignored = self.family.is_some() && sliding.is_none();
        let default = sliding.map_or(0, |sliding| sliding.default_window);
        let stated = if is_ignored { 0 } else { self.keys.count_or(WINDOW, default)? };
        if stated == 0 {
            return Ok(Some(vec![None; self.blocks]));
        }
        let window = sliding.and_then(|sliding| sliding.fixed_window).unwrap_or(stated);
        let is_list = self.keys.value(WINDOW_PERIOD).is_some_and(|value| value.as_array().is_some());
        if is_list && (self.family.is_none() || sliding.is_some_and(|sliding| sliding.takes_list)) {
            let slides = self.per_block(WINDOW_PERIOD)?.unwrap_or_default();
            return Ok(Some(slides.iter().map(|&slides| (slides != 0).then_some(window)).collect()));
        }
        let stated_period = if is_list { None } else { self.keys.count(WINDOW_PERIOD)? };
        let Some(period) = stated_period.or(sliding.map(|sliding| sliding.period)) else { return Ok(None) };
        let full = sliding.map_or(Place::Last, |sliding| sliding.full);
        Ok(Some((0..self.blocks).map(|layer| (!full.holds(layer, period)).then_some(window)).collect()))
    }

    /// The attention that each layer has, unless it is recurrent.
    fn attentions(&self, windows: &Windows) -> Result<Vec<Attention>, KeyError> {
        let keys = &self.keys;
        let heads = self.per_block(HEADS)?.unwrap_or_else(|| vec![0; self.blocks]);
        let kv_heads = self.per_block(KV_HEADS)?.unwrap_or_else(|| heads.clone());
        let usual_size = heads.iter().find(|&&heads| heads > 0).map_or(0, |heads| self.width / heads);
        let key_size = keys.count_or(HEAD_SIZE, usual_size)?;
        let value_size = keys.count_or(VALUE_SIZE, if self.family.is_some() { key_size } else { usual_size })?;
        let sliding_key_size = keys.count_or(SLIDING_HEAD_SIZE, key_size)?;
        let sliding_value_size = keys.count_or("attention.value_length_swa", value_size)?;
        let latent =
            Latent { key_size: keys.count_or(LATENT_KEY_SIZE, 0)?, value_size: keys.count_or(LATENT_VALUE_SIZE, 0)? };
        let query_rank = keys.count_or(QUERY_RANK, 0)?;
        let indexer = Indexer {
            heads: keys.count_or("attention.indexer.head_count", 0)?,
            size: keys.count_or("attention.indexer.key_length", 0)?,
            top_k: keys.count_or("attention.indexer.top_k", 0)?,
        };
        let compressions = self.compressions()?;
        let sharing = keys.count_or(SHARING_LAYERS, 0)?;
        let caching = if self.is_causal() { self.first_draft.saturating_sub(sharing) } else { 0 };

        let attention = |layer: usize| {
            let slides = windows[layer].is_some();
            let key_size = if slides { sliding_key_size } else { key_size };
            let compression = compressions.get(layer).copied();
            let is_indexed = compression.map_or(indexer.heads > 0, |it| it.ratio == Compression::INDEXED_RATIO);
            Attention {
                heads: heads[layer],
                kv_heads: kv_heads[layer],
                key_size,
                value_size: if slides { sliding_value_size } else { value_size },
                window: windows[layer],
                is_bidirectional: self.family.is_some_and(|family| family.stacks != Stacks::Decoder),
                query_rank,
                latent: (latent.key_size > 0).then_some(latent),
                compression,
                indexer: is_indexed.then_some(indexer),
                has_cache: layer < caching,
                is_gated: self.family.is_some_and(|family| family.gated_queries),
                qk_norm: self.family.and_then(|family| family.qk_norm),
                scale: (key_size as f32).sqrt().recip(),
                ..Attention::default()
            }
        };
        Ok((0..self.blocks).map(attention).collect())
    }

    /// One for each block, or none at all.
    fn compressions(&self) -> Result<Vec<Compression>, KeyError> {
        let output_groups = self.keys.count_or("attention.output_group_count", 0)?;
        let output_rank = self.keys.count_or("attention.output_lora_rank", 0)?;
        let ratios = self.per_block("attention.compress_ratios")?.unwrap_or_default();
        Ok(ratios.into_iter().map(|ratio| Compression { ratio, output_groups, output_rank }).collect())
    }

    /// `parts` are the names of the layer's tensors.
    fn mixer(&self, layer: usize, attention: Attention, parts: &HashSet<&str>) -> Result<Mixer, KeyError> {
        let period = match (self.family, self.pattern.recurrent_period) {
            (Some(_), None) => 1,
            (_, usual) => self.keys.count_or(ATTENTION_PERIOD, usual.unwrap_or(1))?.max(1),
        };
        let recurs_by_period = layer < self.first_draft && !Place::Last.holds(layer, period);
        if self.family.is_some() {
            return Ok(match self.pattern.headless.filter(|_| attention.kv_heads == 0) {
                Some(Headless::Convolution) => {
                    Mixer::Convolution { kernel: self.keys.count_or("shortconv.l_cache", 0)?, channels: self.width }
                }
                Some(Headless::StateSpace | Headless::StateSpaceOrNothing) => Mixer::StateSpace(self.state_space()?),
                None if recurs_by_period => Mixer::Delta(self.delta()?),
                None => Mixer::Attention(attention),
            });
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
            is_grouped: false,
        })
    }

    fn state_space(&self) -> Result<StateSpace, KeyError> {
        let heads = self.keys.count_or(VALUE_HEADS, 0)?;
        Ok(StateSpace {
            kernel: self.keys.count_or("ssm.conv_kernel", 0)?,
            heads,
            head_size: self.keys.count_or("ssm.inner_size", 0)?.checked_div(heads).unwrap_or(0),
            state_size: self.keys.count_or("ssm.state_size", 0)?,
            groups: self.keys.count_or(KEY_HEADS, 0)?,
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
        let widths = self.per_block(FEED_FORWARD)?.unwrap_or_else(|| vec![0; self.blocks]);
        let count = keys.count_or(EXPERTS, 0)?;
        let used = keys.count_or("expert_used_count", 0)?;
        let own_widths = self.per_block(EXPERT_WIDTH)?.unwrap_or_default();
        let stated_shared_width = keys.count_or("expert_shared_feed_forward_length", 0)?;
        let shared_count = keys.count_or("expert_shared_count", 0)?;
        let leading = keys.count_or(DENSE_LAYERS, 0)?;
        let step = keys.count_or("interleave_moe_layer_step", 0)?;

        let feed_forward = |(layer, dense_width): (usize, usize)| {
            let width = own_widths.get(layer).copied().filter(|&width| width > 0).unwrap_or(dense_width);
            let shared_width = if stated_shared_width > 0 { stated_shared_width } else { shared_count * width };
            let experts = Experts { count, used, width, shared_width };
            match self.pattern.dense {
                _ if dense_width == 0 && self.pattern.headless == Some(Headless::StateSpaceOrNothing) => {
                    FeedForward::Absent
                }
                _ if count == 0 => FeedForward::Dense(dense_width),
                DenseLayers::Leading if layer < leading => FeedForward::Dense(dense_width),
                DenseLayers::Interleaved if !Place::Last.holds(layer, step) => FeedForward::Dense(dense_width),
                DenseLayers::All => FeedForward::Both(dense_width, experts),
                DenseLayers::None | DenseLayers::Leading | DenseLayers::Interleaved => FeedForward::Experts(experts),
            }
        };
        Ok(widths.into_iter().enumerate().map(feed_forward).collect())
    }
}

/// Leaves `layer` its feed-forward block if it has one, and otherwise its mixer. Either reads the first norm.
fn keep_one_block(layer: &mut Layer) {
    let norm = layer.norms.before_mixer;
    if matches!(layer.feed_forward, FeedForward::Absent) {
        layer.norms = Norms { before_mixer: norm, ..Norms::default() };
    } else {
        layer.mixer = Mixer::Absent;
        layer.norms = Norms { before_feed_forward: norm, ..Norms::default() };
    }
}
