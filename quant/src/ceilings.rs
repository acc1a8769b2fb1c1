//! The most that this CPU can read and multiply, to judge kernels by.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use rayon::prelude::*;

use crate::dispatch;
use crate::simd::{ByteDot, Isa, LANES, Line, Target};

/// Each rate is the best of the trials that start within this time, since other work can only lower it.
const PATIENCE: Duration = Duration::from_millis(600);
/// Independent chains of operations: enough to hide their latency, and few enough for 16 registers.
const CHAINS: usize = 6;
const ROUNDS: usize = 1 << 20;

/// Rates per second, for all threads of the current rayon pool together.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ceilings {
    /// Bytes read from memory.
    pub read_bytes: f64,
    /// Products of two bytes, each added to a sum, if the instruction set has an operation for them.
    pub int8_products: Option<f64>,
    /// The same in f32.
    pub f32_products: f64,
}

impl Ceilings {
    /// Measures for about two seconds. `memory` should be far larger than the caches, and already written.
    pub fn measure(isa: Isa, memory: &[u8]) -> Self {
        let lines: &[Line] = bytemuck::pod_align_to(memory).1;
        let products = (rayon::current_num_threads() * ROUNDS * CHAINS * LANES) as f64;
        let bytes = || drop(rayon::broadcast(|_| dispatch!(isa, simd => multiply_bytes(simd), else ())));
        let floats = || drop(rayon::broadcast(|_| dispatch!(isa, simd => multiply_floats(simd))));
        let reads = || lines.par_chunks(1 << 14).for_each(|lines| dispatch!(isa, simd => read(simd, lines)));
        Self {
            read_bytes: size_of_val(lines) as f64 / least_seconds(reads),
            int8_products: isa.has_byte_dot().then(|| 4.0 * products / least_seconds(bytes)),
            f32_products: products / least_seconds(floats),
        }
    }
}

fn least_seconds(work: impl Fn()) -> f64 {
    let first = Instant::now();
    let mut least = Duration::MAX;
    while least == Duration::MAX || first.elapsed() < PATIENCE {
        let start = Instant::now();
        work();
        least = least.min(start.elapsed());
    }
    least.as_secs_f64()
}

/// Four streams are faster than one.
#[inline(always)]
fn read<S: Target>(simd: S, lines: &[Line]) {
    let len = lines.len() / 4;
    let mut seen = i32x16::splat(simd, 0);
    for index in 0..len {
        for stream in 0..4 {
            seen ^= lines[stream * len + index].load(simd).bitcast::<i32x16<S>>();
        }
    }
    black_box(seen.to_array());
}

#[inline(always)]
fn multiply_floats<S: Target>(simd: S) {
    let factor = black_box(f32x16::splat(simd, 0.5));
    let mut sums = black_box([[factor; CHAINS]; 2]);
    // Whole vectors in one register each need twice as many chains.
    let sets = if S::WIDE { 2 } else { 1 };
    for _ in 0..ROUNDS / sets {
        for sum in sums[..sets].as_flattened_mut() {
            *sum = factor.mul_add(factor, *sum);
        }
    }
    black_box(sums.as_flattened().iter().fold(factor, |all, sum| all + *sum).to_array());
}

#[inline(always)]
fn multiply_bytes<S: ByteDot>(simd: S) {
    let factor = black_box(i32x16::splat(simd, 1));
    let mut sums = black_box([[factor; CHAINS]; 2]);
    let sets = if S::WIDE { 2 } else { 1 };
    for _ in 0..ROUNDS / sets {
        for sum in sums[..sets].as_flattened_mut() {
            // Each sum is its own next operand, so no product can be computed just once.
            *sum = simd.dot(*sum, sum.bitcast(), factor.bitcast());
        }
    }
    black_box(sums.as_flattened().iter().fold(factor, |all, sum| all + *sum).to_array());
}
