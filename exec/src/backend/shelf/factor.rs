//! Factoring second moments on a GPU, and moving weights there to undo the drift.

use ggufkit_quant::internal::simd::LANES;
use ggufkit_quant::internal::{Conditioning, Drift, Panels};

use super::{Held, Product, Shelf};
use crate::error::{Error, Result};

/// The most rows of weights that are on the GPU at a time.
const MOST_ROWS: usize = 8192;

/// Moves weights to where they would undo the drift best. A [`Rounder`](ggufkit_quant::internal::Rounder) that has the
/// drift does the same on the host.
pub(crate) struct Correction {
    shelf: Shelf,
    columns: usize,
    factor: Held,
    /// For each position of the factor: its column, and that column's damping.
    order: Held,
    drift: Drift<Held>,
    trust: f32,
}

impl Product {
    /// The factor of these moments as the host takes it, and what corrects for `drift` if there is any. Gives `None`
    /// unless all are on the GPU, with room for the rest, and the moments have a factor with the least damping.
    pub fn factor_on_gpu(
        &self,
        conditioning: &Conditioning,
        drift: &Drift<Product>,
    ) -> Result<Option<(Panels, Option<Correction>)>> {
        let shelf = &self.shelf;
        let columns = self.height;
        let (Some(moments), Ok(drift)) =
            (self.whole_on_gpu(), drift.as_ref().try_map(|it| it.whole_on_gpu().cloned().ok_or(())))
        else {
            return Ok(None);
        };
        let Some(factor) = shelf.work_on_gpu(columns * columns)? else { return Ok(None) };
        if shelf.rows_at_a_time(columns) <= LANES {
            return Ok(None);
        }
        let damping = conditioning.damping(0);
        let order: Vec<_> = conditioning.order.iter().flat_map(|&column| [column as f32, damping[column]]).collect();
        let order = shelf.upload_for_work(&order)?;
        shelf.state().desk().factor([moments, &order, &factor].map(Held::floats_on_gpu), columns)?;

        let mut both = Panels::zeros(columns, columns);
        shelf.state().desk().read(factor.floats_on_gpu(), bytemuck::cast_slice_mut(&mut both.lines))?;
        if !(0..columns).all(|position| both.get(position, position).is_normal()) {
            return Ok(None);
        }
        let drifts = !matches!(drift, Drift::None);
        let correction = Correction { shelf: shelf.clone(), columns, factor, order, drift, trust: conditioning.trust };
        Ok(Some((both, drifts.then_some(correction))))
    }
}

impl Shelf {
    /// How many rows of weights can be corrected together, in whole strips. Each takes three forms.
    fn rows_at_a_time(&self, columns: usize) -> usize {
        let mut state = self.state();
        let floats = ((state.on_gpu.room - state.on_gpu.in_use) / 3).min(state.desk().most_floats());
        (floats / columns).min(MOST_ROWS) / LANES * LANES
    }

    /// Room for the three forms of up to so many `rows`. A driver may refuse what it seemed to have.
    fn room_for_rows(&self, mut rows: usize, columns: usize) -> Result<[Held; 3]> {
        loop {
            let room = || self.need_on_gpu(rows * columns);
            match room().and_then(|first| Ok([first, room()?, room()?])) {
                Err(Error::GpuMemory { .. }) if rows > LANES => rows = (rows / 2).next_multiple_of(LANES),
                result => return result,
            }
        }
    }
}

impl Correction {
    /// Moves the `weights` of a whole matrix.
    pub fn apply(&self, weights: &mut [f32]) -> Result<()> {
        let Self { shelf, columns, .. } = self;
        let most = shelf.rows_at_a_time(*columns).clamp(LANES, (weights.len() / columns).next_multiple_of(LANES));
        let buffers = shelf.room_for_rows(most, *columns)?;
        let at_a_time = buffers[0].len() / columns;
        let [own, strips, pulls] = buffers.each_ref().map(Held::floats_on_gpu);
        let [factor, order] = [&self.factor, &self.order].map(Held::floats_on_gpu);
        let is_whole = matches!(self.drift, Drift::Outputs(_));

        for (weights, first) in weights.chunks_mut(at_a_time * columns).zip((0..).step_by(at_a_time)) {
            let count = weights.len() / columns;
            let mut state = shelf.state();
            let desk = state.desk();
            desk.write(own, weights)?;
            let (pulls, first) = match &self.drift {
                Drift::None => return Ok(()),
                Drift::Inputs(product) => {
                    desk.turn([own, strips], *columns, count)?;
                    desk.blend(&[], 1, pulls, at_a_time * columns)?;
                    let panels = 0..count.div_ceil(LANES);
                    desk.add_product([product.floats_on_gpu(), strips, pulls], panels, [*columns; 2], false)?;
                    (pulls, 0)
                }
                Drift::Outputs(product) | Drift::Shortfalls(product) => (product.floats_on_gpu(), first),
            };
            desk.aim([factor, order, pulls, strips, own], *columns, first..first + count, is_whole, self.trust)?;
            desk.read(own, weights)?;
        }
        Ok(())
    }
}
