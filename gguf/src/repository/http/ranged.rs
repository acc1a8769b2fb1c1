//! Remote files that are read at any position, with one request for each tensor, or for each piece of a large one.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::{HttpFile, Stream};

const PIECE_BYTES: u64 = 32 << 20;
const KEPT_BYTES: u64 = 4 * PIECE_BYTES;
const KEPT_PIECES: usize = 256;

/// The pieces that were read last, of all files of a model. The newest is at the back.
#[derive(Debug, Default)]
pub struct Pieces(Mutex<VecDeque<Arc<Piece>>>);

#[derive(Debug)]
struct Piece {
    file: Arc<HttpFile>,
    range: Range<u64>,
    /// Empty until fetched. Threads that want the piece wait here for the first of them.
    bytes: Mutex<Vec<u8>>,
}

impl Pieces {
    fn get(&self, file: &Arc<HttpFile>, range: Range<u64>) -> Arc<Piece> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = kept.iter().rposition(|piece| Arc::ptr_eq(&piece.file, file) && piece.range == range);
        let known = index.and_then(|index| kept.remove(index));
        let piece = known.unwrap_or_else(|| Arc::new(Piece { file: file.clone(), range, bytes: Mutex::default() }));
        kept.push_back(piece.clone());
        while kept.len() > KEPT_PIECES
            || kept.iter().map(|old| old.range.end - old.range.start).sum::<u64>() > KEPT_BYTES
        {
            kept.pop_front();
        }
        piece
    }
}

#[derive(Debug)]
pub struct RangedFile {
    file: Arc<HttpFile>,
    pieces: Arc<Pieces>,
    /// The sorted positions that no piece crosses.
    boundaries: Vec<u64>,
}

impl RangedFile {
    pub(in crate::repository) fn new(file: HttpFile, pieces: Arc<Pieces>) -> Self {
        Self { file: Arc::new(file), pieces, boundaries: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn len(&self) -> Option<u64> {
        self.file.len()
    }

    /// A reader of the header.
    pub fn start(&self) -> io::Result<impl io::Read + '_> {
        Stream::header(&self.file)
    }

    pub fn set_boundaries(&mut self, positions: impl Iterator<Item = u64>) {
        self.boundaries = positions.collect();
        self.boundaries.sort_unstable();
    }

    /// The range of the piece that holds `position`, in a file of `len` bytes.
    fn piece_around(&self, position: u64, len: u64) -> Range<u64> {
        let (before, after) = self.boundaries.split_at(self.boundaries.partition_point(|&at| at <= position));
        let tensor_start = before.last().copied().unwrap_or(0);
        let tensor_end = after.first().map_or(len, |&end| end.min(len));
        let start = position - (position - tensor_start) % PIECE_BYTES;
        start..tensor_end.min(start + PIECE_BYTES)
    }

    pub fn read_at(&self, mut position: u64, mut out: &mut [u8]) -> io::Result<()> {
        let len = self.file.len().filter(|&len| position.saturating_add(out.len() as u64) <= len);
        let len = len.ok_or(io::ErrorKind::UnexpectedEof)?;
        while !out.is_empty() {
            let piece = self.pieces.get(&self.file, self.piece_around(position, len));
            let mut bytes = piece.bytes.lock().unwrap_or_else(PoisonError::into_inner);
            if bytes.is_empty() {
                *bytes = Stream::part(&self.file, piece.range.clone())?;
            }
            let available = &bytes[(position - piece.range.start) as usize..];
            let (filled, rest) = out.split_at_mut(available.len().min(out.len()));
            filled.copy_from_slice(&available[..filled.len()]);
            position += filled.len() as u64;
            out = rest;
        }
        Ok(())
    }
}
