//! Codes that index a table of values, with a scale for each run of them. This is how bitsandbytes stores weights.

use std::sync::Arc;

use super::{Node, View, for_each_group};
use crate::error::Result;
use crate::repository::DataFile;
use crate::tensor::TensorType;

/// `table[code] · scale · factor + addend`.
#[derive(Debug)]
pub(crate) struct Codebook {
    pub codes: View,
    /// With 256 values a code is a byte. With 16 it is a nibble, the high one first.
    pub table: Vec<f32>,
    pub scales: View,
    /// The values that share a scale. Runs go on across rows.
    pub run: u64,
    pub factor: f32,
    pub addend: f32,
}

impl Codebook {
    /// One without a factor or an addend.
    pub fn new(codes: View, table: Vec<f32>, scales: View, run: u64) -> Self {
        // Adding −0 changes no value, not even the sign of a zero.
        Self { codes, table, scales, run, factor: 1.0, addend: -0.0 }
    }

    pub fn view(self, shape: Vec<u64>, ty: TensorType) -> View {
        View::new(shape, ty, Node::Codebook(Box::new(self)))
    }

    pub(super) fn read(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        let end = first + values.len() as u64;
        self.look_up(files, first, values)?;
        let first_run = first / self.run;
        let mut scales = vec![0.0; (end.div_ceil(self.run) - first_run) as usize];
        self.scales.read_floats(files, first_run, &mut scales)?;
        for_each_group(first, self.run, values, 1, |run, _, values| {
            let scale = scales[(run - first_run) as usize];
            values.iter_mut().for_each(|value| *value = *value * scale * self.factor + self.addend);
            Ok(())
        })
    }

    fn look_up(&self, files: &[Arc<DataFile>], first: u64, values: &mut [f32]) -> Result<()> {
        if let Ok(table) = <&[f32; 256]>::try_from(&self.table[..]) {
            let mut codes = vec![0; values.len()];
            self.codes.read(files, first, &mut codes)?;
            values.iter_mut().zip(codes).for_each(|(value, code)| *value = table[usize::from(code)]);
            return Ok(());
        }
        let skip = first as usize % 2;
        let mut bytes = vec![0; (skip + values.len()).div_ceil(2)];
        self.codes.read(files, first / 2, &mut bytes)?;
        let pairs: [_; 256] = std::array::from_fn(|byte| [self.table[byte >> 4], self.table[byte & 15]]);
        let (head, rest) = values.split_at_mut(skip);
        head.fill(pairs[usize::from(bytes[0])][1]);
        let (whole, tail) = rest.as_chunks_mut();
        whole.iter_mut().zip(&bytes[skip..]).for_each(|(pair, &byte)| *pair = pairs[usize::from(byte)]);
        tail.fill(pairs[usize::from(bytes[bytes.len() - 1])][0]);
        Ok(())
    }
}
