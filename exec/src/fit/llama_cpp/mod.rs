//! What llama.cpp will allocate, as of build 9222.
//!
//! Weights and caches are sums. For the working buffers, the tensors of one batch are listed with their lifetimes
//! (`pass`, `graph`) and given places (`arena`).

mod arena;
mod attention;
mod cache;
mod graph;
mod pass;

use ggufkit_gguf::TensorType;

use self::cache::Cache;
use self::pass::{F32, Pass};
use super::{Location, Machine, MemoryPlan, Placement, PlacementError, Settings, Shape, product};

const VULKAN_BLOCK: u64 = 1 << 30;
const VULKAN_LARGEST_TENSOR: u64 = u32::MAX as u64;

/// How a build of llama.cpp gets its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocator {
    /// Working memory comes in blocks of 1 GiB, as on Vulkan.
    #[default]
    Blocks,
    /// Working memory is one buffer, as on CUDA and Metal.
    Whole,
    /// As in builds of mid-2025: one buffer on any backend, and contexts rounded less without flash attention.
    Legacy,
}

/// Settings that llama.cpp refuses.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum PredictionError {
    #[error(transparent)]
    Placement(#[from] PlacementError),
    #[error("a value cache of type {0} needs flash attention; use -fa on, or -ctv f16")]
    QuantizedValues(TensorType),
    #[error("a cache of type {ty} needs a head size that is a multiple of {}, not {head_size}; use f16", ty.block_len())]
    HeadSize { ty: TensorType, head_size: u64 },
}

/// The memory that llama.cpp takes for `shape` on `machine`, whether or not it is there.
pub fn predict(
    shape: &Shape,
    settings: &Settings,
    machine: &Machine,
    allocator: Allocator,
) -> Result<MemoryPlan, PredictionError> {
    let mut plan = MemoryPlan { approximations: shape.doubts.clone(), ..MemoryPlan::empty(machine.gpus.len()) };
    if !shape.is_model() {
        add_attachment(&mut plan, shape, settings);
        return Ok(plan);
    }
    let placement = Placement::new(&shape.tensors, shape.blocks, &settings.offload, &machine.shares())?;
    let cache = Cache::new(shape, settings, allocator)?;
    add_weights(&mut plan, shape, &placement);
    add_caches(&mut plan, shape, &placement, &cache);

    let graph = Pass::new(shape, &placement, &cache, machine.gpus.len()).trace();
    let mut block_size =
        (allocator == Allocator::Blocks).then(|| machine.max_buffer.unwrap_or(u64::MAX).min(VULKAN_BLOCK));
    if block_size.take_if(|_| graph.largest_on_gpu() > VULKAN_LARGEST_TENSOR).is_some() {
        let reason = "A working tensor of 4 GiB or more is counted on the GPU, as with CUDA or Metal; \
                      Vulkan leaves that step to the CPU, in host memory.";
        plan.approximations.push(reason.into());
    }
    for (location, arena) in graph.allocate(block_size) {
        arena.buffers().for_each(|bytes| add(&mut plan, location, bytes, |usage| &mut usage.compute));
    }
    // The state's many small tensors may keep the logits from reusing the room of the mask and its 16-bit copy.
    let masks = product([settings.context, cache.tokens, F32 + 2]);
    let is_hybrid = plan.sum().state > 0 && plan.sum().cache > 0;
    if is_hybrid && settings.flash_attention && masks > plan.sum().total() / 50 {
        let reason = format!("With recurrent layers, the working buffer may be about {} MiB larger.", masks >> 20);
        plan.approximations.push(reason);
    }
    if settings.sequences > 1 {
        plan.approximations.push("The working buffers of several sequences are taken to be those of one.".into());
    }
    if shape.tensors.iter().any(|tensor| matches!(tensor.ty(), TensorType::Unknown(_))) {
        plan.approximations.push("Some tensors have a type that stock llama.cpp cannot load.".into());
    }
    Ok(plan)
}

/// Counts one thing that cannot be split between buffers.
fn add(plan: &mut MemoryPlan, location: Location, bytes: u64, part: fn(&mut super::Usage) -> &mut u64) {
    let usage = plan.at(location);
    *part(usage) = part(usage).saturating_add(bytes);
    usage.largest_buffer = usage.largest_buffer.max(bytes);
}

fn add_weights(plan: &mut MemoryPlan, shape: &Shape, placement: &Placement) {
    // Draft layers never run here. Qwen3.5's are loaded all the same.
    let loaded = if shape.architecture.starts_with("qwen35") { shape.blocks } else { shape.layers.len() };
    for (index, tensor) in shape.tensors.iter().enumerate() {
        if !tensor.layer().is_some_and(|layer| (loaded..shape.blocks).contains(&layer)) {
            add(plan, placement.of_tensor(index), tensor.byte_len(), |usage| &mut usage.weights);
        }
    }
    let tied = shape.find("token_embd.weight").filter(|_| shape.is_causal && shape.find("output.weight").is_none());
    if let Some(index) = tied.filter(|&index| placement.of_tensor(index) != placement.of_head()) {
        add(plan, placement.of_head(), shape.tensors[index].byte_len(), |usage| &mut usage.weights);
    }
}

fn add_caches(plan: &mut MemoryPlan, shape: &Shape, placement: &Placement, cache: &Cache) {
    for (number, layer) in shape.layers.iter().enumerate() {
        let location = placement.of_layer(number);
        let state = product([layer.state, F32, cache.settings.sequences]);
        let mut cached = Vec::new();
        if let Some(attention) = layer.attention.filter(|attention| attention.has_cache) {
            cached.extend(cache.bytes(&attention).into_iter().chain(cache.entry_bytes(&attention)));
        }
        cached.iter().for_each(|&bytes| add(plan, location, bytes, |usage| &mut usage.cache));
        add(plan, location, state, |usage| &mut usage.state);
        plan.layer_caches.push(cached.into_iter().fold(state, u64::saturating_add));
    }
}

/// A projector or an adapter, which goes on the first GPU.
fn add_attachment(plan: &mut MemoryPlan, shape: &Shape, settings: &Settings) {
    let location = if plan.gpus.is_empty() { Location::Host } else { Location::Gpu(0) };
    shape.tensors.iter().for_each(|tensor| add(plan, location, tensor.byte_len(), |usage| &mut usage.weights));
    for encoder in &shape.encoders {
        // The residual, its norm, queries, keys and values; then the scores, or the two halves of the feed-forward.
        let scores = if settings.flash_attention { 0 } else { product([encoder.heads, encoder.positions]) };
        let per_position = (5 * encoder.width).saturating_add(scores.max(2 * encoder.feed_forward));
        add(plan, location, product([per_position, encoder.positions, F32]), |usage| &mut usage.compute);
    }
}
