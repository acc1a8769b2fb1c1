//! A checkpoint's config on its way to GGUF's keys.

use super::Dialect;
use super::settings::{Fallback, Setting, Source};
use crate::arch::family::Family;
use crate::arch::keys::LAYERS;
use crate::document::{Document, as_u32};
use crate::error::{Error, Result};
use crate::limits;
use crate::metadata::Metadata;
use crate::value::{Array, Value};

pub(crate) struct Translation<'a> {
    /// The text model's config, with transformers' defaults filled in.
    pub config: &'a Document,
    pub family: &'static Family,
    pub dialect: &'static Dialect,
    /// The keys under the family's prefix.
    pub metadata: Metadata,
    /// Settings that GGUF holds as tensors.
    pub tensors: Vec<(String, Vec<f32>)>,
    /// Keys without that prefix.
    pub other_keys: Metadata,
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
        let mut translation = Self {
            config,
            family,
            dialect,
            metadata: Metadata::default(),
            tensors: Vec::new(),
            other_keys: Metadata::default(),
            warnings: Vec::new(),
        };
        dialect.settings.iter().try_for_each(|settings| translation.apply(settings))?;
        (dialect.prepare)(&mut translation)?;
        Ok(translation)
    }

    pub fn apply(&mut self, settings: &[Setting]) -> Result<()> {
        for (name, source) in settings {
            if let Some(value) = self.evaluate(source)? {
                self.set(name, value);
            }
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.metadata.set(self.family.key(name), value);
    }

    /// The value of a count, or zero if it is not set. Of a count for each layer, the largest.
    pub fn count(&self, name: &str) -> u64 {
        let Some(value) = self.metadata.get(&self.family.key(name)) else { return 0 };
        let largest = |counts: &Array| counts.iter().filter_map(|count| count.as_u64()).max();
        value.as_array().map_or(value.as_u64(), largest).unwrap_or(0)
    }

    /// The number of layers, without any drafts.
    pub fn layers(&self) -> Result<usize> {
        match self.count(LAYERS) {
            layers @ ..=limits::LAYERS => Ok(layers as usize),
            layers => Err(self.config.error(format!("it has {layers} layers, above the limit of {}", limits::LAYERS))),
        }
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        self.metadata.get(&self.family.key(name)).and_then(Value::as_f64).map(|float| float as f32)
    }

    /// Sets a count for each layer.
    pub fn set_each(&mut self, name: &str, counts: impl IntoIterator<Item = u64>) -> Result<()> {
        let counts: Result<Vec<i32>, _> = counts.into_iter().map(i32::try_from).collect();
        let counts = counts.map_err(|_| self.config.error(format!("a layer's {name} is too large")))?;
        self.set(name, Array::from(counts.as_slice()));
        Ok(())
    }

    /// What `kinds` says of each word in the list under `key`, which has one for each layer.
    pub fn kinds<T: Copy>(&self, key: &str, kinds: &[(&str, T)]) -> Result<Vec<T>> {
        let words = self.config.list(key);
        let layers = self.layers()?;
        if words.len() != layers {
            return Err(self.config.error(format!("{key} has {} entries for {layers} layers", words.len())));
        }
        let kind = |word: &serde_json::Value| {
            let found = kinds.iter().find(|(known, _)| word == known).map(|&(_, kind)| kind);
            found.ok_or_else(|| self.refuse(format!("{key} holds {word}")))
        };
        words.iter().map(kind).collect()
    }

    /// The error for a `setting` that the family's GGUF form lacks.
    pub fn refuse(&self, setting: impl std::fmt::Display) -> Error {
        self.config.error(format!("{setting}, which GGUF's {} cannot express", self.family.name))
    }

    /// The key of one of rope's settings, wherever it stands.
    pub fn rope_key(&self, name: &str) -> String {
        self.config.first_of(&[&format!("rope_scaling.{name}"), &format!("rope_parameters.{name}")]).into()
    }

    /// A number that may be zero, which it is if the key is absent.
    pub fn number(&self, key: &str) -> Result<f32> {
        if self.config.get(key).is_some_and(|value| value.as_f64() == Some(0.0)) {
            return Ok(0.0);
        }
        Ok(self.config.float(key)?.unwrap_or(0.0))
    }

    /// The same for a count.
    pub fn natural(&self, key: &str) -> Result<u32> {
        let Some(value) = self.config.get(key) else { return Ok(0) };
        as_u32(value).ok_or_else(|| self.config.error(format!("{key} must be an integer from 0 up, not {value}")))
    }

    pub fn warn_of_exact_gelu(&mut self) -> Result<()> {
        if self.config.text("hidden_act")? == Some("gelu") {
            self.warn(
                "config.json asks for the exact GELU, and GGUF runtimes use its tanh form: results differ slightly",
            );
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    fn evaluate(&self, source: &Source) -> Result<Option<Value>> {
        let config = self.config;
        let (key, count) = match *source {
            Source::Float(key, default) => return Ok(config.float(key)?.or(default).map(Value::from)),
            Source::Flag(key, default) => return Ok(Some(config.flag(key)?.unwrap_or(default).into())),
            Source::Natural(key) => return Ok(Some(self.natural(key)?.into())),
            Source::Number(number) => return Ok(Some(number.into())),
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
