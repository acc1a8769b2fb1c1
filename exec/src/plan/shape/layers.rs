//! What each layer remembers between tokens.

use std::collections::HashMap;

use ggufkit_gguf::{KeyError, TensorInfo, Value};

use super::keys::Keys;
use super::windows;
use crate::plan::product;

/// A layer may attend, hold a state, do both or do neither.
#[derive(Clone, Debug, Default)]
pub(in crate::plan) struct Layer {
    /// The index of each of its tensors, by the name after `blk.N.`.
    pub parts: HashMap<String, usize>,
    pub attention: Option<Attention>,
    /// Values of recurrent state.
    pub state: u64,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::plan) struct Attention {
    pub heads: u64,
    pub kv_heads: u64,
    pub key_size: u64,
    pub value_size: u64,
    pub window: Option<u64>,
    /// Values are a part of the cached keys.
    pub is_latent: bool,
    /// False in an encoder, and in a layer that reads an earlier layer's cache.
    pub has_cache: bool,
}

impl Attention {
    pub fn key_width(&self) -> u64 {
        self.kv_heads * self.key_size
    }

    pub fn value_width(&self) -> u64 {
        self.kv_heads * self.value_size
    }
}

pub(super) fn is_causal(keys: &Keys) -> bool {
    keys.get("attention.causal").and_then(Value::as_bool).unwrap_or(true)
}

/// Reads the first `count` layers, and notes any guess in `doubts`.
pub(super) fn read(
    keys: &Keys,
    tensors: &[TensorInfo],
    count: usize,
    width: u64,
    doubts: &mut Vec<String>,
) -> Result<Vec<Layer>, KeyError> {
    let mut layers = vec![Layer::default(); count];
    for (index, tensor) in tensors.iter().enumerate() {
        if let Some(layer) = tensor.layer().and_then(|layer| layers.get_mut(layer)) {
            layer.parts.extend(tensor.name().splitn(3, '.').nth(2).map(|part| (part.into(), index)));
        }
    }
    let heads = keys.per_layer("attention.head_count", count)?.unwrap_or_else(|| vec![0; count]);
    let kv_heads = keys.per_layer("attention.head_count_kv", count)?.unwrap_or_else(|| heads.clone());
    let usual_size = heads.iter().find(|&&heads| heads > 0).map_or(0, |heads| width / heads);
    let sizes = [keys.or("attention.key_length", usual_size)?, keys.or("attention.value_length", usual_size)?];
    let sliding_sizes =
        [keys.or("attention.key_length_swa", sizes[0])?, keys.or("attention.value_length_swa", sizes[1])?];
    let windows = windows::read(keys, count)?.unwrap_or_else(|| {
        doubts.push("The header does not say which layers use its sliding window, so all are counted in full.".into());
        vec![None; count]
    });
    let is_latent = keys.or("attention.key_length_mla", 0)? > 0;
    let sharing = keys.or("attention.shared_kv_layers", 0)?;
    let cached = if is_causal(keys) { (count as u64).saturating_sub(sharing) } else { 0 };
    let (state, interval) = (state_values(keys, width, heads[0])?, keys.or("full_attention_interval", 1)?.max(1));

    for (number, layer) in layers.iter_mut().enumerate() {
        let has = |prefix| layer.parts.keys().any(|part| part.starts_with(prefix));
        let is_recurrent =
            ["ssm_", "shortconv.", "time_mix_"].into_iter().any(has) || !(number as u64 + 1).is_multiple_of(interval);
        let attends = heads[number] > 0 && kv_heads[number] > 0 && (!is_recurrent || has("attn_output."));
        let [key_size, value_size] = if windows[number].is_some() { sliding_sizes } else { sizes };
        layer.state = if is_recurrent { state } else { 0 };
        layer.attention = attends.then_some(Attention {
            heads: heads[number],
            kv_heads: kv_heads[number],
            key_size,
            value_size,
            window: windows[number],
            is_latent,
            has_cache: (number as u64) < cached,
        });
    }
    if layers.iter().all(|layer| layer.attention.is_none() && layer.state == 0) {
        return Err(keys.error("attention.head_count", "is missing or zero, and no layer has a recurrent state"));
    }
    Ok(layers)
}

/// The values that one recurrent layer keeps: the inputs that its convolution still needs, and its state proper.
fn state_values(keys: &Keys, width: u64, heads: u64) -> Result<u64, KeyError> {
    let past = keys.or("ssm.conv_kernel", 1)?.saturating_sub(1);
    let (recent, state) = if let Some(head) = keys.optional("wkv.head_size")? {
        (keys.or("token_shift_count", 2)? * width, head * width)
    } else if let Some(kernel) = keys.optional("shortconv.l_cache")? {
        (kernel.saturating_sub(1) * width, 0)
    } else if let Some(head) = keys.optional("kda.head_dim")? {
        (product([past, 3, heads, head]), product([heads, head, head]))
    } else {
        let (inner, size) = (keys.or("ssm.inner_size", 0)?, keys.or("ssm.state_size", 0)?);
        let channels = product([2, keys.or("ssm.group_count", 0)?, size]).saturating_add(inner);
        (product([past, channels]), inner * size)
    };
    Ok(recent.saturating_add(state))
}
