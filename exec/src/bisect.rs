//! Finding the largest count that passes a test.

use std::ops::Range;

/// What `attempt` gives for the last of `counts` for which it gives anything, supposing that those
/// come first. The first error ends the search.
pub(crate) fn last_success<T, E>(
    mut counts: Range<u64>,
    attempt: impl Fn(u64) -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    let mut best = None;
    while !counts.is_empty() {
        let middle = counts.start.midpoint(counts.end);
        match attempt(middle)? {
            None => counts.end = middle,
            found => (best, counts.start) = (found, middle + 1),
        }
    }
    Ok(best)
}

/// The last of `counts` that passes `test`, supposing that those that pass come first.
pub(crate) fn last_where(counts: Range<u64>, test: impl Fn(u64) -> bool) -> Option<u64> {
    let Ok(found) = last_success(counts, |count| Ok::<_, std::convert::Infallible>(test(count).then_some(count)));
    found
}
