//! Settings that fit where the ones asked for do not. Each has been tried.

use ggufkit_gguf::TensorType;

use super::{Cause, SMALLEST_BATCH, Trial};
use crate::bisect::last_where;
use crate::fit::{Machine, MemoryPlan, Settings, Shape};

/// The share of each device that a remedy leaves free if it can, since plans are not exact.
const SPARE_PERCENT: u64 = 3;
/// Contexts and batches to fall back on when weights have to leave the GPU as well.
const FALLBACKS: [(u64, u64); 3] = [(u64::MAX, u64::MAX), (8192, Settings::DEFAULT_BATCH), (2048, 64)];

/// Settings that fit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Remedy {
    /// The main difference from what was asked for. Flash attention may have been turned on besides, and with
    /// less offloading the context and batch may be smaller.
    pub change: Change,
    /// All the settings.
    pub settings: Settings,
    /// Their plan.
    pub plan: MemoryPlan,
}

/// A way to need less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Turn on flash attention.
    FlashAttention,
    /// Take fewer tokens at once.
    Batch,
    /// Store the cache in eight bits.
    CacheType,
    /// Keep fewer tokens.
    Context,
    /// Keep some experts on the host.
    Experts,
    /// Keep some layers on the host.
    Layers,
}

pub(super) fn find(trial: &Trial, model: &Shape, asked: &Settings, cause: Cause) -> Vec<Remedy> {
    let sparing = Trial { machine: &trial.machine.sparing(SPARE_PERCENT), engine: trial.engine };
    let mut found = sparing.remedies(model, asked, cause);
    if found.is_empty() {
        found = trial.remedies(model, asked, cause);
    }
    let planned = |(change, settings)| Some(Remedy { change, plan: (trial.engine)(&settings)?, settings });
    found.into_iter().filter_map(planned).collect()
}

impl Trial<'_> {
    fn remedies(&self, model: &Shape, asked: &Settings, cause: Cause) -> Vec<(Change, Settings)> {
        let flash = Settings { flash_attention: true, ..asked.clone() };
        // If flash attention is enough, the other remedies are for those who cannot use it.
        let flash_is_enough = !asked.flash_attention && self.fits(&flash);
        let base = if flash_is_enough { asked } else { &flash };
        let mut found = vec![
            (Change::FlashAttention, flash_is_enough.then(|| flash.clone())),
            (Change::Batch, self.smaller_batch(base)),
            (Change::CacheType, self.smaller_cache(base)),
            (Change::Context, self.smaller_context(base)),
        ];
        if !self.machine.gpus.is_empty() && !flash_is_enough {
            // Nobody chose the trained context, and it is not worth the layers that it would push out.
            let is_default = asked.context == model.trained_context() && cause == Cause::Weights;
            for (context, batch) in FALLBACKS.into_iter().skip(is_default.into()) {
                let base =
                    Settings { context: context.min(asked.context), batch: batch.min(asked.batch), ..flash.clone() };
                found.push((Change::Experts, self.fewer_experts(model, &base)));
                found.push((Change::Layers, self.fewer_layers(model, &base)));
                if found.iter().any(|(_, settings)| settings.is_some()) {
                    break;
                }
            }
        }
        found.into_iter().filter_map(|(change, settings)| Some((change, settings?))).collect()
    }

    fn smaller_batch(&self, base: &Settings) -> Option<Settings> {
        let batches = (SMALLEST_BATCH.ilog2()..u32::BITS).rev().map(|power| 1 << power);
        let smaller = batches.filter(|&batch| batch < base.batch).map(|batch| Settings { batch, ..base.clone() });
        smaller.into_iter().find(|settings| self.fits(settings))
    }

    fn smaller_cache(&self, base: &Settings) -> Option<Settings> {
        let shrink = |ty: TensorType| if ty.is_quantized() { ty } else { TensorType::Q8_0 };
        let smaller = Settings { key_type: shrink(base.key_type), value_type: shrink(base.value_type), ..base.clone() };
        self.fits(&smaller).then_some(smaller)
    }

    fn smaller_context(&self, base: &Settings) -> Option<Settings> {
        let base = Settings { batch: base.batch.min(Settings::DEFAULT_BATCH), ..base.clone() };
        let context = self.largest_context(&base, 0, base.context);
        (1..base.context).contains(&context).then_some(Settings { context, ..base })
    }

    /// With one GPU, the experts of the first layers leave. With several that would relieve only the first, so the
    /// layers are picked evenly.
    fn fewer_experts(&self, model: &Shape, base: &Settings) -> Option<Settings> {
        let layers = if model.has_experts() { model.blocks as u64 } else { 0 };
        let keeping = |kept: u64| {
            let moved = layers - kept;
            let mut settings = base.clone();
            if self.machine.gpus.len() == 1 {
                settings.offload.cpu_experts = moved as usize;
            } else {
                let picked = (0..moved).map(|nth| (nth * layers / moved).to_string()).collect::<Vec<_>>().join("|");
                settings.offload.overrides.push(format!(r"blk\.({picked})\.ffn_.*_exps\.=CPU").parse().ok()?);
            }
            Some(settings)
        };
        self.most_on_gpus(layers, keeping)
    }

    fn fewer_layers(&self, model: &Shape, base: &Settings) -> Option<Settings> {
        let offloaded = base.offload.gpu_layers.unwrap_or(usize::MAX).min(model.blocks + 1);
        self.most_on_gpus(offloaded as u64, |layers| {
            let mut settings = base.clone();
            settings.offload.gpu_layers = Some(layers as usize);
            Some(settings)
        })
    }

    /// The settings that keep the most on the GPUs, short of `all`. What leaves them must then fit the host.
    fn most_on_gpus(&self, all: u64, keeping: impl Fn(u64) -> Option<Settings>) -> Option<Settings> {
        let machine = Machine { host: None, ..self.machine.clone() };
        let gpus = Trial { machine: &machine, engine: self.engine };
        let kept = last_where(0..all, |kept| keeping(kept).is_some_and(|settings| gpus.fits(&settings)))?;
        keeping(kept).filter(|settings| self.fits(settings))
    }
}
