//! Whether a model computes with its reference's settings.
//!
//! A short text hides most of them: another rope base or context length barely moves the divergence. Settings are
//! compared as they take effect, so a file may leave out a key that holds the default.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use ggufkit_gguf::internal::{Attention, Delta, Description, Layer, NormKind, RopeScaling, StateSpace};
use ggufkit_gguf::{Metadata, TensorSource, TensorType, Value, keys};

use super::{Status, Verdict, list};

/// Settings that are stored as tensors.
pub const ROPE_TENSORS: [&str; 3] = ["rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"];
/// Keys that follow from the layers that a model has.
pub const LAYER_KEYS: [&str; 3] = ["block_count", "attention.sliding_window_pattern", "full_attention_interval"];
/// Keys whose effect shows in another setting.
const COVERED: &[&str] = &["nextn_predict_layers", "rope.scale_linear", "attention.value_length", "ssm.inner_size"];
/// Converters work out some floats in f32, and others in f64.
const TOLERANCE: f32 = 1e-5;

#[derive(Clone)]
enum Setting {
    Exact(String),
    Float(f32),
    /// The model has no use for it.
    Unused,
}

impl Setting {
    fn exact(value: impl ToString) -> Self {
        Self::Exact(value.to_string())
    }

    fn of(value: &Value) -> Self {
        if let Some(array) = value.as_array() {
            let elements: Vec<_> = array.iter().map(|element| Self::of(&element).to_string()).collect();
            return Self::Exact(format!("[{}]", elements.join(", ")));
        }
        let float = value.as_f64().map(|float| Self::Float(float as f32));
        let exact = value.as_integer().map(Self::exact).or(value.as_bool().map(Self::exact));
        float.or(exact).or(value.as_text().map(Self::exact)).unwrap_or(Self::Unused)
    }

    fn only_if(self, is_used: bool) -> Self {
        if is_used { self } else { Self::Unused }
    }

    fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => is_near(*a, *b),
            _ => self.to_string() == other.to_string(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(text) => text.fmt(f),
            Self::Float(float) => float.fmt(f),
            Self::Unused => f.write_str("unused"),
        }
    }
}

fn is_near(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a - b).abs() <= TOLERANCE * a.abs().min(b.abs())
}

struct Difference {
    key: String,
    found: Setting,
    expected: Setting,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} (the reference: {})", self.key, self.found, self.expected)
    }
}

/// `accepted` names the keys that differ on purpose.
pub fn check(model: &dyn TensorSource, reference: &dyn TensorSource, accepted: &BTreeSet<String>) -> Result<Verdict> {
    let describe =
        |differences: &[Difference]| differences.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
    let all = differences(model, reference, reference.metadata())?;
    if all.is_empty() {
        return Ok(match unpaired_keys(model, reference)?.as_slice() {
            [] => Status::Passed.since("the reference's sizes, context, rope, attention and scales"),
            keys => Status::Warning.since(format!("not compared, since only one of the two has {}", list(keys))),
        });
    }
    // One key can be the default of another, so the reference takes on the accepted values and is read again.
    let mut intended = reference.metadata().clone();
    for key in accepted.iter().filter(|key| *key != keys::ARCHITECTURE) {
        match model.metadata().get(key) {
            Some(value) => intended.set(key, value.clone()),
            None => drop(intended.remove(key)),
        }
    }
    let mut wrong = differences(model, reference, &intended)?;
    wrong.retain(|difference| !accepted.contains(&difference.key));
    Ok(if wrong.is_empty() {
        Status::Warning.since(format!("accepted: {}", describe(&all)))
    } else {
        Status::Failed.since(describe(&wrong))
    })
}

/// Where `model` differs from `reference`, whose metadata is taken to be `intended`.
fn differences(model: &dyn TensorSource, reference: &dyn TensorSource, intended: &Metadata) -> Result<Vec<Difference>> {
    let found = Description::read(model.metadata())?;
    let expected = Description::read(intended)?;
    let mut pairs = vec![(
        keys::ARCHITECTURE.to_owned(),
        Setting::exact(&found.architecture),
        Setting::exact(&expected.architecture),
    )];
    let in_model = in_effect(&found, model.metadata(), model);
    let in_reference = in_effect(&expected, intended, reference);
    for ((name, in_model), (_, in_reference)) in in_model.into_iter().zip(in_reference) {
        pairs.push((key_of(&found, name), in_model, in_reference));
    }
    for key in other_keys(model)? {
        if let Some((in_model, in_reference)) = model.metadata().get(&key).zip(intended.get(&key)) {
            pairs.push((key, Setting::of(in_model), Setting::of(in_reference)));
        }
    }
    for name in ROPE_TENSORS {
        let factors = rope_factors(model, name)?.into_iter().zip(rope_factors(reference, name)?);
        let first_unlike = factors.into_iter().find(|&(a, b)| !is_near(a, b));
        pairs.extend(first_unlike.map(|(a, b)| (name.to_owned(), Setting::Float(a), Setting::Float(b))));
    }
    pairs.retain(|(_, found, expected)| !found.matches(expected));
    Ok(pairs.into_iter().map(|(key, found, expected)| Difference { key, found, expected }).collect())
}

