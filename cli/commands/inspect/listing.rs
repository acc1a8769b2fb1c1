//! The full lists of metadata and tensors.

use ggufkit_gguf::{Metadata, TensorType, Value};
use serde::{Serialize, Serializer};

use super::Headers;
use crate::output::{self, Table};
use crate::size;

const SHOWN_CHARACTERS: usize = 80;
const SHOWN_ELEMENTS: usize = 6;

/// A value as JSON. JSON has no NaN or infinity, so those become strings.
pub struct Json<'a>(pub &'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;

        match *self.0 {
            Value::F32(float) if float.is_finite() => serializer.serialize_f32(float),
            Value::F64(float) if float.is_finite() => serializer.serialize_f64(float),
            Value::Bool(byte) => serializer.serialize_bool(byte != 0),
            Value::String(ref bytes) => serializer.serialize_str(&String::from_utf8_lossy(bytes)),
            Value::Array(ref array) => {
                let mut list = serializer.serialize_seq(Some(array.len()))?;
                array.iter().try_for_each(|element| list.serialize_element(&Json(&element)))?;
                list.end()
            }
            ref number => match number.as_integer() {
                Some(integer) => serializer.serialize_i128(integer),
                None => serializer.serialize_str(&plain(number)),
            },
        }
    }
}

/// A value in full, on one line.
pub fn plain(value: &Value) -> String {
    match value {
        Value::F32(float) => format!("{float:?}"),
        Value::F64(float) => format!("{float:?}"),
        Value::Bool(byte) => (*byte != 0).to_string(),
        Value::String(bytes) => output::escape(&String::from_utf8_lossy(bytes)),
        Value::Array(array) => format!("[{}]", array.iter().map(|value| plain(&value)).collect::<Vec<_>>().join(", ")),
        integer => integer.as_integer().unwrap_or_default().to_string(),
    }
}

/// A value cut to about a line.
pub fn brief(value: &Value) -> String {
    let Value::Array(array) = value else { return shorten(&plain(value)) };
    let element = |value: Value| match value {
        Value::String(_) => format!("\"{}\"", brief(&value)),
        _ => brief(&value),
    };
    let shown = array.iter().take(SHOWN_ELEMENTS).map(element).collect::<Vec<_>>().join(", ");
    if array.len() > SHOWN_ELEMENTS { format!("[{shown}, …] ({} in all)", array.len()) } else { format!("[{shown}]") }
}

pub fn shorten(text: &str) -> String {
    text.char_indices().nth(SHOWN_CHARACTERS).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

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
}

/// The tensors whose name contains `filter`.
pub fn tensors<'a>(headers: &'a Headers, filter: &str) -> Vec<Tensor<'a>> {
    let chosen = headers.tensors.iter().enumerate().filter(|(_, tensor)| tensor.name().contains(filter));
    chosen
        .map(|(index, tensor)| {
            let (file, offset) = headers.set.as_ref().map(|set| set.locate(index)).unzip();
            let size_bytes = is_known(tensor.ty()).then(|| tensor.byte_len());
            let (name, shape, parameters) = (tensor.name(), tensor.shape(), tensor.elements());
            Tensor { name, r#type: tensor.ty(), shape, parameters, size_bytes, file, offset }
        })
        .collect()
}

pub fn is_known(ty: TensorType) -> bool {
    !matches!(ty, TensorType::Unknown(_))
}

pub fn tensor_table(tensors: &[Tensor]) -> Table {
    let mut table = Table::new(&["Tensor", "Type", "Shape", ">Size"]);
    for tensor in tensors {
        let shape = tensor.shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" × ");
        table.row([
            tensor.name.into(),
            tensor.r#type.to_string(),
            shape,
            tensor.size_bytes.map_or("?".into(), size::human),
        ]);
    }
    table
}
