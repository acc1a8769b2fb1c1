//! A model beside altered copies of itself, each able to stop within a layer.

use std::path::Path;

use ggufkit_gguf::{Error as SourceError, TensorSource, TensorType};
use ggufkit_quant::internal::explain;
use ggufkit_quant::{Effort, EncodeError, Matrix};
use rayon::prelude::*;

use super::memory::Reservation;
use super::moments::Accumulator;
use super::overlay::Calibrated;
use crate::backend::shelf::{GpuRoom, Shelf};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::runner::Runner;
use crate::schedule::Room;

/// The bytes that one thread reads at a time. A checkpoint that is stored transposed decodes as many at once.
const WINDOW: usize = 8 << 20;

pub(super) struct Lineup<'a> {
    pub source: &'a dyn TensorSource,
    pub original: Runner<'a>,
    pub altered: Vec<Runner<'a>>,
    pub accumulator: Accumulator<'a>,
}

/// A shelf with what `runners` leave of `room` on the first GPU that they use.
fn shelf(runners: &[Runner], reservation: &Reservation, room: &Room, folder: &Path) -> Result<Shelf> {
    let Reservation { device, shelf, sums, .. } = reservation;
    let on_gpu = |index: usize| runners.iter().map(|runner| runner.schedule().plan.gpus[index].total()).sum::<u64>();
    let Some(index) = (0..device.gpus.len()).find(|&index| on_gpu(index) > 0) else {
        return Ok(Shelf::new(device.isa, *shelf, folder));
    };
    // Past its own memory a GPU takes the host's, and a GPU that does not tell what it has may have little.
    let is_known = room.gpus[index] < u64::MAX;
    let own = if is_known { room.own[index].saturating_sub(on_gpu(index)) } else { 0 };
    let bytes = room.gpus[index].saturating_sub(on_gpu(index)).min(own.saturating_add(sums + shelf / 2));
    let room = GpuRoom {
        gpu: &device.gpus[index],
        traits: room.traits[index],
        bytes,
        for_work: *sums,
        depth: Shelf::DEPTH_ON_GPU,
    };
    Shelf::new(device.isa, shelf / 2, folder).with_gpu(room)
}

impl<'a> Lineup<'a> {
    /// Loads all models. Activations for which there is no memory go to a file in `folder`.
    pub fn open(
        source: &'a dyn TensorSource,
        altered: &[&'a Calibrated<'a>],
        reservation: &'a Reservation,
        folder: &Path,
    ) -> Result<Self> {
        let device = &reservation.device;
        let room = Room::of(device);
        let mut models = vec![Model::load(source, device)?];
        for &copy in altered {
            models.push(Model::load(copy, device)?);
        }
        let mut runners = Runner::open(&Vec::from_iter(&models), &reservation.request)?;
        let shelf = shelf(&runners, reservation, &room, folder)?;
        runners.iter_mut().try_for_each(|runner| runner.join(&shelf))?;
        let original = runners.remove(0);
        let accumulator = Accumulator { device, shelf, effort: Effort::Normal };
        Ok(Self { source, original, altered: runners, accumulator })
    }

    /// The bytes of one of the `parts` of `tensor`: an expert, or a row. They are read, since a mapping would stay resident.
    pub fn read(&self, tensor: usize, part: usize, parts: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.source.tensors()[tensor].byte_len() as usize / parts];
        let start = part * bytes.len();
        let windows = bytes.par_chunks_mut(WINDOW).enumerate();
        windows.try_for_each(|(index, out)| self.source.read(tensor, (start + index * WINDOW) as u64, out))?;
        Ok(bytes)
    }

    /// `rows` of `tensor` as a matrix.
    pub fn matrix<'r>(&self, tensor: usize, rows: &'r [u8]) -> Matrix<'r> {
        let info = &self.source.tensors()[tensor];
        Matrix::new(info.ty(), info.row_len() as usize, rows).expect("these are whole rows of a model that runs")
    }

    /// Words a failure to round to `ty` the values of `tensor` from number `first` on.
    pub fn explain(&self, error: EncodeError, tensor: usize, ty: TensorType, first: usize) -> Error {
        SourceError::model(self.source.path(), explain(error, &self.source.tensors()[tensor], ty, first as u64)).into()
    }

    /// The same for a matrix that is made of these `rows` of `tensor`.
    pub fn explain_sampled(&self, error: EncodeError, tensor: usize, ty: TensorType, rows: &[usize]) -> Error {
        let columns = self.source.tensors()[tensor].row_len() as usize;
        match error {
            EncodeError::NotFinite(index) => {
                self.explain(EncodeError::NotFinite(index % columns), tensor, ty, rows[index / columns] * columns)
            }
            other => self.explain(other, tensor, ty, 0),
        }
    }
}
