//! Choosing scales and codes for formats that round each weight by itself.
//!
//! Each SIMD lane holds one group of weights, so there are no sums across lanes and every
//! instruction set computes the same bytes. The search has three steps:
//!
//! 1. [`fit`]: round each group under several trial scales, solve each rounding for its best scale
//!    (and min) by weighted least squares, and keep the best.
//! 2. [`store`]: turn those into what the block can store, trying the neighbouring stored values.
//! 3. Round once more, against the stored scales.
//!
//! For Q4_K, Q5_K and Q6_K, [`quick`] stands in for the first two wherever it can be trusted.

mod blocks;
pub(crate) mod coder;
mod exact;
pub(crate) mod feedback;
mod fit;
mod groups;
mod quick;
pub(crate) mod signs;
mod store;
mod thorough;
mod two_bit;

use fearless_simd::prelude::*;
use ggufkit_gguf::TensorType;
use half::f16;

pub(crate) use self::blocks::{block_extremes, block_sums, in_whole_blocks};
use self::exact::Exact;
use self::groups::{Groups, Levels, Steps};
pub(crate) use self::groups::{Lanes, group_costs, reciprocal};
use self::store::Stored;
pub(crate) use self::store::to_f16;
use crate::block::{BATCH, Batch, ScaleOverflow};
use crate::dispatch;
use crate::simd::{Isa, LANES, Target};

/// The levels and scales that a format offers.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub ty: TensorType,
    pub group: usize,
    pub zero: u8,
    /// The range of `code - zero`.
    pub lowest: i32,
    pub highest: i32,
    pub has_mins: bool,
    /// The range of the integer that multiplies a block's scale in each group, if it has groups.
    pub sub_scales: Option<(i32, i32)>,
    /// The levels in rising order, if they are not evenly spaced.
    pub table: Option<&'static [i8; 16]>,
    /// Whether a block's scale is a power of two; the bits of [`Block::scale`] are then its exponent.
    pub power_of_two: bool,
}

/// One block's fields, ready to pack: a weight is
/// `scale * sub_scale * (code - zero) - min * sub_min`.
pub(crate) struct Block<'a> {
    pub scale: f16,
    pub min: f16,
    pub sub_scales: &'a [i8],
    pub sub_mins: &'a [u8],
    pub codes: &'a [u8],
}

/// The result for 16 groups. A block's scale and min are repeated in each of its groups.
struct Choice {
    scales: [u16; LANES],
    mins: [u16; LANES],
    sub_scales: [i8; LANES],
    sub_mins: [u8; LANES],
    codes: [u8; BATCH],
}

impl Grid {
    pub fn with_sub_scales(self, lowest: i32, highest: i32) -> Self {
        Self { sub_scales: Some((lowest, highest)), ..self }
    }

    pub fn with_table(self, levels: &'static [i8; 16]) -> Self {
        Self { table: Some(levels), lowest: levels[0].into(), highest: levels[15].into(), ..self }
    }

    #[inline(always)]
    fn steps(&self) -> Steps {
        let mut steps = [(0.0, 0.0); 15];
        for (step, pair) in steps.iter_mut().zip(self.table.iter().flat_map(|table| table.windows(2))) {
            *step = ((f32::from(pair[0]) + f32::from(pair[1])) / 2.0, pair[1].into());
        }
        steps
    }

    fn sub_scale_range(&self) -> (i32, i32) {
        self.sub_scales.unwrap_or((1, 1))
    }

    fn groups_per_block(&self) -> usize {
        self.ty.block_len() / self.group
    }

