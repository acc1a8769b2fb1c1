//! What errors at each matrix's outputs cost at the model's output, from one backward pass through the original.

use ggufkit_quant::internal::{Interleaving, Panels};

use super::backward::{descend, random_targets};
use super::lineup::Lineup;
use super::memory::Reservation;
use super::moments::Accumulator;
use super::store::Saved;
use super::tap::Tap;
use super::text::Text;
use super::{Calibrator, Progress};
use crate::backend::shelf::{Held, Row, Term};
use crate::error::Result;
use crate::program::Watched;
use crate::program::op::Routing;

/// The tokens whose states before every layer are kept at one time.
const TOKENS_IN_GROUP: usize = 1 << 15;
/// In the moments, no gradient counts for more than the one at this rank, lest a few tokens decide them.
const CLIPPED_RANK: f64 = 0.98;
/// The least and the most that a token's squared gradient counts as, beside the mean.
const RATIOS: (f32, f32) = (0.05, 20.0);

pub(super) struct Gradients(Vec<Record>);

/// The gradients of the matrices that share an input.
struct Record {
    name: String,
    tensors: Vec<usize>,
    layout: Option<Interleaving>,
    /// The gradients of each token.
    results: usize,
    /// Their moments if there is a layout, and then the squared length of each token's gradient.
    piece: Option<Saved>,
}

/// What the gradients say of the matrices of one tap.
pub(super) struct Guidance {
    /// What multiplies each token's inputs.
    pub factors: Vec<f32>,
    pub rows: Option<RowMoments>,
}

/// The second moments of the gradient at the outputs of `tensors`.
pub(super) struct RowMoments {
    pub tensors: Vec<usize>,
    pub layout: Interleaving,
    pub moments: Panels,
    pub samples: usize,
}

impl Record {
    fn moments_bytes(&self) -> u64 {
        self.layout.as_ref().map_or(0, |layout| layout.blocks * layout.side().pow(2) * size_of::<f32>()) as u64
    }

    /// How many it covers so far.
    fn tokens(&self) -> usize {
        self.piece.as_ref().map_or(0, |piece| (piece.len - self.moments_bytes()) as usize / size_of::<f32>())
    }

    fn read(&self) -> Result<(Panels, Vec<f32>)> {
        let zeros = |layout: &Interleaving| Panels::zeros(layout.blocks * layout.side(), layout.side());
        let mut moments = self.layout.as_ref().map(zeros).unwrap_or_default();
        let Some(piece) = &self.piece else { return Ok((moments, Vec::new())) };
        piece.read(0, bytemuck::cast_slice_mut(&mut moments.lines))?;
        Ok((moments, piece.rest(self.moments_bytes())?))
    }

    /// Its contents with those of further sequences, whose gradients are `width` floats a token.
    fn with(&self, accumulator: &Accumulator, gradients: &[Held], width: usize) -> Result<(Panels, Vec<f32>)> {
        let width = width / self.results;
        let lengths = accumulator.shelf.lengths(&Vec::from_iter(gradients), width, None)?;
        let (mut moments, mut of_tokens) = self.read()?;
        of_tokens.extend(lengths.chunks(self.results).map(|results| results.iter().sum::<f32>()));
        let Some(layout) = &self.layout else { return Ok((moments, of_tokens)) };

        let rank = (lengths.len() as f64 * CLIPPED_RANK) as usize;
        let most = *lengths.clone().select_nth_unstable_by(rank, f32::total_cmp).1;
        let rows = gradients.iter().flat_map(|of| (0..of.len() / width).map(move |index| Row { of, index }));
        let term = |(row, length)| Term {
            row,
            less: None,
            factor: if length > most { f32::sqrt(most / length) } else { 1.0 },
        };
        let mut sums = accumulator.product(layout.side(), width, true)?;
        accumulator.add_moments(&mut sums, width, &Vec::from_iter(rows.zip(lengths).map(term)))?;
        moments.add_scaled(1.0, &sums.finish()?);
        Ok((moments, of_tokens))
    }
}

impl Gradients {
    /// Goes on from what an earlier run has stored.
    pub fn measure(
        calibrator: &Calibrator,
        reservation: &Reservation,
        text: &Text,
        progress: Progress,
    ) -> Result<Self> {
        let store = &calibrator.shared;
        let Lineup { mut original, accumulator, .. } =
            Lineup::open(calibrator.model.source(), &[], reservation, store.folder())?;
        let record = |(index, watched): (usize, &Watched)| {
            let name = format!("gradients-{index}");
            let piece = store.find(&text.key, &name);
            let results = Routing::results(watched.routing);
            Record { name, tensors: watched.tensors.clone(), layout: watched.layout.clone(), results, piece }
        };
        let reversals = &original.program().reversals;
        let mut records: Vec<_> = reversals.iter().flat_map(|it| &it.watched).enumerate().map(record).collect();
        let turns = reversals.len();

        let context = text.sequences[0].len();
        let mut end = 0;
        for group in text.sequences.chunks(TOKENS_IN_GROUP.div_ceil(context)) {
            let start = end;
            end += group.len();
            if records.iter().all(|record| record.tokens() >= end * context) {
                continue;
            }
            let mut targets = random_targets(original.program(), &accumulator.shelf, start as u64);
            let mut records = records.iter_mut();
            let mut turn = 0;
            descend(&mut original, &accumulator.shelf, group, &mut targets, |reversal, found| {
                for ((watched, gradients), record) in reversal.watched.iter().zip(found.watched).zip(&mut records) {
                    if record.tokens() < end * context {
                        let (moments, lengths) = record.with(&accumulator, &gradients, watched.gradient.width)?;
                        let parts = [bytemuck::cast_slice(&moments.lines), bytemuck::cast_slice(&lengths)];
                        record.piece = Some(store.save(&text.key, &record.name, parts)?);
                    }
                }
                turn += 1;
                progress((start * turns + group.len() * turn) as f64 / (text.sequences.len() * turns) as f64);
                Ok(())
            })?;
        }
        Ok(Self(records))
    }

    /// `None` for the output head, and for matrices that only a choice depends on.
    pub fn guidance(&self, tap: &Tap) -> Result<Option<Guidance>> {
        let is_of_tap = |record: &&Record| record.tensors.iter().any(|tensor| tap.op.tensors.contains(tensor));
        let Some(record) = self.0.iter().find(is_of_tap) else { return Ok(None) };
        let (moments, lengths) = record.read()?;
        let mean = (lengths.iter().copied().map(f64::from).sum::<f64>() / lengths.len() as f64) as f32;
        if !mean.is_normal() {
            return Ok(None);
        }
        // A token's weight is the root of its ratio, and a factor is squared on its way into the moments.
        let factors = lengths.iter().map(|length| (length / mean).clamp(RATIOS.0, RATIOS.1).sqrt().sqrt()).collect();
        let samples = lengths.len();
        let rows = record.layout.clone().map(|layout| RowMoments {
            tensors: record.tensors.clone(),
            layout,
            moments,
            samples,
        });
        Ok(Some(Guidance { factors, rows }))
    }
}
