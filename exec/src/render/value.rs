//! Metadata values as text and as JSON.

use ggufkit_gguf::Value;
use serde::{Serialize, Serializer};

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
        Value::String(bytes) => super::escape(&String::from_utf8_lossy(bytes)),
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

/// `text` cut to about a line.
pub fn shorten(text: &str) -> String {
    text.char_indices().nth(SHOWN_CHARACTERS).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// A tensor's dimensions, such as `576 × 49152`.
pub fn shape(dimensions: &[u64]) -> String {
    dimensions.iter().map(u64::to_string).collect::<Vec<_>>().join(" × ")
}