    /// Encodes `batch`, calling `pack` with each block and its bytes of `out`.
    #[inline(always)]
    pub fn encode(
        &self,
        isa: Isa,
        batch: &Batch,
        out: &mut [u8],
        mut pack: impl FnMut(Block, &mut [u8]),
    ) -> Result<(), ScaleOverflow> {
        let span = LANES * self.group;
        let groups = self.groups_per_block();
        for (part, out) in out.chunks_exact_mut(self.ty.bytes_for(span)).enumerate() {
            let choice = self.choose(isa, batch, part * span)?;
            for (block, out) in out.chunks_exact_mut(self.ty.block_bytes()).enumerate() {
                let first = block * groups;
                let block = Block {
                    scale: f16::from_bits(choice.scales[first]),
                    min: f16::from_bits(choice.mins[first]),
                    sub_scales: &choice.sub_scales[first..][..groups],
                    sub_mins: &choice.sub_mins[first..][..groups],
                    codes: &choice.codes[first * self.group..][..self.ty.block_len()],
                };
                pack(block, out);
            }
        }
        Ok(())
    }

    /// Searches the 16 groups from weight `start` on.
    fn choose(&self, isa: Isa, batch: &Batch, start: usize) -> Result<Choice, ScaleOverflow> {
        #[inline(never)]
        fn even<const N: usize>(grid: &Grid, isa: Isa, batch: &Batch, start: usize) -> Result<Choice, ScaleOverflow> {
            dispatch!(isa, simd => grid.search::<_, N>(simd, batch, start))
        }
        match self.group {
            _ if self.table.is_some() => dispatch!(isa, simd => self.search_table(simd, batch, start)),
            16 => even::<16>(self, isa, batch, start),
            _ => even::<32>(self, isa, batch, start),
        }
    }

    #[inline(always)]
    fn search<S: Target, const N: usize>(&self, simd: S, batch: &Batch, start: usize) -> Result<Choice, ScaleOverflow> {
        let mut groups = Groups::<S, N, false>::blank(simd, self);
        groups.load(self, batch, start);
        if self.sub_scales.is_none() && self.groups_per_block() > 1 {
            return two_bit::fit(&groups, self).finish(&groups, self);
        }
        let exact = exact::find(&groups, self);
        if !quick::serves(self) {
            return self.search_fully(&groups, exact).finish(&groups, self);
        }
        let (mut stored, mut is_trusted) = quick::search(&groups, self);
        if let Some(exact) = exact {
            is_trusted &= in_whole_blocks(!exact.lanes, self.groups_per_block());
        }
        if !is_trusted.all_true() {
            stored = stored.or(is_trusted, self.search_fully(&groups, exact));
        }
        stored.finish(&groups, self)
    }

    #[inline(never)]
    fn search_fully<S: Target, const N: usize>(
        &self,
        groups: &Groups<S, N, false>,
        exact: Option<Exact<S>>,
    ) -> Stored<S> {
        groups.simd.vectorize(
            #[inline(always)]
            || {
                let fitted = if self.has_mins { fit::with_min(groups, self) } else { fit::symmetric(groups, self) };
                self.store(groups, fitted, exact)
            },
        )
    }

    #[inline(always)]
    fn search_table<S: Target>(&self, simd: S, batch: &Batch, start: usize) -> Result<Choice, ScaleOverflow> {
        let mut groups = Groups::<S, 32, true>::blank(simd, self);
        groups.load(self, batch, start);
        if self.power_of_two {
            return Ok(store::power_of_two(&groups, self));
        }
        self.store(&groups, fit::symmetric(&groups, self), None).finish(&groups, self)
    }

    #[inline(always)]
    fn store<S: Target, const N: usize, const TABLE: bool>(
        &self,
        groups: &Groups<S, N, TABLE>,
        fitted: Levels<S>,
        exact: Option<Exact<S>>,
    ) -> Stored<S> {
        let (mut stored, mut unusual) = if self.sub_scales.is_some() {
            let (stored, error) = Stored::shared(groups, self, fitted, store::multipliers(self, fitted, 0));
            (stored, thorough::is_quiet(groups, self, &stored, error))
        } else {
            (Stored::alone(fitted), groups.has_one_magnitude())
        };
        if let Some(exact) = exact {
            unusual |= exact.lanes;
        }
        if unusual.any_true() {
            stored = thorough::search(groups, self, unusual, fitted, exact, stored);
        }
        stored
    }
}
