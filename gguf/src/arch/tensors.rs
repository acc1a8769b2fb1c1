//! The tensors that a model's description calls for.

use std::collections::HashMap;

use super::description::{Attention, Description, Layer, Mixer, QkNorm};
use super::family::{Drafts, Stacks};
use super::parts::{self, Dim, Need, Part, When};
use super::role::OUTPUT;
use crate::tensor::TensorInfo;

/// A tensor that a model must or may hold.
struct ExpectedTensor {
    name: String,
    /// Row length first.
    shape: Vec<u64>,
    required: bool,
}

/// A way in which a model's tensors differ from its family's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum TensorMismatch {
    #[error("tensor {0} is missing")]
    Missing(String),
    #[error("tensor {name} has shape {found:?}, where the model's settings call for {expected:?}")]
    Shape { name: String, found: Vec<u64>, expected: Vec<u64> },
    #[error("tensor {0} is not part of this architecture")]
    Unexpected(String),
}

/// Where tensors are expected.
#[derive(Clone, Copy)]
struct Place<'p> {
    model: &'p Description,
    /// `None` is outside the layers.
    layer: Option<&'p Layer>,
    is_draft: bool,
    /// Whether it is in a decoder that follows an encoder.
    is_second: bool,
    is_first_layer: bool,
}

impl Description {
    /// Whether `tensors` are those of a file that holds only the draft blocks, and what they share with the model.
    pub fn has_only_drafts(&self, tensors: &[TensorInfo]) -> bool {
        let mut layers = tensors.iter().filter_map(TensorInfo::layer).peekable();
        !self.drafts.is_empty() && layers.peek().is_some() && layers.all(|layer| layer >= self.layers.len())
    }

    /// Whether `tensor` belongs to a draft block.
    pub fn is_draft(&self, tensor: &TensorInfo) -> bool {
        tensor.layer().is_some_and(|layer| (self.layers.len()..self.blocks()).contains(&layer))
    }

    /// Whether ordinary inference never multiplies by `tensor`, though some runtime needs it. No statistics can cover it.
    pub fn is_unobserved(&self, tensor: &TensorInfo) -> bool {
        let runs_indexer = self.attentions().any(|attention| attention.compression.is_some());
        let is_idle_indexer = tensor.name().contains(".indexer.") && !runs_indexer;
        let follows_layers = ["cls.", "dense_", "dec."].iter().any(|start| tensor.name().starts_with(start));
        let is_idle_head = tensor.name() == OUTPUT && !self.predicts_tokens();
        let is_table = tensor.name() == "per_layer_token_embd.weight";
        self.is_draft(tensor)
            || is_idle_indexer
            || is_table
            || is_idle_head
            || (follows_layers && self.family.is_some())
    }

    /// Every difference between `tensors` and what the model should hold.
    pub fn mismatches(&self, tensors: &[TensorInfo]) -> Vec<TensorMismatch> {
        let checks_drafts = self.family.is_some_and(|family| family.drafts == Drafts::Taken);
        let checked = if checks_drafts { self.blocks() } else { self.layers.len() };
        let is_checked =
            |tensor: &&TensorInfo| tensor.layer().is_none_or(|layer| !(checked..self.blocks()).contains(&layer));
        let mut present: HashMap<_, _> =
            tensors.iter().filter(is_checked).map(|tensor| (tensor.name(), tensor)).collect();

        let outside = Place { model: self, layer: None, is_draft: false, is_second: false, is_first_layer: false };
        let mut expected = outside.expected("", &present);
        let first = if self.has_only_drafts(tensors) { self.layers.len() } else { 0 };
        for (number, layer) in self.layers.iter().chain(&self.drafts).enumerate().take(checked).skip(first) {
            let is_draft = number >= self.layers.len();
            let place = Place { layer: Some(layer), is_draft, is_first_layer: number == 0, ..outside };
            expected.extend(place.expected(&self.layer_prefix(number), &present));
        }
        for number in 0..self.decoder_layers {
            let place = Place { layer: self.layers.first(), is_second: true, is_first_layer: number == 0, ..outside };
            expected.extend(place.expected(&format!("{}{number}.", Stacks::SECOND_BLOCKS), &present));
        }

        let mut mismatches = Vec::new();
        for ExpectedTensor { name, shape, required } in expected {
            match present.remove(name.as_str()) {
                None if required => mismatches.push(TensorMismatch::Missing(name)),
                Some(tensor) if !tensor.has_shape(&shape) => {
                    mismatches.push(TensorMismatch::Shape { name, found: tensor.shape().to_vec(), expected: shape });
                }
                _ => {}
            }
        }
        let unclaimed = tensors.iter().filter(|tensor| present.contains_key(tensor.name()));
        mismatches.extend(unclaimed.map(|tensor| TensorMismatch::Unexpected(tensor.name().into())));
        mismatches
    }
}

