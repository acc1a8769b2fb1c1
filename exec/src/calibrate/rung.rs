//! One output of a calibration in progress, and what is stored of it.

use std::collections::BTreeSet;

use super::overlay::Calibrated;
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
    /// Whether the model runs as it is rounded.
    pub runs: bool,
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
        self.draft.set(tensor, piece.clone());
        self.result.set(tensor, piece.clone());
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
        let mut piece = self.store.begin(&self.key, STATES)?;
        piece.write(&(stage as u64).to_le_bytes())?;
        for hidden in [original].into_iter().chain(self.stream()).flat_map(Stream::residuals) {
            piece.write(bytemuck::cast_slice(&hidden.on_host()?))?;
        }
        piece.finish()?;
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
        let shelf = original.shelf.clone();
        for batch in [original].into_iter().chain(own).flat_map(|stream| &mut stream.batches) {
            let len = batch.residual.len();
            batch.residual = shelf.keep(len, |out| Ok(states.read(offset as u64, bytemuck::cast_slice_mut(out))?))?;
            offset += len * size_of::<f32>();
        }
        Ok(())
    }
}
