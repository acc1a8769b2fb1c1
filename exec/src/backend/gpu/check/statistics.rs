//! The work of a shelf on the GPU, beside sums in f64.

use ggufkit_quant::Isa;

use super::{LEAST_WORK, distance};
use crate::backend::gpu::{Gpu, KernelCheck, Traits};
use crate::backend::shelf::{GpuRoom, Held, Operand, Row, Shelf, Term};
use crate::error::Result;

/// Rows of each of the two batches.
const DEPTHS: [usize; 2] = [37, 5];

fn terms<'h>(of: &'h Held, less: Option<&'h Held>, rows: usize) -> impl Iterator<Item = Term<'h>> {
    (0..rows).rev().map(move |index| Term {
        row: Row { of, index },
        less: less.map(|of| Row { of, index }),
        factor: 0.5,
    })
}

impl Gpu {
    /// A full product and one in blocks, in slices and with sums in several buffers, of rows that are blended and picked.
    pub(super) fn check_statistics(&self) -> Result<KernelCheck> {
        let traits = Traits { work: LEAST_WORK, ..self.traits().limited_to(Some(1_200_000)) };
        let room = GpuRoom { gpu: self, traits, bytes: u64::MAX, for_work: 0, depth: Shelf::DEPTH };
        let shelf = Shelf::new(Isa::best(), u64::MAX, &std::env::temp_dir()).with_gpu(room)?;
        let mut random = fastrand::Rng::with_seed(1);
        let mut pairs = Vec::new();
        for (height, width, upper) in [(560, 571, false), (144, 288, true)] {
            let mut product = shelf.product(height, width, upper)?;
            if product.is_displaced() {
                return Err(self.lost("it has no memory"));
            }
            let mut expected = vec![0.0; height * width];
            for depth in DEPTHS {
                let rows_width = if upper { width } else { height };
                let lens = [depth * rows_width, depth * width, width];
                let [a, b, bias] = lens.map(|len| Vec::from_iter((0..len).map(|_| random.f32() - 0.5)));
                let [held_a, held_b] = [shelf.keep_copy(&a)?, shelf.keep_copy(&b)?];
                // Less b itself, that leaves b + bias.
                let blended = shelf.blend(&[(2.0, &held_b), (1.0, &shelf.keep_copy(&bias)?)])?;
                let mut rows = Operand::new(&shelf, rows_width);
                let mut columns = Operand::new(&shelf, width);
                rows.set(terms(&held_a, None, depth));
                columns.set(terms(&blended, Some(&held_b), depth));
                product.add(&mut rows, Some(&mut columns))?;

                let column = |k: usize, column: usize| f64::from(b[k * width + column] + bias[column]);
                for (index, sum) in expected.iter_mut().enumerate() {
                    let row = index / width + if upper { index % width / height * height } else { 0 };
                    *sum += (0..depth)
                        .map(|k| 0.25 * f64::from(a[k * rows_width + row]) * column(k, index % width))
                        .sum::<f64>();
                }
                let lengths = shelf.lengths(&[&blended; 2], width, Some((&[&held_b; 2], &vec![0.01; width])))?;
                let length = |k: usize| (0..width).map(|index| 0.01 * column(k, index).powi(2)).sum::<f64>();
                pairs.extend(lengths.into_iter().enumerate().map(|(k, found)| (f64::from(found), length(k % depth))));
            }
            let found = product.finish()?;
            let places = (0..expected.len()).map(|index| (index / width, index % width));
            let wanted = places.zip(expected).filter(|((row, column), _)| !upper || *row <= column % height);
            pairs.extend(wanted.map(|((row, column), sum)| (f64::from(found.get(row, column)), sum)));
        }
        Ok(KernelCheck { name: "second moments".into(), error: distance(pairs.into_iter()), tolerance: 1e-5 })
    }
}
