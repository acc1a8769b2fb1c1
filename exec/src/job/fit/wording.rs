//! Verdicts in words. Sizes are in MiB, as in llama.cpp's log.

use crate::fit::{Cause, Change, Limit, Location, Remedy, Settings, Shortfall, Usage};

/// `number` with its thousands apart.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// A size as llama.cpp logs it.
pub fn mib(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        small if bytes > 0 && small < 9.995 => format!("{small:.2} MiB"),
        large => format!("{} MiB", grouped(large.round() as u64)),
    }
}

pub(super) fn device(location: Location) -> String {
    match location {
        Location::Host => "host".into(),
        Location::Gpu(index) => format!("GPU {index}"),
    }
}

/// The name of `cause` in JSON.
pub(super) fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::Weights => "weights",
        Cause::Context => "context",
        Cause::AttentionScores => "attention_scores",
        Cause::Batch => "batch",
    }
}

/// One sentence on why `usage` runs into `shortfall`.
pub(super) fn cause(cause: Cause, shortfall: Shortfall, usage: Usage, settings: &Settings) -> String {
    let Shortfall { location, limit, needed, available, .. } = shortfall;
    let context = grouped(settings.context);
    let batch = grouped(settings.batch.min(settings.context));
    let place = if location == Location::Host { "the host".into() } else { device(location) };
    let cache = mib(usage.cache.saturating_add(usage.state));
    let compute = mib(usage.compute);
    let excess = match limit {
        Limit::Memory => format!("{place} needs {} and has {}", mib(needed), mib(available)),
        Limit::Buffer => format!("one buffer on {place} is {}, above the cap of {}", mib(needed), mib(available)),
    };
    match (cause, limit) {
        (Cause::AttentionScores, _) => format!(
            "Without flash attention, the attention scores grow with context times batch ({context} by {batch}): {excess}."
        ),
        (Cause::Batch, _) => {
            format!("The batch is the cause: at {batch} tokens it takes {compute} to compute, and {excess}.")
        }
        (Cause::Context, Limit::Buffer) => format!("The context is the cause: at {context} tokens, {excess}."),
        (Cause::Context, Limit::Memory) => {
            let untiled = if settings.flash_attention { "" } else { " without flash attention" };
            let hopeless = if needed - usage.weights > available { ", so a smaller quant cannot help" } else { "" };
            format!(
                "The context is the cause: {context} tokens take {cache} of KV cache and {compute} to compute{untiled}, and {excess}{hopeless}."
            )
        }
        (Cause::Weights, Limit::Memory) => {
            format!("The weights are the cause: they take {}, and {excess}.", mib(usage.weights))
        }
        (Cause::Weights, Limit::Buffer) => format!("A single tensor of weights is too large: {excess}."),
    }
}

/// What `remedy` does, and what it costs.
pub(super) fn effect(remedy: &Remedy) -> String {
    let on_host = mib(remedy.plan.host.total());
    match remedy.change {
        Change::FlashAttention => "flash attention".into(),
        Change::Batch => "a smaller batch; prompts are slower".into(),
        Change::CacheType => "a quantized KV cache".into(),
        Change::Context => "a shorter context".into(),
        Change::Experts => format!("some experts on the CPU; slower, and needs {on_host} on the host"),
        Change::Layers => format!("fewer layers on the GPU; slower, and needs {on_host} on the host"),
    }
}
