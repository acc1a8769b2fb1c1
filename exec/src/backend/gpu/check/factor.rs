//! A shelf's factoring and correction of the drift on the GPU, beside those of the CPU.

use ggufkit_gguf::TensorType;
use ggufkit_quant::internal::{Cancel, Conditioning, Drift, Rounder};
use ggufkit_quant::{Effort, Isa, Matrix};

use super::{LEAST_WORK, distance};
use crate::backend::gpu::{Desk, Gpu, KernelCheck, Traits};
use crate::backend::shelf::{GpuRoom, Held, Operand, Product, Row, Shelf, Term};
use crate::error::Result;

/// The last block of the factor is partial, as is the last strip of the weights, which take two turns.
const COLUMNS: usize = 208;
const ROWS: usize = 250;
const SAMPLES: usize = 96;
/// The floats that the shelf has room for.
const ROOM: u64 = 240_000;

/// `rows`ᵀ × `columns`.
fn product(shelf: &Shelf, rows: &Held, columns: &Held, upper: bool) -> Result<Product> {
    let [mut rows, mut others] = [rows, columns].map(|of| {
        let mut operand = Operand::new(shelf, of.len() / SAMPLES);
        operand.set((0..SAMPLES).map(|index| Term { row: Row { of, index }, less: None, factor: 1.0 }));
        operand
    });
    let mut product = shelf.product(COLUMNS, columns.len() / SAMPLES, upper)?;
    product.add(&mut rows, Some(&mut others)).map(|()| product)
}

impl Gpu {
    pub(super) fn check_factor(&self) -> Result<KernelCheck> {
        let isa = Isa::best();
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = |len: usize| Vec::from_iter((0..len).map(|_| random.f32() - 0.5));
        let weights = values(ROWS * COLUMNS);
        let mut pairs = Vec::new();
        type Kind = fn(Product) -> Drift<Product>;
        let cases: [(Kind, usize); 3] = [(Drift::Inputs, COLUMNS), (Drift::Outputs, ROWS), (Drift::Shortfalls, ROWS)];
        for (kind, width) in cases {
            let traits = Traits { work: LEAST_WORK, ..self.traits() };
            let room = GpuRoom { gpu: self, traits, bytes: Desk::BYTES + 4 * ROOM, for_work: 0, depth: SAMPLES };
            let shelf = Shelf::new(isa, u64::MAX, &std::env::temp_dir()).with_gpu(room)?;
            let inputs = shelf.keep_copy(&values(SAMPLES * COLUMNS))?;
            let mut moments = product(&shelf, &inputs, &inputs, true)?;
            moments.add_scaled(0.5, &product(&shelf, &inputs, &inputs, true)?)?;
            let mut on_host = product(&shelf, &inputs, &inputs, true)?.finish()?;
            on_host.add_scaled(0.5, &on_host.clone());
            let drift = kind(product(&shelf, &inputs, &shelf.keep_copy(&values(SAMPLES * width))?, false)?);

            let conditioning = Conditioning::new(moments.diagonal()?, SAMPLES, Effort::Normal);
            let mut found = weights.clone();
            match moments.factor_on_gpu(&conditioning, &drift)? {
                Some((_, Some(correction))) => correction.apply(&mut found)?,
                _ => found.fill(f32::NAN),
            }
            let drift = drift.try_map(Product::finish)?;
            let rounder = Rounder::new(isa, on_host, drift, SAMPLES, Effort::Normal, &Cancel::default());
            let matrix =
                Matrix::new(TensorType::F32, COLUMNS, bytemuck::cast_slice(&weights)).expect("these are whole rows");
            let expected = rounder.targets(isa, matrix).map_err(|error| self.lost(error))?;
            pairs.extend(found.into_iter().map(f64::from).zip(expected.into_iter().map(f64::from)));
        }
        Ok(KernelCheck { name: "factoring".into(), error: distance(pairs.into_iter()), tolerance: 1e-4 })
    }
}
