//! Sums of the products of two matrices, which stay on the GPU until they are complete.

use std::borrow::Cow;

use ggufkit_quant::internal::Panels;
use ggufkit_quant::internal::simd::LANES;

use super::{Held, Operand, Shelf};
use crate::error::Result;

/// What [`Panels::add_product`] sums.
pub(crate) struct Product {
    pub(super) shelf: Shelf,
    pub height: usize,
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
    pub fn product(&self, height: usize, width: usize, upper: bool) -> Result<Product> {
        let panels = width.div_ceil(LANES);
        let sums = match self.zeros_on_gpu(panels, height)? {
            Some(bands) => Sums::Gpu(bands),
            None => Sums::Host(Panels::zeros(width, height)),
        };
        Ok(Product { shelf: self.clone(), height, panels, upper, sums })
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

impl Product {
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

    /// Whether one buffer of the GPU has all the sums.
    pub fn is_whole_on_gpu(&self) -> bool {
        self.whole_on_gpu().is_some()
    }

    /// The sums, if they are in one buffer of the GPU.
    pub(super) fn whole_on_gpu(&self) -> Option<&Held> {
        match &self.sums {
            Sums::Gpu(bands) if bands.len() == 1 => bands.first(),
            Sums::Gpu(_) | Sums::Host(_) => None,
        }
    }

    /// Adds `factor` times sums of the same shape.
    pub fn add_scaled(&mut self, factor: f32, other: &Self) -> Result<()> {
        if let Some((own, other)) = self.whole_on_gpu().zip(other.whole_on_gpu())
            && let Some(out) = self.shelf.work_on_gpu(own.len())?
        {
            let terms = [(1.0, own.floats_on_gpu()), (factor, other.floats_on_gpu())];
            self.shelf.state().desk().blend(&terms, own.len(), out.floats_on_gpu(), own.len())?;
            self.sums = Sums::Gpu(vec![out]);
            return Ok(());
        }
        let mut sums = match &mut self.sums {
            Sums::Host(sums) => std::mem::take(sums),
            Sums::Gpu(_) => self.on_host()?.into_owned(),
        };
        sums.add_scaled(factor, &*other.on_host()?);
        self.sums = Sums::Host(sums);
        Ok(())
    }

    /// Of square sums.
    pub fn diagonal(&self) -> Result<Vec<f32>> {
        if let Some(sums) = self.whole_on_gpu()
            && let Some(out) = self.shelf.work_on_gpu(self.height)?
        {
            self.shelf.state().desk().diagonal([sums, &out].map(Held::floats_on_gpu), self.height)?;
            return Ok(out.on_host()?.into_owned());
        }
        let sums = self.on_host()?;
        Ok((0..self.height).map(|row| sums.get(row, row)).collect())
    }

    fn on_host(&self) -> Result<Cow<'_, Panels>> {
        let bands = match &self.sums {
            Sums::Host(sums) => return Ok(Cow::Borrowed(sums)),
            Sums::Gpu(bands) => bands,
        };
        let mut out = Panels::zeros(self.panels * LANES, self.height);
        let parts = bytemuck::cast_slice_mut(&mut out.lines).chunks_mut(bands[0].len());
        bands
            .iter()
            .zip(parts)
            .try_for_each(|(band, out)| self.shelf.state().desk().read(band.floats_on_gpu(), out))?;
        Ok(Cow::Owned(out))
    }

    pub fn finish(self) -> Result<Panels> {
        match self.sums {
            Sums::Host(sums) => Ok(sums),
            Sums::Gpu(_) => self.on_host().map(Cow::into_owned),
        }
    }
}
