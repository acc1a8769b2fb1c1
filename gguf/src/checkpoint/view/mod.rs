//! Tensors that are computed from stored ones as they are read, in fixed memory.
//!
//! A view is a small tree: stored tensors at the leaves, and above them steps that move or change
//! values. Every step can produce any run of items, which are values or blocks. All reads
//! are positioned, so no page of a mapping becomes resident.

mod adapted;
mod arithmetic;
mod blocks;
mod codebook;
mod codes;
mod expansion;
mod grouped;
mod moves;
mod nvfp4;
pub(super) mod panels;

use std::sync::Arc;

pub(super) use self::adapted::Adapted;
pub(super) use self::arithmetic::{BlockScales, Byte, LowRank};
pub(super) use self::codebook::Codebook;
pub(super) use self::codes::Integers;
pub(super) use self::grouped::{Grouped, Groups, Offset, Packing};
use self::moves::Gather;
pub(super) use self::nvfp4::Nvfp4;
use crate::error::Result;
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// The most bytes that a step holds beside its output, unless it says otherwise.
const SCRATCH_BYTES: usize = 1 << 18;

/// A tensor whose data can be read on demand. A large model has one for each matrix of each expert, so they are small.
#[derive(Clone, Debug)]
pub(crate) struct View {
    /// The dimensions, row length last. None is zero.
    pub shape: Arc<[u64]>,
    pub ty: TensorType,
    origin: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    Stored(Location),
    /// Floats of one byte.
    Bytes(Location, Byte),
    Computed(Arc<Node>),
}

/// Where a stored tensor starts.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Location {
    file: usize,
    position: u64,
}

impl Location {
    fn read(self, files: &[Arc<DataFile>], offset: u64, out: &mut [u8]) -> Result<()> {
        files[self.file].read_at(self.position + offset, out)
    }
}

/// Every node takes the room of the largest kind, so kinds with more than one view are boxed.
#[derive(Debug)]
enum Node {
    Constant(Vec<u8>),
    Gathered(Box<Gather>),
    Transposed(View),
    Stacked(Vec<View>),
    Repeated(View),
    /// Codes, and their scales.
    Mxfp4(Box<[View; 2]>),
    Mapped(View, fn(f32) -> f32),
    Scaled(Box<BlockScales>),
    Merged(Box<LowRank>),
    Integers(Box<Integers>),
    Codebook(Box<Codebook>),
    // These two give blocks or floats, as their view's type says.
    Grouped {
        matrix: Box<Grouped>,
        obstacle: Option<&'static str>,
    },
    Nvfp4(Box<Nvfp4>),
    Adapted(Box<Adapted>),
}

impl View {
    fn new(shape: impl Into<Arc<[u64]>>, ty: TensorType, node: Node) -> Self {
        Self { shape: shape.into(), ty, origin: Origin::Computed(Arc::new(node)) }
    }

    pub fn stored(shape: Arc<[u64]>, ty: TensorType, file: usize, position: u64) -> Self {
        Self { shape, ty, origin: Origin::Stored(Location { file, position }) }
    }

    /// The values of a stored tensor of one-byte floats. BF16 holds each exactly.
    pub fn stored_bytes(shape: Arc<[u64]>, format: Byte, file: usize, position: u64) -> Self {
        Self { shape, ty: TensorType::BF16, origin: Origin::Bytes(Location { file, position }, format) }
    }

    pub fn vector(values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::new(vec![values.len() as u64], TensorType::F32, Node::Constant(bytes))
    }

    /// `parts`, which have one shape and type, along a new first axis.
    pub fn stacked(parts: Vec<Self>) -> Self {
        let shape = [&[parts.len() as u64], &parts[0].shape[..]].concat();
        Self::new(shape, parts[0].ty, Node::Stacked(parts))
    }

    /// GGUF's blocks from 16 bytes of `codes` for each byte of `scales`.
    pub fn mxfp4(codes: Self, scales: Self) -> Self {
        let mut shape = scales.shape.to_vec();
        shape[scales.shape.len() - 1] *= TensorType::MXFP4.block_len() as u64;
        Self::new(shape, TensorType::MXFP4, Node::Mxfp4(Box::new([codes, scales])))
    }

    /// Cuts `axis` into `groups` of `parts` equal parts, and keeps those of each group that `order` lists.
    /// A cut through blocks expands them.
    pub fn gathered(self, axis: usize, groups: u64, parts: u64, order: Vec<u64>) -> Self {
        let mut shape = self.shape.to_vec();
        shape[axis] = shape[axis] / parts * order.len() as u64;
        let values = self.shape[axis..].iter().product::<u64>() / groups / parts;
        let inner = if values.is_multiple_of(self.ty.block_len() as u64) { self } else { self.expanded() };
        let run = values / inner.ty.block_len() as u64;
        Self::new(shape, inner.ty, Node::Gathered(Box::new(Gather { inner, run, parts, order })))
    }

