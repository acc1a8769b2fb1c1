//! The steps of which the rules are made.
//!
//! The patterns are the ones published with each model, as llama.cpp runs them. Most originals end in `\s+(?!\S)`,
//! which needs a backtracking engine and exhausts it on a long run of spaces. Here that clause is a plain `\s+` and
//! [`Spaces`] applies the lookahead afterwards, so every pattern runs as a finite automaton.

use super::published;

/// One pass that cuts pieces of text into smaller ones. No text is lost.
#[derive(Debug)]
pub enum Step {
    /// Cuts on both sides of each match of a regular expression, which is given in parts that rules share.
    Isolate(&'static [&'static str], Spaces),
    /// Groups each run of digits that the expression matches in threes from the right, and cuts beside each group.
    Thousands(&'static str, Side),
    /// Cuts a piece of nothing but spaces into lengths of 512, 256 and so on down to 1, the longest first.
    SpacesInPowersOfTwo,
}

/// Which matches leave their last whitespace character to the word that follows.
#[derive(Clone, Copy, Debug)]
pub enum Spaces {
    /// None.
    Keep,
    /// All.
    Yield,
    /// Those that do not end a line.
    YieldUnlessLineEnd,
}

/// Where a group of digits is cut from its neighbours.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Before each group of three.
    Before,
    /// After each group, including a shorter first one.
    After,
}

const CONTRACTION: &str = "(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SYMBOLS: &str = r"| ?[^\s\p{L}\p{N}]+[\r\n]*";
const SYMBOLS_AND_SLASHES: &str = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*";
const WHITESPACE: &str = r"|\s*[\r\n]+|\s+";
// llama.cpp tells case only within ASCII: any other letter counts as both upper and lower.
const CASED_WORD: &str = r"(?:[^\P{L}a-z]*[^\P{L}A-Z]+|[^\P{L}a-z]+[^\P{L}A-Z]*)";
const ENDS_LOWER_WITH_MARKS: &str = r"[\p{L}\p{M}&&[^a-z]]*[\p{L}\p{M}&&[^A-Z]]+";
const STARTS_UPPER_WITH_MARKS: &str = r"[\p{L}\p{M}&&[^a-z]]+[\p{L}\p{M}&&[^A-Z]]*";
/// The blocks that llama.cpp takes for the Han script.
const HAN: &str = "\u{3400}-\u{4dbf}\u{4e00}-\u{9fff}\u{f900}-\u{faff}\
    \u{20000}-\u{2a6df}\u{2a700}-\u{2ebef}\u{2f800}-\u{2fa1f}";

const fn plain(parts: &'static [&'static str]) -> Step {
    Step::Isolate(parts, Spaces::Keep)
}

const fn by_line(parts: &'static [&'static str]) -> Step {
    Step::Isolate(parts, Spaces::YieldUnlessLineEnd)
}

pub const DIGIT: Step = plain(&[r"\p{N}"]);
pub const NUMBER: Step = plain(&[r"\p{N}+"]);
pub const UP_TO_THREE_DIGITS: Step = plain(&[r"\p{N}{1,3}"]);
pub const THREE_DIGITS: Step = plain(&["[0-9]{3}"]);
pub const AFTER_THOUSANDS: Step = Step::Thousands(r"\p{N}+", Side::After);
pub const BEFORE_THOUSANDS: Step = Step::Thousands("[0-9]+", Side::Before);
pub const LINE_END: Step = plain(&[r"[\r\n]"]);
pub const LINE_FEEDS: Step = plain(&[r"\n+"]);
pub const TRAILING_SPACES: Step = plain(&[r"\s+$"]);