/// Every setting that is known to affect the maths, under its key without the family's name.
/// All models give the same keys in the same order.
fn in_effect(model: &Description, metadata: &Metadata, tensors: &dyn TensorSource) -> Vec<(&'static str, Setting)> {
    use Setting::Float;
    let stated = |name: &str| metadata.get(&key_of(model, name));
    let flag = |name: &str| Setting::exact(stated(name).and_then(Value::as_bool).unwrap_or(true));
    let has_layer_norm = model.norm == NormKind::Layer;
    let mut settings = vec![
        ("block_count", Setting::exact(model.layers.len())),
        ("context_length", Setting::exact(model.trained_context)),
        ("embedding_length", Setting::exact(model.width)),
        ("vocab_size", Setting::exact(model.vocabulary)),
        ("attention.layer_norm_epsilon", Float(model.norm_epsilon).only_if(has_layer_norm)),
        ("attention.layer_norm_rms_epsilon", Float(model.norm_epsilon).only_if(!has_layer_norm)),
        ("embedding_scale", Float(model.scales.embedding)),
        ("residual_scale", Float(model.scales.residual)),
        ("logit_scale", Float(model.scales.logits.recip())),
        ("final_logit_softcapping", model.scales.logit_cap.map_or(Setting::Unused, Float)),
        // llama.cpp obeys this one, and our executor does not.
        ("attention.causal", flag("attention.causal").only_if(model.predicts_tokens())),
        ("pooling_type", Setting::exact(model.pooling.name())),
        // In Granite this turns rope off.
        ("rope.scaling.finetuned", flag("rope.scaling.finetuned").only_if(model.architecture.starts_with("granite"))),
    ];
    settings.extend(of_layers(model));
    settings.extend(of_router(model));
    settings.extend(of_rope(model, stated("rope.scaling.attn_factor"), tensors));
    settings
}

fn key_of(model: &Description, name: &str) -> String {
    format!("{}.{name}", model.architecture)
}

fn of_layers(model: &Description) -> Vec<(&'static str, Setting)> {
    // A count that layers share is shown once.
    let counts = |of: &dyn Fn(&Layer) -> Option<usize>| {
        let mut counts: Vec<_> = model.layers.iter().filter_map(of).map(|count| count.to_string()).collect();
        counts.dedup();
        Setting::Exact(counts.join(", ")).only_if(!counts.is_empty())
    };
    let recurrent = |of_delta: fn(Delta) -> usize, of_space: fn(StateSpace) -> usize| {
        counts(&|layer| layer.delta().map(of_delta).or(layer.state_space().map(of_space)))
    };
    let first_float =
        |of: fn(Attention) -> Option<f32>| model.attentions().find_map(of).map_or(Setting::Unused, Setting::Float);
    let is_full = |layer: &Layer| layer.attention().is_some_and(|attention| attention.window.is_none());
    let full_layers: Vec<_> = (0..model.layers.len()).filter(|&layer| is_full(&model.layers[layer])).collect();
    let pattern = Setting::Exact(format!("full attention in layers {full_layers:?}"));
    let slides = model.attentions().any(|attention| attention.window.is_some());
    vec![
        ("feed_forward_length", counts(&Layer::dense_width)),
        ("use_parallel_residual", Setting::exact(model.layers.iter().any(|layer| layer.is_parallel))),
        ("attention.head_count", counts(&|layer| Some(layer.attention()?.heads))),
        ("attention.head_count_kv", counts(&|layer| Some(layer.attention()?.kv_heads))),
        ("attention.key_length", counts(&|layer| Some(layer.attention()?.key_size))),
        ("attention.scale", first_float(|attention| Some(attention.scale))),
        ("attention.sliding_window", counts(&|layer| layer.attention()?.window)),
        ("attention.sliding_window_pattern", pattern.clone().only_if(slides)),
        ("full_attention_interval", pattern.only_if(model.is_recurrent())),
        ("expert_count", counts(&|layer| Some(layer.experts()?.count))),
        ("expert_used_count", counts(&|layer| Some(layer.experts()?.used))),
        ("expert_feed_forward_length", counts(&|layer| Some(layer.experts()?.width))),
        ("expert_shared_feed_forward_length", counts(&|layer| Some(layer.experts()?.shared_width))),
        ("ssm.conv_kernel", counts(&Layer::kernel)),
        ("ssm.group_count", recurrent(|delta| delta.key_heads, |space| space.groups)),
        ("ssm.time_step_rank", recurrent(|delta| delta.value_heads, |space| space.heads)),
        ("ssm.state_size", recurrent(|delta| delta.head_size, |space| space.state_size)),
        ("attn_logit_softcapping", first_float(|attention| attention.score_cap)),
        ("attention.temperature_scale", first_float(|attention| Some(attention.temperature?.scale))),
        ("attention.temperature_length", counts(&|layer| Some(layer.attention()?.temperature?.period))),
        ("attention.shared_kv_layers", Setting::exact(model.attentions().filter(|it| it.cache_of.is_some()).count())),
    ]
}