    /// A matrix of one row, `rows` times.
    pub fn repeated(self, rows: u64) -> Self {
        Self::new(vec![rows, self.shape[1]], self.ty, Node::Repeated(self))
    }

    /// Swaps the last two axes. Blocks are expanded.
    pub fn transposed(self) -> Self {
        let mut shape = self.shape.to_vec();
        shape.swap(self.shape.len() - 2, self.shape.len() - 1);
        if let Some(Node::Transposed(inner)) = self.node()
            && *inner.shape == *shape
        {
            return inner.clone();
        }
        let inner = self.expanded();
        Self::new(shape, inner.ty, Node::Transposed(inner))
    }

    /// The same values in the same order, with other dimensions.
    pub fn reshaped(self, shape: impl Into<Arc<[u64]>>) -> Self {
        Self { shape: shape.into(), ..self }
    }

    /// Drops an axis of length one.
    pub fn without_axis(self, axis: usize) -> Self {
        let mut shape = self.shape.to_vec();
        shape.remove(axis);
        self.reshaped(shape)
    }

    /// `function` of each value, in F32.
    pub fn map(self, function: fn(f32) -> f32) -> Self {
        Self::new(self.shape.clone(), TensorType::F32, Node::Mapped(self.expanded_to(TensorType::F32), function))
    }

    pub fn widened(self) -> Self {
        if self.ty == TensorType::F32 { self } else { self.map(|value| value) }
    }

    /// The last step, unless the tensor is read as it is stored.
    fn node(&self) -> Option<&Node> {
        if let Origin::Computed(node) = &self.origin { Some(node) } else { None }
    }

    fn items(&self) -> u64 {
        self.shape.iter().product::<u64>() / self.ty.block_len() as u64
    }

    /// Whether a small read costs nearly as much as a large one.
    pub fn is_transposed(&self) -> bool {
        let Origin::Computed(node) = &self.origin else { return false };
        match &**node {
            Node::Gathered(gather) => gather.inner.is_transposed(),
            Node::Grouped { matrix, .. } => matrix.codes.is_transposed(),
            Node::Stacked(parts) => parts[0].is_from_codes() && parts[0].is_transposed(),
            node => matches!(node, Node::Transposed(_)),
        }
    }

    /// Whether its values were stored as FP8. Of a stack, any part's.
    pub fn is_from_fp8(&self) -> bool {
        let Origin::Computed(node) = &self.origin else { return matches!(self.origin, Origin::Bytes(..)) };
        match &**node {
            Node::Gathered(gather) => gather.inner.is_from_fp8(),
            Node::Transposed(inner) | Node::Mapped(inner, _) => inner.is_from_fp8(),
            Node::Stacked(parts) => parts.iter().any(Self::is_from_fp8),
            Node::Scaled(scaled) => scaled.values.is_from_fp8(),
            Node::Merged(merged) => merged.base.is_from_fp8(),
            Node::Adapted(adapted) => adapted.inner.is_from_fp8(),
            _ => false,
        }
    }

