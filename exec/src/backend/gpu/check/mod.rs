//! Proving a GPU and its driver: every kernel runs on random inputs beside the CPU backend.

mod cases;
mod factor;
mod statistics;
#[cfg(test)]
mod tests;

use ggufkit_quant::{Isa, Precision};
use rayon::prelude::*;

use self::cases::{Case, Cases};
use super::work::WorkLimit;
use super::{Gpu, GpuBackend, KernelCheck};
use crate::backend::cpu::{self, Cpu};
use crate::backend::distribution::score_on_host;
use crate::backend::{Backend, Share};
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::program::op::{Backward, Op, Project, SoftCap};
use crate::program::{Batch, Buffer, PerBuffer, Program, Purpose, Value, ValueKind, Values};

/// Gives every slice of a launch one workgroup's width, and a submission of its own.
const LEAST_WORK: WorkLimit = WorkLimit { flops: 1, workgroups: 1 };

impl Gpu {
    /// Runs every kernel beside the CPU. `progress` is called after each, with their number.
    pub fn check(&self, progress: &(dyn Fn(usize) + Sync)) -> Result<Vec<KernelCheck>> {
        let cases = Cases::new();
        let progress = |_: &KernelCheck| progress(cases.all.len() + 3);
        // Compiling takes most of the time, and drivers do it on the calling thread.
        let results = cases.all.par_iter().with_max_len(1).map(|case| self.run_case(&cases, case).inspect(progress));
        let mut results: Vec<_> = results.collect::<Result<_>>()?;
        results.push(self.check_scores().inspect(progress)?);
        results.push(self.check_statistics().inspect(progress)?);
        results.push(self.check_factor().inspect(progress)?);
        Ok(results)
    }

    /// Runs the kernels that use cooperative matrices if the GPU has them, and names one that is wrong.
    pub(super) fn wrong_batch_kernel(&self) -> Result<Option<String>> {
        let cases = Cases::of_batches();
        let threads = cases.all.len();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|cause| Error::Threads { threads, cause: cause.to_string() })?;
        let results = cases.all.par_iter().map(|case| self.run_case(&cases, case));
        let results: Vec<_> = pool.install(|| results.collect::<Result<_>>())?;
        Ok(results.into_iter().find(|result| !result.passed()).map(|result| result.name))
    }

    fn run_case(&self, cases: &Cases, case: &Case) -> Result<KernelCheck> {
        let program = Program::of_one(case.op.clone(), &case.batches, case.purpose);
        let share = share(&program);
        let step = &program.stages[0].steps[0];
        let source = &cases.source;
        let options = cpu::Options {
            isa: Isa::best(),
            precision: Precision::Exact,
            threads: rayon::current_num_threads(),
            f32_cache: false,
            cancel: Default::default(),
        };
        let mut host = Cpu::new(&share, &options, source)?;
        let mut traits = self.traits().limited_to(case.max_buffer);
        if case.is_sliced {
            traits.work = LEAST_WORK;
        }
        let mut gpu = GpuBackend::new(&share, self, traits, options.isa)?;
        host.load(source, step)?;
        gpu.load(source, step)?;
        let mut random = fastrand::Rng::with_seed(1);
        let mut position = 0;
        let mut error = 0f64;
        for &tokens in &case.batches {
            for used in step.uses.iter().filter(|used| used.reads) {
                let buffer = step.buffer(used.value, 0);
                let values = &mut host.buffer_mut(buffer)[..used.value.len(tokens)];
                values.fill_with(|| (random.f32() - random.f32()) * case.magnitude);
                if let Some((routes, experts)) = routes_of(&step.op).filter(|(routes, _)| *routes == used.value) {
                    choose_experts(&mut random, experts, values, routes.width);
                }
                if numbers_of(&step.op) == Some(used.value) {
                    // These are valid as experts, and as entries from the first that a token can see.
                    values
                        .iter_mut()
                        .zip((0..used.value.width).cycle())
                        .for_each(|(value, number)| *value = (number / 2) as f32);
                }
                gpu.write(buffer, values)?;
            }
            let batch = Batch { tokens, position, ..Batch::default() };
            host.run(step, &batch)?;
            gpu.run(step, &batch)?;
            for used in step.uses.iter().filter(|used| used.writes && is_result(&step.op, used.value)) {
                let buffer = step.buffer(used.value, 0);
                let mut found = vec![0.0; used.value.len(tokens)];
                gpu.read(buffer, &mut found)?;
                error = error.max(distance(found.iter().zip(host.buffer(buffer)).map(|(&a, &b)| (a.into(), b.into()))));
            }
            position += if step.is_by_sequence { 1 } else { tokens };
        }
        Ok(KernelCheck { name: case.name.clone(), error, tolerance: case.tolerance })
    }

    fn check_scores(&self) -> Result<KernelCheck> {
        const VOCABULARY: usize = 5003;
        let next = [0, 17, VOCABULARY as u32 - 1];
        let mut random = fastrand::Rng::with_seed(1);
        let reference: Vec<_> = (0..next.len() * VOCABULARY).map(|_| random.f32() * 30.0).collect();
        let logits: Vec<_> = reference.iter().map(|logit| logit + random.f32() - 40.0).collect();
        let value = Values::default().of_kind(ValueKind::Logits, "logits", VOCABULARY);
        let program =
            Program::of_one(Op::SoftCap(SoftCap { logits: value, cap: 1.0 }), &[next.len()], Purpose::Forward);
        let holding = |logits: &[f32]| {
            let mut backend = GpuBackend::new(&share(&program), self, self.traits(), Isa::best())?;
            backend.write(Buffer::Logits, logits).map(|()| backend)
        };
        let found = holding(&logits)?.score(&next, VOCABULARY, Some(holding(&reference)?.logits()))?;
        let found = found.expect("both are on this GPU");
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
}

