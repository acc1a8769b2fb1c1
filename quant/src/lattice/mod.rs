//! Choosing scales and points for the formats that store runs of weights as points of a codebook.
//!
//! As in [`crate::search`], each lane holds one group. [`groups`] rounds them to their exactly nearest points under a
//! scale, and [`scales`] decides which scales are worth that.

pub(crate) mod codebook;
pub(crate) mod feedback;
mod groups;
mod nearest;
mod scales;

use ggufkit_gguf::TensorType;
use half::f16;

use self::codebook::Codebook;
use self::groups::Groups;
use crate::block::{BATCH, Batch, ScaleOverflow, UNIT};
use crate::dispatch;
use crate::simd::{Isa, LANES};

/// Weights that share a byte of signs.
const RUN: usize = 8;
/// Marks, beside its halves, a point that is shifted down.
const DOWN: u32 = 1 << 16;

/// How a format gives weights their signs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signs {
    /// Points are magnitudes, and each weight has a sign.
    Free,
    /// The same, but each eight weights have an even number of minus signs.
    Even,
    /// Points are signed, and each group is shifted up or down by 1.
    GroupShift,
    /// The same, with a shift for each point.
    PointShift,
}

/// The points and scales that a format offers. A weight is
/// `scale * (2 * sub_scale + 1) * unit * coordinate`.
#[derive(Clone, Copy)]
pub(crate) struct Lattice {
    pub ty: TensorType,
    pub codebook: &'static Codebook,
    pub group: usize,
    pub signs: Signs,
    pub highest_sub_scale: u8,
    pub unit: f32,
    /// Trial scales, as multiples of the one that gives the codebook the group's energy. Each costs
    /// a search, so large codebooks have few.
    pub trials: &'static [f32],
    /// For formats that try stored scales first.
    pub guess: Option<Guess>,
}

/// Where a group's best scale usually lies, and how many stored scales around there are tried.
#[derive(Clone, Copy)]
pub(crate) struct Guess {
    /// The guess is a sum of two scales with these factors: the one that gives the codebook the group's energy, and the
    /// one that puts its largest weight on the top level. They were fitted to the weights of SmolLM2-135M.
    pub by_energy: f32,
    pub by_largest: f32,
    pub trials: u8,
}

/// One block's fields, ready to pack.
pub(crate) struct Block<'a> {
    pub scale: f16,
    pub sub_scales: &'a [u8],
    pub points: &'a [u16],
    /// For each eight weights: a bit for each minus sign, or 1 for a shift down.
    pub signs: &'a [u8],
}

/// The result for 16 groups. A block's scale is repeated in each of its groups.
struct Choice {
    scales: [u16; LANES],
    sub_scales: [u8; LANES],
    points: [u16; BATCH / 4],
    signs: [u8; BATCH / RUN],
}

impl Lattice {
    /// Encodes `batch`, calling `pack` with each block and its bytes of `out`.
    pub fn encode(
        &self,
        isa: Isa,
        batch: &Batch,
        out: &mut [u8],
        mut pack: impl FnMut(Block, &mut [u8]),
    ) -> Result<(), ScaleOverflow> {
        let span = LANES * self.group;
        let groups = UNIT / self.group;
        let points = UNIT / self.codebook.dimensions;
        for (part, out) in out.chunks_exact_mut(self.ty.bytes_for(span)).enumerate() {
            let choice = match self.group {
                16 => dispatch!(isa, simd => scales::choose(&Groups::<_, 16>::load(simd, self, batch, part * span))),
                _ => dispatch!(isa, simd => scales::choose(&Groups::<_, 32>::load(simd, self, batch, part * span))),
            }?;
            for (index, out) in out.chunks_exact_mut(self.ty.block_bytes()).enumerate() {
                let block = Block {
                    scale: f16::from_bits(choice.scales[index * groups]),
                    sub_scales: &choice.sub_scales[index * groups..][..groups],
                    points: &choice.points[index * points..][..points],
                    signs: &choice.signs[index * UNIT / RUN..][..UNIT / RUN],
                };
                pack(block, out);
            }
        }
        Ok(())
    }

    fn is_shifted(&self) -> bool {
        matches!(self.signs, Signs::GroupShift | Signs::PointShift)
    }
}
