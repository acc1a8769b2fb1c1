//! A type for the tensors whose names match a pattern.

use std::fmt;

use fancy_regex::{Regex, RegexBuilder};
use ggufkit_gguf::TensorType;

/// Gives a type to every matrix whose name contains a match of a regular expression, in any case.
#[derive(Clone, Debug)]
pub struct Rule {
    pattern: String,
    regex: Regex,
    ty: TensorType,
}

/// A pattern that is not a regular expression.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{pattern} is not a regular expression: {cause}")]
pub struct PatternError {
    pattern: String,
    cause: String,
}

impl Rule {
    /// A rule that gives `ty` to the matches of `pattern`.
    pub fn new(pattern: &str, ty: TensorType) -> Result<Self, PatternError> {
        let regex = RegexBuilder::new(pattern).case_insensitive(true).build();
        let regex = regex.map_err(|cause| PatternError { pattern: pattern.into(), cause: cause.to_string() })?;
        Ok(Self { pattern: pattern.into(), regex, ty })
    }

    /// The type that it gives.
    pub fn ty(&self) -> TensorType {
        self.ty
    }

    pub(super) fn matches(&self, name: &str) -> Result<bool, String> {
        self.regex.is_match(name).map_err(|cause| format!("the rule {self} cannot be tried on {name}: {cause}"))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.pattern, self.ty)
    }
}