pub const DEFAULT_PUNCTUATION: Step = plain(&[r"[\p{P}$+<=>^~|]+"]);
pub const FALCON_PUNCTUATION: Step = plain(&[r"[\p{P}$+<=>^~|`]+"]);
pub const BLOOM: Step = plain(&[r" ?[^\s()|.,!?…。，、।۔،]+"]);
pub const GPT2: Step =
    Step::Isolate(&[r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+"], Spaces::Yield);

pub const LLAMA3: Step = by_line(&[CONTRACTION, "|", LEAD, r"\p{L}+|\p{N}{1,3}", SYMBOLS, WHITESPACE]);
pub const QWEN2: Step = by_line(&[CONTRACTION, "|", LEAD, r"\p{L}+|\p{N}", SYMBOLS, WHITESPACE]);
pub const QWEN35: Step =
    by_line(&[CONTRACTION, "|", LEAD, r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", WHITESPACE]);
pub const SEED: Step = by_line(&[CONTRACTION, "|", LEAD, r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+", WHITESPACE]);
/// Words that single spaces separate stay together.
pub const EXAONE_MOE: Step =
    by_line(&[CONTRACTION, "|", LEAD, r"\p{L}\p{M}*(?: ?\p{L}\p{M}*)*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]?", WHITESPACE]);

pub const TEKKEN: Step = by_line(&[LEAD, CASED_WORD, r"|\p{N}", SYMBOLS_AND_SLASHES, WHITESPACE]);
pub const GPT4O: Step = by_line(&[LEAD, CASED_WORD, CONTRACTION, r"?|\p{N}{1,3}", SYMBOLS_AND_SLASHES, WHITESPACE]);
/// A mark can both lead a word and be one, so the two forms of a word cannot share their lead.
#[rustfmt::skip]
pub const GPT4O_WITH_MARKS: Step = by_line(&[
    "(?:", LEAD, ENDS_LOWER_WITH_MARKS, "|", LEAD, STARTS_UPPER_WITH_MARKS, ")", CONTRACTION,
    r"?|\p{N}{1,3}", SYMBOLS_AND_SLASHES, WHITESPACE,
]);

// The originals of these three cut at a change of case, and llama.cpp does not.
pub const TINY_AYA: Step =
    by_line(&[LEAD, r"[\p{L}\p{M}]+", CONTRACTION, r"?|\p{N}{1,3}", SYMBOLS_AND_SLASHES, WHITESPACE]);
pub const YOUTU: Step = by_line(&[LEAD, r"[\p{L}\p{M}]+", CONTRACTION, r"?|\p{N}", SYMBOLS_AND_SLASHES, WHITESPACE]);
pub const KIMI: Step =
    by_line(&["[", HAN, "]+|", LEAD, r"[^\P{L}", HAN, "]+", CONTRACTION, r"?|\p{N}{1,3}", SYMBOLS, WHITESPACE]);

/// Hangul, wide punctuation, Bopomofo, and Han with kana.
pub const YOUTU_SCRIPTS: Step = plain(&[
    "[\u{ac00}-\u{d7a3}\u{3131}-\u{318e}]+|[！…“”‘’—：；，\u{3001}-\u{303f}\u{fe30}-\u{fe4f}]+|[\u{3105}-\u{312f}]+|",
    published::HAN_AND_KANA,
]);
/// The scripts of East and South-East Asia. llama.cpp starts at U+8C48 the range that should start at U+F900.
pub const AFMOE_SCRIPTS: Step = plain(&[
    "[\u{e40}-\u{eff}\u{1000}-\u{109f}\u{1100}-\u{11ff}\u{1780}-\u{17ff}\u{2f00}-\u{2fdf}\u{3040}-\u{30ff}",
    "\u{3400}-\u{4dbf}\u{4e00}-\u{faff}\u{ff65}-\u{ff9f}]+",
]);

// In llama.cpp no range of characters holds whitespace.
pub const DEEPSEEK_LETTERS: Step = plain(&[published::DEEPSEEK_LETTERS]);
pub const DEEPSEEK_PUNCTUATION: Step = plain(&[r"\s?[!-/:-~！-／：-～‘-‟、。]+"]);
pub const DEEPSEEK_SCRIPTS: Step = plain(&["[\u{800}-\u{9fa5}\u{ac00}-\u{d7ff}", r"&&\S]+"]);
pub const CODER_LETTERS: Step = plain(&[r"\s?\p{L}+"]);
pub const CODER_PUNCTUATION: Step = plain(&[r"\s?\p{P}+"]);
pub const HAN_AND_KANA: Step = plain(&[published::HAN_AND_KANA]);
/// llama.cpp does not count `~` among the symbols.
pub const DEEPSEEK3: Step = by_line(&[
    r"[!-/:-@\[-`{-~][A-Za-z]+|(?:[^\r\n\p{L}\p{P}\p{S}]|~)?[\p{L}\p{M}]+| ?[\p{P}\p{S}&&[^~]]+[\r\n]*",
    WHITESPACE,
]);

pub const CHAMELEON: &[Step] = &[
    plain(&["<sentinel:[0-9]+>"]),
    plain(&["IMGIMG[A-I]{1,4}Z"]),
    plain(&[r"[\t\n]| {4}| {2}"]),
    DIGIT,
    plain(&[r"[\p{P}!-/:-@\[-`{-~]"]),
    GPT2,
];
