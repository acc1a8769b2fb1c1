//! Figures about the values of a tensor, and about how two tensors differ.

mod check;
mod difference;
mod statistics;

use ggufkit_gguf::{Result, TensorInfo, TensorSource};
use rayon::prelude::*;

pub use self::check::check_data;
pub use self::difference::{Difference, Distance};
pub use self::statistics::Statistics;
use crate::codec::Codec;
use crate::simd::Isa;
use crate::windows::windows;

/// Calls `work` with the start and length of each window of `tensor`, in parallel.
fn map_windows<State: Default, T: Send>(
    tensor: &TensorInfo,
    work: impl Fn(&mut State, u64, usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let windows: Vec<_> = windows(tensor).collect();
    windows.into_par_iter().map_init(State::default, |state, (start, len)| work(state, start, len)).collect()
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    values: Vec<f32>,
}

impl Buffer {
    fn read(&mut self, source: &dyn TensorSource, tensor: usize, start: u64, len: usize) -> Result<()> {
        let ty = source.tensors()[tensor].ty();
        self.bytes.resize(ty.bytes_for(len), 0);
        source.read(tensor, ty.bytes_for(start as usize) as u64, &mut self.bytes)
    }

    fn decode(&mut self, codec: &Codec, isa: Isa, len: usize) -> &[f32] {
        self.values.resize(len, 0.0);
        codec.decode(isa, &self.bytes, &mut self.values);
        &self.values
    }
}
