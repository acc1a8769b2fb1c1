//! `devices`: the GPUs of this machine, and a proof that their kernels are right.

use std::num::NonZeroUsize;

use anyhow::Result;
use ggufkit_exec::job::ListDevices;
use ggufkit_exec::job::report::{Ceilings, CheckedKernel, CpuReport, Devices, GpuReport};

use super::Outcome;
use crate::compute::ComputeArgs;
use crate::output::{Format, Report, Table, Terminal, escape};
use crate::size;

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
        cpu_text(&self.cpu) + &self.gpus.iter().map(gpu_text).collect::<String>() + &reason
    }
}

fn ceilings_text(ceilings: &Ceilings) -> String {
    let products = |rate: Option<f64>| rate.map_or("none".into(), |rate| format!("{:.0} G a second", rate / 1e9));
    let lines = [
        ("Memory reads", format!("{:.1} GB a second", ceilings.read_bytes_per_second / 1e9)),
        ("Products of bytes", products(ceilings.int8_products_per_second)),
        ("Products of f32", products(Some(ceilings.f32_products_per_second))),
    ];
    lines.map(|(title, value)| detail(title, &value)).concat()
}

fn cpu_text(cpu: &CpuReport) -> String {
    format!("CPU: {}, {}, {} free\n", crate::output::counted(cpu.threads, "thread"), cpu.simd, bytes(cpu.free_bytes))
        + &cpu.ceilings.as_ref().map_or(String::new(), ceilings_text)
}

fn gpu_text(gpu: &GpuReport) -> String {
    let (fewest, most) = gpu.subgroup_sizes;
    let cooperative = match (gpu.cooperative_matrix, &gpu.cooperative_obstacle) {
        (Some(side), _) => format!("{side}×{side}"),
        (None, Some(obstacle)) => format!("not used: {obstacle}"),
        (None, None) => "none".into(),
    };
    let lines = [
        ("Driver", gpu.driver.clone()),
        ("Memory", format!("{}, {} free", bytes(gpu.memory_bytes), bytes(gpu.free_bytes))),
        ("Largest buffer", size::human(gpu.max_buffer_bytes)),
        ("Workgroup memory", size::human(gpu.workgroup_bytes)),
        ("Subgroups", if fewest == most { format!("{most} threads") } else { format!("{fewest} to {most} threads") }),
        ("Cooperative matrices", cooperative),
    ];
    let mut text = format!("\n{}: {} ({})\n", gpu.device, escape(&gpu.name), gpu.kind);
    for (title, value) in lines.into_iter().chain(gpu.obstacle.clone().map(|obstacle| ("Not usable", obstacle))) {
        text += &detail(title, &value);
    }
    if !gpu.checks.is_empty() {
        let mut table = Table::new(&["Kernel", ">Error", ">Tolerance", "Result"]);
        for CheckedKernel { kernel, error, tolerance, passed, .. } in &gpu.checks {
            table.row([
                kernel.as_str(),
                &format!("{error:.1e}"),
                &format!("{tolerance:.1e}"),
                if *passed { "ok" } else { "WRONG" },
            ]);
        }
        let passed = gpu.checks.iter().filter(|check| check.passed).count();
        text += &format!("\n{table}\n{passed} of {} checks passed.\n", gpu.checks.len());
    }
    text
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut job = ListDevices::default();
    job.check = args.check;
    job.ceilings = args.ceilings;
    let devices = job.run(&ComputeArgs { threads: args.threads, ..Default::default() }.cpu()?, &Terminal)?;
    args.format.print(&devices)?;
    Ok(Outcome::of_check(devices.passed != Some(false)))
}
