//! Values as Python treats them, where minijinja does otherwise: as text, in sums, and in tests of their type.

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind};

pub(super) fn invalid(problem: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

/// Slices and sums of lists are lazy in minijinja, and lists in Python.
pub(super) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub(super) fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

/// Whatever has a length and can be indexed.
pub(super) fn is_sequence(value: &Value) -> bool {
    value.is_undefined() || value.len().is_some()
}

pub(super) fn is_number(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
}

/// The elements of a list, or the keys of a dict.
pub(super) fn elements(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

/// `str(value)`.
pub(super) fn text(value: &Value) -> String {
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items: Vec<_> = elements(value).map(|item| repr(&item)).collect();
            format!("[{}]", items.join(", "))
        }
        ValueKind::Map => {
            let entry = |key: Value| format!("{}: {}", repr(&key), repr(&value.get_item(&key).unwrap_or_default()));
            let entries: Vec<_> = elements(value).map(entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
        ValueKind::Number if !value.is_integer() => f64::try_from(value.clone()).map(float_text).unwrap_or_default(),
        _ => value.to_string(),
    }
}

/// Rust and Python turn to an exponent at the same magnitudes, but Python gives it a sign and two digits.
fn float_text(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// `repr(value)`.
fn repr(value: &Value) -> String {
    let Some(string) = value.as_str() else { return text(value) };
    let quote = if string.contains('\'') && !string.contains('"') { '"' } else { '\'' };
    let escape = |character: char| match character {
        '\\' | '\n' | '\r' | '\t' => character.escape_default().to_string(),
        _ if character == quote => format!("\\{quote}"),
        _ if is_printable(character) => character.into(),
        '\0'..='\u{ff}' => format!("\\x{:02x}", character as u32),
        '\u{100}'..='\u{ffff}' => format!("\\u{:04x}", character as u32),
        _ => format!("\\U{:08x}", character as u32),
    };
    format!("{quote}{}{quote}", string.chars().map(escape).collect::<String>())
}

/// Past the start of a string, Rust escapes the same classes of characters as Python.
fn is_printable(character: char) -> bool {
    format!("a{character}").escape_debug().last() == Some(character)
}

/// `left + right`. A string that is added to one marked `safe` is escaped for HTML, as MarkupSafe does.
pub(super) fn add(left: &Value, right: &Value) -> Result<Value, Error> {
    if let (Some(first), Some(second)) = (left.as_str(), right.as_str()) {
        return Ok(match (left.is_safe(), right.is_safe()) {
            (false, false) => Value::from([first, second].concat()),
            (true, false) => Value::from_safe_string(first.to_owned() + &escape_html(second)),
            (false, true) => Value::from_safe_string(escape_html(first) + second),
            (true, true) => Value::from_safe_string([first, second].concat()),
        });
    }
    if is_list(left) && is_list(right) {
        return Ok(elements(left).chain(elements(right)).collect());
    }
    if !is_number(left) || !is_number(right) {
        return Err(invalid(format!("cannot add {} and {}", left.kind(), right.kind())));
    }
    let is_float = |value: &Value| value.kind() == ValueKind::Number && !value.is_integer();
    if is_float(left) || is_float(right) {
        return Ok(Value::from(f64::try_from(left.clone())? + f64::try_from(right.clone())?));
    }
    let sum = i64::try_from(left.clone())?.checked_add(i64::try_from(right.clone())?);
    sum.map(Value::from).ok_or_else(|| invalid("a sum is too large"))
}

fn escape_html(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
    entities.iter().fold(text.into(), |text, (character, entity)| text.replace(character, entity))
}
