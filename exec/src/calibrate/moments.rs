//! From a matrix's inputs to the statistics that round it.

use ggufkit_quant::Effort;
use ggufkit_quant::internal::{Conditioning, Drift, LEAST_SAMPLES, Rounder};

use super::tap::{Original, Sample};
use crate::backend::shelf::{Correction, Operand, Product, Shelf, Term};
use crate::device::Device;
use crate::error::Result;

/// What all experts have seen counts, for each of them, as this many inputs a column.
const POOLED_PER_COLUMN: usize = 2;

/// Sums the products of a matrix's inputs, whose result is the Hessian of its rounding error.
pub(super) struct Accumulator<'d> {
    pub device: &'d Device,
    pub shelf: Shelf,
    pub effort: Effort,
}

/// The statistics of the inputs that experts choose among. They fill in for the tokens that each has not seen.
pub(super) struct Pool {
    moments: Product,
    drift: Drift<Product>,
    /// The inputs that it counts as, and the factor that gives it their weight.
    samples: usize,
    factor: f32,
}

/// What rounds the matrices of one input.
pub(super) struct Fitting {
    pub rounder: Rounder,
    /// Where a GPU undoes the drift. The rounder then does not.
    pub correction: Option<Correction>,
}

fn input<'s>(sample: &Sample<'s>) -> Term<'s> {
    Term { row: sample.input, less: None, factor: sample.factor }
}

/// The sum of the squares of the samples' factors.
pub(super) fn total_weight(samples: &[Sample]) -> f64 {
    samples.iter().map(|sample| f64::from(sample.factor).powi(2)).sum()
}

