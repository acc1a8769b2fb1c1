//! Sums of the products of two matrices, which stay on the GPU until they are complete.

use ggufkit_quant::internal::Panels;
use ggufkit_quant::internal::simd::LANES;

use super::{Held, Operand, Shelf};
use crate::error::Result;

/// What [`Panels::add_product`] sums.
pub(crate) struct Product<'s> {
    shelf: &'s Shelf,
    height: usize,
    panels: usize,
    upper: bool,
    sums: Sums,
}

enum Sums {
    Host(Panels),
    /// Each buffer has some whole panels.
    Gpu(Vec<Held>),
}

impl Shelf {
    /// Zeros, of a `height` that is a multiple of 16. They are on the GPU if they fit there beside their operands.
    pub fn product(&self, height: usize, width: usize, upper: bool) -> Result<Product<'_>> {
        let panels = width.div_ceil(LANES);
        let sums = match self.zeros_on_gpu(panels, height)? {
            Some(bands) => Sums::Gpu(bands),
            None => Sums::Host(Panels::zeros(width, height)),
        };
        Ok(Product { shelf: self, height, panels, upper, sums })
    }

    fn zeros_on_gpu(&self, panels: usize, height: usize) -> Result<Option<Vec<Held>>> {
        let panel_len = height * LANES;
        let operand = height.max(panels * LANES) * self.depth();
        let most = {
            let state = self.state();
            let fits = state.on_gpu.in_use + panels * panel_len + 3 * operand <= state.on_gpu.room;
            state.desk.as_ref().map(|desk| desk.most_floats()).filter(|&most| fits && operand.max(panel_len) <= most)
        };
        let Some(band) = most.map(|most| most / panel_len) else { return Ok(None) };
        let mut bands = Vec::new();
        for first in (0..panels).step_by(band) {
            let Some(sums) = self.work_on_gpu(band.min(panels - first) * panel_len)? else { return Ok(None) };
            self.state().desk().blend(&[], 1, sums.floats_on_gpu(), sums.len())?;
            bands.push(sums);
        }
        Ok(Some(bands))
    }
}

impl Product<'_> {
    /// Whether there is a GPU, and these sums do not fit it.
    pub fn is_displaced(&self) -> bool {
        matches!(self.sums, Sums::Host(_)) && self.shelf.state().desk.is_some()
    }

    /// Adds `rows`ᵀ × `columns`, or without those `rows`ᵀ × `rows`.
    pub fn add(&mut self, rows: &mut Operand, columns: Option<&mut Operand>) -> Result<()> {
        match &mut self.sums {
            Sums::Host(sums) => {
                let rows = rows.on_host()?;
                sums.add_product(self.shelf.0.isa, rows, columns.map_or(Ok(rows), Operand::on_host)?, self.upper);
            }
            Sums::Gpu(bands) => {
                let shape = [self.height, rows.depth()];
                let rows = rows.on_gpu()?;
                let columns = columns.map_or(Ok(rows.clone()), Operand::on_gpu)?;
                let mut end = 0;
                for sums in &*bands {
                    let panels = end..end + sums.len() / (self.height * LANES);
                    end = panels.end;
                    let operands = [&rows, &columns, sums].map(Held::floats_on_gpu);
                    self.shelf.state().desk().add_product(operands, panels, shape, self.upper)?;
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Panels> {
        let bands = match self.sums {
            Sums::Host(sums) => return Ok(sums),
            Sums::Gpu(bands) => bands,
        };
        let mut out = Panels::zeros(self.panels * LANES, self.height);
        let parts = bytemuck::cast_slice_mut(&mut out.lines).chunks_mut(bands[0].len());
        bands
            .iter()
            .zip(parts)
            .try_for_each(|(band, out)| self.shelf.state().desk().read(band.floats_on_gpu(), out))?;
        Ok(out)
    }
}
