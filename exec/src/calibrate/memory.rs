//! The memory that a pass over a model needs, known from the header alone.

use ggufkit_gguf::TensorInfo;

use super::tap::{Sample, Tap};
use crate::backend::shelf::Shelf;
use crate::device::{Budget, Device};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::program::op::Routing;
use crate::program::{Header, Program, Purpose, Taps};
use crate::schedule::{Request, Room, search};

/// Rows that a thread holds while it rounds, counted in every form that they take.
const ROWS_IN_HAND: usize = 1024;
/// The most activations that stay in the host's memory. The rest go to a file, which the system caches as it can.
const MOST_SHELF_BYTES: u64 = 2 << 30;

/// A pass of a text through a model and altered copies of it.
pub(super) struct Demand<'d> {
    /// The tensors of each copy.
    pub altered: &'d [&'d [TensorInfo]],
    /// That of the last model. Only a forward pass stops at matrices.
    pub purpose: Purpose,
    /// Whether the pass stops at the tensor with this index.
    pub wanted: &'d dyn Fn(usize) -> bool,
    pub sequences: usize,
    /// The tokens in a sequence.
    pub context: usize,
    /// Further bytes that the pass holds at a tap.
    pub further: &'d dyn Fn(&Tap) -> usize,
}

/// What a pass may take.
pub(super) struct Reservation {
    /// The model's device, limited to what the pass leaves for running the models.
    pub device: Device,
    /// What each of the models runs.
    pub request: Request,
    /// Bytes of the host for activations.
    pub shelf: u64,
    /// Bytes for the largest statistics, while they are summed.
    pub sums: u64,
}

/// Fails with that of the passes' `errors` whose figure would suffice for all, if there is any.
pub(super) fn worst_refusal(errors: impl IntoIterator<Item = Error>) -> Result<()> {
    let shortage = |error: &Error| match error {
        Error::CalibrationMemory { needed, .. } => *needed,
        _ => u64::MAX,
    };
    errors.into_iter().max_by_key(shortage).map_or(Ok(()), Err)
}

fn bytes_of(floats: usize) -> u64 {
    (floats * size_of::<f32>()) as u64
}

impl Demand<'_> {
    fn request(&self, device: &Device) -> Request {
        let stops = self.purpose == Purpose::Forward;
        let taps = Taps { layers: stops, head: stops, pauses: true };
        Request { chunks: Some(1), taps, purpose: self.purpose, ..Request::session(self.context, device.batch) }
    }

    /// Shares out `room` bytes of the host, or fails if they are too few.
    pub fn reserve(&self, model: &Model, room: u64) -> Result<Reservation> {
        let device = model.device();
        let request = self.request(device);
        let mut headers = vec![model.header()];
        headers.extend(self.altered.iter().map(|&tensors| Header { tensors, ..model.header() }));
        let schedule = |host| search(&headers, &request, device, &Room { host, ..Room::of(device) });

        let (unlimited, _) = schedule(u64::MAX)?;
        let program = &unlimited[unlimited.len() - 1].program;
        let depth = if device.gpus.is_empty() { Shelf::DEPTH } else { Shelf::DEPTH_ON_GPU };
        let (reserved, sums) = match self.purpose {
            Purpose::Backward(_) => self.of_reversals(program, depth),
            Purpose::Forward | Purpose::Sampling => self.of_taps(model, program, depth),
        };
        let left = room.saturating_sub(reserved);
        match schedule(left) {
            Ok((schedules, _)) => {
                let spare = left.saturating_sub(schedules.iter().map(|schedule| schedule.plan.host.total()).sum());
                let shelf = MOST_SHELF_BYTES.min(spare / 2);
                let budget = Budget { host: Some(left - shelf), whole_process: false, ..device.budget.clone() };
                Ok(Reservation { device: device.with_budget(budget), request, shelf, sums })
            }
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

    /// The most that the pass holds at any tap beside the models and the shelf, and the part of that which is sums
    /// and their operands of `depth` rows.
    fn of_taps(&self, model: &Model, program: &Program, depth: usize) -> (u64, u64) {
        let tensors = model.source().tensors();
        let has_gpu = !model.device().gpus.is_empty();
        let sums = |tap: &Tap| {
            let (columns, outputs) = (tap.op.columns, tap.adds.unwrap_or(tap.op.columns));
            // A GPU also keeps the factor, the moments that a ladder shares, and what experts pool.
            let squares = if has_gpu { 3 + 2 * usize::from(tap.has_common_inputs()) } else { 1 };
            bytes_of((squares * columns + outputs) * columns + 4 * depth * columns.max(outputs))
        };
        let at_tap = |tap: &Tap| {
            let columns = tap.op.columns;
            let factored = columns * columns * if tap.has_common_inputs() { 3 } else { 1 };
            let in_hand = model.device().threads() * ROWS_IN_HAND * columns;
            // A batch is in memory on its way to the shelf's file and back.
            let in_transit = self.context * (tap.held + 4 * program.residual.width);
            let routes = self.sequences * self.context * Routing::results(tap.op.routing);
            let samples = (1 + self.altered.len()) * routes * size_of::<Sample>();
            let weights: u64 = tap.op.tensors.iter().map(|&tensor| tensors[tensor].byte_len()).sum();
            // A GPU gives back whole matrices, as f32.
            let elements = tap.op.tensors.iter().map(|&tensor| tensors[tensor].elements() as usize / tap.op.experts);
            let corrected = if has_gpu { elements.sum() } else { 0 };
            sums(tap)
                + bytes_of(factored + in_hand + in_transit + corrected)
                + 2 * weights
                + (samples + (self.further)(tap)) as u64
        };
        let taps = Tap::by_stage(program, self.wanted);
        let most = |of: &dyn Fn(&Tap) -> u64| taps.iter().flatten().map(of).max().unwrap_or(0);
        (most(&at_tap), most(&sums))
    }

    /// The same for a backward pass.
    fn of_reversals(&self, program: &Program, depth: usize) -> (u64, u64) {
        /// A sum, its total, and what the caller makes of that.
        const COPIES: usize = 6;
        let watched = || program.reversals.iter().flat_map(|reversal| &reversal.watched);
        let moments = watched().filter_map(|watched| watched.layout.as_ref());
        let moments = moments.map(|layout| layout.blocks * layout.side() * (layout.side() + 4 * depth)).max();
        let sums = program.reversals.iter().flat_map(|reversal| &reversal.sums).map(|summed| summed.sums.width).max();
        let widest = watched().map(|watched| watched.gradient.width).max().unwrap_or(0);
        let in_transit = self.context * (widest + 4 * program.residual.width);
        let logits = program.extent.logit_rows * program.vocabulary() * self.altered.len();
        let moments = moments.unwrap_or(0);
        (bytes_of(2 * moments + COPIES * sums.unwrap_or(0) + in_transit + logits), bytes_of(moments + self.context))
    }
}
