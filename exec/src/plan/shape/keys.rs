//! An architecture's settings, many of which may be one number or one for each layer.

use ggufkit_gguf::{KeyError, Metadata, Value};

pub(super) struct Keys<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'a str,
}

/// Some converters write a count as a float, and a pattern as bools.
fn count(value: &Value) -> Option<u64> {
    let whole = || value.as_f64().filter(|float| *float >= 0.0 && float.fract() == 0.0).map(|float| float as u64);
    value.as_u64().or_else(|| value.as_bool().map(u64::from)).or_else(whole).filter(|&count| count <= u32::MAX.into())
}

impl Keys<'_> {
    pub fn error(&self, name: &str, problem: impl Into<String>) -> KeyError {
        KeyError::new(&format!("{}.{name}", self.architecture), problem)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.metadata.get(&format!("{}.{name}", self.architecture))
    }

    fn count(&self, name: &str, value: &Value) -> Result<u64, KeyError> {
        count(value).ok_or_else(|| self.error(name, "must be an integer from 0 to 4294967295"))
    }

    /// A count below 2^32, so that two can be multiplied.
    pub fn optional(&self, name: &str) -> Result<Option<u64>, KeyError> {
        self.get(name).map(|value| self.count(name, value)).transpose()
    }

    pub fn or(&self, name: &str, default: u64) -> Result<u64, KeyError> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn positive(&self, name: &str) -> Result<u64, KeyError> {
        match self.optional(name)? {
            None => Err(self.error(name, "is missing")),
            Some(0) => Err(self.error(name, "must be at least 1")),
            Some(count) => Ok(count),
        }
    }

    /// A count for each of `layers` layers.
    pub fn per_layer(&self, name: &str, layers: usize) -> Result<Option<Vec<u64>>, KeyError> {
        let Some(array) = self.get(name).and_then(Value::as_array) else {
            return Ok(self.optional(name)?.map(|count| vec![count; layers]));
        };
        if array.len() < layers {
            return Err(self.error(name, format!("has {} values for {layers} layers", array.len())));
        }
        array.iter().take(layers).map(|value| self.count(name, &value)).collect::<Result<_, _>>().map(Some)
    }
}
