//! PyTorch's format before 1.6.
//!
//! It is five pickles: a magic number, a version, facts about the machine, the object, and the keys of its storages.
//! Each storage then follows, after its length as a u64.

use std::collections::HashMap;
use std::io::{BufReader, Read};

use super::objects::Object;
use super::{Contents, pickle};

const MAGIC: i128 = 0x1950_a86a_20f9_469c_fc6c;

pub(super) fn read(file: impl Read, len: u64) -> Result<Contents, String> {
    let mut input = BufReader::new(file).take(len);
    let (objects, magic) = pickle::read(&mut input)?;
    if !matches!(objects[magic], Object::Integer(MAGIC)) {
        return Err("this is a pickle, but not one that torch.save wrote".into());
    }
    pickle::read(&mut input)?;
    let (objects, facts) = pickle::read(&mut input)?;
    let says_big_endian = |fact: &[_]| {
        objects.text(fact[0]).is_some_and(|key| &**key == "little_endian")
            && matches!(objects[fact[1]], Object::Integer(0))
    };
    if matches!(&objects[facts], Object::Dict(facts) if facts.chunks(2).any(says_big_endian)) {
        return Err(super::BIG_ENDIAN.into());
    }

    let (objects, root) = pickle::read(&mut input)?;
    let sizes: HashMap<_, _> = objects.storages().map(|storage| (&storage.key, storage.byte_len)).collect();
    let (keys, list) = pickle::read(&mut input)?;
    let Object::List(list) = &keys[list] else { return Err("its list of storages is damaged".into()) };
    let mut position = len - input.limit();
    let mut places = HashMap::new();
    for &key in list {
        let found = keys.text(key).and_then(|key| sizes.get_key_value(key));
        let (&key, &size) = found.ok_or("it lists a storage that no tensor has")?;
        let end = size.checked_add(position + 8).filter(|&end| end <= len);
        let end = end.ok_or("the file is truncated; download or copy the file again")?;
        places.insert(key.clone(), position + 8..end);
        position = end;
    }
    if position != len {
        return Err("the file is longer than its tensors; download or copy the file again".into());
    }
    Ok(Contents { objects, root, places })
}
