//! The transpose of a stored matrix, which a backward pass multiplies by.

use ggufkit_gguf::{TensorSource, TensorType};
use ggufkit_quant::Isa;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::tensors::{Matrix, codec};
use crate::error::Result;

/// Stored rows that one thread turns at a time.
const BAND: usize = 64;

/// The type of the transpose of a matrix of `ty`. It holds floats exactly, and blocks nearly enough for a gradient.
pub(super) fn type_for(ty: TensorType) -> TensorType {
    if ty.is_float() { ty } else { TensorType::BF16 }
}

/// The transpose of every expert of `stored`.
pub(super) fn of(source: &dyn TensorSource, stored: &Matrix) -> Result<Vec<u8>> {
    let ty = type_for(stored.ty);
    let mut out = vec![0; ty.bytes_for(stored.experts * stored.rows * stored.columns)];
    if ty == TensorType::F32 { fill::<4>(source, stored, &mut out) } else { fill::<2>(source, stored, &mut out) }?;
    Ok(out)
}

fn fill<const SIZE: usize>(source: &dyn TensorSource, stored: &Matrix, out: &mut [u8]) -> Result<()> {
    let Matrix { rows, columns, .. } = *stored;
    let ty = type_for(stored.ty);
    out.as_chunks_mut::<SIZE>().0.par_chunks_mut(rows * columns).enumerate().try_for_each(|(expert, out)| {
        let mut out = ArrayViewMut2::from_shape((columns, rows), out).expect("the length is the matrix's");
        let bands: Vec<_> = out.axis_chunks_iter_mut(Axis(1), BAND).collect();
        bands.into_par_iter().enumerate().try_for_each(|(band, mut out)| {
            let mut bytes = vec![0; out.ncols() * stored.row_bytes()];
            stored.read(source, expert, band * BAND, &mut bytes)?;
            if ty != stored.ty {
                let mut values = vec![0.0; out.len()];
                codec(stored.ty).decode(Isa::best(), &bytes, &mut values);
                bytes.resize(ty.bytes_for(values.len()), 0);
                let halves = bytes.as_chunks_mut().0.iter_mut().zip(values);
                halves.for_each(|(out, value)| *out = half::bf16::from_f32(value).to_le_bytes());
            }
            let read =
                ArrayView2::from_shape((out.ncols(), columns), bytes.as_chunks().0).expect("these are whole rows");
            // Row by row, so that writes stay together.
            out.rows_mut().into_iter().zip(read.columns()).for_each(|(mut out, column)| out.assign(&column));
            Ok(())
        })
    })
}
