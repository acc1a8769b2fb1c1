//! Rewriting a card around the changes that its user has made.
//!
//! A card ends in a comment with a checksum of each line that was written for it. Any other line is the user's. The
//! checksums are aligned with the edited card and with the new one, which tells where each change belongs.

use std::collections::{BTreeMap, HashSet};

use similar::{Algorithm, DiffOp, capture_diff_slices};

const START: &str = "<!-- ggufkit rewrites the lines with these checksums, and keeps all others:";
const END: &str = "-->";
const RULE: &str = "---";

/// The two parts of a card.
pub(super) struct Card {
    /// The entries of its front matter. Each is a key at the margin, and whatever lines follow it.
    pub fields: Vec<String>,
    /// Its headings, paragraphs, tables and blocks of code.
    pub blocks: Vec<String>,
}

/// A card as its user has left it.
struct Edited<'t> {
    /// The checksums of the lines that were written.
    written: Vec<String>,
    /// The indices of those that are still there.
    kept: HashSet<usize>,
    own_fields: Vec<String>,
    passages: Vec<Passage<'t>>,
}

/// The user's lines between two written ones, without blank lines at the end.
struct Passage<'t> {
    lines: Vec<&'t str>,
    place: Place,
}

/// What a passage is attached to. The numbers are indices of written lines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Top,
    Before(usize),
    After(usize),
    /// As a block of its own, after the one with this line.
    Below(usize),
}

fn checksum(line: &str) -> String {
    format!("{:06x}", xxhash_rust::xxh3::xxh3_64(line.trim_end().as_bytes()) & 0xff_ffff)
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty()
}

fn key(field: &str) -> &str {
    field.split(':').next().unwrap_or_default().trim()
}

/// The index in `old` and in `new` of each item that they have in common, in order.
fn align(old: &[String], new: &[String]) -> Vec<(usize, usize)> {
    let equal =
        capture_diff_slices(Algorithm::Myers, old, new).into_iter().filter(|op| matches!(op, DiffOp::Equal { .. }));
    equal.flat_map(|op| op.old_range().zip(op.new_range())).collect()
}

/// The entries of the front matter, and the lines below it.
fn split_front<'l, 't>(lines: &'l [&'t str]) -> (Vec<String>, &'l [&'t str]) {
    let is_rule = |line: &&str| line.trim_end() == RULE;
    let end = lines.iter().skip(1).position(is_rule).filter(|_| lines.first().is_some_and(is_rule));
    let (front, body) = end.map_or((&[][..], lines), |end| (&lines[1..=end], &lines[end + 2..]));
    let mut fields: Vec<String> = Vec::new();
    for line in front.iter().filter(|line| !is_blank(line)) {
        match fields.last_mut().filter(|_| line.starts_with([' ', '\t', '-'])) {
            Some(field) => *field += &format!("\n{line}"),
            None => fields.push(line.to_string()),
        }
    }
    (fields, body)
}

impl<'t> Passage<'t> {
    /// What lies between the written lines `previous` and `next`, unless it is blank.
    fn of(lines: &[&'t str], previous: Option<usize>, next: Option<usize>, is_in_code: bool) -> Option<Self> {
        let first = lines.iter().position(|line| !is_blank(line))?;
        let end = lines.iter().rposition(|line| !is_blank(line))? + 1;
        let (place, start) = match (previous, next) {
            (Some(previous), _) if first == 0 || is_in_code => (Place::After(previous), 0),
            (_, Some(next)) if end == lines.len() => (Place::Before(next), first),
            (Some(previous), _) => (Place::Below(previous), first),
            (None, _) => (Place::Top, first),
        };
        Some(Self { lines: lines[start..end].into(), place })
    }
}

impl<'t> Edited<'t> {
    fn parse(text: &'t str) -> Self {
        let (comments, lines): (Vec<_>, Vec<_>) = text.trim_start().lines().partition(|line| line.starts_with(START));
        let sums = comments.iter().flat_map(|line| line[START.len()..].trim_end_matches(END).split_whitespace());
        let written: Vec<String> = sums.map(String::from).collect();
        let known: HashSet<_> = written.iter().collect();
        let (mut own_fields, body) = split_front(&lines);
        own_fields.retain(|field| !known.contains(&checksum(field)));

        // Only these can match, and without the others a long card is quick to align.
        let candidates = body.iter().map(|line| checksum(line)).enumerate().filter(|(_, sum)| known.contains(sum));
        let (numbers, sums): (Vec<usize>, Vec<String>) = candidates.unzip();
        let pairs = align(&written, &sums);

        let (mut passages, mut previous, mut start, mut is_in_code) = (Vec::new(), None, 0, false);
        for &(index, candidate) in &pairs {
            let number = numbers[candidate];
            passages.extend(Passage::of(&body[start..number], previous, Some(index), is_in_code));
            is_in_code ^= body[start..=number].iter().filter(|line| line.starts_with("```")).count() % 2 == 1;
            (previous, start) = (Some(index), number + 1);
        }
        passages.extend(Passage::of(&body[start..], previous, None, false));
        Self { written, kept: pairs.iter().map(|&(index, _)| index).collect(), own_fields, passages }
    }

