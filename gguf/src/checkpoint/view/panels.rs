//! A small cache of transposed data.
//!
//! Any window of a transposed tensor needs a piece of every stored row, each a system call. Making
//! a panel of many windows at once, and sharing it between threads, divides that cost.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::Result;

/// The largest panel.
pub(crate) const PANEL_BYTES: usize = 8 << 20;
/// Reads that gain from a panel: a smaller one is a probe, and a larger one is a panel itself.
pub(crate) const WINDOW_BYTES: Range<usize> = 16 << 10..PANEL_BYTES / 2;
/// Panels kept: enough for the windows that a streaming pipeline has in flight.
const CAPACITY: usize = 6;
/// The most that they take together.
const CAPACITY_BYTES: u64 = 4 * PANEL_BYTES as u64;

/// Empty until a reader has filled it. Readers of the same panel wait for that one.
type Panel = Arc<Mutex<Vec<u8>>>;

/// A tensor, and a range of its bytes.
type Key = (usize, Range<u64>);

/// Panels, the latest used first.
#[derive(Debug, Default)]
pub(crate) struct Panels(Mutex<VecDeque<(Key, Panel)>>);

/// The length of a panel in a tensor of `rows` rows, or zero if a row is too long. Panels come in pairs, so that two
/// threads can make them.
pub(crate) fn panel_len(rows: u64, row_bytes: u64) -> u64 {
    match PANEL_BYTES as u64 / row_bytes {
        0 => 0,
        most => rows.div_ceil(rows.div_ceil(most).next_multiple_of(2)) * row_bytes,
    }
}

impl Panels {
    /// Fills `out` from `offset` on in a tensor of `len` bytes, whose panels `make` produces from their offsets.
    pub fn read(
        &self,
        tensor: usize,
        (len, panel_len): (u64, u64),
        mut offset: u64,
        mut out: &mut [u8],
        make: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let claim = |start: u64| self.claim((tensor, start..len.min(start + panel_len)));
        let fill = |start: u64, bytes: &mut Vec<u8>| -> Result<()> {
            if bytes.is_empty() {
                let mut made = std::mem::take(bytes);
                made.resize(panel_len.min(len - start) as usize, 0);
                made.shrink_to_fit();
                make(start, &mut made)?;
                *bytes = made;
            }
            Ok(())
        };
        while !out.is_empty() {
            let start = offset - offset % panel_len;
            let panel = claim(start);
            // Rather than wait, make the next panel.
            let next = start + panel_len;
            if next < len
                && panel.try_lock().is_err()
                && let Ok(mut bytes) = claim(next).try_lock()
            {
                fill(next, &mut bytes)?;
            }
            let mut bytes = panel.lock().unwrap_or_else(PoisonError::into_inner);
            fill(start, &mut bytes)?;
            let available = &bytes[(offset - start) as usize..];
            let (now, later) = out.split_at_mut(available.len().min(out.len()));
            now.copy_from_slice(&available[..now.len()]);
            (offset, out) = (offset + now.len() as u64, later);
        }
        Ok(())
    }

    fn claim(&self, key: Key) -> Panel {
        let mut panels = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = panels.iter().position(|(other, _)| *other == key).and_then(|index| panels.remove(index));
        let panel = found.map(|(_, panel)| panel).unwrap_or_else(|| {
            let bytes = |(_, range): &Key| range.end - range.start;
            // A new panel takes over the memory of an old one, whose pages are already there.
            let mut memory = Vec::new();
            while panels.len() >= CAPACITY
                || panels.iter().map(|(key, _)| bytes(key)).sum::<u64>() + bytes(&key) > CAPACITY_BYTES
            {
                let Some((_, oldest)) = panels.pop_back() else { break };
                memory = Arc::into_inner(oldest).and_then(|unused| unused.into_inner().ok()).unwrap_or(memory);
            }
            memory.clear();
            Arc::new(Mutex::new(memory))
        });
        panels.push_front((key, panel.clone()));
        panel
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn reads_cross_panels_and_a_stream_makes_each_once() {
        let panels = Panels::default();
        let made = Cell::new(0);
        for tensor in 0..2 {
            let data: Vec<u8> = (0..105).map(|byte| byte + 100 * tensor).collect();
            let make = |start: u64, out: &mut [u8]| {
                made.set(made.get() + 1);
                out.copy_from_slice(&data[start as usize..][..out.len()]);
                Ok(())
            };
            let mut read = vec![0; data.len()];
            for (window, offset) in read.chunks_mut(13).zip((0..).step_by(13)) {
                panels.read(tensor.into(), (105, 10), offset, window, make).unwrap();
            }
            assert_eq!(read, data);
        }
        assert_eq!((made.get(), panels.0.lock().unwrap().len()), (22, CAPACITY));
    }
}
