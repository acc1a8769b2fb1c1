//! From a matrix's inputs to the statistics that round it.

use ggufkit_quant::Isa;
use ggufkit_quant::internal::{Drift, LEAST_SAMPLES, Panels, Rounder};
use rayon::prelude::*;

use super::tap::{Original, Sample};
use crate::backend::gpu::{Gpu, GpuProduct, Traits};
use crate::device::Device;
use crate::error::Result;

/// Inputs that are multiplied together.
pub(super) const DEPTH: usize = 512;

/// Sums the products of a matrix's inputs, whose result is the Hessian of its rounding error.
pub(super) struct Accumulator<'d> {
    pub device: &'d Device,
    /// A GPU, and the bytes of it that the model leaves.
    pub gpu: Option<(&'d Gpu, Traits, u64)>,
}

enum Product {
    Host(Isa, Panels, bool),
    Gpu(Box<GpuProduct>),
}

impl Product {
    fn add(&mut self, rows: &Panels, columns: &Panels) -> Result<()> {
        match self {
            Self::Host(isa, sums, upper) => sums.add_product(*isa, rows, columns, *upper),
            Self::Gpu(product) => product.add(rows, columns)?,
        }
        Ok(())
    }

    fn finish(self) -> Result<Panels> {
        match self {
            Self::Host(_, sums, _) => Ok(sums),
            Self::Gpu(product) => product.finish(),
        }
    }
}

/// The summed squares of each of the `columns` of `samples`.
pub(super) fn squares(samples: &[Sample], columns: usize) -> Vec<f32> {
    const STRIP: usize = 256;
    let mut sums = vec![0.0; columns];
    sums.par_chunks_mut(STRIP).enumerate().for_each(|(strip, sums)| {
        for Sample { input, factor, .. } in samples {
            sums.iter_mut().zip(&input[strip * STRIP..]).for_each(|(sum, value)| *sum += (factor * value).powi(2));
        }
    });
    sums
}

/// The samples whose errors stand for all, each with its factor: all of the largest, and an even choice of the rest.
/// An error is large beside the `moments` of its columns.
fn telling_errors(moments: &Panels, unmoved: &[Sample], samples: &[Sample]) -> Vec<(usize, f32)> {
    const LARGEST: usize = 32;
    const STRIDE: usize = 16;
    let diagonal: Vec<_> = (0..moments.depth).map(|column| moments.get(column, column)).collect();
    let mut sorted = diagonal.clone();
    sorted.sort_by(f32::total_cmp);
    let floor = sorted[sorted.len() / 2].max(f32::MIN_POSITIVE);
    let weights: Vec<_> = diagonal.iter().map(|moment| floor / (moment + floor)).collect();

    let size = |(sample, unmoved): (&Sample, &Sample)| {
        let errors = sample.input.iter().zip(unmoved.input).map(|(value, original)| value - original);
        errors.zip(&weights).map(|(error, weight)| weight * error * error).sum::<f32>()
    };
    let sizes: Vec<_> = samples.par_iter().zip(unmoved).with_min_len(64).map(size).collect();
    let mut order: Vec<_> = (0..samples.len()).collect();
    order.sort_by(|&first, &second| sizes[second].total_cmp(&sizes[first]));
    let (largest, rest) = order.split_at(samples.len() / LARGEST);
    let rest = rest.iter().step_by(STRIDE).map(|&index| (index, (STRIDE as f32).sqrt()));
    largest.iter().map(|&index| (index, 1.0)).chain(rest).collect()
}

