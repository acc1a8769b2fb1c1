//! Means, standard errors and percentiles of per-token results.

use crate::backend::Observation;

/// A measured value and its standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The value.
    pub value: f64,
    /// One standard error, taking the samples as independent.
    pub error: f64,
}

impl Estimate {
    pub(crate) fn of_mean(samples: impl Iterator<Item = f64>) -> Self {
        let mut mean = Mean::default();
        samples.for_each(|sample| mean.add(sample));
        mean.estimate()
    }

    fn exp(self) -> Self {
        Self { value: self.value.exp(), error: self.value.exp() * self.error }
    }
}

/// A running mean and variance (Welford's method).
#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Mean {
    fn add(&mut self, sample: f64) {
        let distance = sample - self.mean;
        self.count += 1.0;
        self.mean += distance / self.count;
        self.squares += distance * (sample - self.mean);
    }

    fn estimate(&self) -> Estimate {
        Estimate { value: self.mean, error: (self.squares / (self.count * (self.count - 1.0)).max(1.0)).sqrt() }
    }
}

/// One model's result on a text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Perplexity {
    losses: Mean,
}

impl Perplexity {
    pub(super) fn add(&mut self, loss: f64) {
        self.losses.add(loss);
    }

    /// The perplexity.
    pub fn estimate(&self) -> Estimate {
        self.losses.estimate().exp()
    }

    /// How many tokens were scored.
    pub fn tokens(&self) -> usize {
        self.losses.count as usize
    }
}

impl Observation {
    /// How much more likely the model finds the true token than the reference does.
    fn probability_change(&self) -> f64 {
        (-self.loss).exp() - (-self.reference_loss).exp()
    }
}

/// One model's results beside a reference.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    pub(super) observations: Vec<Observation>,
}

impl Comparison {
    fn mean(&self, of: impl Fn(&Observation) -> f64) -> Estimate {
        let mut mean = Mean::default();
        self.observations.iter().for_each(|observation| mean.add(of(observation)));
        mean.estimate()
    }

    /// The results of those tokens for which `keeps`, which has an item for each, is true.
    pub(crate) fn only(&self, keeps: impl Iterator<Item = bool>) -> Self {
        let kept = self.observations.iter().zip(keeps).filter(|(_, keeps)| *keeps);
        Self { observations: kept.map(|(observation, _)| *observation).collect() }
    }

    /// How many tokens were scored.
    pub fn tokens(&self) -> usize {
        self.observations.len()
    }

    /// The model's perplexity.
    pub fn perplexity(&self) -> Estimate {
        self.mean(|observation| observation.loss).exp()
    }

    /// The reference's perplexity.
    pub fn reference_perplexity(&self) -> Estimate {
        self.mean(|observation| observation.reference_loss).exp()
    }

    /// The model's perplexity over the reference's. Its error is small, since tokens are paired.
    pub fn perplexity_ratio(&self) -> Estimate {
        self.log_perplexity_ratio().exp()
    }

    /// The logarithm of that ratio.
    pub fn log_perplexity_ratio(&self) -> Estimate {
        self.mean(|observation| observation.loss - observation.reference_loss)
    }

    /// The model's perplexity less the reference's, with the error of paired tokens.
    pub fn perplexity_difference(&self) -> Estimate {
        let ours = self.perplexity().value;
        let theirs = self.reference_perplexity().value;
        let linearised = self.mean(|observation| ours * observation.loss - theirs * observation.reference_loss);
        Estimate { value: ours - theirs, error: linearised.error }
    }

    /// The correlation of the two models' losses over tokens; 0 if either never varies.
    pub fn loss_correlation(&self) -> f64 {
        let ours = self.mean(|at| at.loss).error;
        let theirs = self.mean(|at| at.reference_loss).error;
        let twice_covariance = ours.powi(2) + theirs.powi(2) - self.log_perplexity_ratio().error.powi(2);
        if ours * theirs > 0.0 { twice_covariance / (2.0 * ours * theirs) } else { 0.0 }
    }

    /// The mean of Δp: the true token's probability less its probability in the reference.
    pub fn probability_change(&self) -> Estimate {
        self.mean(Observation::probability_change)
    }

    /// The root mean square of Δp.
    pub fn rms_probability_change(&self) -> Estimate {
        let square = self.mean(|observation| observation.probability_change().powi(2));
        let value = square.value.sqrt();
        Estimate { value, error: if value > 0.0 { square.error / (2.0 * value) } else { 0.0 } }
    }

    /// Δp at each of `fractions` (0 to 1) of the sorted tokens, interpolated.
    pub fn probability_change_percentiles<const N: usize>(&self, fractions: [f64; N]) -> [f64; N] {
        percentiles(self.observations.iter().map(Observation::probability_change).collect(), fractions)
    }

    /// The mean KL divergence from the reference, in nats.
    pub fn divergence(&self) -> Estimate {
        self.mean(|observation| observation.divergence)
    }

    /// The KL divergence at each of `fractions` (0 to 1) of the sorted tokens, interpolated.
    pub fn divergence_percentiles<const N: usize>(&self, fractions: [f64; N]) -> [f64; N] {
        percentiles(self.observations.iter().map(|observation| observation.divergence).collect(), fractions)
    }

    /// The share of positions, 0 to 1, at which both models favour the same token.
    pub fn same_top(&self) -> Estimate {
        self.mean(|observation| f64::from(u8::from(observation.same_top)))
    }
}

fn percentiles<const N: usize>(mut samples: Vec<f64>, fractions: [f64; N]) -> [f64; N] {
    samples.sort_by(f64::total_cmp);
    fractions.map(|fraction| {
        let place = fraction.clamp(0.0, 1.0) * samples.len().saturating_sub(1) as f64;
        let at = |index: f64| samples.get(index as usize).copied().unwrap_or(0.0);
        at(place.floor()) + place.fract() * (at(place.ceil()) - at(place.floor()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_hand_calculation() {
        let mut mean = Mean::default();
        [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0].into_iter().for_each(|sample| mean.add(sample));
        let Estimate { value, error } = mean.estimate();
        assert!((value - 5.0).abs() < 1e-12 && (error - (4.0f64 / 7.0).sqrt()).abs() < 1e-12);
        assert_eq!(percentiles(vec![30.0, 10.0, 20.0], [0.0, 0.25, 0.5, 1.0]), [10.0, 15.0, 20.0, 30.0]);
    }
}
