//! How good a file is, in words.

use super::report::VerifiedModel;
use crate::job::selection::set_name;

/// From the best to the worst. A distance beyond every bound, or one that is no number, gets the last.
const WORDS: [&str; 7] = ["near lossless", "excellent", "very good", "good", "fair", "poor", "very poor"];
/// How many of them say that a file is fit for use.
const GOOD: usize = 4;

/// The distances below which a file earns each of the [`WORDS`]. They are a convention: those of the KL divergence part
/// the usual presets of a model with a few billion weights, from Q8_0 to Q2_K.
const KL_DIVERGENCE: [f64; 6] = [0.002, 0.01, 0.03, 0.1, 0.3, 1.0];
const COSINE_DISTANCE: [f64; 6] = [0.0005, 0.002, 0.005, 0.02, 0.05, 0.2];
const SCORE_DIFFERENCE: [f64; 6] = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0];

/// `distance` and `measure` are what [`VerifiedModel::distance`] gives.
pub(in crate::job) fn in_words(distance: f64, measure: &str) -> &'static str {
    let bounds = match measure {
        "cosine distance" => COSINE_DISTANCE,
        "score difference" => SCORE_DIFFERENCE,
        _ => KL_DIVERGENCE,
    };
    WORDS[bounds.iter().position(|&bound| distance < bound).unwrap_or(bounds.len())]
}

impl VerifiedModel {
    /// How good it is, by its [distance](Self::distance) from the reference.
    ///
    /// | Words | KL divergence below | Cosine distance below | Score difference below |
    /// |---|--:|--:|--:|
    /// | near lossless | 0.002 | 0.0005 | 0.01 |
    /// | excellent | 0.01 | 0.002 | 0.03 |
    /// | very good | 0.03 | 0.005 | 0.1 |
    /// | good | 0.1 | 0.02 | 0.3 |
    /// | fair | 0.3 | 0.05 | 1 |
    /// | poor | 1 | 0.2 | 3 |
    /// | very poor | | | |
    pub fn quality(&self) -> &'static str {
        let (distance, measure) = self.distance();
        in_words(distance.value, measure)
    }

    /// Whether its quality is "good" or better.
    pub fn is_good(&self) -> bool {
        WORDS[..GOOD].contains(&self.quality())
    }

    /// Whether one of `others` is both smaller and closer to the reference.
    pub fn is_beaten(&self, others: &[Self]) -> bool {
        others.iter().any(|it| it.size_bytes < self.size_bytes && it.distance().0.value < self.distance().0.value)
    }

    /// Its path, but for a set without the number of a shard.
    pub fn name(&self) -> String {
        set_name(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::in_words;

    #[test]
    fn each_measure_has_its_own_scale_and_nan_is_the_worst() {
        let words = [0.0, 0.007, 0.018, 0.06, 0.1, 0.67, 5.0, f64::NAN].map(|kld| in_words(kld, "KL divergence"));
        let expected = ["near lossless", "excellent", "very good", "good", "fair", "poor", "very poor", "very poor"];
        assert_eq!(words, expected);
        assert_eq!(in_words(0.06, "cosine distance"), "poor");
        assert_eq!(in_words(0.06, "score difference"), "very good");
    }
}
