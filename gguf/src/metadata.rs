//! The ordered key/value section of a header.

use std::borrow::Cow;

use crate::value::{Array, Value};

/// Key/value pairs in file order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    entries: Vec<(String, Value)>,
}

/// A key that is absent, or whose value cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("metadata key {key} {problem}")]
#[non_exhaustive]
pub struct KeyError {
    /// The key.
    pub key: String,
    /// What is wrong with it, as the rest of a sentence.
    pub problem: String,
}

impl KeyError {
    /// An error about `key`; `problem` continues the sentence "metadata key KEY …".
    pub fn new(key: &str, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }
}

/// A Rust type that a metadata value can be read as.
pub trait FromValue<'a>: Sized {
    /// What the value must be, for error messages.
    const EXPECTED: &'static str;
    /// Converts `value`, if it is of a suitable type.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($ty:ty, $expected:literal, $convert:expr;)*) => {$(
        impl<'a> FromValue<'a> for $ty {
            const EXPECTED: &'static str = $expected;
            fn from_value(value: &'a Value) -> Option<Self> {
                let convert: fn(&'a Value) -> Option<Self> = $convert;
                convert(value)
            }
        }
    )*};
}

from_value! {
    u64, "a non-negative integer", Value::as_u64;
    u32, "an integer from 0 to 4294967295", |value| value.as_u64()?.try_into().ok();
    f32, "a float", |value| value.as_f64().map(|float| float as f32);
    bool, "a bool", Value::as_bool;
    Cow<'a, str>, "a string", Value::as_text;
    &'a Array, "an array", Value::as_array;
    Vec<&'a [u8]>, "an array of strings", |value| Some(value.as_array()?.strings()?.collect());
}

impl Metadata {
    /// `entries` must have distinct keys.
    pub(crate) fn from_distinct(entries: Vec<(String, Value)>) -> Self {
        Self { entries }
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The pairs in file order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn position(&self, key: &str) -> Option<usize> {
        self.entries.iter().position(|(name, _)| name == key)
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|index| &self.entries[index].1)
    }

    /// The text of `key`, if it is a string.
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_text()
    }

    /// The value of `key` as a `T`, or `None` if it is absent. Another type is an error.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, KeyError> {
        let convert = |value: &'a Value| {
            T::from_value(value).ok_or_else(|| {
                KeyError::new(key, format!("must be {}, but holds a {} that is not", T::EXPECTED, value.type_name()))
            })
        };
        self.get(key).map(convert).transpose()
    }

    /// The value of `key` as a `T`.
    pub fn required<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, KeyError> {
        self.optional(key)?.ok_or_else(|| KeyError::new(key, "is missing"))
    }

    /// Sets `key`. An existing key keeps its place; a new one goes last.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let key = key.into();
        let value = value.into();
        match self.position(&key) {
            Some(index) => self.entries[index].1 = value,
            None => self.entries.push((key, value)),
        }
    }

    pub(crate) fn move_last_to(&mut self, index: usize) {
        self.entries[index..].rotate_right(1);
    }

    /// Removes `key` and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.position(key).map(|index| self.entries.remove(index).1)
    }
}
