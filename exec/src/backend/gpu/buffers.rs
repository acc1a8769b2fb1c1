//! Buffers that are freed together.

use std::collections::HashMap;

use wgpu::{Buffer, BufferUsages};

use super::Gpu;
use crate::error::Result;

pub(super) const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_DST).union(BufferUsages::COPY_SRC);

/// Buffers by what they hold. They are freed with it.
pub(super) struct Buffers<Key> {
    gpu: Gpu,
    pub all: HashMap<Key, Buffer>,
}

impl<Key: Eq + std::hash::Hash> Buffers<Key> {
    pub fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), all: HashMap::new() }
    }

    pub fn add(&mut self, key: Key, bytes: u64, usage: BufferUsages) -> Result<Buffer> {
        let buffer = self.gpu.buffer(bytes, usage)?;
        self.all.insert(key, buffer.clone());
        Ok(buffer)
    }
}

impl<Key> Drop for Buffers<Key> {
    fn drop(&mut self) {
        // Writes that are still pending would fail the device's next submission. An error here has
        // been reported, or will be to whoever uses the device next.
        let ledger = &self.gpu.0.ledger;
        ledger.submit(ledger.launches(|_| ()).finish());
        self.all.values().for_each(|buffer| self.gpu.free(buffer));
        drop(self.gpu.wait());
    }
}
