//! `devices`: the GPUs of this machine, and a proof that their kernels are right.

mod cpu;
mod gpu;

use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};
use ggufkit_exec::{Adapter, GpuKind};
use serde::Serialize;

use self::cpu::Cpu;
use self::gpu::Gpu;
use super::Outcome;
use crate::output::{Format, Report, escape};
use crate::{gpus, size};

const EXAMPLE: &str = "\
Examples:
  ggufkit devices
  ggufkit devices --check
  ggufkit devices --ceilings";

/// List the GPUs with their limits, and check their kernels against the CPU
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Run every kernel on random inputs beside the CPU; a software device is checked only if it is all there is
    #[arg(long)]
    check: bool,

    /// Measure the CPU's ceilings: how fast it reads memory, and multiplies bytes and floats
    #[arg(long)]
    ceilings: bool,

    /// Threads for --ceilings [default: one for each core]
    #[arg(short, long, value_name = "N", requires = "ceilings")]
    threads: Option<NonZeroUsize>,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
pub struct Devices {
    cpu: Cpu,
    gpus: Vec<Gpu>,
    /// Why there are no GPUs.
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    passed: Option<bool>,
}

fn bytes(bytes: Option<u64>) -> String {
    bytes.map_or("unknown".into(), size::human)
}

/// An indented line about a device.
fn detail(title: &str, value: &str) -> String {
    format!("  {title:22}{}\n", escape(value))
}

impl Report for Devices {
    fn text(&self) -> String {
        let reason = self.reason.map_or(String::new(), |reason| format!("\nNo GPU: {}\n", escape(reason)));
        self.cpu.text() + &self.gpus.iter().map(Gpu::text).collect::<String>() + &reason
    }
}

impl Devices {
    pub fn find() -> Result<Self> {
        let (cpu, adapters) = (Cpu::find()?, gpus::adapters());
        let gpus = adapters.unwrap_or_default().iter().enumerate().map(Gpu::new).collect();
        Ok(Self { cpu, gpus, reason: adapters.err(), passed: None })
    }

    fn check(&mut self) -> Result<()> {
        let adapters = gpus::adapters().map_err(|reason| anyhow!("there is no GPU to check: {reason}"))?;
        let is_real = |adapter: &Adapter| adapter.info().kind != GpuKind::Software;
        let mut passed = true;
        for (index, (adapter, gpu)) in adapters.iter().zip(&mut self.gpus).enumerate() {
            if adapter.info().obstacle.is_none() && (is_real(adapter) || !adapters.iter().any(is_real)) {
                passed &= gpu.check(index, adapter)?;
            }
        }
        self.passed = Some(passed && self.gpus.iter().any(Gpu::is_checked));
        Ok(())
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut devices = Devices::find()?;
    if args.ceilings {
        devices.cpu.measure(args.threads)?;
    }
    if args.check {
        devices.check()?;
    }
    args.format.print(&devices)?;
    Ok(Outcome::of_check(devices.passed != Some(false)))
}
