//! Remote files that are read at any position, with few requests and little waste.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ggufkit_gguf::RemoteFile;
use reqwest::Url;

use super::Client;
use super::stream::{Identity, Stream};

/// A request asks for a quarter as much as has been read in a row before it, up to this.
const LARGEST_PIECE: u64 = 32 << 20;
/// A read continues a run if it starts within this many of its own lengths, since threads overtake one another.
const REACH: u64 = 16;
const KEPT_BYTES: u64 = 4 * LARGEST_PIECE;
const KEPT_PIECES: usize = 256;

/// The latest answers for all files of a model, oldest first.
#[derive(Debug, Default)]
pub struct Pieces(Mutex<VecDeque<Arc<Piece>>>);

#[derive(Debug)]
struct Piece {
    url: Arc<Url>,
    range: Range<u64>,
    /// The bytes that have been asked for in a row, up to its end.
    run: u64,
    bytes: OnceLock<Result<Vec<u8>, String>>,
}

#[derive(Debug)]
pub struct RangedFile {
    pub client: Arc<Client>,
    pub pieces: Arc<Pieces>,
    pub url: Arc<Url>,
    pub identity: Identity,
    pub len: u64,
}

impl RangedFile {
    /// The piece that holds `position`, perhaps not yet fetched, for a read of `wanted` bytes.
    fn piece_at(&self, position: u64, wanted: u64) -> Arc<Piece> {
        let mut pieces = self.pieces.0.lock().unwrap_or_else(PoisonError::into_inner);
        let own = || pieces.iter().filter(|piece| Arc::ptr_eq(&piece.url, &self.url));
        if let Some(piece) = own().find(|piece| piece.range.contains(&position)) {
            return piece.clone();
        }
        let is_before = |end: u64| position.checked_sub(end).is_some_and(|gap| gap <= REACH * wanted.max(1 << 10));
        let run = own().filter(|piece| is_before(piece.range.end)).map(|piece| piece.run).max().unwrap_or(0);
        let next = own().map(|piece| piece.range.start).filter(|&start| start > position).min();
        let end = (position + wanted.max(run / 4).min(LARGEST_PIECE)).min(next.unwrap_or(self.len));
        let (url, run) = (self.url.clone(), run + end - position);
        let piece = Arc::new(Piece { url, range: position..end, run, bytes: OnceLock::new() });
        pieces.push_back(piece.clone());
        let bytes =
            |pieces: &VecDeque<Arc<Piece>>| pieces.iter().map(|old| old.range.end - old.range.start).sum::<u64>();
        while pieces.len() > KEPT_PIECES || bytes(&pieces) > KEPT_BYTES {
            pieces.pop_front();
        }
        piece
    }
}

impl RemoteFile for RangedFile {
    fn read_at(&self, mut position: u64, mut out: &mut [u8]) -> io::Result<()> {
        if position.saturating_add(out.len() as u64) > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        while !out.is_empty() {
            let piece = self.piece_at(position, out.len() as u64);
            let fetch = || Stream::range(&self.client, (*self.url).clone(), self.identity.clone(), piece.range.clone());
            let bytes = piece.bytes.get_or_init(|| fetch().map_err(|error| error.to_string()));
            let bytes = &bytes.as_ref().map_err(|cause| io::Error::other(cause.clone()))?
                [(position - piece.range.start) as usize..];
            let (filled, rest) = out.split_at_mut(bytes.len().min(out.len()));
            filled.copy_from_slice(&bytes[..filled.len()]);
            (position, out) = (position + filled.len() as u64, rest);
        }
        Ok(())
    }
}
