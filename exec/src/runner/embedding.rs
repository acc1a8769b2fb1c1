//! From tokens to the start of the residual stream. Rows are read one by one, so no table is ever held.

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use rayon::prelude::*;

use super::Runner;
use crate::backend::cpu::is_finite;
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::program::start::{Lookup, LookupKind, Start};
use crate::program::tensors::{Matrix, codec};
use crate::program::{Batch, Buffer};

/// What one thread needs to embed tokens.
struct Embedder<'e> {
    source: &'e dyn TensorSource,
    start: &'e Start,
    isa: Isa,
    stored: Vec<u8>,
}

impl Embedder<'_> {
    fn read_stored(&mut self, table: &Matrix, row: usize) -> Result<()> {
        self.stored.resize(table.row_bytes(), 0);
        table.read(self.source, 0, row, &mut self.stored)
    }

    fn read_row(&mut self, table: &Matrix, row: usize, out: &mut [f32]) -> Result<()> {
        self.read_stored(table, row)?;
        codec(table.ty).decode(self.isa, &self.stored, out);
        Ok(())
    }

    fn embed(&mut self, token: u32, position: usize, out: &mut [f32]) -> Result<()> {
        let start = self.start;
        let (hidden, rest) = out.split_at_mut(start.embedding.columns);
        self.read_row(&start.embedding, token as usize, hidden)?;
        let mean_square = || hidden.iter().map(|value| value * value).sum::<f32>() / hidden.len() as f32;
        let divisor = start.norm_epsilon.map_or(1.0, |epsilon| (mean_square() + epsilon).sqrt());
        hidden.iter_mut().for_each(|value| *value *= start.scale / divisor);
        for (table, row) in [start.positions.zip(Some(position)), start.token_types.zip(Some(0))].into_iter().flatten()
        {
            let mut learned = vec![0.0; hidden.len()];
            self.read_row(&table, row, &mut learned)?;
            hidden.iter_mut().zip(learned).for_each(|(value, learned)| *value += learned);
        }
        rest.fill(0.0);
        rest.chunks_exact_mut(hidden.len()).take(start.streams - 1).for_each(|stream| stream.copy_from_slice(hidden));
        start.lookups.iter().try_for_each(|lookup| self.look_up(lookup, token as usize, out))
    }

    fn look_up(&mut self, Lookup { table, start, kind }: &Lookup, token: usize, out: &mut [f32]) -> Result<()> {
        let out = &mut out[*start..][..table.columns];
        match *kind {
            LookupKind::Scaled(scale) => {
                self.read_row(table, token, out)?;
                out.iter_mut().for_each(|value| *value *= scale);
            }
            LookupKind::Experts(count) => {
                self.read_stored(table, token)?;
                for (index, &bytes) in self.stored.as_chunks().0.iter().enumerate() {
                    let expert = u32::from_le_bytes(bytes);
                    if expert as usize >= count || out[..index].contains(&(expert as f32)) {
                        let name = self.source.tensors()[table.tensor].name();
                        let problem =
                            format!("tensor {name} does not give token {token} distinct experts out of {count}");
                        return Err(ggufkit_gguf::Error::model(self.source.path(), problem).into());
                    }
                    out[index] = expert as f32;
                }
            }
        }
        Ok(())
    }
}

impl Runner<'_> {
    pub fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.program().vocabulary();
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(&token) => Err(Error::Token { path: self.source.path().into(), token, vocabulary }),
            None => Ok(()),
        }
    }

    /// Starts the residual stream of the batch's lane.
    pub fn embed(&mut self, tokens: &[u32], batch: Batch) -> Result<()> {
        self.check_cancelled()?;
        self.check_tokens(tokens)?;
        let buffer = Buffer::Residual(batch.lane);
        let staging = self.on_host(buffer);
        let program = &self.schedule.program;
        let residual = &mut self.host.buffer_mut(staging)[..program.residual.len(tokens.len())];

        let embedder = || Embedder { source: self.source, start: &program.start, isa: self.isa, stored: Vec::new() };
        let rows = residual.par_chunks_mut(program.residual.width).zip(tokens).enumerate().with_min_len(16);
        rows.try_for_each_init(embedder, |embedder, (index, (out, &token))| {
            embedder.embed(token, batch.position + if program.draw.is_some() { 0 } else { index }, out)
        })?;
        if !is_finite(self.isa, residual) {
            return Err(self.explain_embedding());
        }
        self.contents[buffer].replace(residual.len(), Location::Host);
        self.bring(buffer, program.stages[0].steps[0].location)
    }
}
