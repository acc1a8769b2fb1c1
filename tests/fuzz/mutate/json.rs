//! Changes to the values of a JSON document.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::{float, integer, word};

/// Nine times in ten, changes one value. Half of those changes fall in the main config.
pub fn change(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut root: Json = serde_json::from_slice(input).ok().filter(|_| random.u8(..10) > 0)?;
    let borrowed = descend(&mut root, random).clone();
    let config = ["adapter/adapter_config.json", "config.json"].into_iter().find(|name| root.get(name).is_some());
    let node = match config.filter(|_| random.bool()) {
        Some(name) => descend(&mut root[name], random),
        None => descend(&mut root, random),
    };
    let new = if random.u8(..4) == 0 { borrowed } else { value(random) };
    match (node, random.u8(..8)) {
        (node, 0) => *node = new,
        (Json::Object(map), 1..=3) if !map.is_empty() => {
            let key = map.keys().nth(random.usize(..map.len()))?.clone();
            let old = map.remove(&key)?;
            map.extend(random.bool().then(|| (text(&key, random), old)));
        }
        (Json::Object(map), _) => drop(map.insert(word(random).into(), new)),
        (Json::Array(list), 1..=3) if !list.is_empty() => drop(list.remove(random.usize(..list.len()))),
        (Json::Array(list), _) => list.insert(random.usize(..=list.len()), new),
        (Json::String(old), _) => *old = text(old, random),
        (Json::Bool(flag), _) => *flag = !*flag,
        (node @ Json::Number(_), 1 | 2) => *node = float(random).into(),
        (node @ Json::Number(_), _) => *node = integer(random).into(),
        (node, _) => *node = new,
    }
    serde_json::to_vec(&root).ok()
}

/// `node`, or some value inside it.
fn descend<'a>(node: &'a mut Json, random: &mut Rng) -> &'a mut Json {
    let children = node.as_object().map(|map| map.len()).or(node.as_array().map(Vec::len)).unwrap_or(0);
    if children == 0 || random.u8(..4) == 0 {
        return node;
    }
    let index = random.usize(..children);
    let child = match node {
        Json::Object(map) => map.values_mut().nth(index),
        list => list.get_mut(index),
    };
    descend(child.expect("the index is below the count"), random)
}

fn value(random: &mut Rng) -> Json {
    match random.u8(..10) {
        0 => Json::Null,
        1 => random.bool().into(),
        2 => float(random).into(),
        3 | 4 => word(random).into(),
        5 => (0..random.u8(..4)).map(|_| value(random)).collect(),
        6 => json!({word(random): value(random)}),
        _ => integer(random).into(),
    }
}

/// A word, or `old` as libFuzzer changes it.
fn text(old: &str, random: &mut Rng) -> String {
    if random.bool() {
        return word(random).into();
    }
    let (mut bytes, longest) = (old.as_bytes().to_vec(), old.len() + 32);
    bytes.resize(longest, 0);
    let len = libfuzzer_sys::fuzzer_mutate(&mut bytes, old.len(), longest);
    String::from_utf8_lossy(&bytes[..len]).into()
}
