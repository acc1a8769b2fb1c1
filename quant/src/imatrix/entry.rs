//! What an importance matrix knows of one tensor.

/// Why numbers cannot be an [`Entry`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("the importance of {name} {problem}")]
pub struct EntryError {
    name: String,
    problem: String,
}

impl EntryError {
    pub(super) fn new(name: &str, problem: impl Into<String>) -> Self {
        Self { name: name.into(), problem: problem.into() }
    }
}

/// The summed squares of the inputs to each column, and the number of inputs summed.
///
/// A tensor of experts has a set of columns and a count for each expert. Every sum is finite and
/// not negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    sums: Vec<f32>,
    counts: Vec<u64>,
}

impl Entry {
    /// An entry with one set of `sums` for each of `counts`. Errors speak of the tensor `name`.
    pub fn new(name: &str, sums: Vec<f32>, counts: Vec<u64>) -> Result<Self, EntryError> {
        if sums.is_empty() || !sums.len().is_multiple_of(counts.len()) {
            return Err(EntryError::new(name, format!("has {} values for {} counts", sums.len(), counts.len())));
        }
        if let Some(index) = sums.iter().position(|sum| !(0.0..f32::INFINITY).contains(sum)) {
            let problem = format!("holds {} at index {index}, which is no sum of squares", sums[index]);
            return Err(EntryError::new(name, problem));
        }
        Ok(Self { sums, counts })
    }

    /// The sums, set after set.
    pub fn sums(&self) -> &[f32] {
        &self.sums
    }

    /// The inputs that each set has seen.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// Sums in a set.
    pub fn columns(&self) -> usize {
        self.sums.len() / self.counts.len()
    }

    /// The mean square of every column. A set that saw no input is neutral: all ones.
    pub fn means(&self) -> Vec<f32> {
        let mut means = vec![0.0; self.sums.len()];
        for (set, out) in means.chunks_mut(self.columns()).enumerate() {
            self.fill_means(set * out.len(), out);
        }
        means
    }

    /// Fills `out` with the [`means`](Self::means) from `start` on, which lie within one set.
    pub(crate) fn fill_means(&self, start: usize, out: &mut [f32]) {
        match self.counts[start / self.columns()] {
            0 => out.fill(1.0),
            count => {
                let share = 1.0 / count as f32;
                out.iter_mut().zip(&self.sums[start..]).for_each(|(mean, sum)| *mean = sum * share);
            }
        }
    }

    /// How many of the tensor's `matrices` saw no input. A legacy file has one count for all, and
    /// marks those with neutral means.
    pub(crate) fn unseen(&self, matrices: usize) -> usize {
        let len = self.sums.len() / matrices;
        let is_unseen = |&(matrix, sums): &(usize, &[f32])| {
            let count = self.counts[matrix * len / self.columns()];
            count == 0 || (self.counts.len() < matrices && sums.iter().all(|&sum| sum == count as f32))
        };
        self.sums.chunks(len).enumerate().filter(is_unseen).count()
    }

    /// Both entries together. A single count stands for every expert.
    pub(super) fn plus(&self, name: &str, other: &Self) -> Result<Self, EntryError> {
        let sets = self.counts.len().max(other.counts.len());
        if self.sums.len() != other.sums.len() || [self, other].iter().any(|e| ![1, sets].contains(&e.counts.len())) {
            let [ours, theirs] = [self, other].map(|entry| format!("{} × {}", entry.columns(), entry.counts.len()));
            let problem = format!("has {theirs} values here and {ours} before; these are of different models");
            return Err(EntryError::new(name, problem));
        }
        let count = |entry: &Self, set: usize| entry.counts[set % entry.counts.len()];
        let counts = (0..sets).map(|set| count(self, set).saturating_add(count(other, set))).collect();
        Self::new(name, self.sums.iter().zip(&other.sums).map(|(ours, theirs)| ours + theirs).collect(), counts)
    }
}