impl Accumulator<'_> {
    fn product(&self, height: usize, width: usize, upper: bool) -> Result<Product> {
        if let Some((gpu, traits, room)) = self.gpu {
            // Two products are open at once.
            match GpuProduct::new(gpu, traits, room / 2, [height, width, DEPTH], upper)? {
                Some(product) => return Ok(Product::Gpu(Box::new(product))),
                None => self.device.note("the largest statistics do not fit the GPU, and are summed on the CPU"),
            }
        }
        Ok(Product::Host(self.device.isa, Panels::zeros(width, height), upper))
    }

    /// What rounds a matrix of `columns` that has these `samples`, which were taken with `original`.
    pub fn rounder(&self, samples: &[Sample], columns: usize, original: Original) -> Result<Rounder> {
        if samples.len() < LEAST_SAMPLES {
            // A few inputs say little, so every column keeps some weight.
            let squares = squares(samples, columns);
            let mean = (squares.iter().sum::<f32>() / columns as f32).max(f32::MIN_POSITIVE);
            return Ok(Rounder::weighted(
                squares.into_iter().map(|square| square + mean).collect(),
                &self.device.cancel,
            ));
        }
        let mut moments = self.product(columns, columns, true)?;
        let drift = self.sum(samples, columns, original, Some(&mut moments))?;
        Ok(self.factored(moments.finish()?, drift, samples.len()))
    }

    pub fn factored(&self, moments: Panels, drift: Drift, samples: usize) -> Rounder {
        Rounder::new(self.device.isa, moments, drift, samples, &self.device.cancel)
    }

    /// The second moments of `samples`, of which there are some.
    pub fn moments(&self, samples: &[Sample], columns: usize) -> Result<Panels> {
        let mut moments = self.product(columns, columns, true)?;
        self.sum(samples, columns, Original::Nothing, Some(&mut moments))?;
        moments.finish()
    }

    /// Nearly what [`rounder`](Self::rounder) gives, from the `shared` moments of the original's inputs `unmoved`.
    ///
    /// The moments of the inputs' errors are added to them. Without those, undoing the drift would overshoot where the
    /// original has hardly any input, and by more in each layer.
    pub fn follow(
        &self,
        shared: &Panels,
        unmoved: &[Sample],
        samples: &[Sample],
        original: Original,
    ) -> Result<Rounder> {
        let columns = shared.depth;
        let mut moments = self.product(columns, columns, true)?;
        let mut errors = Panels::default();
        for chosen in telling_errors(shared, unmoved, samples).chunks(DEPTH) {
            self.device.check_cancelled()?;
            errors.fill(columns, chosen.len(), |row| {
                let (index, factor) = chosen[row];
                (factor, samples[index].input, Some(unmoved[index].input))
            });
            moments.add(&errors, &errors)?;
        }
        let mut moments = moments.finish()?;
        let sums = bytemuck::cast_slice_mut::<_, f32>(&mut moments.lines);
        sums.iter_mut().zip(bytemuck::cast_slice::<_, f32>(&shared.lines)).for_each(|(sum, shared)| *sum += shared);
        Ok(self.factored(moments, self.sum(samples, columns, original, None)?, samples.len()))
    }

    /// The drift of `samples`. Their second moments are added to `moments` on the way.
    fn sum(
        &self,
        samples: &[Sample],
        columns: usize,
        original: Original,
        mut moments: Option<&mut Product>,
    ) -> Result<Drift> {
        let width = samples[0].original.len();
        let mut drift =
            (!matches!(original, Original::Nothing)).then(|| self.product(columns, width, false)).transpose()?;
        let (mut inputs, mut others) = <(Panels, Panels)>::default();
        let are_outputs = matches!(original, Original::Outputs(_) | Original::Shortfalls(_));
        for samples in samples.chunks(DEPTH) {
            self.device.check_cancelled()?;
            inputs.fill(columns, samples.len(), |row| (samples[row].factor, samples[row].input, None));
            if let Some(moments) = &mut moments {
                moments.add(&inputs, &inputs)?;
            }
            let Some(drift) = &mut drift else { continue };
            others.fill(width, samples.len(), |row| {
                (samples[row].factor, samples[row].original, (!are_outputs).then_some(samples[row].input))
            });
            if are_outputs { drift.add(&inputs, &others) } else { drift.add(&others, &inputs) }?;
        }
        Ok(match (drift.map(Product::finish).transpose()?, original) {
            (None, _) | (_, Original::Nothing) => Drift::None,
            (Some(sums), Original::Inputs(_)) => Drift::Inputs(sums),
            (Some(sums), Original::Outputs(_)) => Drift::Outputs(sums),
            (Some(sums), Original::Shortfalls(_)) => Drift::Shortfalls(sums),
        })
    }
}
