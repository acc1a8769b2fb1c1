//! Run-time choice of instruction set, and the few operations that differ between them.
//!
//! Kernels are written once, over vectors of 16 lanes, and compiled for each [`Target`]. Because
//! the lane count never changes, neither does the order of operations.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

pub use fearless_simd::Simd;
use fearless_simd::prelude::*;
use fearless_simd::{Fallback, f32x16, i8x16, i8x64, i32x16, u8x64, u16x16, u32x16, u64x8};

#[cfg(target_arch = "x86_64")]
pub(crate) use self::avx2::multiply_words;

/// Values in a vector.
pub const LANES: usize = 16;

/// An instruction set that this CPU has. Holding one proves that its kernels may run.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Token);

/// What [`dispatch!`](crate::dispatch) matches on.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is the name of an instruction set")]
pub enum Token {
    Scalar(Fallback),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

impl Isa {
    /// Every instruction set of this CPU, slowest first.
    pub fn available() -> Vec<Self> {
        let mut tokens = vec![Token::Scalar(Fallback::new())];
        #[cfg(target_arch = "x86_64")]
        {
            let level = fearless_simd::Level::new();
            tokens.extend(level.as_avx2().map(Token::Avx2));
            tokens.extend(level.as_avx512().map(Token::Avx512));
        }
        #[cfg(target_arch = "aarch64")]
        tokens.extend(fearless_simd::Level::new().as_neon().map(Token::Neon));
        tokens.into_iter().map(Self).collect()
    }

    /// The fastest instruction set of this CPU.
    pub fn best() -> Self {
        static BEST: OnceLock<Isa> = OnceLock::new();
        *BEST.get_or_init(|| Self::available().pop().expect("scalar code runs everywhere"))
    }

    /// `scalar`, `avx2`, `avx512` or `neon`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Token::Scalar(_) => "scalar",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
        }
    }

    /// Whether this CPU runs the [`ByteDot`] kernels of this set. NEON needs `dotprod` for them.
    pub(crate) fn has_byte_dot(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        if matches!(self.0, Token::Neon(_)) {
            return std::arch::is_aarch64_feature_detected!("dotprod");
        }
        !matches!(self.0, Token::Scalar(_))
    }

    /// The token of AVX2, if this is that set and not a wider one.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn as_avx2(self) -> Option<fearless_simd::Avx2> {
        if let Token::Avx2(simd) = self.0 { Some(simd) } else { None }
    }
}

/// The proof that `isa` is there, for [`dispatch!`](crate::dispatch).
#[inline(always)]
pub fn token(isa: Isa) -> Token {
    isa.0
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates an expression with `simd` bound to the [`Target`] of an [`Isa`].
///
/// Only code that is inlined into the expression gets the instruction set, so every function and
/// closure on the way to a vector operation must be `#[inline(always)]`.
#[doc(hidden)]
#[macro_export]
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        $crate::dispatch!($isa, $simd => $body, else $body)
    };
    // For kernels that scalar code does not run.
    ($isa:expr, $simd:ident => $body:expr, else $scalar:expr) => {
        match $crate::__token($isa) {
            #[allow(unused_variables)]
            $crate::__Token::Scalar($simd) => $scalar,
            #[cfg(target_arch = "x86_64")]
            $crate::__Token::Avx2($simd) => $crate::__Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::__Token::Avx512($simd) => $crate::__Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            $crate::__Token::Neon($simd) => $crate::__Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}

/// The operations that `fearless_simd` lacks.
pub trait Target: Simd {
    /// Whether 32 registers hold a whole vector each.
    const WIDE: bool = false;

    /// `a * b + c` with one rounding.
    #[inline(always)]
    fn fused(self, a: f32x16<Self>, b: f32x16<Self>, c: f32x16<Self>) -> f32x16<Self> {
        a.mul_add_precise(b, c)
    }

    /// The integer from `lowest` to `highest` that is nearest to `value`, ties to even.
    #[inline(always)]
    fn round_within(self, value: f32x16<Self>, lowest: f32x16<Self>, highest: f32x16<Self>) -> f32x16<Self> {
        value.max(lowest).min(highest).round_ties_even()
    }

    /// Converts f16 bits.
    fn widen_f16(self, bits: u16x16<Self>) -> f32x16<Self>;

    /// Rounds to f16 bits, ties to even.
    fn narrow_f16(self, values: f32x16<Self>) -> u16x16<Self>;

    /// Sign-extends bytes.
    fn widen_bytes(self, bytes: i8x16<Self>) -> i32x16<Self>;

    /// The entries of `table` at `indices`.
    #[inline(always)]
    fn look_up(self, table: &[u32; 256], indices: &[u8; LANES]) -> u32x16<Self> {
        u32x16::from_fn(self, |lane| table[usize::from(indices[lane])])
    }

    /// The same for entries of two words.
    #[inline(always)]
    fn look_up_wide(self, table: &[u64; 256], index: impl Fn(usize) -> u8) -> u32x16<Self> {
        u64x8::from_fn(self, |lane| table[usize::from(index(lane))]).bitcast()
    }

    /// Writes lane `l` of each of 16 rows to `out[place(l)]`.
    #[inline(always)]
    fn transpose<'a>(
        self,
        row: impl Fn(usize) -> &'a [f32; LANES],
        out: &mut [impl DerefMut<Target = [f32; LANES]>],
        place: impl Fn(usize) -> usize,
    ) {
        #[inline(always)]
        fn shuffle<S: Simd>(rows: [f32x16<S>; LANES]) -> [f32x16<S>; LANES] {
            let mut next = rows;
            for i in 0..LANES / 2 {
                (next[2 * i], next[2 * i + 1]) = rows[i].interleave(rows[i + LANES / 2]);
            }
            next
        }
        let mut rows = [f32x16::splat(self, 0.0); LANES];
        for (index, vector) in rows.iter_mut().enumerate() {
            *vector = f32x16::load_array_ref(self, row(index));
        }
        // Four perfect shuffles.
        for (lane, vector) in shuffle(shuffle(shuffle(shuffle(rows)))).iter().enumerate() {
            vector.store_array(&mut out[place(lane)]);
        }
    }
}

