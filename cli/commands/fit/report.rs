//! The answer for one model.

use ggufkit_exec::plan::{Location, Machine, MemoryPlan, Settings, Usage, Verdict};
use serde::Serialize;

use super::wording::{self, grouped, mib};
use super::{Component, flags};
use crate::output::{Report, Table, escape};

#[derive(Serialize)]
pub struct Fit {
    pub model: String,
    architecture: String,
    further_files: Vec<String>,
    pub context: u64,
    trained_context: u64,
    /// The tensors of all files, each counted once.
    pub weights_bytes: u64,
    /// On all devices, with recurrent state.
    pub kv_bytes: u64,
    state_bytes: u64,
    /// On the GPUs, or on the host if there are none.
    pub compute_bytes: u64,
    /// Everything on all devices.
    pub total_bytes: u64,
    pub fits: bool,
    pub max_context: u64,
    cause: Option<&'static str>,
    explanation: Option<String>,
    #[serde(flatten)]
    flags: Flags,
    pub remedies: Vec<Remedy>,
    devices: Vec<Device>,
    layer_kv_bytes: Vec<u64>,
    pub approximations: Vec<String>,
}

#[derive(Serialize)]
pub struct Flags {
    /// Quoted for a shell.
    pub flags: String,
    arguments: Vec<String>,
}

#[derive(Serialize)]
pub struct Remedy {
    #[serde(flatten)]
    pub flags: Flags,
    effect: String,
}

#[derive(Serialize)]
struct Device {
    name: String,
    weights_bytes: u64,
    kv_bytes: u64,
    compute_bytes: u64,
    total_bytes: u64,
    available_bytes: Option<u64>,
    /// `None` on the host, which has no cap.
    largest_buffer_bytes: Option<u64>,
}

fn kv_bytes(usage: Usage) -> u64 {
    usage.cache.saturating_add(usage.state)
}

fn devices(plan: &MemoryPlan, machine: &Machine) -> Vec<Device> {
    let device = |(location, usage): (Location, Usage)| Device {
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

impl Fit {
    pub fn new(
        model: &Component,
        further: &[Component],
        settings: &Settings,
        machine: &Machine,
        verdict: Verdict,
    ) -> Self {
        let Verdict { plan, problem, max_context, remedies, .. } = verdict;
        let flags_for = |settings: &Settings| {
            let arguments = flags::arguments(settings, !machine.gpus.is_empty());
            Flags { flags: flags::quoted(&arguments), arguments }
        };
        let (sum, weights) = (plan.sum(), further.iter().map(|part| part.shape.weight_bytes()));
        let remedies = remedies.iter().map(|it| Remedy { flags: flags_for(&it.settings), effect: wording::effect(it) });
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

    fn summary(&self) -> Table {
        let mut table = Table::default();
        table.row(["Model", &format!("{} ({})", self.model, self.architecture)]);
        self.further_files.iter().for_each(|file| table.row(["With", file]));
        let trained = match self.context.cmp(&self.trained_context) {
            std::cmp::Ordering::Equal => "the trained context".into(),
            _ => format!("trained for {}", grouped(self.trained_context)),
        };
        table.row(["Context", &format!("{} ({trained})", grouped(self.context))]);
        table.row(["Flags", &self.flags.flags]);
        if self.state_bytes > 0 {
            table.row(["State", &format!("{} of the KV cache is recurrent, and fixed", mib(self.state_bytes))]);
        }
        table
    }

    fn breakdown(&self) -> Table {
        let titles = ["Device", ">Weights", ">KV cache", ">Compute", ">Total", ">Available", ">Largest buffer"];
        let mut table = Table::new(&titles[..titles.len() - usize::from(self.devices.len() == 1)]);
        for device in &self.devices {
            let sizes = [device.weights_bytes, device.kv_bytes, device.compute_bytes, device.total_bytes].map(mib);
            let available = device.available_bytes.map_or("not checked".into(), mib);
            let row = [device.name.clone()].into_iter().chain(sizes).chain([available]);
            table.row(row.chain(device.largest_buffer_bytes.map(mib)));
        }
        table
    }
}

impl Report for Fit {
    fn text(&self) -> String {
        let mut text = format!("{}\n{}\n", self.summary(), self.breakdown());
        text += &self.explanation.as_ref().map_or("Fits.\n".into(), |cause| format!("Does not fit. {cause}\n"));
        text += &match self.max_context {
            0 => "No context fits with these flags.\n".into(),
            most => format!("Largest context with these flags: {}\n", grouped(most)),
        };
        if !self.remedies.is_empty() {
            let mut table = Table::default();
            self.remedies
                .iter()
                .for_each(|remedy| table.row(["", &remedy.flags.flags, &format!("# {}", remedy.effect)]));
            text += &format!("\nFlags that fit:\n{table}");
        } else if !self.fits {
            text += "No flags make it fit; use a smaller quant or a smaller model.\n";
        }
        text + &approximations(&self.approximations)
    }
}

/// The closing lines of a report.
pub fn approximations(reasons: &[String]) -> String {
    let lines: String = reasons.iter().map(|reason| format!("Approximate: {}\n", escape(reason))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}