impl Place<'_> {
    /// The tensors here. Some depend on those that are `present`, as a bias does on its weight.
    fn expected(&self, prefix: &str, present: &HashMap<&str, &TensorInfo>) -> Vec<ExpectedTensor> {
        let mut expected = Vec::new();
        for part in self.parts() {
            if part.unless.is_some_and(|fused| present.contains_key(&*format!("{prefix}{fused}.weight"))) {
                continue;
            }
            let name = |suffix: &str| format!("{prefix}{}{suffix}", part.name);
            let mut add = |suffix: &str, shape: &[u64], need| {
                if need != Need::Absent {
                    let required = need == Need::Required;
                    expected.push(ExpectedTensor { name: name(suffix), shape: shape.into(), required });
                }
            };
            let found = present.get(&*name(part.suffix));
            let shape = self.shape(&part, found.copied());
            add(part.suffix, &shape, part.weight);
            if part.weight != Need::Required && found.is_none() {
                continue;
            }
            add(".bias", &shape[usize::from(shape.len() > 1)..], part.bias);
            // NVFP4 matrices come with a factor for each matrix, and one that only GPUs use.
            if shape.len() > 1 && (self.layer.is_some() || part.name == "output") {
                add(".scale", &shape[2..], Need::Optional);
                add(".input_scale", &shape[2..], Need::Optional);
            }
        }
        expected
    }

    fn parts(&self) -> Vec<Part> {
        let Some(family) = self.model.family else { return Vec::new() };
        let norms = match self.layer {
            Some(layer) => Vec::from_iter(layer.norms.names()),
            None => self.model.first_norm.into_iter().chain(self.model.final_norm).collect(),
        };
        let mut all: Vec<_> = norms.into_iter().map(|name| parts::norm(name, family.norm_bias)).collect();
        all.extend(family.parts.iter().copied().flatten().chain(&parts::DRAFT).filter(|part| self.has(part.when)));

        let Some(attention) = self.layer.and_then(Layer::attention) else { return all };
        let [mut query_norm, mut key_norm] = match attention.qk_norm {
            Some(QkNorm::EachHead | QkNorm::EachHeadIfPresent | QkNorm::EachHeadAfterRope) => parts::NORMS_OF_EACH_HEAD,
            Some(QkNorm::OwnWeights) => parts::OWN_NORMS_OF_EACH_HEAD,
            Some(QkNorm::AllHeads) => parts::NORMS_OF_ALL_HEADS,
            Some(QkNorm::Unweighted) | None => return all,
        };
        if attention.qk_norm == Some(QkNorm::EachHeadIfPresent) {
            query_norm.weight = Need::Optional;
        }
        if attention.qk_norm == Some(QkNorm::EachHeadIfPresent) || attention.cache_of.is_some() {
            key_norm.weight = Need::Optional;
        }
        all.extend([query_norm, key_norm]);
        all
    }

    /// Whether such parts belong here.
    fn has(&self, when: When) -> bool {
        let has_layer_inputs = self.model.layer_input_width > 0;
        let Some(layer) = self.layer else {
            return when == When::Once || (when == When::OnceForLayerInputs && has_layer_inputs);
        };
        let attention = |holds: fn(Attention) -> bool| layer.attention().is_some_and(holds);
        match when {
            When::Once | When::OnceForLayerInputs => false,
            When::Always => true,
            When::Draft => self.is_draft,
            When::FirstLayer => self.is_first_layer,
            When::LaterLayers => !self.is_first_layer,
            When::SecondStack => self.is_second,
            When::LayerInput => has_layer_inputs,
            When::Attention => attention(|_| true),
            When::OwnCache => attention(|it| it.cache_of.is_none()),
            When::SharedCache => attention(|it| it.cache_of.is_some()),
            When::Latent => attention(|it| it.latent.is_some()),
            When::QueryRank => attention(|it| it.query_rank > 0),
            When::NoQueryRank => attention(|it| it.query_rank == 0),
            When::Compressed => attention(|it| it.compression.is_some()),
            When::Entries => attention(|it| it.entry_sizes().next().is_some()),
            When::Indexer => attention(|it| it.indexer.is_some()),
            When::Delta => layer.delta().is_some(),
            When::StateSpace => layer.state_space().is_some(),
            When::Convolution => matches!(layer.mixer, Mixer::Convolution { .. }),
            When::Dense => layer.dense_width().is_some(),
            When::Experts => layer.experts().is_some(),
            When::NarrowExperts => layer.experts().is_some() && self.model.expert_input_width.is_some(),
            When::SharedExpert => layer.experts().is_some_and(|experts| experts.shared_width > 0),
            When::ExpertTable => layer.experts().is_some() && layer.has_expert_table,
            When::NoExpertTable => layer.experts().is_some() && !layer.has_expert_table,
        }
    }

    /// The shape of `part`. Where it may have several, that of the tensor that was `found`.
    fn shape(&self, part: &Part, found: Option<&TensorInfo>) -> Vec<u64> {
        let size = |(axis, &dim): (usize, &Dim)| match dim {
            Dim::Any => found.and_then(|tensor| tensor.shape().get(axis).copied()).unwrap_or(1),
            dim => self.size(dim),
        };
        let sizes = |dims: &[Dim]| -> Vec<u64> { dims.iter().enumerate().map(size).collect() };
        let other = part.other_shape.map(sizes).filter(|shape| found.is_some_and(|tensor| tensor.has_shape(shape)));
        other.unwrap_or_else(|| sizes(part.shape))
    }

    fn size(&self, dim: Dim) -> u64 {
        let model = self.model;
        let attention = self.layer.and_then(Layer::attention).unwrap_or_default();
        let query_size = attention.latent.map_or(attention.key_size, |latent| latent.key_size);
        let compression = attention.compression.unwrap_or_default();
        let indexer = attention.indexer.unwrap_or_default();
        let experts = self.layer.and_then(Layer::experts).unwrap_or_default();
        // A layer has at most one of these two, and the other's sizes are zero.
        let delta = self.layer.and_then(Layer::delta).unwrap_or_default();
        let space = self.layer.and_then(Layer::state_space).unwrap_or_default();
        let divided_rope = || model.attentions().find_map(|it| it.rope.filter(|rope| rope.takes_divisors));
        let size = match dim {
            Dim::Width => model.width,
            Dim::FeedForward => self.layer.and_then(Layer::dense_width).unwrap_or(0),
            Dim::Vocabulary => model.vocabulary,
            Dim::Context => model.trained_context,
            Dim::Layers => model.layers.len(),
            Dim::LayerInput => model.layer_input_width,
            Dim::Streams => model.hyper_connections.map_or(1, |connections| connections.streams),
            Dim::RopePairs => divided_rope().map_or(attention.key_size, |rope| rope.dims) / 2,
            Dim::Heads => attention.heads,
            Dim::KvHeads => attention.kv_heads,
            Dim::HeadSize => attention.key_size,
            Dim::Queries => attention.query_heads_with_gates().saturating_mul(query_size),
            Dim::KeysOrValues => attention.kv_heads * attention.key_size,
            Dim::HeadOutput => attention.latent.map_or(attention.value_size, |latent| latent.value_size),
            Dim::Buckets => attention.distance_buckets,
            Dim::QueryRank => attention.query_rank,
            Dim::LatentRank => attention.value_size,
            Dim::Unrotated => (query_size + attention.value_size).saturating_sub(attention.key_size),
            Dim::Ratio => compression.ratio,
            Dim::PooledBlocks => compression.blocks(),
            Dim::OutputGroups => compression.output_groups,
            Dim::GroupInput => attention.heads * attention.key_size / compression.output_groups.max(1),
            Dim::OutputRank => compression.output_rank,
            Dim::IndexHeads => indexer.heads,
            Dim::IndexSize => indexer.size,
            Dim::ExpertCount => experts.count,
            Dim::UsedExperts => experts.used,
            Dim::ExpertWidth => experts.width,
            Dim::ExpertInput => model.expert_input_width.unwrap_or(model.width),
            Dim::SharedWidth => experts.shared_width,
            Dim::Kernel => self.layer.and_then(Layer::kernel).unwrap_or(0),
            Dim::Channels => delta.channels().max(space.channels()),
            Dim::StateHeads => delta.value_heads.max(space.heads),
            Dim::StateSize => delta.head_size,
            Dim::StateValues => (delta.value_heads * delta.head_size).max(space.inner()),
            Dim::StateGroups => space.groups,
            Dim::GroupValues => space.inner() / space.groups.max(1),
            Dim::Any => 1,
            Dim::Number(number) => return number,
            Dim::Sum(terms) => return terms.iter().fold(0, |sum, &term| self.size(term).saturating_add(sum)),
            Dim::Times(factors) => return factors.iter().fold(1, |all, &factor| self.size(factor).saturating_mul(all)),
        };
        size as u64
    }
}
