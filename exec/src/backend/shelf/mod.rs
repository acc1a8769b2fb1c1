//! Floats that are kept between runs: on a GPU while it has room, then in memory, and beyond that in a file.
//!
//! So a calibration's memory does not grow with its text, and what a GPU makes can stay there until it is used.

mod factor;
mod places;
mod product;
mod rows;

use std::borrow::Cow;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ggufkit_gguf::Error as SourceError;
use ggufkit_quant::Isa;
use rayon::prelude::*;

pub(crate) use self::factor::Correction;
use self::places::{Place, State, bytes, floats};
pub(crate) use self::product::Product;
pub(crate) use self::rows::{Operand, Row, Term};
use super::Backend;
use super::gpu::{Desk, Gpu, GpuFloats, Traits};
use crate::error::{Error, Result};

/// Floats that one thread blends at a time.
const TASK: usize = 1 << 15;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Shelf(Arc<Shared>);

struct Shared {
    isa: Isa,
    /// Where the file is made. It has no name, and goes with the shelf.
    folder: PathBuf,
    state: Mutex<State>,
}

/// What a shelf may take of a GPU.
pub(crate) struct GpuRoom<'g> {
    pub gpu: &'g Gpu,
    pub traits: Traits,
    pub bytes: u64,
    /// The part of that which is left free for statistics and their operands.
    pub for_work: u64,
    /// The most rows in an operand.
    pub depth: usize,
}

/// Floats on a shelf, which never change. Clones share them.
#[derive(Clone)]
pub(crate) struct Held(Arc<Slot>);

struct Slot {
    shelf: Shelf,
    len: usize,
    place: Place,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.shelf.state().give_back(self.len, std::mem::replace(&mut self.place, Place::File(0)));
    }
}

impl Shelf {
    /// The most rows in an operand on the host. So many stay in a cache.
    pub const DEPTH: usize = 512;
    /// The same for a GPU, where each operand takes a submission.
    pub const DEPTH_ON_GPU: usize = 2048;

    /// A shelf with `host_bytes` of memory, and a file in `folder` once it needs one.
    pub fn new(isa: Isa, host_bytes: u64, folder: &Path) -> Self {
        let mut state = State::default();
        state.depth = Self::DEPTH;
        state.on_host.room = floats(host_bytes);
        Self(Arc::new(Shared { isa, folder: folder.into(), state: Mutex::new(state) }))
    }

    /// The same shelf, which keeps what it can on a GPU.
    pub fn with_gpu(self, room: GpuRoom) -> Result<Self> {
        if let Some(bytes) = room.bytes.checked_sub(Desk::BYTES) {
            let mut state = self.state();
            state.desk = Some(Desk::new(room.gpu, room.traits)?);
            state.depth = room.depth;
            state.on_gpu.room = floats(bytes);
            state.most_kept_on_gpu = floats(bytes.saturating_sub(room.for_work));
        }
        Ok(self)
    }

    /// Makes `backend` able to leave floats here, and take them, without their leaving its GPU.
    pub fn welcome(&self, backend: &mut dyn Backend) -> Result<()> {
        self.state().desk.as_ref().map_or(Ok(()), |desk| backend.join(desk))
    }

