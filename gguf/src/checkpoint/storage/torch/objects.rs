//! What a pickle of tensors may hold, and the only names that it may use.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use safetensors::Dtype;

use crate::limits;

/// The index of an object.
#[derive(Clone, Copy)]
pub(super) struct Id(u32);

pub(super) enum Object {
    None,
    /// Also a truth value.
    Integer(i128),
    Text(Rc<str>),
    Tuple(Vec<Id>),
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Name(Name),
    Storage(Rc<Storage>),
    Tensor(Rc<Tensor>),
}

/// A run of values elsewhere in the file.
pub(super) struct Storage {
    pub key: Rc<str>,
    pub dtype: Dtype,
    pub byte_len: u64,
}

/// The offset and the strides count values.
pub(super) struct Tensor {
    pub storage: Rc<Storage>,
    pub dtype: Dtype,
    pub offset: u64,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum Name {
    OrderedDict,
    /// A tensor of its storage's type.
    Tensor,
    /// A tensor that states its type.
    TypedTensor,
    Parameter,
    Storage(Dtype),
    Dtype(Dtype),
}

impl Name {
    pub fn find(module: &str, name: &str) -> Result<Self, String> {
        Ok(match (module, name) {
            ("collections", "OrderedDict") => Self::OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2") => Self::Tensor,
            ("torch._utils", "_rebuild_tensor_v3") => Self::TypedTensor,
            ("torch._utils", "_rebuild_parameter") => Self::Parameter,
            ("torch", "DoubleStorage") => Self::Storage(Dtype::F64),
            ("torch", "FloatStorage") => Self::Storage(Dtype::F32),
            ("torch", "HalfStorage") => Self::Storage(Dtype::F16),
            ("torch", "BFloat16Storage") => Self::Storage(Dtype::BF16),
            ("torch", "LongStorage") => Self::Storage(Dtype::I64),
            ("torch", "IntStorage") => Self::Storage(Dtype::I32),
            ("torch", "ShortStorage") => Self::Storage(Dtype::I16),
            ("torch", "CharStorage") => Self::Storage(Dtype::I8),
            ("torch", "BoolStorage") => Self::Storage(Dtype::BOOL),
            ("torch", "ByteStorage") | ("torch.storage", "UntypedStorage") => Self::Storage(Dtype::U8),
            ("torch", "float8_e4m3fn") => Self::Dtype(Dtype::F8_E4M3),
            ("torch", "float8_e5m2") => Self::Dtype(Dtype::F8_E5M2),
            _ => {
                let name: String = format!("{module}.{name}").chars().take(100).collect();
                return Err(format!(
                    "asks for {name:?}, which is no part of a plain tensor. Nothing was run. If you trust the file, \
                     load it in transformers and call save_pretrained"
                ));
            }
        })
    }
}

#[derive(Default)]
pub(super) struct Objects(Vec<Object>);

impl Index<Id> for Objects {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.0[id.0 as usize]
    }
}

impl IndexMut<Id> for Objects {
    fn index_mut(&mut self, id: Id) -> &mut Object {
        &mut self.0[id.0 as usize]
    }
}

impl Objects {
    pub fn add(&mut self, object: Object) -> Id {
        self.0.push(object);
        Id(self.0.len() as u32 - 1)
    }

    pub fn storages(&self) -> impl Iterator<Item = &Storage> {
        self.0.iter().filter_map(|object| if let Object::Storage(storage) = object { Some(&**storage) } else { None })
    }

    pub fn text(&self, id: Id) -> Option<&Rc<str>> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    fn tuple(&self, id: Id) -> Option<&[Id]> {
        if let Object::Tuple(items) = &self[id] { Some(items) } else { None }
    }

    fn size(&self, id: Id) -> Option<u64> {
        if let Object::Integer(value) = self[id] { value.try_into().ok() } else { None }
    }

    fn sizes(&self, id: Id) -> Option<Vec<u64>> {
        let items = self.tuple(id).filter(|items| items.len() as u64 <= limits::RANK)?;
        items.iter().map(|&item| self.size(item)).collect()
    }

    fn is_empty(&self, id: Id) -> bool {
        match &self[id] {
            Object::Dict(items) | Object::List(items) => items.is_empty(),
            object => matches!(object, Object::None),
        }
    }

    /// From `("storage", class, key, device, length)`. The first format adds `None`.
    pub fn storage(&self, description: Id) -> Option<Object> {
        let &[kind, class, key, _device, len, ref rest @ ..] = self.tuple(description)? else { return None };
        let Object::Name(Name::Storage(dtype)) = self[class] else { return None };
        let is_plain = &**self.text(kind)? == "storage" && rest.len() <= 1 && rest.iter().all(|&id| self.is_empty(id));
        let byte_len = self.size(len)?.checked_mul(dtype.bitsize() as u64 / 8)?;
        let key = self.text(key).filter(|key| is_plain && key.len() as u64 <= limits::ARCHIVE_NAME_BYTES)?.clone();
        Some(Object::Storage(Rc::new(Storage { key, dtype, byte_len })))
    }

    /// What Python would get by calling `name`.
    pub fn described_by(&self, name: Id, arguments: Id) -> Option<Object> {
        let Object::Name(name) = self[name] else { return None };
        match (name, self.tuple(arguments)?) {
            (Name::OrderedDict, []) => Some(Object::Dict(Vec::new())),
            (Name::OrderedDict, &[items]) if self.is_empty(items) => Some(Object::Dict(Vec::new())),
            (Name::Parameter, &[tensor, _needs_gradient, _hooks]) => match &self[tensor] {
                Object::Tensor(tensor) => Some(Object::Tensor(tensor.clone())),
                _ => None,
            },
            (_, &[storage, offset, shape, strides, _needs_gradient, _hooks, ref rest @ ..]) => {
                let Object::Storage(storage) = &self[storage] else { return None };
                // Any further argument is flags, such as one that negates the values.
                let dtype = match (name, rest) {
                    (Name::Tensor, []) => storage.dtype,
                    (Name::TypedTensor, &[dtype]) => match self[dtype] {
                        Object::Name(Name::Dtype(dtype)) => dtype,
                        _ => return None,
                    },
                    _ => return None,
                };
                let shape = self.sizes(shape)?;
                let strides = self.sizes(strides).filter(|strides| strides.len() == shape.len())?;
                let offset = self.size(offset)?;
                Some(Object::Tensor(Rc::new(Tensor { storage: storage.clone(), dtype, offset, shape, strides })))
            }
            _ => None,
        }
    }
}
