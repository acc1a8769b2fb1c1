//! How much the model's output depends on each row of each matrix, and on each value of an embedding.

use std::collections::HashMap;

use crate::calibrate::Progress;
use crate::calibrate::backward::{descend, random_targets};
use crate::calibrate::lineup::Lineup;
use crate::error::Result;
use crate::program::Summed;

/// Squared gradients, each summed over a text's tokens.
pub(super) struct Sensitivity {
    /// By tensor: at the output of each row, expert after expert.
    pub rows: HashMap<usize, Vec<f64>>,
    /// At each value of the residual stream before the first layer.
    pub start: Vec<f64>,
}

impl Sensitivity {
    pub fn measure(lineup: Lineup, sequences: &[Vec<u32>], progress: Progress) -> Result<Self> {
        let Lineup { source, mut original, accumulator, .. } = lineup;
        let shelf = &accumulator.shelf;
        let turns = original.program().reversals.len();
        let mut start = vec![0.0; original.program().residual.width];
        let mut rows = HashMap::new();
        let mut targets = random_targets(original.program(), shelf, 0);
        let mut turn = 0;
        let gradients = descend(&mut original, shelf, sequences, &mut targets, |reversal, found| {
            for Summed { sums, matrix, factor } in &reversal.sums {
                let info = &source.tensors()[matrix.tensor];
                let all =
                    rows.entry(matrix.tensor).or_insert_with(|| vec![0.0; (info.elements() / info.row_len()) as usize]);
                for (expert, squares) in found.sums[sums].on_host()?.chunks(matrix.rows).enumerate() {
                    let totals = all[matrix.rows_of(expert)].iter_mut().zip(squares);
                    totals.for_each(|(total, &square)| *total += f64::from(factor * factor * square));
                }
            }
            turn += 1;
            progress(turn as f64 / turns as f64);
            Ok(())
        })?;
        for gradient in gradients {
            for token in gradient.on_host()?.chunks(start.len()) {
                start.iter_mut().zip(token).for_each(|(total, &value)| *total += f64::from(value).powi(2));
            }
        }
        Ok(Self { rows, start })
    }
}
