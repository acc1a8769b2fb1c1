//! `devices`: the GPUs of this machine, and a proof that their kernels are right.

use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};
use ggufkit_exec::{Adapter, GpuKind};
use serde::Serialize;

use super::Outcome;
use crate::output::{Format, Report, Table, escape, progress};
use crate::{compute, gpus, size};

/// The memory that is read to find its rate: more than any cache holds.
const READ_BYTES: u64 = 2 << 30;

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
    gpus: Vec<Row>,
    /// Why there are no GPUs.
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    passed: Option<bool>,
}

#[derive(Serialize)]
struct Cpu {
    threads: usize,
    simd: &'static str,
    free_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceilings: Option<Ceilings>,
}

#[derive(Clone, Copy, Serialize)]
struct Ceilings {
    read_bytes_per_second: f64,
    int8_products_per_second: Option<f64>,
    f32_products_per_second: f64,
}

#[derive(Serialize)]
struct Row {
    device: String,
    name: String,
    backend: &'static str,
    driver: String,
    kind: &'static str,
    memory_bytes: Option<u64>,
    free_bytes: Option<u64>,
    max_buffer_bytes: u64,
    workgroup_bytes: u64,
    subgroup_sizes: (usize, usize),
    cooperative_matrix: Option<usize>,
    obstacle: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    kernel: String,
    error: f64,
    tolerance: f64,
    passed: bool,
}

impl Row {
    fn new((index, adapter): (usize, &Adapter)) -> Self {
        let info = adapter.info().clone();
        Self {
            device: gpus::label(index),
            name: info.name,
            backend: info.api.name(),
            driver: info.driver,
            kind: match info.kind {
                GpuKind::Discrete => "discrete",
                GpuKind::Integrated => "integrated",
                GpuKind::Software => "software",
            },
            memory_bytes: info.memory,
            free_bytes: adapter.free_memory(),
            max_buffer_bytes: info.max_buffer,
            workgroup_bytes: info.workgroup_memory,
            subgroup_sizes: info.subgroup_sizes,
            cooperative_matrix: info.cooperative_matrix,
            obstacle: info.obstacle,
            checks: Vec::new(),
        }
    }

    fn text(&self) -> String {
        let (fewest, most) = self.subgroup_sizes;
        let lines = [
            ("Driver", self.driver.clone()),
            ("Memory", format!("{}, {} free", bytes(self.memory_bytes), bytes(self.free_bytes))),
            ("Largest buffer", size::human(self.max_buffer_bytes)),
            ("Workgroup memory", size::human(self.workgroup_bytes)),
            (
                "Subgroups",
                if fewest == most { format!("{most} threads") } else { format!("{fewest} to {most} threads") },
            ),
            ("Cooperative matrices", self.cooperative_matrix.map_or("none".into(), |side| format!("{side}×{side}"))),
        ];
        let mut text = format!("\n{}: {} ({})\n", self.device, escape(&self.name), self.kind);
        for (title, value) in lines.into_iter().chain(self.obstacle.clone().map(|obstacle| ("Not usable", obstacle))) {
            text += &format!("  {title:22}{}\n", escape(&value));
        }
        if !self.checks.is_empty() {
            let mut table = Table::new(&["Kernel", ">Error", ">Tolerance", "Result"]);
            for Check { kernel, error, tolerance, passed } in &self.checks {
                table.row([
                    kernel.as_str(),
                    &format!("{error:.1e}"),
                    &format!("{tolerance:.1e}"),
                    if *passed { "ok" } else { "WRONG" },
                ]);
            }
            let passed = self.checks.iter().filter(|check| check.passed).count();
            text += &format!("\n{table}\n{passed} of {} checks passed.\n", self.checks.len());
        }
        text
    }
}

fn bytes(bytes: Option<u64>) -> String {
    bytes.map_or("unknown".into(), size::human)
}

impl Ceilings {
    fn text(self) -> String {
        let products = |rate: Option<f64>| rate.map_or("none".into(), |rate| format!("{:.0} G a second", rate / 1e9));
        let lines = [
            ("Memory reads", format!("{:.1} GB a second", self.read_bytes_per_second / 1e9)),
            ("Products of bytes", products(self.int8_products_per_second)),
            ("Products of f32", products(Some(self.f32_products_per_second))),
        ];
        lines.map(|(title, value)| format!("  {title:22}{value}\n")).concat()
    }
}

impl Cpu {
    fn measure(&mut self, threads: Option<NonZeroUsize>) -> Result<()> {
        let device = compute::ComputeArgs { threads, ..Default::default() }.cpu()?;
        let memory = vec![1; self.free_bytes.map_or(READ_BYTES, |free| READ_BYTES.min(free / 2)) as usize];
        let found = device.install(|| ggufkit_quant::Ceilings::measure(device.isa(), &memory));
        self.threads = device.threads();
        self.ceilings = Some(Ceilings {
            read_bytes_per_second: found.read_bytes,
            int8_products_per_second: found.int8_products,
            f32_products_per_second: found.f32_products,
        });
        Ok(())
    }
}

impl Report for Devices {
    fn text(&self) -> String {
        let Cpu { threads, simd, free_bytes, ceilings } = self.cpu;
        let reason = self.reason.map_or(String::new(), |reason| format!("\nNo GPU: {}\n", escape(reason)));
        format!("CPU: {threads} threads, {simd}, {} free\n", bytes(free_bytes))
            + &ceilings.map_or(String::new(), Ceilings::text)
            + &self.gpus.iter().map(Row::text).collect::<String>()
            + &reason
    }
}

impl Devices {
    pub fn find() -> Result<Self> {
        let (cpu, adapters) = (compute::ComputeArgs::default().cpu()?, gpus::adapters());
        Ok(Self {
            cpu: Cpu {
                threads: cpu.threads(),
                simd: cpu.isa().name(),
                free_bytes: ggufkit_exec::plan::available_memory(),
                ceilings: None,
            },
            gpus: adapters.unwrap_or_default().iter().enumerate().map(Row::new).collect(),
            reason: adapters.err(),
            passed: None,
        })
    }

    fn check(&mut self) -> Result<()> {
        let adapters = gpus::adapters().map_err(|reason| anyhow!("there is no GPU to check: {reason}"))?;
        let is_real = |adapter: &Adapter| adapter.info().kind != GpuKind::Software;
        let mut passed = true;
        for (index, (adapter, row)) in adapters.iter().zip(&mut self.gpus).enumerate() {
            if adapter.info().obstacle.is_none() && (is_real(adapter) || !adapters.iter().any(is_real)) {
                let bar = progress::count(&row.device, 0, "kernels");
                let results = gpus::open(index, adapter)?.check(&|total| {
                    bar.set_length(total as u64);
                    bar.inc(1);
                })?;
                passed &= results.iter().all(|result| result.passed());
                let check = |result: ggufkit_exec::KernelCheck| Check {
                    passed: result.passed(),
                    kernel: result.name,
                    error: result.error,
                    tolerance: result.tolerance,
                };
                row.checks = results.into_iter().map(check).collect();
            }
        }
        self.passed = Some(passed && self.gpus.iter().any(|row| !row.checks.is_empty()));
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
    Ok(if devices.passed == Some(false) { Outcome::CheckFailed } else { Outcome::Done })
}
