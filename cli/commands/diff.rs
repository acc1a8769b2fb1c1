//! `diff`: how two models differ.

use std::collections::HashMap;

use anyhow::Result;
use ggufkit_gguf::{Metadata, TensorInfo, TensorType, Totals, Value};
use ggufkit_quant::Difference;
use serde::Serialize;

use super::Outcome;
use crate::headers::Headers;
use crate::model::ModelArg;
use crate::output::value::{self, brief};
use crate::output::{Format, Report, Table, progress};

const EXAMPLE: &str = "\
The exit status is 1 if the models differ. The order of keys and tensors, and how they are cut into
shards, do not count.

Example:
  ggufkit diff model-F16.gguf model-Q4_K_M.gguf";

/// Compare two models' metadata and tensors
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// GGUF file, shard, checkpoint folder or hf://owner/repo; errors are relative to this one
    a: ModelArg,

    /// The model to compare with it
    b: ModelArg,

    /// Compare only the headers; remote models are then not downloaded
    #[arg(long)]
    no_data: bool,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Diff {
    a: String,
    b: String,
    identical: bool,
    data_compared: bool,
    /// Only what differs.
    metadata: Vec<KeyChange>,
    tensors: Vec<TensorChange>,
    same_tensors: usize,
}

#[derive(Serialize)]
struct KeyChange {
    key: String,
    /// The type and a short form of the value; absent where the key is.
    a: Option<String>,
    b: Option<String>,
    /// The first element of two arrays, or byte of two strings, that differs.
    first_difference: Option<usize>,
}

#[derive(Serialize)]
struct TensorChange {
    name: String,
    a: Option<Form>,
    b: Option<Form>,
    rms_error: Option<f64>,
    relative_error: Option<f64>,
    max_error: Option<f64>,
}

#[derive(Serialize)]
struct Form {
    r#type: TensorType,
    shape: Vec<u64>,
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
        let (form, error) =
            (|tensor: &TensorInfo| Form { r#type: tensor.ty(), shape: tensor.shape().into() }, difference.error);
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

impl Report for Diff {
    fn text(&self) -> String {
        let mut sections = Vec::new();
        let or_absent = |text: Option<String>| text.unwrap_or_else(|| "(absent)".into());
        if !self.metadata.is_empty() {
            let mut table = Table::default();
            for KeyChange { key, a, b, first_difference } in &self.metadata {
                let hidden = first_difference
                    .filter(|_| a == b)
                    .map_or(String::new(), |at| format!(" (differs from position {at})"));
                table.row([key, "A", &or_absent(a.clone())]);
                table.row(["", "B", &(or_absent(b.clone()) + &hidden)]);
            }
            sections.push(table.to_string());
        }
        if !self.tensors.is_empty() {
            let mut table = Table::new(&["Tensor", "A", "B", ">RMS error", ">Relative", ">Max error"]);
            let form = |form: &Option<Form>| {
                or_absent(form.as_ref().map(|form| format!("{} {}", form.r#type, value::shape(&form.shape))))
            };
            for TensorChange { name, a, b, rms_error, relative_error, max_error } in &self.tensors {
                let figure = |error: &Option<f64>| error.map_or(String::new(), |error| format!("{error:.3e}"));
                let relative = relative_error.map_or(String::new(), |error| format!("{:.3}%", 100.0 * error));
                table.row([name.clone(), form(a), form(b), figure(rms_error), relative, figure(max_error)]);
            }
            sections.push(table.to_string());
        }
        let scope = if self.data_compared { "" } else { " (tensor data was not compared)" };
        sections.push(match (self.metadata.len(), self.tensors.len(), self.same_tensors) {
            (0, 0, _) => format!("The models are identical{scope}.\n"),
            (keys, tensors, same) => {
                format!("Keys that differ: {keys}. Tensors that differ: {tensors}; the same: {same}{scope}.\n")
            }
        });
        sections.join("\n")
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
    let (mut changes, mut same) = (Vec::new(), 0);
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

pub fn run(args: Args) -> Result<Outcome> {
    let (metadata, (tensors, same_tensors)) = if args.no_data {
        let (a, b) = (Headers::read(&args.a)?, Headers::read(&args.b)?);
        (compare_metadata(&a.metadata, &b.metadata), compare_tensors(&a.tensors, &b.tensors, None)?)
    } else {
        let (a, b, isa) = (args.a.open()?, args.b.open()?, crate::compute::isa()?);
        let bar = progress::bytes("Comparing", Totals::of(a.tensors()).bytes);
        let data = |first: usize, second| {
            bar.inc(a.tensors()[first].byte_len());
            Ok(Difference::between((&*a, first), (&*b, second), isa)?)
        };
        (compare_metadata(a.metadata(), b.metadata()), compare_tensors(a.tensors(), b.tensors(), Some(&data))?)
    };
    let (a, b, identical) = (args.a.to_string(), args.b.to_string(), metadata.is_empty() && tensors.is_empty());
    args.format.print(&Diff { a, b, identical, data_compared: !args.no_data, metadata, tensors, same_tensors })?;
    Ok(Outcome::of_check(identical))
}
