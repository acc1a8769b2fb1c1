//! Cutting text into words before merging.

use fancy_regex::Regex;
use ggufkit_gguf::internal::{Scheme, Side, Spaces, Step};

use super::TokenizerError;

/// The longest run of spaces that [`Step::SpacesInPowersOfTwo`] leaves.
const LONGEST_SPACES: usize = 512;

#[derive(Debug)]
pub struct Pretokenizer {
    pub scheme: &'static Scheme,
    stages: Vec<Stage>,
}

/// A [`Step`] with its regular expression compiled.
#[derive(Debug)]
enum Stage {
    Isolate(Regex, Spaces),
    Thousands(Regex, Side),
    SpacesInPowersOfTwo,
}

impl Pretokenizer {
    pub fn named(name: &str) -> Result<Self, TokenizerError> {
        let scheme = Scheme::named(name).ok_or_else(|| TokenizerError::UnsupportedPretokenizer(name.into()))?;
        Ok(Self { scheme, stages: scheme.steps.iter().map(Stage::compile).collect::<Result<_, _>>()? })
    }

    /// Cuts `text` into words. What lies between two matches is a word too, so nothing is lost.
    pub fn split<'a>(&self, text: &'a str) -> Result<Vec<&'a str>, TokenizerError> {
        let mut words = vec![text];
        let mut cuts = Vec::new();
        for stage in &self.stages {
            for piece in std::mem::take(&mut words) {
                stage.find_cuts(piece, &mut cuts)?;
                let mut start = 0;
                for end in cuts.drain(..).chain([piece.len()]) {
                    if end > start {
                        words.push(&piece[start..end]);
                    }
                    start = end;
                }
            }
        }
        Ok(words)
    }
}

impl Stage {
    fn compile(step: &Step) -> Result<Self, TokenizerError> {
        Ok(match *step {
            Step::Isolate(parts, spaces) => Self::Isolate(Regex::new(&parts.concat()).map_err(failed)?, spaces),
            Step::Thousands(digits, side) => Self::Thousands(Regex::new(digits).map_err(failed)?, side),
            Step::SpacesInPowersOfTwo => Self::SpacesInPowersOfTwo,
        })
    }

    /// Appends the positions at which `piece` is cut, in order.
    fn find_cuts(&self, piece: &str, cuts: &mut Vec<usize>) -> Result<(), TokenizerError> {
        match self {
            Self::Isolate(regex, spaces) => around_matches(regex, *spaces, piece, cuts)?,
            Self::Thousands(digits, side) => beside_thousands(digits, *side, piece, cuts)?,
            Self::SpacesInPowersOfTwo => within_spaces(piece, cuts),
        }
        Ok(())
    }
}

fn around_matches(regex: &Regex, spaces: Spaces, piece: &str, cuts: &mut Vec<usize>) -> Result<(), TokenizerError> {
    let mut done = 0;
    while let Some(found) = regex.find(&piece[done..]).map_err(failed)? {
        cuts.push(done + found.start());
        done += found.end();
        if done < piece.len() {
            done -= yielded(spaces, found.as_str());
        }
        cuts.push(done);
    }
    Ok(())
}

/// The bytes that `matched` gives up when more text follows it.
fn yielded(spaces: Spaces, matched: &str) -> usize {
    match (spaces, matched.char_indices().next_back()) {
        (Spaces::Keep, _) | (Spaces::YieldUnlessLineEnd, Some((_, '\r' | '\n'))) => 0,
        (_, Some((at, last))) if at > 0 && last.is_whitespace() => last.len_utf8(),
        _ => 0,
    }
}

fn beside_thousands(digits: &Regex, side: Side, piece: &str, cuts: &mut Vec<usize>) -> Result<(), TokenizerError> {
    for run in digits.find_iter(piece) {
        let run = run.map_err(failed)?;
        let mut remaining = run.as_str().chars().count();
        for (at, digit) in run.as_str().char_indices() {
            match side {
                Side::Before if remaining % 3 == 0 => cuts.push(run.start() + at),
                Side::After if remaining % 3 == 1 => cuts.push(run.start() + at + digit.len_utf8()),
                _ => {}
            }
            remaining -= 1;
        }
    }
    Ok(())
}

fn within_spaces(piece: &str, cuts: &mut Vec<usize>) {
    if !piece.chars().all(|character| character.is_whitespace() && !matches!(character, '\r' | '\n')) {
        return;
    }
    let starts: Vec<usize> = piece.char_indices().map(|(at, _)| at).collect();
    let mut done = 0;
    while done < starts.len() {
        cuts.push(starts[done]);
        done += 1 << (starts.len() - done).min(LONGEST_SPACES).ilog2();
    }
}

fn failed(error: fancy_regex::Error) -> TokenizerError {
    TokenizerError::Split(error.to_string())
}
