//! The text of the full lists of metadata and tensors.

use ggufkit_exec::job::report::{Figures, ListedTensor};
use ggufkit_gguf::Metadata;

use crate::output::Table;
use crate::output::value::{self, brief};
use crate::size;

pub fn metadata_table(metadata: &Metadata) -> Table {
    let mut table = Table::new(&["Key", "Type", "Value"]);
    metadata.iter().for_each(|(key, value)| table.row([key.into(), value.type_name(), brief(value)]));
    table
}

pub fn tensor_table(tensors: &[ListedTensor]) -> Table {
    let titles = ["Tensor", "Type", "Shape", ">Size", ">Min", ">Max", ">Mean", ">Deviation", ">Zeros", ">Not finite"];
    let measured = tensors.iter().any(|tensor| tensor.statistics.is_some());
    let mut table = Table::new(if measured { &titles } else { &titles[..4] });
    for tensor in tensors {
        let size = tensor.size_bytes.map_or("?".into(), size::human);
        let mut cells = vec![tensor.name.clone(), tensor.r#type.to_string(), value::shape(&tensor.shape), size];
        if let Some(Figures { min, max, mean, deviation, zeros, not_finite, .. }) = tensor.statistics {
            cells.extend([min.into(), max.into(), mean, deviation].map(|figure: f64| format!("{figure:.3e}")));
            cells.extend([zeros.to_string(), not_finite.to_string()]);
        }
        table.row(cells);
    }
    table
}
