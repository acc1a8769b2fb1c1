//! The room that a shelf has on a GPU, in memory and in its file, and what is taken of it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use crate::backend::gpu::{Desk, GpuFloats};
use crate::error::Result;

#[derive(Default)]
pub(super) struct State {
    pub desk: Option<Desk>,
    pub depth: usize,
    pub on_gpu: Tier,
    pub on_host: Tier,
    /// The floats that may be kept on the GPU, beside those that are being worked on.
    pub most_kept_on_gpu: usize,
    file: Option<File>,
    file_len: u64,
    /// Places that are free to be used again, with their lengths.
    spare: Vec<(usize, Place)>,
}

/// In floats.
#[derive(Default)]
pub(super) struct Tier {
    pub room: usize,
    allocated: usize,
    pub in_use: usize,
}

pub(super) enum Place {
    Gpu(GpuFloats),
    Host(Vec<f32>),
    /// From this byte on.
    File(u64),
}

impl Drop for State {
    fn drop(&mut self) {
        // An error has been reported, or will be to whoever uses the device next.
        drop(self.free_spare_on_gpu());
    }
}

impl State {
    pub fn desk(&mut self) -> &mut Desk {
        self.desk.as_mut().expect("floats on a GPU came through its desk")
    }

    fn reuse(&mut self, len: usize, is_kind: fn(&Place) -> bool) -> Option<Place> {
        let index = self.spare.iter().rposition(|(own, place)| *own == len && is_kind(place))?;
        Some(self.spare.swap_remove(index).1)
    }

    fn free_spare_on_gpu(&mut self) -> Result<()> {
        let spare = self.spare.extract_if(.., |(_, place)| matches!(place, Place::Gpu(_)));
        let spare: Vec<_> =
            spare.filter_map(|(_, place)| if let Place::Gpu(floats) = place { Some(floats) } else { None }).collect();
        self.on_gpu.allocated = self.on_gpu.in_use;
        if spare.is_empty() { Ok(()) } else { self.desk().free(spare) }
    }

    pub fn take_on_gpu(&mut self, len: usize, limit: usize) -> Result<Option<Place>> {
        if self.desk.is_none() || self.on_gpu.in_use + len > limit {
            return Ok(None);
        }
        let mut place = self.reuse(len, |place| matches!(place, Place::Gpu(_)));
        if place.is_none() {
            if self.on_gpu.allocated + len > self.on_gpu.room {
                self.free_spare_on_gpu()?;
            }
            place = self.desk().allocate(len)?.map(Place::Gpu);
            self.on_gpu.allocated += place.as_ref().map_or(0, |_| len);
        }
        self.on_gpu.in_use += place.as_ref().map_or(0, |_| len);
        Ok(place)
    }

    pub fn take_on_host(&mut self, len: usize) -> Place {
        if self.on_host.in_use + len > self.on_host.room {
            return self.reuse(len, |place| matches!(place, Place::File(_))).unwrap_or_else(|| {
                self.file_len += bytes(len);
                Place::File(self.file_len - bytes(len))
            });
        }
        let place = self.reuse(len, |place| matches!(place, Place::Host(_))).unwrap_or_else(|| {
            if self.on_host.allocated + len > self.on_host.room {
                self.spare.retain(|(_, place)| !matches!(place, Place::Host(_)));
                self.on_host.allocated = self.on_host.in_use;
            }
            self.on_host.allocated += len;
            Place::Host(vec![0.0; len])
        });
        self.on_host.in_use += len;
        place
    }

    pub fn give_back(&mut self, len: usize, place: Place) {
        match place {
            Place::Gpu(_) => self.on_gpu.in_use -= len,
            Place::Host(_) => self.on_host.in_use -= len,
            Place::File(_) => {}
        }
        self.spare.push((len, place));
    }

    /// The file, at this byte.
    pub fn file_at(&mut self, folder: &Path, position: u64) -> io::Result<&File> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(position))?;
        Ok(file)
    }
}

pub(super) fn bytes(len: usize) -> u64 {
    (len * size_of::<f32>()) as u64
}

pub(super) fn floats(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX) / size_of::<f32>()
}
