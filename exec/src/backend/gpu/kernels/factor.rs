//! The launches with which a [desk](crate::backend::gpu::Desk) factors second moments, and solves with the factor.
//!
//! Matrices are panels of 16 columns, and have `len` rows. Each launch names its buffers in the order in which they are bound.

use std::ops::Range;

use ggufkit_quant::internal::simd::LANES;

use super::desk::TILE_SIDE;
use super::launch::{Launch, Resource};
use crate::backend::gpu::Traits;
use crate::program::Batch;

/// The rows that are solved in workgroup memory at a time.
const BLOCK: usize = 64;
const THREADS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    /// Forward, in the factor itself.
    Factoring,
    Forward,
    Backward,
}

/// A launch for these `rows` of a matrix.
fn launch(name: &'static str, len: usize, rows: &Range<usize>, traits: &Traits) -> Launch {
    let batch = Batch { tokens: rows.len(), position: rows.start, ..Batch::default() };
    let mut launch = Launch::new(name, traits, &batch).threads(THREADS).with([("BLOCK", BLOCK)]);
    launch.args.cells = len as u32;
    launch
}

fn blocks(len: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..len).step_by(BLOCK).map(move |start| start..len.min(start + BLOCK))
}

/// Solves `block` in a matrix of `width` columns, and takes it out of the rows that are left.
fn solve_block(len: usize, width: usize, block: &Range<usize>, direction: Direction, traits: &Traits) -> Vec<Launch> {
    let start = |name| {
        launch(name, len, block, traits)
            .with([("BACKWARD", usize::from(direction == Direction::Backward))])
            .reads("factor", (direction != Direction::Factoring).then_some(Resource::Given))
            .writes("out", Resource::Given)
    };
    let rows = if direction == Direction::Backward { block.start } else { len - block.end };
    let columns = if direction == Direction::Factoring { rows } else { width };
    let substitute = start("factor/substitute").over([columns / LANES, 1, 1]);
    let mut eliminate = start("factor/eliminate")
        .over([columns.div_ceil(TILE_SIDE), rows.div_ceil(TILE_SIDE), 1])
        .summing([columns, rows, block.len()])
        .sliced_along(1);
    eliminate.args.splits = (width / LANES) as u32;
    [substitute, eliminate].into_iter().filter(|launch| !launch.workgroups.contains(&0)).collect()
}

pub(in crate::backend::gpu) fn diagonal(len: usize, traits: &Traits) -> Launch {
    launch("factor/diagonal", len, &(0..len), traits)
        .reads("moments", Resource::Given)
        .writes("out", Resource::Given)
        .by_threads(len, 1)
}

pub(in crate::backend::gpu) fn arrange(len: usize, traits: &Traits) -> Launch {
    launch("factor/arrange", len, &(0..len), traits)
        .reads("moments", Resource::Given)
        .reads("order", Resource::Given)
        .writes("out", Resource::Given)
        .by_threads(len * LANES, len / LANES)
}

/// Cholesky's method, in place. Each launch binds that one matrix.
pub(in crate::backend::gpu) fn cholesky(len: usize, traits: &Traits) -> impl Iterator<Item = Launch> {
    blocks(len).flat_map(move |block| {
        let pivots = launch("factor/pivots", len, &block, traits).writes("out", Resource::Given);
        [pivots].into_iter().chain(solve_block(len, len, &block, Direction::Factoring, traits))
    })
}

/// Multiplies `width` columns by the inverse of what was factored. Each launch binds the factor, and then those.
pub(in crate::backend::gpu) fn solve(len: usize, width: usize, traits: &Traits) -> impl Iterator<Item = Launch> {
    let forward = blocks(len).map(|block| (block, Direction::Forward));
    let backward = blocks(len).rev().map(|block| (block, Direction::Backward));
    forward.chain(backward).flat_map(move |(block, direction)| solve_block(len, width, &block, direction, traits))
}

fn strips(len: usize, rows: &Range<usize>, traits: &Traits) -> Launch {
    launch("factor/strips", len, rows, traits).by_threads(len * LANES, rows.len().div_ceil(LANES))
}

pub(in crate::backend::gpu) fn turn(len: usize, rows: &Range<usize>, traits: &Traits) -> Launch {
    strips(len, rows, traits).with([("TURN", 1)]).reads("weights", Resource::Given).writes("strips", Resource::Given)
}

pub(in crate::backend::gpu) fn pull(len: usize, rows: &Range<usize>, is_whole: bool, traits: &Traits) -> Launch {
    strips(len, rows, traits)
        .with([("PULL", 1), ("WHOLE", usize::from(is_whole))])
        .reads("order", Resource::Given)
        .reads("pulls", Resource::Given)
        .reads("weights", Resource::Given)
        .writes("strips", Resource::Given)
}

pub(in crate::backend::gpu) fn aim(
    len: usize,
    rows: &Range<usize>,
    is_whole: bool,
    trust: f32,
    traits: &Traits,
) -> Launch {
    let mut launch = strips(len, rows, traits).with([("AIM", 1), ("WHOLE", usize::from(is_whole))]);
    launch.args.splits = trust.to_bits();
    launch.reads("order", Resource::Given).reads("strips", Resource::Given).writes("weights", Resource::Given)
}
