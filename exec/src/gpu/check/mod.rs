//! Proving a GPU and its driver: every kernel runs on random inputs beside the CPU backend.

mod cases;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;

use ggufkit_gguf::TensorType;
use ggufkit_quant::feedback::Panels;
use ggufkit_quant::{Isa, Precision};
use rayon::prelude::*;

use self::cases::{Case, Cases};
use super::work::WorkLimit;
use super::{Gpu, GpuBackend, GpuProduct, KernelCheck, Traits};
use crate::backend::{Backend, Share};
use crate::cpu::Cpu;
use crate::device::Device;
use crate::error::Result;
use crate::eval::score_on_host;
use crate::forward::op::{Op, Slot};
use crate::forward::tensors::Matrix;
use crate::forward::{Batch, Extent, Program, Stage, Step, Taps};
use crate::plan::Location;

/// Gives every slice of a launch one workgroup's width, and a submission of its own.
const LEAST_WORK: WorkLimit = WorkLimit { flops: 1, workgroups: 1 };

impl Gpu {
    /// Runs every kernel beside the CPU. `progress` is called after each, with their number.
    pub fn check(&self, progress: &(dyn Fn(usize) + Sync)) -> Result<Vec<KernelCheck>> {
        let (cases, cpu) = (Cases::new(), Device::cpu(None, Isa::best())?.with_precision(Precision::Exact));
        let progress = |_: &KernelCheck| progress(cases.all.len() + 2);
        // Compiling takes most of the time, and drivers do it on the calling thread.
        let results =
            cases.all.par_iter().with_max_len(1).map(|case| self.run_case(&cases, case, &cpu).inspect(progress));
        let mut results: Vec<_> = results.collect::<Result<_>>()?;
        results.push(self.check_scores().inspect(progress)?);
        results.push(self.check_moments().inspect(progress)?);
        Ok(results)
    }

    /// Runs the kernels that use cooperative matrices if the GPU has them, and names one that is wrong.
    pub(super) fn wrong_batch_kernel(&self) -> Result<Option<String>> {
        let cases = Cases::of_batches();
        let cpu = Device::cpu(NonZeroUsize::new(cases.all.len()), Isa::best())?.with_precision(Precision::Exact);
        let results = cases.all.par_iter().map(|case| self.run_case(&cases, case, &cpu));
        let results: Vec<_> = cpu.install(|| results.collect::<Result<_>>())?;
        Ok(results.into_iter().find(|result| !result.passed()).map(|result| result.name))
    }

    fn run_case(&self, cases: &Cases, case: &Case, cpu: &Device) -> Result<KernelCheck> {
        let program = program(case.op.clone(), &case.batches);
        let (share, step, source) = (share(&program), &program.stages[0].steps[0], &cases.source);
        let mut host = Cpu::new(&share, cpu, source)?;
        let mut traits = self.traits().limited_to(case.max_buffer);
        if case.is_sliced {
            traits.work = LEAST_WORK;
        }
        let mut gpu = GpuBackend::new(&share, self, traits, cpu.isa)?;
        host.load(source, step)?;
        gpu.load(source, step)?;
        let (mut random, mut position, mut error) = (fastrand::Rng::with_seed(1), 0, 0f64);
        for &tokens in &case.batches {
            for used in step.uses.iter().filter(|used| used.reads) {
                let values = &mut host.slot_mut(used.slot, 0)[..used.len(tokens)];
                values.fill_with(|| (random.f32() - random.f32()) * case.magnitude);
                if used.slot == Slot::Routes {
                    choose_experts(&mut random, step, values, used.len(1));
                }
                gpu.write(used.slot as usize, values)?;
            }
            let batch = Batch { tokens, position, ..Batch::default() };
            host.run(step, &batch)?;
            gpu.run(step, &batch)?;
            let results = if matches!(&step.op, Op::Project(op) if op.activation.is_some()) { 1 } else { usize::MAX };
            for used in step.uses.iter().filter(|used| used.writes).take(results) {
                let mut found = vec![0.0; used.len(tokens)];
                gpu.read(used.slot as usize, &mut found)?;
                error =
                    error.max(distance(found.iter().zip(host.slot(used.slot, 0)).map(|(&a, &b)| (a.into(), b.into()))));
            }
            position += tokens;
        }
        Ok(KernelCheck { name: case.name.clone(), error, tolerance: case.tolerance })
    }

