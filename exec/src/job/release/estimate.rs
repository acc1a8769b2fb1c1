//! A rough time for a release, from the model's size and a short test of this CPU.

use std::time::{Duration, Instant};

use ggufkit_gguf::Totals;
use ggufkit_quant::Effort;
use ggufkit_quant::internal::Panels;

use super::input::Input;
use super::outline::{Making, Outline};
use super::{Release, Rounding};
use crate::device::Device;

// Costs are in multiply-adds of the calibration's own f32 product. Their proportions are estimates, and their sum
// was held to the time of SmolLM2-135M's usual ladder with AVX2.

/// For each weight and token: a forward pass, the statistics that a ladder shares, and those of a rung that runs.
const FORWARD: f64 = 0.85;
const SHARED: f64 = 1.0;
const RUNG: f64 = 1.1;
/// What a high effort adds for each weight and token of the given text: once, and for each rung that runs.
const HIGH_SHARED: f64 = 18.0;
const HIGH_RUNG: f64 = 8.0;
/// For each weight: rounding it with feedback, and without.
const CALIBRATING: f64 = 2500.0;
const ROUNDING: f64 = 300.0;
/// The tokens of a verification, which count double for its finer arithmetic, and those of a survey.
const VERIFIED_TOKENS: f64 = 2.0 * 4096.0;
const SURVEYED_TOKENS: f64 = 40_000.0;

/// Multiply-adds a second.
fn rate(device: &Device) -> f64 {
    const WIDTH: usize = 1024;
    const DEPTH: usize = 512;
    let values = [0.5; WIDTH];
    let mut inputs = Panels::default();
    let mut sums = Panels::zeros(WIDTH, WIDTH);
    device.install(|| {
        inputs.fill(WIDTH, DEPTH, |_| (1.0, &values, None));
        let start = Instant::now();
        let mut rounds = 0;
        while start.elapsed() < Duration::from_millis(200) {
            sums.add_product(device.isa(), &inputs, &inputs, false);
            rounds += 1;
        }
        (rounds * WIDTH * WIDTH * DEPTH) as f64 / start.elapsed().as_secs_f64()
    })
}

pub(super) fn seconds(job: &Release, input: &Input, outline: &Outline, device: &Device) -> f64 {
    let source = &input.headers.tensors;
    let weights = Totals::of(source.tensors()).parameters as f64;
    let setting = |name: &str| {
        let key = format!("{}.{name}", outline.description.architecture);
        source.metadata().optional::<u32>(&key).ok().flatten().filter(|&count| count > 0).map(f64::from)
    };
    let used = setting("expert_used_count").zip(setting("expert_count")).map_or(1.0, |(used, all)| used / all);
    let of_layers = source.tensors().iter().filter(|tensor| tensor.layer().is_some());
    let active: f64 = of_layers.map(|it| it.elements() as f64 * if it.shape().len() > 2 { used } else { 1.0 }).sum();

    let pass = active * (outline.corpus.chunk_count() * outline.corpus.context()) as f64;
    let verification = FORWARD * active * VERIFIED_TOKENS;
    let is_calibrated = job.rounding == Rounding::Calibrated;
    let mut work = verification + if is_calibrated { (FORWARD + SHARED) * pass } else { 0.0 };
    for wanted in &outline.wanted {
        work += match &wanted.making {
            Making::Imatrix => FORWARD * pass,
            Making::Conversion(_) => ROUNDING * wanted.size_bytes() as f64,
            Making::Quant { runs, .. } if is_calibrated => {
                verification + CALIBRATING * weights + if *runs { (FORWARD + RUNG) * pass } else { 0.0 }
            }
            Making::Quant { .. } => verification + ROUNDING * weights,
        };
    }
    if is_calibrated && job.effort(device) == Effort::High {
        let quants = outline.wanted.iter().filter(|wanted| matches!(wanted.making, Making::Quant { runs: true, .. }));
        work += (HIGH_SHARED + HIGH_RUNG * quants.count() as f64) * pass;
    }
    if job.quants.iter().any(|quant| quant.target().is_some()) {
        work += FORWARD * active * SURVEYED_TOKENS;
    }
    work / rate(device)
}
