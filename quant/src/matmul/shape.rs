//! What the integer kernels need to know of a format, and how each target takes its codes.

use fearless_simd::u8x64;

use crate::formats::Format;
use crate::simd::ByteDot;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub group: usize,
    pub has_mins: bool,
    pub zero: u8,
    pub max_code: u8,
}

/// Whether `count` products of a level up to `magnitude` and an input always sum to an i16.
pub(super) const fn fits_16_bits(count: usize, magnitude: u8) -> bool {
    count * magnitude as usize * i8::MAX as usize <= i16::MAX as usize
}

impl Shape {
    pub const fn of<F: Format>() -> Self {
        Self { group: F::GROUP, has_mins: F::HAS_MINS, zero: F::ZERO, max_code: F::MAX_CODE }
    }

    /// Whether codes go to the dot product as signed bytes.
    #[inline(always)]
    pub const fn is_signed<S: ByteDot>(&self) -> bool {
        self.max_code > 127 && !S::DOT_TAKES_FULL_BYTES
    }

    /// Codes as the dot product takes them.
    #[inline(always)]
    pub fn dot_codes<S: ByteDot>(&self, codes: u8x64<S>) -> u8x64<S> {
        if self.is_signed::<S>() { codes ^ 128 } else { codes }
    }

    /// The code of zero, as the dot product sees it.
    #[inline(always)]
    pub const fn dot_zero<S: ByteDot>(&self) -> u8 {
        if self.is_signed::<S>() { 0 } else { self.zero }
    }

    /// The code that a strip's sums count from. With mins any will do, and the middle one halves the sums.
    #[inline(always)]
    pub const fn centre<S: ByteDot>(&self) -> u8 {
        let is_too_wide = S::DOT_IS_NARROW && !fits_16_bits(self.group / 2, self.max_code);
        if self.has_mins && is_too_wide { self.max_code.div_ceil(2) } else { self.dot_zero::<S>() }
    }

    /// Whether a whole group is summed in the dot product's 16-bit lanes, each of which takes half of it.
    /// The lanes may wrap on the way: only the sum that counts from the centre has to fit.
    #[inline(always)]
    pub const fn sums_in_16_bits<S: ByteDot>(&self) -> bool {
        let below = self.centre::<S>();
        let above = self.max_code - self.centre::<S>();
        S::DOT_IS_NARROW && fits_16_bits(self.group / 2, below) && fits_16_bits(self.group / 2, above)
    }
}
