//! The launches of a [desk](crate::backend::gpu::Desk). It names the buffers itself, in the order in which they are bound.

use std::ops::Range;

use ggufkit_quant::internal::simd::LANES;

use super::launch::{Launch, Resource};
use crate::backend::gpu::Traits;
use crate::program::Batch;

const TERMS: [&str; 4] = ["term0", "term1", "term2", "term3"];
const FACTORS: [&str; 4] = ["FACTOR0", "FACTOR1", "FACTOR2", "FACTOR3"];
/// Beyond so many workgroups, a thread takes several floats.
const MOST_WORKGROUPS: usize = 1 << 15;
/// The rows, and the columns, of a workgroup in a product.
pub(super) const TILE_SIDE: usize = 128;

fn given(is_there: bool) -> Option<Resource> {
    is_there.then_some(Resource::Given)
}

pub(in crate::backend::gpu) fn blend(factors: &[f32], period: usize, len: usize, traits: &Traits) -> Launch {
    let mut launch = Launch::new("desk/blend", traits, &Batch::default()).with([("TERMS", factors.len())]);
    for (index, &factor) in factors.iter().enumerate() {
        launch = launch.real(FACTORS[index], factor).reads(TERMS[index], Resource::Given);
    }
    launch.args.cells = len as u32;
    launch.args.splits = period as u32;
    let threads = len.min(MOST_WORKGROUPS * launch.kernel.threads);
    launch.writes("out", Resource::Given).by_threads(threads, 1)
}

pub(in crate::backend::gpu) fn lengths(rows: Range<usize>, width: usize, has_others: bool, traits: &Traits) -> Launch {
    Launch::new("desk/lengths", traits, &Batch { position: rows.start, ..Batch::default() })
        .with([("WIDTH", width)])
        .reads("values", Resource::Given)
        .reads("less", given(has_others))
        .reads("weights", given(has_others))
        .writes("out", Resource::Given)
        .over([rows.len(), 1, 1])
}

pub(in crate::backend::gpu) fn gather(
    rows: Range<usize>,
    [depth, width]: [usize; 2],
    subtracts: bool,
    traits: &Traits,
) -> Launch {
    let mut launch = Launch::new("desk/gather", traits, &Batch { position: rows.start, ..Batch::default() });
    launch.args.cells = depth as u32;
    launch
        .with([("WIDTH", width)])
        .reads("values", Resource::Given)
        .reads("less", given(subtracts))
        .reads("picks", Resource::Given)
        .writes("out", Resource::Given)
        .by_threads(width.next_multiple_of(LANES), rows.len())
}

/// Adds to `height` rows of some panels of sums the product of two matrices of `depth` rows.
pub(in crate::backend::gpu) fn moments(
    panels: Range<usize>,
    height: usize,
    depth: usize,
    upper: bool,
    traits: &Traits,
) -> Launch {
    let launch =
        Launch::new("desk/moments", traits, &Batch { tokens: depth, position: panels.start, ..Batch::default() });
    let mut launch = launch.threads(256).with([("UPPER", usize::from(upper))]);
    launch.args.cells = height as u32;
    launch.args.splits = panels.len() as u32;
    let width = panels.len() * LANES;
    let across = if upper {
        (panels.end * LANES).div_ceil(height) * height.div_ceil(TILE_SIDE)
    } else {
        width.div_ceil(TILE_SIDE)
    };
    launch
        .reads("rows", Resource::Given)
        .reads("columns", Resource::Given)
        .writes("out", Resource::Given)
        .over([across, height.div_ceil(TILE_SIDE), 1])
        .summing([width, height, depth])
        .sliced_along(1)
}