    /// The most rows in an operand.
    pub fn depth(&self) -> usize {
        self.state().depth
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn slot(&self, len: usize, place: Place) -> Slot {
        Slot { shelf: self.clone(), len, place }
    }

    /// Room on the GPU for floats that are to be kept, if there is any.
    fn place_on_gpu(&self, len: usize) -> Result<Option<Held>> {
        let mut state = self.state();
        let limit = state.most_kept_on_gpu;
        Ok(state.take_on_gpu(len, limit)?.map(|place| Held(Arc::new(self.slot(len, place)))))
    }

    /// The same for floats that are being worked on, which may take all its room.
    fn work_on_gpu(&self, len: usize) -> Result<Option<Held>> {
        let mut state = self.state();
        let limit = state.on_gpu.room;
        Ok(state.take_on_gpu(len, limit)?.map(|place| Held(Arc::new(self.slot(len, place)))))
    }

    /// Keeps `len` floats, all of which `fill` sets.
    pub fn keep(&self, len: usize, fill: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<Held> {
        if let Some(held) = self.place_on_gpu(len)? {
            let mut values = vec![0.0; len];
            fill(&mut values)?;
            return self.upload(&values, held);
        }
        let place = self.state().take_on_host(len);
        let mut slot = self.slot(len, place);
        if let Place::Host(values) = &mut slot.place {
            fill(values)?;
        } else if let Place::File(position) = slot.place {
            let mut values = vec![0.0; len];
            fill(&mut values)?;
            let written = self
                .state()
                .file_at(&self.0.folder, position)
                .and_then(|mut file| file.write_all(bytemuck::cast_slice(&values)));
            written.map_err(SourceError::io("write activations in", &self.0.folder))?;
        }
        Ok(Held(Arc::new(slot)))
    }

    pub fn keep_copy(&self, values: &[f32]) -> Result<Held> {
        self.keep(values.len(), |out| {
            out.copy_from_slice(values);
            Ok(())
        })
    }

    fn upload(&self, values: &[f32], held: Held) -> Result<Held> {
        let written = self.state().desk().write(held.floats_on_gpu(), values);
        written.map(|()| held)
    }

    /// A copy of `values` on the GPU, for work that the room has been planned for.
    fn upload_for_work(&self, values: &[f32]) -> Result<Held> {
        self.upload(values, self.need_on_gpu(values.len())?)
    }

    fn need_on_gpu(&self, len: usize) -> Result<Held> {
        self.work_on_gpu(len)?.ok_or_else(|| Error::GpuMemory { device: "the GPU".into(), bytes: bytes(len) })
    }

    /// Keeps a copy of the first `len` of `source`, if it can stay on its GPU.
    pub fn keep_from_gpu(&self, source: &GpuFloats, len: usize) -> Result<Option<Held>> {
        if !self.state().desk.as_ref().is_some_and(|desk| desk.reaches(source)) {
            return Ok(None);
        }
        let Some(held) = self.place_on_gpu(len)? else { return Ok(None) };
        let copied = self.state().desk().blend(&[(1.0, source)], len, held.floats_on_gpu(), len);
        copied.map(|()| Some(held))
    }

    /// The sum of up to four terms, each times its factor. The last may be shorter, and then repeats.
    pub fn blend(&self, terms: &[(f32, &Held)]) -> Result<Held> {
        let len = terms[0].1.len();
        let on_gpu: Option<Vec<_>> = terms.iter().map(|&(factor, held)| Some((factor, held.on_gpu()?))).collect();
        if let Some(on_gpu) = on_gpu
            && let Some(out) = self.place_on_gpu(len)?
        {
            let period = terms[terms.len() - 1].1.len();
            let blended = self.state().desk().blend(&on_gpu, period, out.floats_on_gpu(), len);
            return blended.map(|()| out);
        }
        let terms = terms.iter().map(|&(factor, held)| Ok((factor, held.on_host()?))).collect::<Result<Vec<_>>>()?;
        let piece = terms.iter().map(|(_, values)| values.len()).find(|&own| own < len).unwrap_or(TASK);
        self.keep(len, |out| {
            out.par_chunks_mut(piece).enumerate().with_min_len(TASK / piece).for_each(|(index, out)| {
                out.fill(0.0);
                for (factor, values) in &terms {
                    let own = &values[index * piece % values.len()..];
                    out.iter_mut().zip(own).for_each(|(sum, value)| *sum += factor * value);
                }
            });
            Ok(())
        })
    }
}

impl Held {
    pub fn len(&self) -> usize {
        self.0.len
    }

    fn on_gpu(&self) -> Option<&GpuFloats> {
        if let Place::Gpu(floats) = &self.0.place { Some(floats) } else { None }
    }

    fn floats_on_gpu(&self) -> &GpuFloats {
        self.on_gpu().expect("it was placed on the GPU")
    }

    pub fn on_host(&self) -> Result<Cow<'_, [f32]>> {
        self.part(0, self.len())
    }

    /// `len` floats from `start` on.
    pub fn part(&self, start: usize, len: usize) -> Result<Cow<'_, [f32]>> {
        let shelf = &self.0.shelf;
        match &self.0.place {
            Place::Host(values) => Ok(values[start..][..len].into()),
            Place::Gpu(floats) => {
                let mut values = vec![0.0; start + len];
                shelf.state().desk().read(floats, &mut values)?;
                values.drain(..start);
                Ok(values.into())
            }
            Place::File(position) => {
                let mut values = vec![0.0; len];
                let mut state = shelf.state();
                let file = state.file_at(&shelf.0.folder, position + bytes(start));
                let read = file.and_then(|mut file| file.read_exact(bytemuck::cast_slice_mut(&mut values)));
                read.map_err(SourceError::io("read activations in", &shelf.0.folder))?;
                Ok(values.into())
            }
        }
    }

    /// Copies the floats to the start of `out` if both are on one GPU, and tells if it did.
    pub fn copy_on_gpu(&self, out: &GpuFloats) -> Result<bool> {
        let mut state = self.0.shelf.state();
        match self.on_gpu().filter(|_| state.desk().reaches(out)) {
            Some(floats) => state.desk().blend(&[(1.0, floats)], self.len(), out, self.len()).map(|()| true),
            None => Ok(false),
        }
    }
}
