//! One output of a calibration in progress, and what is stored of it.

use std::collections::BTreeSet;

use super::overlay::{Bytes, Calibrated};
use super::store::{Key, Saved, Store};
use super::stream::Stream;
use super::tap::Tap;
use crate::error::Result;

/// The name of the piece with the hidden states, which spares a resumed run the finished layers.
const STATES: &str = "states";

pub(super) struct Rung<'p> {
    pub draft: &'p Calibrated<'p>,
    pub result: &'p Calibrated<'p>,
    pub wanted: &'p BTreeSet<usize>,
    pub store: &'p Store,
    pub key: Key,
    /// The index of its runner among the altered ones, and the text in the model as rounded so far.
    pub running: Option<(usize, Stream)>,
}

fn piece_name(tensor: usize) -> String {
    format!("tensor-{tensor}")
}

impl Rung<'_> {
    pub fn stream(&self) -> Option<&Stream> {
        self.running.as_ref().map(|(_, stream)| stream)
    }

    /// The tensors of `tap` that this rung rounds.
    pub fn tensors(&self, tap: &Tap) -> Vec<usize> {
        tap.op.tensors.iter().copied().filter(|tensor| self.wanted.contains(tensor)).collect()
    }

    /// Stores a tensor that is finished.
    pub fn finish(&self, tensor: usize, experts: &[Vec<u8>]) -> Result<()> {
        self.keep(tensor, &self.store.save(&self.key, &piece_name(tensor), experts.iter().map(Vec::as_slice))?);
        Ok(())
    }

    fn keep(&self, tensor: usize, piece: &Saved) {
        self.draft.set(tensor, Some(Bytes::Stored(piece.clone())));
        self.result.set(tensor, Some(Bytes::Stored(piece.clone())));
    }

    /// The tensors that an earlier run finished, for as many of the first taps as have them all.
    pub fn find_stored(&self, taps: &[Vec<Tap>]) -> Vec<Vec<(usize, Saved)>> {
        let find = |tensor: usize| Some((tensor, self.store.find(&self.key, &piece_name(tensor))?));
        taps.iter().flatten().map_while(|tap| self.tensors(tap).into_iter().map(find).collect()).collect()
    }

    pub fn take(&self, stored: &[Vec<(usize, Saved)>]) {
        stored.iter().flatten().for_each(|(tensor, piece)| self.keep(*tensor, piece));
    }

    /// Stores `original` and its own stream, which are about to enter `stage`.
    pub fn save_states(&self, stage: usize, original: &Stream) -> Result<()> {
        let stage = (stage as u64).to_le_bytes();
        let hidden = [original].into_iter().chain(self.stream()).flat_map(Stream::residuals);
        self.store.save(&self.key, STATES, [&stage[..]].into_iter().chain(hidden.map(bytemuck::cast_slice)))?;
        Ok(())
    }

    /// The stored streams, and the stage that they are about to enter.
    pub fn find_states(&self) -> Result<Option<(usize, Saved)>> {
        let Some(piece) = self.store.find(&self.key, STATES) else { return Ok(None) };
        let mut stage = [0; 8];
        piece.read(0, &mut stage)?;
        Ok(Some((u64::from_le_bytes(stage) as usize, piece)))
    }

    /// Sets `original` and its own stream to those in `states`.
    pub fn restore_states(&mut self, states: &Saved, original: &mut Stream) -> Result<()> {
        let mut offset = size_of::<u64>();
        let own = self.running.as_mut().map(|(_, stream)| stream);
        for batch in [original].into_iter().chain(own).flat_map(|stream| &mut stream.batches) {
            states.read(offset as u64, bytemuck::cast_slice_mut(&mut batch.residual))?;
            offset += size_of_val(&batch.residual[..]);
        }
        Ok(())
    }
}
