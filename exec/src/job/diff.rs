//! How two models differ.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use ggufkit_gguf::{Metadata, TensorInfo, TensorType, Totals, Value};
use ggufkit_quant::Difference;
use serde::Serialize;

use super::watch::Watch;
use crate::hardware;
use crate::job::{self, Observer, Stage};
use crate::render::value::brief;

/// Compares two models' metadata and tensors. Their order, and how they are cut into shards, do not count.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff {
    /// Errors are relative to this model.
    pub a: PathBuf,
    /// The model to compare with it.
    pub b: PathBuf,
    /// Whether tensor data is compared. If not, remote models are not downloaded.
    pub data: bool,
}

impl Diff {
    /// With their data.
    pub fn new(a: impl Into<PathBuf>, b: impl Into<PathBuf>) -> Self {
        Self { a: a.into(), b: b.into(), data: true }
    }

    /// Does the job.
    pub fn run(&self, observer: &(impl Observer + Clone + 'static)) -> job::Result<Differences> {
        Watch::run(observer.clone(), |watch| self.execute(watch))
    }

    fn execute(&self, watch: &Watch) -> Result<Differences> {
        let (metadata, (tensors, same_tensors)) = if self.data {
            let a = watch.open(&self.a)?.tensors;
            let b = watch.open(&self.b)?.tensors;
            let isa = hardware::isa()?;
            let meter = watch.meter(Stage::ComparingData, Totals::of(a.tensors()).bytes);
            let data = |first: usize, second| {
                meter.add(a.tensors()[first].byte_len());
                Ok(Difference::between((&*a, first), (&*b, second), isa)?)
            };
            (compare_metadata(a.metadata(), b.metadata()), compare_tensors(a.tensors(), b.tensors(), Some(&data))?)
        } else {
            let a = watch.headers(&self.a)?;
            let b = watch.headers(&self.b)?;
            (compare_metadata(&a.metadata, &b.metadata), compare_tensors(&a.tensors, &b.tensors, None)?)
        };
        Ok(Differences {
            a: self.a.display().to_string(),
            b: self.b.display().to_string(),
            identical: metadata.is_empty() && tensors.is_empty(),
            data_compared: self.data,
            metadata,
            tensors,
            same_tensors,
        })
    }
}

/// What differs between two models.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Differences {
    pub a: String,
    pub b: String,
    pub identical: bool,
    pub data_compared: bool,
    /// Only what differs.
    pub metadata: Vec<KeyChange>,
    pub tensors: Vec<TensorChange>,
    pub same_tensors: usize,
}

/// A key that differs.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyChange {
    pub key: String,
    /// The type and a short form of the value; absent where the key is.
    pub a: Option<String>,
    pub b: Option<String>,
    /// The first element of two arrays, or byte of two strings, that differs.
    pub first_difference: Option<usize>,
}

/// A tensor that differs.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorChange {
    pub name: String,
    pub a: Option<Form>,
    pub b: Option<Form>,
    pub rms_error: Option<f64>,
    pub relative_error: Option<f64>,
    pub max_error: Option<f64>,
}

/// The type and shape of a tensor.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Form {
    pub r#type: TensorType,
    pub shape: Vec<u64>,
}

impl KeyChange {
    fn new(key: &str, a: Option<&Value>, b: Option<&Value>) -> Self {
        let first_difference = match a.zip(b) {
            Some((Value::Array(a), Value::Array(b))) => {
                Some(a.iter().zip(b.iter()).take_while(|(a, b)| a == b).count())
            }
            Some((Value::String(a), Value::String(b))) => Some(a.iter().zip(b).take_while(|(a, b)| a == b).count()),
            _ => None,
        };
        let show = |value: &Value| format!("{} {}", value.type_name(), brief(value));
        Self { key: key.into(), a: a.map(show), b: b.map(show), first_difference }
    }
}

impl TensorChange {
    fn new(name: &str, a: Option<&TensorInfo>, b: Option<&TensorInfo>, difference: Difference) -> Self {
        let form = |tensor: &TensorInfo| Form { r#type: tensor.ty(), shape: tensor.shape().into() };
        let error = difference.error;
        Self {
            name: name.into(),
            a: a.map(form),
            b: b.map(form),
            rms_error: error.map(|error| error.rms),
            relative_error: error.map(|error| error.relative),
            max_error: error.map(|error| error.max),
        }
    }
}

fn compare_metadata(a: &Metadata, b: &Metadata) -> Vec<KeyChange> {
    let mut unmatched: HashMap<_, _> = b.iter().collect();
    let mut changes = Vec::new();
    for (key, value) in a.iter() {
        let other = unmatched.remove(key);
        changes.extend((other != Some(value)).then(|| KeyChange::new(key, Some(value), other)));
    }
    let added = b.iter().filter(|(key, _)| unmatched.contains_key(key));
    changes.extend(added.map(|(key, value)| KeyChange::new(key, None, Some(value))));
    changes
}

/// The tensors that differ, and how many do not. `data` compares two of equal shape by their indices.
fn compare_tensors(
    a: &[TensorInfo],
    b: &[TensorInfo],
    data: Option<&dyn Fn(usize, usize) -> Result<Difference>>,
) -> Result<(Vec<TensorChange>, usize)> {
    let mut unmatched: HashMap<_, _> = b.iter().map(TensorInfo::name).zip(0..).collect();
    let mut changes = Vec::new();
    let mut same = 0;
    for (index, tensor) in a.iter().enumerate() {
        let other = unmatched.remove(tensor.name());
        let (identical, difference) = match (other.filter(|&other| tensor.has_shape(b[other].shape())), data) {
            (Some(other), Some(data)) => data(index, other).map(|difference| (difference.identical, difference))?,
            (other, _) => (other.is_some_and(|other| b[other].ty() == tensor.ty()), Difference::default()),
        };
        same += usize::from(identical);
        changes.extend(
            (!identical)
                .then(|| TensorChange::new(tensor.name(), Some(tensor), other.map(|other| &b[other]), difference)),
        );
    }
    let added = b.iter().filter(|tensor| unmatched.contains_key(tensor.name()));
    changes.extend(added.map(|tensor| TensorChange::new(tensor.name(), None, Some(tensor), Difference::default())));
    Ok((changes, same))
}
