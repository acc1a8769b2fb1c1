//! How a token starts the residual stream.

use super::tensors::Matrix;

/// The tables whose rows make up a token's first vector. Whatever they leave of it is zero.
pub(crate) struct Start {
    pub embedding: Matrix,
    /// The epsilon with which an embedding is divided by its root mean square, if it is.
    pub norm_epsilon: Option<f32>,
    /// Then multiplies it.
    pub scale: f32,
    /// A row for each position, which is then added.
    pub positions: Option<Matrix>,
    /// A table whose first row is added too.
    pub token_types: Option<Matrix>,
    /// How many copies of the result lead the vector.
    pub streams: usize,
    pub lookups: Vec<Lookup>,
}

/// A table with a row for each token, which later layers find in the residual stream.
pub(crate) struct Lookup {
    pub table: Matrix,
    /// Where the row goes.
    pub start: usize,
    pub kind: LookupKind,
}

#[derive(Clone, Copy)]
pub(crate) enum LookupKind {
    /// Floats, which this multiplies.
    Scaled(f32),
    /// The numbers of distinct experts, out of so many.
    Experts(usize),
}

impl Start {
    /// Just the rows of `embedding`.
    pub fn plain(embedding: Matrix) -> Self {
        Self {
            embedding,
            norm_epsilon: None,
            scale: 1.0,
            positions: None,
            token_types: None,
            streams: 1,
            lookups: Vec::new(),
        }
    }

    /// The tensors of floats that it reads.
    pub fn tensors(&self) -> impl Iterator<Item = usize> {
        let scaled = self.lookups.iter().filter(|lookup| matches!(lookup.kind, LookupKind::Scaled(_)));
        let tables = [&self.embedding]
            .into_iter()
            .chain(&self.positions)
            .chain(&self.token_types)
            .chain(scaled.map(|lookup| &lookup.table));
        tables.map(|table| table.tensor)
    }
}
