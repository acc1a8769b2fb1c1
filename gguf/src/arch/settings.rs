//! Reading the keys under one family's prefix.

use super::Family;
use crate::metadata::{FromValue, KeyError, Metadata};

pub(super) struct Settings<'a> {
    pub metadata: &'a Metadata,
    pub family: &'a Family,
}

impl<'a> Settings<'a> {
    pub fn check(&self, name: &str, holds: bool, problem: &str) -> Result<(), KeyError> {
        if holds { Ok(()) } else { Err(KeyError::new(&self.family.key(name), problem)) }
    }

    pub fn get<T: FromValue<'a>>(&self, name: &str, default: Option<T>) -> Result<T, KeyError> {
        let key = self.family.key(name);
        self.metadata.optional(&key)?.or(default).ok_or_else(|| KeyError::new(&key, "is missing"))
    }

    /// A count, with zero for an absent key.
    pub fn count_or_zero(&self, name: &str) -> Result<usize, KeyError> {
        self.get(name, Some(0u32)).map(|count| count as usize)
    }

    /// A count above zero.
    pub fn count(&self, name: &str, default: Option<usize>) -> Result<usize, KeyError> {
        let count = self.get(name, default.map(|count| count as u32))?;
        self.check(name, count > 0, "must be above zero").map(|()| count as usize)
    }

    pub fn float(&self, name: &str, default: Option<f32>) -> Result<f32, KeyError> {
        let value = self.get(name, default)?;
        self.check(name, value.is_finite() && value >= 0.0, "must be finite and not negative").map(|()| value)
    }

    /// A factor for which, as in llama.cpp, zero means the same as an absent key.
    pub fn factor(&self, name: &str, default: f32) -> Result<f32, KeyError> {
        self.float(name, Some(0.0)).map(|factor| if factor > 0.0 { factor } else { default })
    }
}
