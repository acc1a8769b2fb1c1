//! The rules that cut text into words before merging, by their `tokenizer.ggml.pre` names.
//!
//! The patterns are the ones published with each model, and the names are llama.cpp's. The
//! originals end in `\s+(?!\S)`, which needs a backtracking engine and exhausts it on a long run of
//! spaces. Here that clause is a plain `\s+` and [`Spaces`] applies the lookahead afterwards, so
//! every pattern runs as a finite automaton.

use fancy_regex::Regex;

use super::TokenizerError;

/// One row of the table.
#[derive(Debug)]
pub struct Scheme {
    names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the one before left.
    patterns: &'static [Pattern],
    /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
    /// BOS is added unless the metadata says otherwise.
    pub adds_bos: bool,
}

/// A regular expression, in parts that schemes share.
#[derive(Debug)]
struct Pattern(&'static [&'static str], Spaces);

/// Which matches leave their last whitespace character to the word that follows.
#[derive(Clone, Copy, Debug)]
enum Spaces {
    Keep,
    Yield,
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

const fn scheme(names: &'static [&'static str], patterns: &'static [Pattern]) -> Scheme {
    Scheme { names, patterns, whole_words: false, adds_bos: false }
}

const SCHEMES: &[Scheme] = &[
    scheme(&["default"], &[plain(&[r"[\p{P}$+<=>^~|]+"]), GPT2, plain(&[r"\p{N}+"]), THREE_DIGITS]),
    scheme(&["falcon"], &[plain(&[r"[\p{P}$+<=>^~|`]+"]), GPT2, THREE_DIGITS]),
    scheme(&["gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "trillion", "granite-docling"], &[GPT2]),
    scheme(
        &["smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b"],
        &[plain(&[r"\p{N}"]), GPT2],
    ),
    Scheme {
        whole_words: true,
        adds_bos: true,
        ..scheme(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "lfm2"], &[LLAMA3])
    },
    scheme(&["dbrx", "smaug-bpe"], &[LLAMA3]),
    scheme(&["qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan"], &[QWEN2]),
    scheme(&["qwen35"], &[QWEN35]),
    Scheme { whole_words: true, adds_bos: true, ..scheme(&["tekken"], &[TEKKEN]) },
    scheme(&["gpt-4o", "llama4", "minimax-m2"], &[GPT4O]),
];

/// Every supported name, for messages.
pub fn names() -> String {
    SCHEMES.iter().flat_map(|scheme| scheme.names).copied().collect::<Vec<_>>().join(", ")
}

#[derive(Debug)]
pub struct Pretokenizer {
    pub scheme: &'static Scheme,
    stages: Vec<(Regex, Spaces)>,
}

impl Pretokenizer {
    pub fn named(name: &str) -> Result<Self, TokenizerError> {
        let scheme = SCHEMES.iter().find(|scheme| scheme.names.contains(&name));
        let scheme = scheme.ok_or_else(|| TokenizerError::UnsupportedPretokenizer(name.into()))?;
        let compile = |Pattern(parts, spaces): &Pattern| Ok((Regex::new(&parts.concat()).map_err(failed)?, *spaces));
        Ok(Self { scheme, stages: scheme.patterns.iter().map(compile).collect::<Result<_, TokenizerError>>()? })
    }

    /// Cuts `text` into words. What lies between two matches is a word too, so nothing is lost.
    pub fn split<'a>(&self, text: &'a str) -> Result<Vec<&'a str>, TokenizerError> {
        let mut words = vec![text];
        for (regex, spaces) in &self.stages {
            for mut rest in std::mem::take(&mut words) {
                while let Some(found) = regex.find(rest).map_err(failed)? {
                    let yielded = if found.end() < rest.len() { spaces.yielded(found.as_str()) } else { 0 };
                    let end = found.end() - yielded;
                    words.extend([&rest[..found.start()], &rest[found.start()..end]].iter().filter(|w| !w.is_empty()));
                    rest = &rest[end..];
                }
                words.extend(Some(rest).filter(|rest| !rest.is_empty()));
            }
        }
        Ok(words)
    }
}

impl Spaces {
    /// The bytes that `matched` gives up when more text follows it.
    fn yielded(self, matched: &str) -> usize {
        match (self, matched.char_indices().next_back()) {
            (Self::Keep, _) | (Self::YieldUnlessLineEnd, Some((_, '\r' | '\n'))) => 0,
            (_, Some((at, last))) if at > 0 && last.is_whitespace() => last.len_utf8(),
            _ => 0,
        }
    }
}

fn failed(error: fancy_regex::Error) -> TokenizerError {
    TokenizerError::Split(error.to_string())
}