    fn additions(&self) -> impl Iterator<Item = &str> {
        let lines = self.passages.iter().flat_map(|passage| passage.lines.iter().copied());
        self.own_fields.iter().map(String::as_str).chain(lines)
    }

    /// The user's passages, by their places among `count` new lines. `pairs` aligns the written lines with those.
    fn placed(&self, pairs: &[(usize, usize)], count: usize) -> BTreeMap<Place, Vec<&'t str>> {
        // A line that has changed stands for the one that is as far from the last common line.
        let moved = |index: usize| {
            let after = pairs.partition_point(|&(old, _)| old <= index);
            let (old, new) = after.checked_sub(1).map_or((index, 0), |last| pairs[last]);
            let end = pairs.get(after).map_or(count, |&(_, new)| new);
            (new + index - old).min(end.saturating_sub(1))
        };
        let mut placed: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Passage { lines, place } in &self.passages {
            let place = match *place {
                Place::Top => Place::Top,
                Place::Before(index) => Place::Before(moved(index)),
                Place::After(index) => Place::After(moved(index)),
                Place::Below(index) => Place::Below(moved(index)),
            };
            let all = placed.entry(place).or_default();
            all.extend((!all.is_empty() && matches!(place, Place::Below(_))).then_some(""));
            all.extend(lines);
        }
        placed
    }

    /// The blocks of `card`, whose lines have the checksums `sums`, with the user's changes.
    fn apply(&self, card: &Card, sums: &[String]) -> Vec<String> {
        let pairs = align(&self.written, sums);
        let was_kept: BTreeMap<usize, bool> = pairs.iter().map(|&(old, new)| (new, self.kept.contains(&old))).collect();
        let placed = self.placed(&pairs, sums.len());
        let own = |place| placed.get(&place).map_or(&[][..], Vec::as_slice);

        let mut blocks = vec![own(Place::Top).join("\n")];
        let mut indices = 0..0;
        for block in &card.blocks {
            indices = indices.end..indices.end + block.lines().filter(|line| !is_blank(line)).count();
            // The new lines of a block that was deleted would make no sense without its old ones.
            let is_restored = indices.clone().any(|index| !was_kept.contains_key(&index))
                && indices.clone().all(|index| was_kept.get(&index) != Some(&true));
            let (mut lines, mut left) = (Vec::new(), indices.clone());
            for line in block.lines() {
                let Some(index) = (!is_blank(line)).then(|| left.next()).flatten() else {
                    lines.push(line);
                    continue;
                };
                lines.extend(own(Place::Before(index)));
                lines.extend((is_restored || was_kept.get(&index) != Some(&false)).then_some(line));
                lines.extend(own(Place::After(index)));
            }
            blocks.push(lines.join("\n"));
            blocks.extend(indices.clone().map(|index| own(Place::Below(index)).join("\n")));
        }
        blocks.retain(|block| !is_blank(block));
        blocks
    }
}

/// Whether the user has added anything to the card in `text`.
pub(super) fn has_additions(text: &str) -> bool {
    Edited::parse(text).additions().next().is_some()
}

/// Whether `first` has all that the user has added to `second`.
pub(super) fn has_additions_of(first: &str, second: &str) -> bool {
    Edited::parse(second).additions().all(|line| first.contains(line))
}

/// The text of `card`, with the user's changes to the `earlier` one. That stays whole if `card` is no different.
pub(super) fn merge(card: &Card, earlier: &str) -> String {
    let lines = card.blocks.iter().flat_map(|block| block.lines()).filter(|line| !is_blank(line));
    let sums: Vec<_> = card.fields.iter().map(String::as_str).chain(lines).map(checksum).collect();
    let edited = Edited::parse(earlier);
    if edited.written == sums {
        return earlier.into();
    }
    let is_free = |field: &&String| edited.own_fields.iter().all(|other| key(other) != key(field));
    let fields: Vec<_> = card.fields.iter().filter(is_free).chain(&edited.own_fields).map(String::as_str).collect();
    let body = edited.apply(card, &sums[card.fields.len()..]).join("\n\n");
    format!("{RULE}\n{}\n{RULE}\n\n{body}\n\n{START} {} {END}\n", fields.join("\n"), sums.join(" "))
}

/// For fuzzing: `earlier`, rewritten as a card with this body.
pub fn rewrite_card(body: &str, earlier: &str) -> String {
    let blocks = body.split("\n\n").map(String::from).collect();
    merge(&Card { fields: vec!["tags: [\"gguf\"]".into()], blocks }, earlier)
}

#[cfg(test)]
mod tests;
