//! The memory that a pass over a model needs, known from the header alone.

use ggufkit_gguf::TensorInfo;

use super::moments::DEPTH;
use super::tap::Tap;
use crate::device::{Budget, Device};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::program::{Header, Program, Taps};
use crate::schedule::{Request, Room, search};

/// Rows that a thread holds while it rounds, counted in every form that they take.
const ROWS_IN_HAND: usize = 1024;

/// A pass of a text through a model and altered copies of it.
pub(super) struct Demand<'d> {
    /// The tensors of each copy.
    pub altered: &'d [&'d [TensorInfo]],
    /// Whether the pass stops at the tensor with this index.
    pub wanted: &'d dyn Fn(usize) -> bool,
    pub sequences: usize,
    /// The tokens in a sequence.
    pub context: usize,
    /// Further bytes that the pass holds, given the taps of each stage.
    pub further: &'d dyn Fn(&[Vec<Tap>]) -> usize,
}

/// What each of the models runs.
pub(super) fn request(device: &Device, context: usize) -> Request {
    let taps = Taps { layers: true, head: true, pauses: true };
    Request { context, batch: device.batch, chunks: Some(1), taps, spare_per_logit: 0 }
}

impl Demand<'_> {
    /// The model's device, limited to what this pass leaves of `room` bytes for running the models.
    /// It fails if that is too little.
    pub fn reserve(&self, model: &Model, room: u64) -> Result<Device> {
        let device = model.device();
        let mut headers = vec![model.header()];
        headers.extend(self.altered.iter().map(|&tensors| Header { tensors, ..model.header() }));
        let schedule =
            |host| search(&headers, &request(device, self.context), device, &Room { host, ..Room::of(device) });

        let (unlimited, _) = schedule(u64::MAX)?;
        let reserved = self.bytes(model, &unlimited[0].program);
        let left = room.saturating_sub(reserved);
        match schedule(left) {
            Ok(_) => Ok(device.with_budget(Budget { host: Some(left), whole_process: false, ..device.budget.clone() })),
            Err(Error::Budget { path, needed, .. }) => {
                // Both figures count what the process holds already, so that they compare with the limit that was set.
                let available = device.budget.host.unwrap_or(room);
                let held = if room > 0 { available.saturating_sub(room) } else { available.max(Room::held(device)) };
                let needed = needed.total() + reserved + held;
                Err(Error::CalibrationMemory { path, needed, available })
            }
            Err(error) => Err(error),
        }
    }

    /// The most that the pass holds at any tap, beside the models' own weights and buffers.
    fn bytes(&self, model: &Model, program: &Program) -> u64 {
        let tensors = model.source().tensors();
        let at_tap = |tap: &Tap| {
            let columns = tap.op.columns;
            let in_original = tap.adds.map_or(tap.held, |rows| program.residual.width + rows);
            let activations = self.sequences * self.context * (self.altered.len() * tap.held + in_original);
            let statistics = (2 * columns + tap.adds.unwrap_or(columns) + 2 * DEPTH) * columns;
            let in_hand = model.device().threads() * ROWS_IN_HAND * columns;
            let weights: u64 = tap.op.tensors.iter().map(|&tensor| tensors[tensor].byte_len()).sum();
            (size_of::<f32>() * (activations + statistics + in_hand)) as u64 + 2 * weights
        };
        let taps = Tap::by_stage(program, self.wanted);
        taps.iter().flatten().map(at_tap).max().unwrap_or(0) + (self.further)(&taps) as u64
    }
}
