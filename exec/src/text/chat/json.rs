//! The `tojson` filter: Python's `json.dumps`, which transformers puts in place of Jinja's HTML-safe one.

use minijinja::Error;
use minijinja::value::{Kwargs, Value, ValueKind};

use super::python::{self, elements};

const MAX_INDENT: usize = 64;

struct Style {
    /// With `None`, everything is on one line.
    indent: Option<String>,
    after_item: String,
    after_key: String,
    sort_keys: bool,
}

pub(super) fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|width| " ".repeat(width.min(MAX_INDENT)));
    let separators: Option<Vec<String>> = options.get("separators")?;
    let (after_item, after_key) = match separators.as_deref() {
        Some([after_item, after_key]) => (after_item.clone(), after_key.clone()),
        _ if indent.is_some() => (",".into(), ": ".into()),
        _ => (", ".into(), ": ".into()),
    };
    let sort_keys = options.get::<Option<bool>>("sort_keys")? == Some(true);
    let text = Style { indent, after_item, after_key, sort_keys }.write(value, 0);
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(text);
    }
    let escape = |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(text.encode_utf16().map(escape).collect())
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> String {
        match value.kind() {
            ValueKind::Undefined | ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => python::text(value),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = elements(value).map(|item| self.write(&item, depth + 1)).collect();
                format!("[{}]", self.join(items, depth))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = elements(value).collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let item = self.write(&value.get_item(key).unwrap_or_default(), depth + 1);
                    format!("{}{}{item}", quoted(key), self.after_key)
                };
                format!("{{{}}}", self.join(keys.iter().map(entry).collect(), depth))
            }
            _ => quoted(value),
        }
    }

    /// What stands between the brackets of a list or a dict at `depth`.
    fn join(&self, items: Vec<String>, depth: usize) -> String {
        let Some(indent) = self.indent.as_ref().filter(|_| !items.is_empty()) else {
            return items.join(&self.after_item);
        };
        let new_line = format!("\n{}", indent.repeat(depth + 1));
        format!("{new_line}{}\n{}", items.join(&format!("{}{new_line}", self.after_item)), indent.repeat(depth))
    }
}

fn quoted(value: &Value) -> String {
    serde_json::Value::from(python::text(value)).to_string()
}
