//! From tokens to the start of the residual stream. Rows are read one by one, so no table is ever held.

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use rayon::prelude::*;

use super::Runner;
use crate::backend::cpu::is_finite;
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::program::tensors::{Matrix, codec};
use crate::program::{Batch, Buffer, Program};

/// What one thread needs to embed tokens.
struct Embedder<'e> {
    source: &'e dyn TensorSource,
    program: &'e Program,
    isa: Isa,
    stored: Vec<u8>,
}

impl Embedder<'_> {
    fn read_row(&mut self, table: &Matrix, row: usize, out: &mut [f32]) -> Result<()> {
        self.stored.resize(table.row_bytes(), 0);
        table.read(self.source, 0, row, &mut self.stored)?;
        codec(table.ty).decode(self.isa, &self.stored, out);
        Ok(())
    }

    fn embed(&mut self, token: u32, position: usize, out: &mut [f32]) -> Result<()> {
        let program = self.program;
        self.read_row(&program.embedding, token as usize, out)?;
        out.iter_mut().for_each(|value| *value *= program.embedding_scale);
        if let Some(table) = &program.positions {
            let mut learned = vec![0.0; out.len()];
            self.read_row(table, position, &mut learned)?;
            out.iter_mut().zip(learned).for_each(|(value, learned)| *value += learned);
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

        let embedder = || Embedder { source: self.source, program, isa: self.isa, stored: Vec::new() };
        let rows = residual.par_chunks_mut(program.residual.width).zip(tokens).enumerate().with_min_len(16);
        rows.try_for_each_init(embedder, |embedder, (index, (out, &token))| {
            embedder.embed(token, batch.position + index, out)
        })?;
        if !is_finite(self.isa, residual) {
            return Err(self.explain_embedding());
        }
        self.contents[buffer].replace(residual.len(), Location::Host);
        self.bring(buffer, program.stages[0].steps[0].location)
    }
}
