//! Whether models fit.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use serde::Serialize;

use super::{Component, arguments, wording};
use crate::fit::{Location, Machine, MemoryPlan, Settings, Usage, Verdict};

/// The answer for one model, or for a folder of several.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum FitAnswer {
    One(Box<ModelFit>),
    Several(Choice),
}

impl FitAnswer {
    /// Whether the model fits, or any of several does.
    pub fn fits(&self) -> bool {
        match self {
            Self::One(model) => model.fits,
            Self::Several(choice) => choice.fits,
        }
    }
}

/// Which of several quants fit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// Whether any does.
    pub fits: bool,
    /// Smallest first.
    pub models: Vec<NamedFit>,
    pub skipped: Vec<SkippedFile>,
}

/// One of them, by its path in the folder.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NamedFit {
    pub name: String,
    #[serde(flatten)]
    pub fit: ModelFit,
}

/// A file that could not be planned.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SkippedFile {
    pub name: String,
    pub reason: String,
}

/// The memory that one model needs, and what to change if it is not there.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelFit {
    pub model: String,
    pub architecture: String,
    pub further_files: Vec<String>,
    pub context: u64,
    pub trained_context: u64,
    /// The tensors of all files, each counted once.
    pub weights_bytes: u64,
    /// On all devices, with recurrent state.
    pub kv_bytes: u64,
    pub state_bytes: u64,
    /// On the GPUs, or on the host if there are none.
    pub compute_bytes: u64,
    /// Everything on all devices.
    pub total_bytes: u64,
    pub fits: bool,
    pub max_context: u64,
    pub cause: Option<&'static str>,
    pub explanation: Option<String>,
    #[serde(flatten)]
    pub flags: Flags,
    pub remedies: Vec<FitRemedy>,
    pub devices: Vec<DeviceUsage>,
    pub layer_kv_bytes: Vec<u64>,
    pub approximations: Vec<String>,
}

/// llama.cpp's flags for some settings.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Flags {
    /// Quoted for a shell.
    pub flags: String,
    pub arguments: Vec<String>,
}

/// Flags that fit, and what they give up.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FitRemedy {
    #[serde(flatten)]
    pub flags: Flags,
    pub effect: String,
}

/// The memory on one device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceUsage {
    pub name: String,
    pub weights_bytes: u64,
    pub kv_bytes: u64,
    pub compute_bytes: u64,
    pub total_bytes: u64,
    pub available_bytes: Option<u64>,
    /// `None` on the host, which has no cap.
    pub largest_buffer_bytes: Option<u64>,
}

fn kv_bytes(usage: Usage) -> u64 {
    usage.cache.saturating_add(usage.state)
}

fn devices(plan: &MemoryPlan, machine: &Machine) -> Vec<DeviceUsage> {
    let device = |(location, usage): (Location, Usage)| DeviceUsage {
        name: wording::device(location),
        weights_bytes: usage.weights,
        kv_bytes: kv_bytes(usage),
        compute_bytes: usage.compute,
        total_bytes: usage.total(),
        available_bytes: machine.capacity(location),
        largest_buffer_bytes: (location != Location::Host).then_some(usage.largest_buffer),
    };
    plan.devices().map(device).collect()
}

impl ModelFit {
    pub(super) fn new(
        model: &Component,
        further: &[Component],
        settings: &Settings,
        machine: &Machine,
        verdict: Verdict,
    ) -> Self {
        let Verdict { plan, problem, max_context, remedies, .. } = verdict;
        let flags_for = |settings: &Settings| {
            let arguments = arguments::arguments(settings, !machine.gpus.is_empty());
            Flags { flags: arguments::quoted(&arguments), arguments }
        };
        let sum = plan.sum();
        let weights = further.iter().map(|part| part.shape.weight_bytes());
        let remedies =
            remedies.iter().map(|it| FitRemedy { flags: flags_for(&it.settings), effect: wording::effect(it) });
        Self {
            model: model.name.clone(),
            architecture: model.shape.architecture().into(),
            further_files: further.iter().map(|part| part.name.clone()).collect(),
            context: settings.context,
            trained_context: model.shape.trained_context(),
            weights_bytes: weights.fold(model.shape.weight_bytes(), u64::saturating_add),
            kv_bytes: kv_bytes(sum),
            state_bytes: sum.state,
            compute_bytes: plan.gpus.iter().map(|gpu| gpu.compute).reduce(u64::saturating_add).unwrap_or(sum.compute),
            total_bytes: sum.total(),
            fits: problem.is_none(),
            max_context,
            cause: problem.map(|(_, cause)| wording::cause_name(cause)),
            explanation: problem
                .map(|(short, cause)| wording::cause(cause, short, plan.usage(short.location), settings)),
            flags: flags_for(settings),
            remedies: remedies.collect(),
            devices: devices(&plan, machine),
            layer_kv_bytes: plan.layer_caches,
            approximations: plan.approximations,
        }
    }
}