fn of_router(model: &Description) -> impl Iterator<Item = (&'static str, Setting)> {
    let router = model.router;
    let settings = [
        ("expert_gating_func", Setting::exact(router.gating.number())),
        ("expert_weights_norm", Setting::exact(router.renormalises)),
        ("expert_weights_scale", Setting::Float(router.scale)),
        ("expert_group_count", Setting::exact(router.groups)),
        ("expert_group_used_count", Setting::exact(router.used_groups)),
    ];
    settings.into_iter().map(|(name, setting)| (name, setting.only_if(model.experts().is_some())))
}

fn of_rope(
    model: &Description,
    attn_factor: Option<&Value>,
    tensors: &dyn TensorSource,
) -> Vec<(&'static str, Setting)> {
    use Setting::{Float, Unused};
    let first = |slides: bool| model.attentions().filter(|it| it.window.is_some() == slides).find_map(|it| it.rope);
    let sliding = first(true);
    let rope = first(false).or(sliding);
    let (kind, factor) = match rope.map(|rope| rope.scaling) {
        None | Some(RopeScaling::Linear(1.0)) => ("none", 1.0),
        Some(RopeScaling::Linear(factor)) => ("linear", factor),
        Some(RopeScaling::Yarn(factor)) => ("yarn", factor),
    };
    let stretched = rope.filter(|_| kind == "yarn" || tensors.find("rope_factors_long.weight").is_some());
    // As in llama.cpp, zero is the same as an absent key.
    let attn_factor = attn_factor.and_then(Value::as_f64).filter(|&factor| factor > 0.0);
    vec![
        ("rope.dimension_count", rope.map_or(Unused, |rope| Setting::exact(rope.dims))),
        ("rope.freq_base", rope.map_or(Unused, |rope| Float(rope.base))),
        ("rope.freq_base_swa", sliding.map_or(Unused, |rope| Float(rope.base))),
        ("rope.scaling.type", Setting::exact(kind)),
        ("rope.scaling.factor", Float(factor)),
        (
            "rope.scaling.original_context_length",
            stretched.map_or(Unused, |rope| Setting::exact(rope.original_context)),
        ),
        ("rope.scaling.attn_factor", Float(attn_factor.unwrap_or(1.0) as f32)),
    ]
}

/// The model's keys under its family's name whose effect is not known here.
fn other_keys(model: &dyn TensorSource) -> Result<BTreeSet<String>> {
    let settings = Description::read(model.metadata())?;
    let known = in_effect(&settings, model.metadata(), model);
    let is_known = |name: &str| COVERED.contains(&name) || known.iter().any(|(known, _)| *known == name);
    let prefix = key_of(&settings, "");
    let keys = model.metadata().iter().map(|(key, _)| key);
    Ok(keys.filter(|key| key.strip_prefix(&prefix).is_some_and(|name| !is_known(name))).map(Into::into).collect())
}

/// Those of the other keys that only one of the two has.
fn unpaired_keys(model: &dyn TensorSource, reference: &dyn TensorSource) -> Result<Vec<String>> {
    Ok(other_keys(model)?.symmetric_difference(&other_keys(reference)?).cloned().collect())
}

/// The values of a table of rope factors. The check of tensors reports one that is missing.
fn rope_factors(model: &dyn TensorSource, name: &str) -> Result<Vec<f32>> {
    let Some(index) = model.find(name) else { return Ok(Vec::new()) };
    let ty = model.tensors()[index].ty();
    anyhow::ensure!(ty == TensorType::F32, "{name} is {ty}, and llama.cpp takes it only as F32");
    Ok(model.load(index)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}
