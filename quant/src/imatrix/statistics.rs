//! Figures that describe an importance matrix. The definitions are llama-imatrix's.

use ggufkit_gguf::internal::split_layer;

use super::{Entry, Imatrix};

/// A mean square up to this counts as a column that is never driven.
const INACTIVE: f64 = 1e-5;

/// A description of one entry's mean squares. Experts that saw no input are left out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EntryStatistics {
    /// The tensor.
    pub name: String,
    /// How many mean squares are described.
    pub values: usize,
    /// Their sum.
    pub total: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// Their mean.
    pub mean: f64,
    /// Their standard deviation.
    pub deviation: f64,
    /// The share of columns that are driven at all.
    pub active: f64,
    /// The entropy of the columns' shares of the total, in bits.
    pub entropy: f64,
    /// The share of columns more than one deviation above the mean.
    pub outliers: f64,
    /// The cosine between the sums and those of the same tensor one layer earlier.
    pub similarity: Option<f64>,
    /// The inputs that the matrix saw, or each of its experts.
    pub counts: Vec<u64>,
}

impl Imatrix {
    /// Describes each of the [`entries`](Self::entries).
    pub fn statistics(&self) -> Vec<EntryStatistics> {
        let earlier = |name| {
            let (layer, rest) = split_layer(name)?;
            self.get(&format!("blk.{}.{rest}", layer.checked_sub(1)?))
        };
        self.entries().into_iter().map(|(name, entry)| describe(name, entry, earlier(name))).collect()
    }
}

fn describe(name: &str, entry: &Entry, earlier: Option<&Entry>) -> EntryStatistics {
    let seen = entry.sums().chunks(entry.columns()).zip(entry.counts()).filter(|&(_, &count)| count > 0);
    let means: Vec<f64> =
        seen.flat_map(|(sums, &count)| sums.iter().map(move |&sum| f64::from(sum) / count as f64)).collect();
    let average = |of: &dyn Fn(f64) -> f64| means.iter().map(|&x| of(x)).sum::<f64>() / means.len().max(1) as f64;
    let total = means.iter().sum::<f64>();
    let mean = average(&|x| x);
    let deviation = average(&|x| (x - mean).powi(2)).sqrt();
    EntryStatistics {
        name: name.into(),
        values: means.len(),
        total,
        min: means.iter().copied().reduce(f64::min).unwrap_or(0.0),
        max: means.iter().copied().fold(0.0, f64::max),
        mean,
        deviation,
        active: average(&|x| f64::from(x > INACTIVE)),
        entropy: means.iter().filter(|&&x| x > 0.0).map(|x| x / total * (total / x).log2()).sum(),
        outliers: average(&|x| f64::from(x > mean + deviation)),
        similarity: earlier.and_then(|earlier| cosine(entry.sums(), earlier.sums())),
        counts: entry.counts().into(),
    }
}

fn cosine(a: &[f32], b: &[f32]) -> Option<f64> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let lengths = (dot(a, a) * dot(b, b)).sqrt();
    (a.len() == b.len() && lengths > 0.0).then(|| dot(a, b) / lengths)
}