    fn check_scores(&self) -> Result<KernelCheck> {
        const VOCABULARY: usize = 5003;
        let (next, mut random) = ([0, 17, VOCABULARY as u32 - 1], fastrand::Rng::with_seed(1));
        let reference: Vec<_> = (0..next.len() * VOCABULARY).map(|_| random.f32() * 30.0).collect();
        let logits: Vec<_> = reference.iter().map(|logit| logit + random.f32() - 40.0).collect();
        let program = program(Op::Cap { cap: 1.0, width: VOCABULARY }, &[next.len()]);
        let holding = |logits: &[f32]| {
            let mut backend = GpuBackend::new(&share(&program), self, self.traits(), Isa::best())?;
            backend.write(Slot::Logits as usize, logits).map(|()| backend)
        };
        let found = holding(&logits)?.score(&next, VOCABULARY, Some(&holding(&reference)?))?;
        let expected = score_on_host(Isa::best(), &logits, Some(&reference), &next);
        let pairs = found.iter().zip(&expected).flat_map(|(a, b)| {
            let same_top = (f64::from(u8::from(a.same_top)), f64::from(u8::from(b.same_top)));
            [
                (a.loss, b.loss),
                (a.reference_loss, b.reference_loss),
                (100.0 * a.divergence, 100.0 * b.divergence),
                same_top,
            ]
        });
        Ok(KernelCheck { name: "loss and KL divergence".into(), error: distance(pairs), tolerance: 2e-5 })
    }

    /// A full product and an upper one, each in two parts, in slices, and with sums in several buffers.
    fn check_moments(&self) -> Result<KernelCheck> {
        const DEPTHS: [usize; 2] = [37, 5];
        let (mut random, mut pairs) = (fastrand::Rng::with_seed(1), Vec::new());
        for (height, width, upper) in [(160, 203, false), (288, 288, true)] {
            let traits = Traits { work: LEAST_WORK, ..self.traits().limited_to(Some(100_000)) };
            let product = GpuProduct::new(self, traits, u64::MAX, [height, width, DEPTHS[0]], upper)?;
            let (mut product, mut expected) =
                (product.ok_or_else(|| self.lost("it has no memory"))?, vec![0.0; height * width]);
            for depth in DEPTHS {
                let [a, b] = [height, width].map(|len| Vec::from_iter((0..depth * len).map(|_| random.f32() - 0.5)));
                let (mut rows, mut columns) = <(Panels, Panels)>::default();
                rows.fill(height, depth, |row| (1.0, &a[row * height..][..height], None));
                columns.fill(width, depth, |row| (1.0, &b[row * width..][..width], None));
                product.add(&rows, &columns)?;
                for (index, sum) in expected.iter_mut().enumerate() {
                    let term = |k: usize| f64::from(a[k * height + index / width] * b[k * width + index % width]);
                    *sum += (0..depth).map(term).sum::<f64>();
                }
            }
            let (found, places) = (product.finish()?, (0..expected.len()).map(|index| (index / width, index % width)));
            let wanted = places.zip(expected).filter(|((row, column), _)| !upper || row <= column);
            pairs.extend(wanted.map(|((row, column), sum)| (f64::from(found.get(row, column)), sum)));
        }
        Ok(KernelCheck { name: "second moments".into(), error: distance(pairs.into_iter()), tolerance: 1e-5 })
    }
}

/// The largest difference between found and expected values, relative to the largest expected one.
fn distance(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (difference, largest) = pairs.fold((0f64, 0f64), |(difference, largest), (found, expected)| {
        (difference.max(if found.is_nan() { f64::MAX } else { (found - expected).abs() }), largest.max(expected.abs()))
    });
    (difference / largest).min(f64::MAX)
}

/// Gives each token distinct experts.
fn choose_experts(random: &mut fastrand::Rng, step: &Step, routes: &mut [f32], width: usize) {
    let count = if let Op::Squares(op) = &step.op {
        op.experts
    } else {
        step.op.matrices().next().map_or(width, |matrix| matrix.experts)
    };
    let mut experts: Vec<_> = (0..count).collect();
    for routes in routes.chunks_exact_mut(width) {
        random.shuffle(&mut experts);
        routes.iter_mut().step_by(2).zip(&experts).for_each(|(route, &expert)| *route = expert as f32);
    }
}

/// A program of one step.
fn program(op: Op, batches: &[usize]) -> Program {
    let (context, batch) = (batches.iter().sum(), batches.iter().copied().max().unwrap_or(1));
    let ty = TensorType::F32;
    Program {
        extent: Extent { context, batch, logit_rows: batch, by_layer: true, taps: Taps::default() },
        embedding: Matrix {
            tensor: 0,
            ty,
            columns: 0,
            first: 0,
            rows: 0,
            experts: 0,
            stride: 0,
            scale: None,
            bias: None,
        },
        embedding_scale: 1.0,
        positions: None,
        stages: vec![Stage { tokens: batch, steps: vec![Step::new(0, op, Location::Host)] }],
    }
}

fn share(program: &Program) -> Share<'_> {
    let mut slots = [0; Slot::COUNT];
    for used in &program.stages[0].steps[0].uses {
        slots[used.slot as usize] = used.len(program.extent.batch);
    }
    Share { program, location: Location::Host, slots, lanes: 1, streamed: false, exact: false }
}
