//! What error feedback asks of a format: to round one group of columns at a time, in 16 rows at once.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::reciprocal;
use crate::block::{BATCH, Batch, ScaleOverflow};
use crate::simd::{Fused, Isa, Line, Target};

/// The most columns that share a scale.
pub(crate) const GROUP: usize = 32;

/// One value for each column of a group.
pub(crate) type Vectors<S> = [f32x16<S>; GROUP];

/// Chooses the scales and codes of one strip.
pub(crate) trait Coder {
    /// The columns that share a scale.
    fn group_len(&self) -> usize;

    /// Replaces the `values` that a group should have with those that it will have.
    fn round(&mut self, isa: Isa, group: &Group, values: &mut [Line]) -> Result<(), ScaleOverflow>;

    /// Writes one row into zeroed bytes.
    fn pack(&self, lane: usize, out: &mut [u8]);
}

/// The columns that share a scale, in the order in which they are rounded.
pub(crate) struct Group {
    pub columns: Vec<usize>,
    /// The cost of missing each one's target by one.
    pub costs: [f32; GROUP],
    /// `passes[i][j]` of the error in column i moves the target of a later column j.
    pub passes: [[f32; GROUP]; GROUP],
    /// The diagonal of the factor, for each one.
    pub pivots: [f32; GROUP],
}

impl Group {
    /// Its number among the groups of a row.
    pub fn number(&self) -> usize {
        self.columns[0] / self.columns.len()
    }

    /// Moves the later of `targets` to make up for an `error` in column `index`.
    #[inline(always)]
    pub fn pass_on<S: Target>(&self, index: usize, error: f32x16<S>, targets: &mut [f32x16<S>]) {
        for (target, &share) in targets[index + 1..].iter_mut().zip(&self.passes[index][index + 1..]) {
            *target = error.fused(share, *target);
        }
    }

    /// `values` as vectors, and for each a factor that counts errors in large weights more than
    /// their squares say, as the plain encoders do.
    #[inline(always)]
    pub fn load<S: Target>(&self, simd: S, values: &[Line]) -> (Vectors<S>, Vectors<S>) {
        let mut x = [f32x16::splat(simd, 0.0); GROUP];
        let mut squares = f32x16::splat(simd, 0.0);
        for (x, value) in x.iter_mut().zip(values) {
            *x = value.load(simd);
            squares = x.fused(*x, squares);
        }
        let shrink = reciprocal((squares / values.len() as f32).sqrt());
        let mut emphasis = x;
        for value in &mut emphasis {
            *value = value.abs().fused(shrink, 1.5);
        }
        (x, emphasis)
    }
}

/// Calls `encode` with `rows` in batches, the last completed with zeros, and with zeroed bytes enough
/// for any format.
pub(crate) fn for_batches(
    rows: &[f32],
    importance: &[f32],
    mut encode: impl FnMut(&Batch, &mut [u8]) -> Result<(), ScaleOverflow>,
) -> Result<(), ScaleOverflow> {
    let mut costs = importance.iter().cycle();
    let mut batch = [[0.0; BATCH]; 2];
    rows.chunks(BATCH).try_for_each(|values| {
        let [padded, importance] = &mut batch;
        padded[values.len()..].fill(0.0);
        padded[..values.len()].copy_from_slice(values);
        importance.iter_mut().zip(&mut costs).for_each(|(out, cost)| *out = *cost);
        encode(&Batch { values: padded, importance: Some(importance) }, &mut [0; 2 * BATCH])
    })
}
