//! Reading a matrix, laying it out for the kernels and writing it to a GPU, a window at a time.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use ggufkit_quant::internal::RowLayout;
use rayon::prelude::*;
use wgpu::Buffer;

use super::queue::Queue;
use super::range::{WeightRange, largest_bits};
use super::sizes::table_of;
use crate::error::{Error, Result};
use crate::program::tensors::Matrix;

/// Bytes that are written at once, and bytes that one thread makes ready.
const WINDOW: usize = 16 << 20;
const RUN: usize = 256 << 10;

/// Fills `buffer`, which is mapped if the GPU maps weights, with `rows` of every expert. Gives their range.
pub(super) fn upload(
    queue: &mut Queue,
    isa: Isa,
    source: &dyn TensorSource,
    matrix: &Matrix,
    rows: Range<usize>,
    buffer: &Buffer,
) -> Result<WeightRange> {
    let layout = RowLayout { ty: matrix.ty, columns: matrix.columns };
    let is_mapped = queue.gpu.maps_weights();
    let mut offset = 0;
    let mut append = |bytes: &[u8]| {
        let range = offset as u64..(offset + bytes.len()) as u64;
        offset += bytes.len();
        match is_mapped {
            _ if bytes.is_empty() => Ok(()),
            true => buffer
                .get_mapped_range_mut(range)
                .map(|mut view| view.copy_from_slice(bytes))
                .map_err(|cause| queue.gpu.lost(cause)),
            false => queue.write(buffer, range.start as usize, bytes),
        }
    };
    append(bytemuck::cast_slice(table_of(matrix.ty)))?;

    let run_rows = RUN.div_ceil(layout.bytes());
    let runs_of =
        |expert| rows.clone().step_by(run_rows).map(move |first| (expert, first, run_rows.min(rows.end - first)));
    let runs: Vec<_> = (0..matrix.experts).flat_map(runs_of).collect();
    let reader = matrix.reader(source)?;
    let mut window = Vec::new();
    let largest = AtomicU32::new(0);
    for runs in runs.chunks(WINDOW / RUN) {
        window.resize(runs.iter().map(|(.., count)| count * layout.bytes()).sum(), 0);
        let mut rest = &mut window[..];
        let outputs: Vec<_> =
            runs.iter().filter_map(|(.., count)| rest.split_off_mut(..count * layout.bytes())).collect();
        runs.par_iter().zip(outputs).try_for_each_init(Vec::new, |stored, (&(expert, first, count), out)| {
            stored.resize(count * matrix.row_bytes(), 0);
            reader.read(expert, first, stored)?;
            largest.fetch_max(largest_bits(matrix.ty, stored), Ordering::Relaxed);
            layout.repack(isa, stored, out);
            Ok::<_, Error>(())
        })?;
        append(&window)?;
    }
    if is_mapped {
        buffer.unmap();
    }
    Ok(WeightRange::of(f32::from_bits(largest.into_inner())))
}
