//! The full lists of metadata and tensors.

use anyhow::Result;
use ggufkit_gguf::{Metadata, TensorSource, TensorType};
use ggufkit_quant::Statistics;
use serde::{Serialize, Serializer};

use crate::headers::Headers;
use crate::output::Table;
use crate::output::value::{self, Json, brief};
use crate::size;

/// The metadata. In JSON, an object that gives each key's `type` and `value`, in file order.
pub struct Entries<'a>(pub &'a Metadata);

impl Entries<'_> {
    pub fn table(&self) -> Table {
        let mut table = Table::new(&["Key", "Type", "Value"]);
        self.0.iter().for_each(|(key, value)| table.row([key.into(), value.type_name(), brief(value)]));
        table
    }
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Entry<'a> {
            r#type: String,
            value: Json<'a>,
        }
        let entries = self.0.iter().map(|(key, value)| (key, Entry { r#type: value.type_name(), value: Json(value) }));
        serializer.collect_map(entries)
    }
}

#[derive(Serialize)]
pub struct Tensor<'a> {
    name: &'a str,
    r#type: TensorType,
    /// Row length first.
    shape: &'a [u64],
    parameters: u64,
    /// `None` if the type is unknown.
    size_bytes: Option<u64>,
    /// An index into `files`, and the position of the data there. `None` in a checkpoint.
    file: Option<usize>,
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statistics: Option<Figures>,
    #[serde(skip)]
    index: usize,
}

/// Of the finite values, apart from `not_finite`.
#[derive(Serialize)]
struct Figures {
    min: f32,
    max: f32,
    mean: f64,
    deviation: f64,
    zeros: u64,
    not_finite: u64,
}

/// Reads the data of `tensors` and adds their statistics.
pub fn measure(source: &dyn TensorSource, tensors: &mut [Tensor]) -> Result<()> {
    let isa = crate::compute::isa()?;
    let bar = crate::output::progress::bytes("Reading", tensors.iter().filter_map(|tensor| tensor.size_bytes).sum());
    for tensor in tensors {
        tensor.statistics = Statistics::of(source, tensor.index, isa)?.map(|found| {
            let Statistics { min, max, zeros, not_finite, .. } = found;
            Figures { min, max, mean: found.mean(), deviation: found.deviation(), zeros, not_finite }
        });
        bar.inc(tensor.size_bytes.unwrap_or(0));
    }
    Ok(())
}

/// The tensors whose name contains `filter`.
pub fn tensors<'a>(headers: &'a Headers, filter: &str) -> Vec<Tensor<'a>> {
    let chosen = headers.tensors.iter().enumerate().filter(|(_, tensor)| tensor.name().contains(filter));
    chosen
        .map(|(index, tensor)| {
            let (file, offset) = headers.set.as_ref().map(|set| set.locate(index)).unzip();
            let size_bytes = is_known(tensor.ty()).then(|| tensor.byte_len());
            let (name, shape, parameters) = (tensor.name(), tensor.shape(), tensor.elements());
            Tensor { name, r#type: tensor.ty(), shape, parameters, size_bytes, file, offset, statistics: None, index }
        })
        .collect()
}

pub fn is_known(ty: TensorType) -> bool {
    !matches!(ty, TensorType::Unknown(_))
}

pub fn tensor_table(tensors: &[Tensor]) -> Table {
    let titles = ["Tensor", "Type", "Shape", ">Size", ">Min", ">Max", ">Mean", ">Deviation", ">Zeros", ">Not finite"];
    let measured = tensors.iter().any(|tensor| tensor.statistics.is_some());
    let mut table = Table::new(if measured { &titles } else { &titles[..4] });
    for tensor in tensors {
        let size = tensor.size_bytes.map_or("?".into(), size::human);
        let mut cells = vec![tensor.name.into(), tensor.r#type.to_string(), value::shape(tensor.shape), size];
        if let Some(Figures { min, max, mean, deviation, zeros, not_finite }) = tensor.statistics {
            cells.extend([min.into(), max.into(), mean, deviation].map(|figure: f64| format!("{figure:.3e}")));
            cells.extend([zeros.to_string(), not_finite.to_string()]);
        }
        table.row(cells);
    }
    table
}
