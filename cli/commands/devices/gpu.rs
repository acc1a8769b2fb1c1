//! One GPU: its limits, and the check of its kernels.

use anyhow::Result;
use ggufkit_exec::{Adapter, GpuKind, KernelCheck};
use serde::Serialize;

use super::{bytes, detail};
use crate::output::{Table, escape, progress};
use crate::{gpus, size};

#[derive(Serialize)]
pub struct Gpu {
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
    cooperative_obstacle: Option<String>,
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

impl Gpu {
    pub fn new((index, adapter): (usize, &Adapter)) -> Self {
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
            cooperative_obstacle: info.cooperative_obstacle,
            obstacle: info.obstacle,
            checks: Vec::new(),
        }
    }

    /// Runs every kernel of `adapter`, which has number `index`, and returns whether all are right.
    pub fn check(&mut self, index: usize, adapter: &Adapter) -> Result<bool> {
        let bar = progress::count(&self.device, 0, "kernels");
        let gpu = gpus::open(index, adapter)?;
        if let Some(obstacle) = &gpu.info().cooperative_obstacle {
            self.cooperative_matrix = None;
            self.cooperative_obstacle = Some(obstacle.clone());
        }
        let results = gpu.check(&|total| {
            bar.set_length(total as u64);
            bar.inc(1);
        })?;
        let check = |result: KernelCheck| Check {
            passed: result.passed(),
            kernel: result.name,
            error: result.error,
            tolerance: result.tolerance,
        };
        self.checks = results.into_iter().map(check).collect();
        Ok(self.checks.iter().all(|check| check.passed))
    }

    pub fn is_checked(&self) -> bool {
        !self.checks.is_empty()
    }

    pub fn text(&self) -> String {
        let (fewest, most) = self.subgroup_sizes;
        let cooperative = match (self.cooperative_matrix, &self.cooperative_obstacle) {
            (Some(side), _) => format!("{side}×{side}"),
            (None, Some(obstacle)) => format!("not used: {obstacle}"),
            (None, None) => "none".into(),
        };
        let lines = [
            ("Driver", self.driver.clone()),
            ("Memory", format!("{}, {} free", bytes(self.memory_bytes), bytes(self.free_bytes))),
            ("Largest buffer", size::human(self.max_buffer_bytes)),
            ("Workgroup memory", size::human(self.workgroup_bytes)),
            (
                "Subgroups",
                if fewest == most { format!("{most} threads") } else { format!("{fewest} to {most} threads") },
            ),
            ("Cooperative matrices", cooperative),
        ];
        let mut text = format!("\n{}: {} ({})\n", self.device, escape(&self.name), self.kind);
        for (title, value) in lines.into_iter().chain(self.obstacle.clone().map(|obstacle| ("Not usable", obstacle))) {
            text += &detail(title, &value);
        }
        if self.is_checked() {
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
