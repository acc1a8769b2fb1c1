//! `KEY[:TYPE]=VALUE`, and the typed value that it means in a given model.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ggufkit_gguf::internal::KeyType;
use ggufkit_gguf::{Array, Metadata, Value, ValueType, keys};
use serde_json::Value as Json;

/// A key and its new value as text: `KEY=VALUE`, `KEY:TYPE=VALUE` or `KEY[N]=VALUE`. An array is written as JSON.
///
/// A key keeps its type, and a new key takes the type that llama.cpp expects or that its value suggests.
#[derive(Clone, Debug)]
pub struct Assignment {
    /// All that stands before the `=`.
    pub target: String,
    /// All that stands after it.
    pub text: String,
}

impl FromStr for Assignment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (target, text) = text.split_once('=').ok_or("expected KEY=VALUE")?;
        Ok(Self { target: target.into(), text: text.into() })
    }
}

/// An element type, and how many arrays enclose it.
type Type = (ValueType, usize);

impl Assignment {
    /// The key and its whole new value.
    pub(super) fn resolve(&self, metadata: &Metadata) -> Result<(&str, Value)> {
        let text = self.text.as_str();
        let target = self.target.as_str();
        if metadata.get(target).is_none() {
            if let Some((key, ty)) = target.rsplit_once(':') {
                return Ok((key, parse(text, parse_type(ty)?)?));
            }
            if let Some((key, index)) = target.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
                return Ok((key, with_element(metadata.required(key)?, index, text)?));
            }
        }
        let known = || KeyType::of(target, &metadata.text(keys::ARCHITECTURE).unwrap_or_default());
        let ty = metadata.get(target).map(type_of).or_else(|| known().map(|ty| (ty.element, ty.is_array.into())));
        Ok((target, parse(text, ty.unwrap_or_else(|| suggested_type(text)))?))
    }
}

fn parse_type(text: &str) -> Result<Type> {
    let name = text.trim_end_matches("[]");
    let depth = (text.len() - name.len()) / 2;
    let name = match name {
        "str" => "string",
        "int" => "u32",
        "float" => "f32",
        other => other,
    };
    let scalars = || ValueType::ALL.into_iter().filter(|&ty| ty != ValueType::Array);
    let ty = scalars().find(|ty| ty.name() == name).with_context(|| {
        format!(
            "{text} is not a type; the types are {}, and arrays such as u32[]",
            scalars().map(ValueType::name).collect::<Vec<_>>().join(", ")
        )
    })?;
    Ok((ty, depth))
}

fn type_of(value: &Value) -> Type {
    let Some(array) = value.as_array() else { return (value.value_type(), 0) };
    let (element, depth) = array.iter().next().map_or((array.element_type(), 0), |first| type_of(&first));
    (element, depth + 1)
}

/// The narrowest usual type that holds `text`.
fn suggested_type(text: &str) -> Type {
    use ValueType::*;
    let depth = usize::from(serde_json::from_str::<Vec<Json>>(text).is_ok());
    let is_json = serde_json::from_str::<Json>(text).is_ok();
    let candidates: &[ValueType] =
        if depth == 0 { &[U32, I32, U64, I64, F32, Bool] } else { &[String, I32, I64, F32, Bool] };
    candidates.iter().map(|&ty| (ty, depth)).find(|&ty| is_json && parse(text, ty).is_ok()).unwrap_or((String, 0))
}

fn with_element(array: &Array, index: &str, text: &str) -> Result<Value> {
    let mut elements: Vec<_> = array.iter().collect();
    let element = index.parse().ok().and_then(|index: usize| elements.get_mut(index));
    let element = element.with_context(|| format!("there is no element {index} in an array of {}", array.len()))?;
    *element = parse(text, type_of(element))?;
    Ok(Array::new(array.element_type(), &elements).context("the element has another type")?.into())
}

fn parse(text: &str, (ty, depth): Type) -> Result<Value> {
    if depth == 0 {
        return scalar(text, ty);
    }
    from_json(
        &serde_json::from_str(text).context("an array is written as JSON, such as [1, 2] or [\"a\"]")?,
        (ty, depth),
    )
}

fn from_json(json: &Json, (ty, depth): Type) -> Result<Value> {
    match json {
        Json::Array(items) if depth > 0 => {
            let elements = items.iter().map(|item| from_json(item, (ty, depth - 1))).collect::<Result<Vec<_>>>()?;
            let element = if depth > 1 { ValueType::Array } else { ty };
            Ok(Array::new(element, &elements).context("the elements differ in type")?.into())
        }
        Json::String(text) if depth == 0 && ty == ValueType::String => Ok(text.as_str().into()),
        Json::Number(_) | Json::Bool(_) if depth == 0 && ty != ValueType::String => scalar(&json.to_string(), ty),
        _ => bail!("{} is not a {ty}{}", crate::render::value::shorten(&json.to_string()), "[]".repeat(depth)),
    }
}

fn scalar(text: &str, ty: ValueType) -> Result<Value> {
    fn number<T: FromStr + Into<Value>>(text: &str) -> Option<Value> {
        text.trim().parse::<T>().ok().map(Into::into)
    }
    let value = match ty {
        ValueType::String => return Ok(text.into()),
        ValueType::U8 => number::<u8>(text),
        ValueType::I8 => number::<i8>(text),
        ValueType::U16 => number::<u16>(text),
        ValueType::I16 => number::<i16>(text),
        ValueType::U32 => number::<u32>(text),
        ValueType::I32 => number::<i32>(text),
        ValueType::U64 => number::<u64>(text),
        ValueType::I64 => number::<i64>(text),
        ValueType::F32 => number::<f32>(text),
        ValueType::F64 => number::<f64>(text),
        ValueType::Bool => number::<bool>(&text.to_ascii_lowercase()),
        ValueType::Array => None,
    };
    let shown = crate::render::value::shorten(text);
    let value =
        value.ok_or_else(|| anyhow!("{shown:?} is not a {ty}; to change the key's type, write KEY:TYPE=VALUE"))?;
    let overflowed = value.as_f64().is_some_and(f64::is_infinite) && text.contains(|c: char| c.is_ascii_digit());
    ensure!(!overflowed, "{shown} is beyond the range of {ty}");
    Ok(value)
}
