//! The headers of published models, as `record.py` stored them.

use ggufkit_gguf::{Array, Metadata, TensorInfo, TensorType, Value};
use serde_json::Value as Json;

fn value(json: &Json) -> Value {
    match json {
        Json::Bool(flag) => (*flag).into(),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => {
            let items: Vec<_> = items.iter().map(value).collect();
            Array::new(items[0].value_type(), &items).unwrap().into()
        }
        number => number.as_u64().map_or_else(|| (number.as_f64().unwrap() as f32).into(), |n| (n as u32).into()),
    }
}

pub fn header(name: &str) -> (Metadata, Vec<TensorInfo>) {
    let line = include_str!("headers.jsonl").lines().find(|line| line.starts_with(&format!(r#"{{"name":"{name}""#)));
    let model: Json = serde_json::from_str(line.unwrap()).unwrap();
    let (mut metadata, mut tensors) = (Metadata::default(), Vec::new());
    model["settings"].as_object().unwrap().iter().for_each(|(key, json)| metadata.set(key, value(json)));
    let rows: Vec<(String, Vec<u64>, String, Vec<u64>)> = serde_json::from_value(model["tensors"].clone()).unwrap();
    for (name, shape, ty, layers) in rows {
        let names =
            layers.iter().map(|layer| format!("blk.{layer}.{name}")).chain(layers.is_empty().then(|| name.clone()));
        tensors.extend(names.map(|name| TensorInfo::new(name, &shape, TensorType::from_name(&ty).unwrap()).unwrap()));
    }
    (metadata, tensors)
}
