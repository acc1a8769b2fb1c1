//! The CPU, and how fast it can read and multiply.

use std::num::NonZeroUsize;

use anyhow::Result;
use serde::Serialize;

use super::{bytes, detail};
use crate::compute::ComputeArgs;

/// The memory that is read to find its rate: more than any cache holds.
const READ_BYTES: u64 = 2 << 30;

#[derive(Serialize)]
pub struct Cpu {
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

impl Ceilings {
    fn text(self) -> String {
        let products = |rate: Option<f64>| rate.map_or("none".into(), |rate| format!("{:.0} G a second", rate / 1e9));
        let lines = [
            ("Memory reads", format!("{:.1} GB a second", self.read_bytes_per_second / 1e9)),
            ("Products of bytes", products(self.int8_products_per_second)),
            ("Products of f32", products(Some(self.f32_products_per_second))),
        ];
        lines.map(|(title, value)| detail(title, &value)).concat()
    }
}

impl Cpu {
    pub fn find() -> Result<Self> {
        let (cpu, free_bytes) = (ComputeArgs::default().cpu()?, ggufkit_exec::plan::available_memory());
        Ok(Self { threads: cpu.threads(), simd: cpu.isa().name(), free_bytes, ceilings: None })
    }

    pub fn text(&self) -> String {
        format!("CPU: {} threads, {}, {} free\n", self.threads, self.simd, bytes(self.free_bytes))
            + &self.ceilings.map_or(String::new(), Ceilings::text)
    }

    pub fn measure(&mut self, threads: Option<NonZeroUsize>) -> Result<()> {
        let device = ComputeArgs { threads, ..Default::default() }.cpu()?;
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
