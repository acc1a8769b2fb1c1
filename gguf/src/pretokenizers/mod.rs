//! The rules that cut text into words before merging, by their `tokenizer.ggml.pre` names.
//!
//! The patterns are the ones published with each model, and the names are llama.cpp's. The
//! originals end in `\s+(?!\S)`, which needs a backtracking engine and exhausts it on a long run of
//! spaces. Here that clause is a plain `\s+` and [`Spaces`] applies the lookahead afterwards, so
//! every pattern runs as a finite automaton.

pub(crate) mod published;

use self::published::Cut;

/// One row of the table.
#[derive(Debug)]
pub struct Scheme {
    /// Its values of `tokenizer.ggml.pre`. Conversion writes the first.
    pub names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the one before left.
    pub patterns: &'static [Pattern],
    /// The same rule in a tokenizer.json, by which conversion knows it. Empty if it is only run.
    pub(crate) published: &'static [Cut<'static>],
    /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
    /// BOS is added unless the metadata says otherwise.
    pub adds_bos: bool,
}

/// A regular expression, in parts that schemes share.
#[derive(Debug)]
pub struct Pattern(pub &'static [&'static str], pub Spaces);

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

const CONTRACTION: &str = "(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SYMBOLS: &str = r"| ?[^\s\p{L}\p{N}]+[\r\n]*";
const SYMBOLS_AND_SLASHES: &str = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*";
const WHITESPACE: &str = r"|\s*[\r\n]+|\s+";
// llama.cpp tells case only within ASCII: any other letter counts as both upper and lower.
const ENDS_LOWER: &str = r"[^\P{L}a-z]*[^\P{L}A-Z]+";
const STARTS_UPPER: &str = r"[^\P{L}a-z]+[^\P{L}A-Z]*";

const fn plain(parts: &'static [&'static str]) -> Pattern {
    Pattern(parts, Spaces::Keep)
}

const fn by_line(parts: &'static [&'static str]) -> Pattern {
    Pattern(parts, Spaces::YieldUnlessLineEnd)
}

const GPT2: Pattern = Pattern(&[r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+"], Spaces::Yield);
const LLAMA3: Pattern = by_line(&[CONTRACTION, "|", LEAD, r"\p{L}+|\p{N}{1,3}", SYMBOLS, WHITESPACE]);
const QWEN2: Pattern = by_line(&[CONTRACTION, "|", LEAD, r"\p{L}+|\p{N}", SYMBOLS, WHITESPACE]);
const QWEN35: Pattern =
    by_line(&[CONTRACTION, "|", LEAD, r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", WHITESPACE]);
const TEKKEN: Pattern =
    by_line(&[LEAD, "(?:", ENDS_LOWER, "|", STARTS_UPPER, r")|\p{N}", SYMBOLS_AND_SLASHES, WHITESPACE]);
#[rustfmt::skip]
const GPT4O: Pattern = by_line(&[
    LEAD, "(?:", ENDS_LOWER, "|", STARTS_UPPER, ")", CONTRACTION, r"?|\p{N}{1,3}", SYMBOLS_AND_SLASHES, WHITESPACE,
]);
const THREE_DIGITS: Pattern = plain(&["[0-9]{3}"]);

const fn scheme(names: &'static [&'static str], patterns: &'static [Pattern], published: &'static [Cut]) -> Scheme {
    Scheme { names, patterns, published, whole_words: false, adds_bos: false }
}

/// A scheme that descends from tiktoken's.
const fn whole_words(scheme: Scheme) -> Scheme {
    Scheme { whole_words: true, adds_bos: true, ..scheme }
}

/// Every supported rule.
pub static SCHEMES: &[Scheme] = &[
    scheme(&["default"], &[plain(&[r"[\p{P}$+<=>^~|]+"]), GPT2, plain(&[r"\p{N}+"]), THREE_DIGITS], &[]),
    scheme(&["falcon"], &[plain(&[r"[\p{P}$+<=>^~|`]+"]), GPT2, THREE_DIGITS], &[]),
    scheme(
        &["gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "trillion", "granite-docling"],
        &[GPT2],
        &[published::GPT2],
    ),
    scheme(
        &["smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b"],
        &[plain(&[r"\p{N}"]), GPT2],
        &[Cut::Digits, published::GPT2],
    ),
    whole_words(scheme(
        &["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "lfm2"],
        &[LLAMA3],
        &[published::LLAMA3],
    )),
    scheme(&["dbrx", "smaug-bpe"], &[LLAMA3], &[published::LLAMA3]),
    scheme(&["qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan"], &[QWEN2], &[published::QWEN2]),
    scheme(&["qwen35"], &[QWEN35], &[published::QWEN35]),
    whole_words(scheme(&["tekken"], &[TEKKEN], &[published::TEKKEN])),
    scheme(&["gpt-4o", "llama4", "minimax-m2"], &[GPT4O], &[published::GPT4O]),
];

impl Scheme {
    /// The rule that `tokenizer.ggml.pre` calls `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        SCHEMES.iter().find(|scheme| scheme.names.contains(&name))
    }
}
