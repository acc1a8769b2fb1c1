//! A checkpoint's config on its way to GGUF's keys.

use super::Dialect;
use super::settings::{Fallback, Source};
use crate::arch::family::Family;
use crate::document::Document;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::value::Value;

pub(crate) struct Translation<'a> {
    /// The text model's config, with transformers' defaults filled in.
    pub config: &'a Document,
    pub family: &'static Family,
    pub dialect: &'static Dialect,
    /// The keys under the family's prefix.
    pub metadata: Metadata,
    /// Settings that GGUF holds as tensors.
    pub tensors: Vec<(&'static str, Vec<f32>)>,
    pub warnings: Vec<String>,
}

impl<'a> Translation<'a> {
    /// Refuses what GGUF cannot express, and translates the dialect's table of settings.
    pub fn start(config: &'a Document, family: &'static Family, dialect: &'static Dialect) -> Result<Self> {
        for (key, allowed) in dialect.fixed {
            if let Some(value) = config.get(key).filter(|value| !allowed.contains(&value.to_string().as_str())) {
                let allowed = allowed.join(" or ");
                let problem = format!("{key} is {value}, but a {} model converts only with {allowed}", family.name);
                return Err(config.error(problem));
            }
        }
        let mut translation =
            Self { config, family, dialect, metadata: Metadata::default(), tensors: Vec::new(), warnings: Vec::new() };
        for (name, source) in dialect.settings.iter().copied().flatten() {
            if let Some(value) = translation.evaluate(source)? {
                translation.set(name, value);
            }
        }
        Ok(translation)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.metadata.set(self.family.key(name), value);
    }

    /// The value of a count, or zero if it is not set.
    pub fn count(&self, name: &str) -> u64 {
        self.metadata.get(&self.family.key(name)).and_then(Value::as_u64).unwrap_or(0)
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    fn evaluate(&self, source: &Source) -> Result<Option<Value>> {
        let config = self.config;
        let (key, count) = match *source {
            Source::Float(key, default) => return Ok(config.float(key)?.or(default).map(Value::from)),
            Source::Flag(key, default) => return Ok(Some(config.flag(key)?.unwrap_or(default).into())),
            Source::Product(key, name) => (key, config.count(key)?.map(|count| u64::from(count) * self.count(name))),
            Source::Count(keys, ref fallback) => {
                let key = config.first_of(keys);
                let fallback = match *fallback {
                    Fallback::Omitted if config.get(key).is_none_or(|count| count == 0) => return Ok(None),
                    Fallback::Required | Fallback::Omitted => None,
                    Fallback::Times(factor, name) => Some(u64::from(factor) * self.count(name)),
                    Fallback::Quotient(whole, parts) => self.count(whole).checked_div(self.count(parts)),
                };
                (key, config.count(key)?.map(u64::from).or(fallback))
            }
        };
        let count = count.ok_or_else(|| config.error(format!("{key} is missing")))?;
        let count =
            u32::try_from(count).map_err(|_| config.error(format!("{key} comes to {count}, which is too large")))?;
        Ok(Some(count.into()))
    }
}