impl Accumulator<'_> {
    pub fn product(&self, height: usize, width: usize, upper: bool) -> Result<Product> {
        let product = self.shelf.product(height, width, upper)?;
        if product.is_displaced() {
            self.device.note("the largest statistics do not fit the GPU, and are summed on the CPU");
        }
        Ok(product)
    }

    /// Adds the second moments of `terms`, each `width` floats long, to `moments`.
    pub fn add_moments(&self, moments: &mut Product, width: usize, terms: &[Term]) -> Result<()> {
        let mut operand = Operand::new(&self.shelf, width);
        for terms in terms.chunks(self.shelf.depth()) {
            self.device.check_cancelled()?;
            operand.set(terms.iter().copied());
            moments.add(&mut operand, None)?;
        }
        Ok(())
    }

    /// The summed squares of each of the `columns` of `samples`.
    pub fn squares(&self, samples: &[Sample], columns: usize) -> Result<Vec<f32>> {
        let mut sums = vec![0.0; columns];
        let mut operand = Operand::new(&self.shelf, columns);
        for samples in samples.chunks(self.shelf.depth()) {
            operand.set(samples.iter().map(input));
            operand.on_host()?.add_squares_to(&mut sums);
        }
        Ok(sums)
    }

    /// The pool of experts that have these samples, which were taken with `original`. `used` of them get each token.
    pub fn pool(
        &self,
        experts: &[Vec<Sample>],
        used: usize,
        columns: usize,
        original: Original,
    ) -> Result<Option<Pool>> {
        // One in `used` of each expert's samples are as many as there are tokens.
        let chosen: Vec<_> = experts.iter().flatten().step_by(used).copied().collect();
        if chosen.len() < LEAST_SAMPLES {
            return Ok(None);
        }
        let (moments, drift) = self.statistics(&chosen, columns, original)?;
        let samples = chosen.len().min(POOLED_PER_COLUMN * columns);
        Ok(Some(Pool { moments, drift, samples, factor: samples as f32 / chosen.len() as f32 }))
    }

    /// What rounds a matrix of `columns` that has these `samples`, which were taken with `original`, as was `pool`.
    pub fn fitting(
        &self,
        samples: &[Sample],
        columns: usize,
        original: Original,
        pool: Option<&Pool>,
    ) -> Result<Fitting> {
        if samples.len() < LEAST_SAMPLES && pool.is_none() {
            // A few inputs say little, so every column keeps some weight.
            let squares = self.squares(samples, columns)?;
            let mean = (squares.iter().sum::<f32>() / columns as f32).max(f32::MIN_POSITIVE);
            let importance = squares.into_iter().map(|square| square + mean).collect();
            return Ok(Fitting { rounder: Rounder::weighted(importance, &self.device.cancel), correction: None });
        }
        let (mut moments, mut drift) = self.statistics(samples, columns, original)?;
        if let Some(pool) = pool {
            moments.add_scaled(pool.factor, &pool.moments)?;
            if let (Drift::Inputs(own), Drift::Inputs(pooled)) = (&mut drift, &pool.drift) {
                own.add_scaled(pool.factor, pooled)?;
            }
        }
        self.factored(moments, drift, samples.len() + pool.map_or(0, |pool| pool.samples))
    }

    pub fn factored(&self, moments: Product, drift: Drift<Product>, samples: usize) -> Result<Fitting> {
        let Device { isa, cancel, .. } = self.device;
        if moments.is_whole_on_gpu() {
            let conditioning = Conditioning::new(moments.diagonal()?, samples, self.effort);
            if let Some((factor, correction)) = moments.factor_on_gpu(&conditioning, &drift)? {
                return Ok(Fitting { rounder: Rounder::with_factor(conditioning, factor, cancel), correction });
            }
        }
        let drift = drift.try_map(Product::finish)?;
        Ok(Fitting {
            rounder: Rounder::new(*isa, moments.finish()?, drift, samples, self.effort, cancel),
            correction: None,
        })
    }

    /// The second moments of `samples`, and their drift.
    pub fn statistics(
        &self,
        samples: &[Sample],
        columns: usize,
        original: Original,
    ) -> Result<(Product, Drift<Product>)> {
        let mut moments = self.product(columns, columns, true)?;
        let drift = self.sum(samples, columns, original, Some(&mut moments))?;
        Ok((moments, drift))
    }

    /// Nearly what [`fitting`](Self::fitting) gives, from the `shared` moments of the original's inputs `unmoved`.
    ///
    /// The moments of the inputs' errors are added to them. Without those, undoing the drift would overshoot where the
    /// original has hardly any input, and by more in each layer.
    pub fn follow(
        &self,
        shared: &Product,
        unmoved: &[Sample],
        samples: &[Sample],
        original: Original,
    ) -> Result<Fitting> {
        let columns = shared.height;
        let mut moments = self.product(columns, columns, true)?;
        self.add_moments(&mut moments, columns, &self.telling_errors(shared, unmoved, samples)?)?;
        moments.add_scaled(1.0, shared)?;
        self.factored(moments, self.sum(samples, columns, original, None)?, samples.len())
    }

    /// The errors that stand for all: all of the largest, and an even choice of the rest. An error is large beside the
    /// `moments` of its columns. Each token has one sample.
    fn telling_errors<'s>(
        &self,
        moments: &Product,
        unmoved: &[Sample<'s>],
        samples: &[Sample<'s>],
    ) -> Result<Vec<Term<'s>>> {
        const LARGEST: usize = 32;
        const STRIDE: usize = 16;
        let diagonal = moments.diagonal()?;
        let mut sorted = diagonal.clone();
        sorted.sort_by(f32::total_cmp);
        let floor = sorted[sorted.len() / 2].max(f32::MIN_POSITIVE);
        let weights: Vec<_> = diagonal.iter().map(|moment| floor / (moment + floor)).collect();

        let [own, original] = [samples, unmoved].map(|all| {
            let firsts = all.iter().filter(|sample| sample.input.index == 0);
            Vec::from_iter(firsts.map(|sample| sample.input.of))
        });
        let sizes = self.shelf.lengths(&own, moments.height, Some((&original, &weights)))?;
        let mut order: Vec<_> = (0..samples.len()).collect();
        order.sort_by(|&first, &second| sizes[second].total_cmp(&sizes[first]));
        let (largest, rest) = order.split_at(samples.len() / LARGEST);
        let rest = rest.iter().step_by(STRIDE).map(|&index| (index, (STRIDE as f32).sqrt()));
        let mut chosen: Vec<_> = largest.iter().map(|&index| (index, 1.0)).chain(rest).collect();
        // Rows of one batch are fetched together.
        chosen.sort_by_key(|&(index, _)| index);
        let error = |(index, factor): (usize, f32)| Term {
            row: samples[index].input,
            less: Some(unmoved[index].input),
            factor: factor * samples[index].factor,
        };
        Ok(chosen.into_iter().map(error).collect())
    }

    /// The drift of `samples`. Their second moments are added to `moments` on the way.
    fn sum(
        &self,
        samples: &[Sample],
        columns: usize,
        original: Original,
        mut moments: Option<&mut Product>,
    ) -> Result<Drift<Product>> {
        // A matrix that adds has one sample for each token.
        let outputs = match original {
            Original::Outputs(all) | Original::Shortfalls(all) => {
                Some(all.iter().map(|batch| batch.len()).sum::<usize>() / samples.len())
            }
            Original::Nothing | Original::Inputs(_) => None,
        };
        let width = outputs.unwrap_or(columns);
        let drifts = !matches!(original, Original::Nothing);
        let mut drift = drifts.then(|| self.product(columns, width, false)).transpose()?;
        let mut inputs = Operand::new(&self.shelf, columns);
        let mut others = Operand::new(&self.shelf, width);
        for samples in samples.chunks(self.shelf.depth()) {
            self.device.check_cancelled()?;
            inputs.set(samples.iter().map(input));
            if let Some(moments) = &mut moments {
                moments.add(&mut inputs, None)?;
            }
            let Some(drift) = &mut drift else { continue };
            others.set(samples.iter().map(|sample| Term {
                row: sample.original,
                less: outputs.is_none().then_some(sample.input),
                factor: if sample.is_paired { sample.factor } else { 0.0 },
            }));
            match outputs {
                Some(_) => drift.add(&mut inputs, Some(&mut others))?,
                None => drift.add(&mut others, Some(&mut inputs))?,
            }
        }
        Ok(match (drift, original) {
            (None, _) | (_, Original::Nothing) => Drift::None,
            (Some(sums), Original::Inputs(_)) => Drift::Inputs(sums),
            (Some(sums), Original::Outputs(_)) => Drift::Outputs(sums),
            (Some(sums), Original::Shortfalls(_)) => Drift::Shortfalls(sums),
        })
    }
}