/// Multiply-add that rounds the same way on every target, as encoders need.
pub(crate) trait Fused<S: Target>: Sized {
    fn fused(self, factor: impl SimdInto<Self, S>, addend: impl SimdInto<Self, S>) -> Self;
}

impl<S: Target> Fused<S> for f32x16<S> {
    #[inline(always)]
    fn fused(self, factor: impl SimdInto<Self, S>, addend: impl SimdInto<Self, S>) -> Self {
        self.simd.fused(self, factor.simd_into(self.simd), addend.simd_into(self.simd))
    }
}

/// A target with instructions that multiply bytes. Without them, f32 products are as fast.
pub(crate) trait ByteDot: Target {
    /// Whether [`dot`](Self::dot) takes codes above 127. If not, such codes are shifted down by
    /// 128 and go to [`dot_signed`](Self::dot_signed).
    const DOT_TAKES_FULL_BYTES: bool;
    /// Whether partial dot products are 16-bit, so that they must be finished before they overflow.
    const DOT_IS_NARROW: bool = false;

    /// Adds to each lane of `partial` the dot product of that lane's four codes and four inputs.
    /// Inputs are at least -127.
    fn dot(self, partial: i32x16<Self>, codes: u8x64<Self>, inputs: i8x64<Self>) -> i32x16<Self>;

    /// The partial dot products of signed bytes. Those of `second` are at least -127.
    #[inline(always)]
    fn dot_signed(self, first: i8x64<Self>, second: i8x64<Self>) -> i32x16<Self> {
        self.dot(i32x16::splat(self, 0), first.bitcast(), second)
    }

    /// Turns partial dot products into 32-bit sums.
    #[inline(always)]
    fn finish_dot(self, partial: i32x16<Self>) -> i32x16<Self> {
        partial
    }

    /// The sum of each `group` products in 256, in order. With groups of 32, the upper lanes mean nothing.
    /// Narrow partial sums have room to be added in pairs `short_folds` times before they are finished.
    #[inline(always)]
    fn sum_groups(self, [a, b, c, d]: [i32x16<Self>; 4], group: usize, _short_folds: usize) -> i32x16<Self> {
        #[inline(always)]
        fn fold<S: Simd>(first: i32x16<S>, second: i32x16<S>) -> i32x16<S> {
            let (even, odd) = first.deinterleave(second);
            even + odd
        }
        let sums = fold(fold(a, b), fold(c, d));
        if group == LANES { sums } else { fold(sums, sums) }
    }

    /// The same value, computed at this point. Left alone, the compiler regroups a tile's integer sums
    /// until they no longer fit in 16 registers.
    #[inline(always)]
    fn pin(self, sum: i32x16<Self>) -> i32x16<Self> {
        sum
    }
}

/// Sixteen floats on a cache line of their own.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

impl Line {
    /// Its values as a vector.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }
}

impl Deref for Line {
    type Target = [f32; LANES];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Line {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<S: Simd> From<f32x16<S>> for Line {
    #[inline(always)]
    fn from(vector: f32x16<S>) -> Self {
        Self(vector.to_array())
    }
}

/// Loads up to 16 values; missing lanes are zero.
#[inline(always)]
pub fn load_padded<S: Simd>(simd: S, values: &[f32]) -> f32x16<S> {
    match values.first_chunk() {
        Some(whole) => f32x16::load_array_ref(simd, whole),
        None => {
            let mut padded = [0.0; LANES];
            padded[..values.len()].copy_from_slice(values);
            f32x16::load_array(simd, padded)
        }
    }
}

/// Stores as many lanes as `out` has room for.
#[inline(always)]
pub fn store_clipped<S: Simd>(vector: f32x16<S>, out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => vector.store_array(whole),
        None => out.copy_from_slice(&vector.to_array()[..out.len()]),
    }
}

/// Asks for the cache line `distance` bytes after the start of `bytes`, which may lie past its end.
#[inline(always)]
#[allow(unsafe_code, unused_unsafe, unused_variables, reason = "prefetch instructions")]
pub fn prefetch(bytes: &[u8], distance: usize) {
    let address = bytes.as_ptr().wrapping_add(distance);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and never faults whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}
