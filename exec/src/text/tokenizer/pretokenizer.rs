//! Cutting text into words before merging.

use fancy_regex::Regex;
use ggufkit_gguf::internal::{Pattern, SCHEMES, Scheme, Spaces};

use super::TokenizerError;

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
        let scheme = Scheme::named(name).ok_or_else(|| TokenizerError::UnsupportedPretokenizer(name.into()))?;
        let compile = |Pattern(parts, spaces): &Pattern| Ok((Regex::new(&parts.concat()).map_err(failed)?, *spaces));
        Ok(Self { scheme, stages: scheme.patterns.iter().map(compile).collect::<Result<_, TokenizerError>>()? })
    }

    /// Cuts `text` into words. What lies between two matches is a word too, so nothing is lost.
    pub fn split<'a>(&self, text: &'a str) -> Result<Vec<&'a str>, TokenizerError> {
        let mut words = vec![text];
        for (regex, spaces) in &self.stages {
            for mut rest in std::mem::take(&mut words) {
                while let Some(found) = regex.find(rest).map_err(failed)? {
                    let yielded = if found.end() < rest.len() { yielded(*spaces, found.as_str()) } else { 0 };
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

/// The bytes that `matched` gives up when more text follows it.
fn yielded(spaces: Spaces, matched: &str) -> usize {
    match (spaces, matched.char_indices().next_back()) {
        (Spaces::Keep, _) | (Spaces::YieldUnlessLineEnd, Some((_, '\r' | '\n'))) => 0,
        (_, Some((at, last))) if at > 0 && last.is_whitespace() => last.len_utf8(),
        _ => 0,
    }
}

fn failed(error: fancy_regex::Error) -> TokenizerError {
    TokenizerError::Split(error.to_string())
}