    /// The data, if it is stored as presented. safetensors does not promise alignment, and callers
    /// may cast mapped bytes to floats, so misaligned data has to be read.
    pub fn mapped<'a>(&self, files: &'a [Arc<DataFile>]) -> Option<&'a [u8]> {
        let Origin::Stored(Location { file, position }) = self.origin else { return None };
        let size = self.ty.block_bytes() as u64;
        files[file].mapped(position, self.items() * size).filter(|_| position.is_multiple_of(size))
    }

    /// Whether two views hold the same values in the same type.
    pub fn equals(&self, other: &Self, files: &[Arc<DataFile>]) -> Result<bool> {
        if (self.ty, &self.shape) != (other.ty, &other.shape) {
            return Ok(false);
        }
        let is_same = match (&self.origin, &other.origin) {
            (Origin::Stored(own), Origin::Stored(theirs)) | (Origin::Bytes(own, _), Origin::Bytes(theirs, _)) => {
                own == theirs
            }
            (Origin::Computed(own), Origin::Computed(theirs)) => Arc::ptr_eq(own, theirs),
            _ => false,
        };
        if is_same {
            return Ok(true);
        }
        let total = self.items() * self.ty.block_bytes() as u64;
        let mut left = vec![0; SCRATCH_BYTES];
        let mut right = vec![0; SCRATCH_BYTES];
        for offset in (0..total).step_by(SCRATCH_BYTES) {
            let len = (total - offset).min(SCRATCH_BYTES as u64) as usize;
            self.read(files, offset, &mut left[..len])?;
            other.read(files, offset, &mut right[..len])?;
            if left[..len] != right[..len] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Fills `out` with bytes from `offset` on. The range must lie in the tensor.
    pub fn read(&self, files: &[Arc<DataFile>], offset: u64, out: &mut [u8]) -> Result<()> {
        let size = self.ty.block_bytes();
        for_each_piece(offset, size as u64, out, 1, |index, skip, piece| {
            if piece.len() >= size {
                return self.read_items(files, index, piece);
            }
            let mut item = vec![0; size];
            self.read_items(files, index, &mut item)?;
            piece.copy_from_slice(&item[skip as usize..][..piece.len()]);
            Ok(())
        })
    }

    fn read_items(&self, files: &[Arc<DataFile>], first: u64, out: &mut [u8]) -> Result<()> {
        let size = self.ty.block_bytes();
        let node = match &self.origin {
            Origin::Stored(location) => return location.read(files, first * size as u64, out),
            Origin::Bytes(location, format) => return format.read(*location, files, first, out),
            Origin::Computed(node) => node,
        };
        match &**node {
            Node::Constant(bytes) => {
                out.copy_from_slice(&bytes[first as usize * size..][..out.len()]);
                Ok(())
            }
            Node::Gathered(gather) => gather.read(files, first, out),
            Node::Transposed(inner) if size == 2 => moves::transpose::<2>(inner, files, first, out),
            Node::Transposed(inner) => moves::transpose::<4>(inner, files, first, out),
            Node::Stacked(parts) => for_each_group(first, parts[0].items(), out, size, |part, first, piece| {
                parts[part as usize].read_items(files, first, piece)
            }),
            Node::Repeated(row) => {
                for_each_group(first, row.items(), out, size, |_, first, piece| row.read_items(files, first, piece))
            }
            Node::Mxfp4(parts) => moves::repack_mxfp4(&parts[0], &parts[1], files, first, out),
            Node::Mapped(inner, function) => self.compute(first, out, |first, values| {
                inner.read_floats(files, first, values)?;
                values.iter_mut().for_each(|value| *value = function(*value));
                Ok(())
            }),
            Node::Scaled(scaled) => self.compute(first, out, |first, values| scaled.read(files, first, values)),
            Node::Adapted(matrix) => self.compute(first, out, |at, values| matrix.read(files, self.ty, at, values)),
            Node::Merged(merged) => self.compute(first, out, |first, values| merged.read(files, first, values)),
            Node::Integers(integers) => self.compute(first, out, |first, values| integers.read(files, first, values)),
            Node::Codebook(codebook) => self.compute(first, out, |first, values| codebook.read(files, first, values)),
            Node::Grouped { matrix, .. } => matrix.read(self.ty, files, first, out),
            Node::Nvfp4(matrix) if self.ty == TensorType::NVFP4 => matrix.repack(files, first, out),
            Node::Nvfp4(matrix) => self.compute(first, out, |first, values| matrix.expand(files, first, values)),
        }
    }
}

/// Cuts a run of items that starts at item `first` where groups of `group` items meet: into the rest
/// of a group, whole groups, and the start of a group. An item is `size` elements of `out`. `visit`
/// gets each piece that is not empty, after the index of its first group and its position in that group.
fn for_each_piece<T>(
    first: u64,
    group: u64,
    out: &mut [T],
    size: usize,
    mut visit: impl FnMut(u64, u64, &mut [T]) -> Result<()>,
) -> Result<()> {
    let len = (out.len() / size) as u64;
    let head = (first.next_multiple_of(group) - first).min(len);
    let tail = (len - head) % group;
    for (start, end) in [(0, head), (head, len - tail), (len - tail, len)] {
        if start < end {
            let at = first + start;
            visit(at / group, at % group, &mut out[start as usize * size..end as usize * size])?;
        }
    }
    Ok(())
}

/// As [`for_each_piece`], but no piece spans two groups.
fn for_each_group<T>(
    first: u64,
    group: u64,
    out: &mut [T],
    size: usize,
    mut visit: impl FnMut(u64, u64, &mut [T]) -> Result<()>,
) -> Result<()> {
    for_each_piece(first, group, out, size, |index, position, piece| {
        piece.chunks_mut(group as usize * size).zip(index..).try_for_each(|(part, index)| visit(index, position, part))
    })
}