/// The largest difference between found and expected values, relative to the largest expected one.
fn distance(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (difference, largest) = pairs.fold((0f64, 0f64), |(difference, largest), (found, expected)| {
        (
            difference.max(if found.is_nan() || expected.is_nan() { f64::MAX } else { (found - expected).abs() }),
            largest.max(expected.abs()),
        )
    });
    (difference / largest).min(f64::MAX)
}

/// Whether `op` leaves a defined result in a value that it writes.
fn is_result(op: &Op, value: Value) -> bool {
    match op {
        Op::Project(Project { combine: Some(combine), .. }) => value == combine.output,
        Op::Project(op) if op.activation.is_some() => value == op.outputs[0].1,
        _ => true,
    }
}

/// The routes that `op` reads, and how many experts they may name.
fn routes_of(op: &Op) -> Option<(Value, usize)> {
    match op {
        Op::Project(op) => Some((op.routing?.routes?, op.experts())),
        Op::Squares(op) => Some((op.routing?.routes?, op.experts)),
        Op::Combine(op) => Some((op.routes, op.used())),
        Op::Backward(Backward::Route { op, .. }) => Some((op.routes, op.experts())),
        Op::Backward(Backward::Scales(op)) => Some((op.routing?.routes?, op.matrix.experts)),
        _ => None,
    }
}

/// The value in which `op` reads the numbers of experts or of entries, without weights.
fn numbers_of(op: &Op) -> Option<Value> {
    match op {
        Op::Route(op) => op.given,
        Op::AttendPooled(op) => op.chosen,
        Op::Backward(Backward::Attend(op)) => op.of.chosen,
        Op::Backward(Backward::Seed(op)) if !op.has_teacher() => Some(op.target),
        _ => None,
    }
}

/// Gives each token distinct experts, out of `count`. A token's routes are `width` floats.
fn choose_experts(random: &mut fastrand::Rng, count: usize, routes: &mut [f32], width: usize) {
    let mut experts: Vec<_> = (0..count).collect();
    for routes in routes.chunks_exact_mut(width) {
        random.shuffle(&mut experts);
        routes.iter_mut().step_by(2).zip(&experts).for_each(|(route, &expert)| *route = expert as f32);
    }
}

/// All of a program of one step.
fn share(program: &Program) -> Share<'_> {
    let step = &program.stages[0].steps[0];
    let mut lens = PerBuffer::new(1, program.working_buffers);
    for used in &step.uses {
        lens[step.buffer(used.value, 0)] = used.value.len(program.extent.batch);
    }
    Share { program, location: Location::Host, lens, streamed: false, exact: false }
}
