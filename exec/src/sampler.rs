//! Choosing the next token.

/// Draws tokens from the most likely few, at a temperature.
#[derive(Clone, Debug)]
pub struct Sampler {
    temperature: f32,
    top_k: usize,
    random: fastrand::Rng,
}

impl Sampler {
    /// A temperature of zero always takes the most likely token. A `top_k` of zero allows all.
    pub fn new(temperature: f32, top_k: usize, seed: u64) -> Self {
        let top_k = if temperature > 0.0 { top_k } else { 1 };
        Self { temperature, top_k, random: fastrand::Rng::with_seed(seed) }
    }

    /// The next token, or `None` if there are no logits.
    pub fn sample(&mut self, logits: &[f32]) -> Option<u32> {
        let by_rank = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let mut candidates: Vec<_> = (0..).zip(logits.iter().copied()).collect();
        if (1..candidates.len()).contains(&self.top_k) {
            candidates.select_nth_unstable_by(self.top_k, by_rank);
            candidates.truncate(self.top_k);
        }
        candidates.sort_unstable_by(by_rank);
        let &(best, highest) = candidates.first()?;
        let weight = |logit: f32| f64::from((logit - highest) / self.temperature.max(f32::MIN_POSITIVE)).exp();
        let mut draw = self.random.f64() * candidates.iter().map(|&(_, logit)| weight(logit)).sum::<f64>();
        let drawn = candidates.iter().find(|&&(_, logit)| {
            draw -= weight(logit);
            draw < 0.0
        });
        Some(drawn.map_or(best, |&(token, _)| token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_softmax_of_the_top_tokens() {
        let logits = [0.0, 2.0 * 3f32.ln(), -0.1];
        assert_eq!(Sampler::new(0.0, 40, 1).sample(&logits), Some(1));
        let mut sampler = Sampler::new(2.0, 2, 1);
        let mut counts = [0; 3];
        (0..4000).for_each(|_| counts[sampler.sample(&logits).unwrap() as usize] += 1);
        assert!((900..1100).contains(&counts[0]) && counts[2] == 0, "{counts:?}");
    }
}
