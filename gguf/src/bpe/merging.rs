//! The step that BPE and SentencePiece share: join the best pair of neighbours until none is left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Merges `word`, which starts as symbols of the given `lengths`, and gives the symbols that remain.
///
/// `rank` sees two neighbours as one text and the length of the first. The lowest rank goes first.
pub fn merge(
    word: &[u8],
    lengths: impl Iterator<Item = usize>,
    rank: impl FnMut(&[u8], usize) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> {
    let mut end = vec![0; word.len() + 1];
    let mut previous = vec![0; word.len() + 1];
    let mut start = 0;
    for length in lengths {
        (end[start], previous[start + length]) = (start + length, start);
        start += length;
    }
    let mut chain = Chain { word, rank, end, previous, queue: BinaryHeap::new() };
    chain.run();
    chain.end.into_iter().enumerate().filter(|&(_, end)| end > 0).map(move |(start, end)| &word[start..end])
}

/// One word as a chain of symbols, each known by the position of its first byte.
struct Chain<'a, F> {
    word: &'a [u8],
    rank: F,
    /// Where the symbol that starts here ends, or zero if none starts here.
    end: Vec<usize>,
    /// Where the symbol before this one starts.
    previous: Vec<usize>,
    /// Pairs as (rank, start, end): the best rank first, then the leftmost.
    queue: BinaryHeap<Reverse<(usize, usize, usize)>>,
}

impl<F: FnMut(&[u8], usize) -> Option<usize>> Chain<'_, F> {
    /// Queues the symbol at `start` and its successor, if they can be joined.
    fn offer(&mut self, start: usize) {
        let middle = self.end[start];
        if middle == 0 || middle == self.word.len() {
            return;
        }
        let end = self.end[middle];
        if let Some(rank) = (self.rank)(&self.word[start..end], middle - start) {
            self.queue.push(Reverse((rank, start, end)));
        }
    }

    fn run(&mut self) {
        (0..self.word.len()).for_each(|start| self.offer(start));
        while let Some(Reverse((_, start, end))) = self.queue.pop() {
            let middle = self.end[start];
            let outdated = middle == 0 || self.end[middle] != end;
            if outdated {
                continue;
            }
            (self.end[start], self.end[middle], self.previous[end]) = (end, 0, start);
            self.offer(start);
            if start > 0 {
                self.offer(self.previous[start]);
            }
        }
    }
}
