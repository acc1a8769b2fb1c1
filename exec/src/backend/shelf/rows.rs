//! Rows that are picked from floats on a shelf.

use std::borrow::Cow;
use std::sync::Arc;

use ggufkit_quant::internal::Panels;
use ggufkit_quant::internal::simd::LANES;
use rayon::prelude::*;

use super::{Held, Shelf};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(crate) struct Row<'r> {
    pub of: &'r Held,
    pub index: usize,
}

/// factor · (row − less)
#[derive(Clone, Copy)]
pub(crate) struct Term<'r> {
    pub row: Row<'r>,
    pub less: Option<Row<'r>>,
    pub factor: f32,
}

/// A matrix with a row for each of some terms. It is made on the host or on the GPU when it is first needed there.
pub(crate) struct Operand<'r> {
    shelf: &'r Shelf,
    width: usize,
    /// All subtract a row, or none does.
    terms: Vec<Term<'r>>,
    panels: Panels,
    is_on_host: bool,
    on_gpu: Option<Held>,
}

fn are_together(first: Row, second: Row) -> bool {
    Arc::ptr_eq(&first.of.0, &second.of.0)
}

/// The floats of `rows`, on the host.
fn fetch<'r>(rows: &[Row<'r>], width: usize) -> Result<Vec<Cow<'r, [f32]>>> {
    let mut fetched = Vec::with_capacity(rows.len());
    for run in rows.chunk_by(|&first, &second| are_together(first, second)) {
        // Each read from a GPU waits for it.
        let whole = run[0].of.on_gpu().map(|_| run[0].of.on_host()).transpose()?;
        for row in run {
            fetched.push(match &whole {
                Some(whole) => whole[row.index * width..][..width].to_vec().into(),
                None => row.of.part(row.index * width, width)?,
            });
        }
    }
    Ok(fetched)
}

impl<'r> Operand<'r> {
    pub fn new(shelf: &'r Shelf, width: usize) -> Self {
        Self { shelf, width, terms: Vec::new(), panels: Panels::default(), is_on_host: false, on_gpu: None }
    }

    pub fn set(&mut self, terms: impl IntoIterator<Item = Term<'r>>) {
        self.terms.clear();
        self.terms.extend(terms);
        self.is_on_host = false;
        self.on_gpu = None;
    }

    pub(super) fn depth(&self) -> usize {
        self.terms.len()
    }

    fn is_all_on_gpu(&self) -> bool {
        self.terms.iter().flat_map(|term| term.less.into_iter().chain([term.row])).all(|row| row.of.on_gpu().is_some())
    }

    pub fn on_host(&mut self) -> Result<&Panels> {
        if self.is_on_host {
            return Ok(&self.panels);
        }
        if let Some(gathered) = self.gathered()? {
            self.panels = Panels::zeros(self.width, self.depth());
            self.shelf
                .state()
                .desk()
                .read(gathered.floats_on_gpu(), bytemuck::cast_slice_mut(&mut self.panels.lines))?;
        } else {
            let rows = fetch(&Vec::from_iter(self.terms.iter().map(|term| term.row)), self.width)?;
            let less = fetch(&Vec::from_iter(self.terms.iter().filter_map(|term| term.less)), self.width)?;
            let row = |index: usize| (self.terms[index].factor, &*rows[index], less.get(index).map(|less| &**less));
            self.panels.fill(self.width, rows.len(), row);
        }
        self.is_on_host = true;
        Ok(&self.panels)
    }

    /// Every operand of one width has the same length on the GPU, so that its place can be used again.
    fn len_on_gpu(&self) -> usize {
        self.width.next_multiple_of(LANES) * self.shelf.depth()
    }

    /// For a product that has room for it.
    pub(super) fn on_gpu(&mut self) -> Result<Held> {
        if let Some(held) = self.gathered()? {
            return Ok(held);
        }
        let (shelf, out) = (self.shelf, self.shelf.need_on_gpu(self.len_on_gpu())?);
        let held = shelf.upload(bytemuck::cast_slice(&self.on_host()?.lines), out)?;
        Ok(self.on_gpu.insert(held).clone())
    }

    /// The matrix on the GPU, if it is there already or can be made there.
    fn gathered(&mut self) -> Result<Option<Held>> {
        if self.on_gpu.is_none()
            && self.is_all_on_gpu()
            && let Some(out) = self.shelf.work_on_gpu(self.len_on_gpu())?
            && let Some(picks) = self.shelf.work_on_gpu(4 * self.shelf.depth())?
        {
            self.on_gpu = Some(self.gather(picks, out)?);
        }
        Ok(self.on_gpu.clone())
    }

    fn gather(&self, room_for_picks: Held, out: Held) -> Result<Held> {
        let pick = |term: &Term| {
            [term.row.index as u32, term.less.map_or(0, |less| less.index as u32), term.factor.to_bits(), 0]
        };
        let picks: Vec<_> = self.terms.iter().map(pick).collect();
        let picks = self.shelf.upload(bytemuck::cast_slice(&picks), room_for_picks)?;

        let have_same_sources = |first: &Term, second: &Term| {
            are_together(first.row, second.row) && first.less.zip(second.less).is_none_or(|(a, b)| are_together(a, b))
        };
        let mut end = 0;
        let mut runs = Vec::new();
        for run in self.terms.chunk_by(have_same_sources) {
            runs.push((
                end..end + run.len(),
                run[0].row.of.floats_on_gpu(),
                run[0].less.map(|less| less.of.floats_on_gpu()),
            ));
            end += run.len();
        }
        let shape = [self.depth(), self.width];
        let gathered = self.shelf.state().desk().gather(&runs, picks.floats_on_gpu(), shape, out.floats_on_gpu());
        gathered.map(|()| out)
    }
}

/// For each of some floats, others to subtract from them; and a weight for each column.
type Others<'o> = Option<(&'o [&'o Held], &'o [f32])>;

impl Shelf {
    /// The summed squares of each row of `width` floats, for all of `values` in turn.
    pub fn lengths(&self, values: &[&Held], width: usize, others: Others) -> Result<Vec<f32>> {
        let less = others.map_or(&[][..], |(less, _)| less);
        let rows = values.iter().map(|values| values.len() / width).sum();
        if values.iter().chain(less).all(|floats| floats.on_gpu().is_some())
            && let Some(out) = self.work_on_gpu(rows)?
        {
            let weights = others.map(|(_, weights)| self.upload_for_work(weights)).transpose()?;
            let mut end = 0;
            for (index, values) in values.iter().enumerate() {
                let rows = end..end + values.len() / width;
                end = rows.end;
                let others = weights.as_ref().map(|weights| [less[index], weights].map(Held::floats_on_gpu));
                self.state().desk().lengths(values.floats_on_gpu(), others, width, (out.floats_on_gpu(), rows))?;
            }
            return Ok(out.on_host()?.into_owned());
        }
        let mut lengths = Vec::with_capacity(rows);
        for (index, values) in values.iter().enumerate() {
            let less = less.get(index).map(|less| less.on_host()).transpose()?;
            let length = |(index, row): (usize, &[f32])| match less.as_ref().zip(others) {
                Some((less, (_, weights))) => {
                    let errors = row.iter().zip(&less[index * width..]).map(|(value, less)| value - less);
                    errors.zip(weights).map(|(error, weight)| weight * error * error).sum::<f32>()
                }
                None => row.iter().map(|value| value * value).sum(),
            };
            lengths.par_extend(values.on_host()?.par_chunks(width).enumerate().with_min_len(64).map(length));
        }
        Ok(lengths)
    }
}
