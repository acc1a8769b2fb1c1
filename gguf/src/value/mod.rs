//! Metadata values, kept exactly as stored so that a rewrite changes no byte.

mod array;
mod types;

use std::borrow::Cow;

pub use self::array::Array;
pub use self::types::ValueType;

/// One metadata value. Two values are equal when their stored bytes are, so NaN equals itself.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each number is named after its type")]
pub enum Value {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    F32(f32),
    /// The stored byte. Anything but zero is true.
    Bool(u8),
    /// The stored bytes, which need not be UTF-8.
    String(Vec<u8>),
    Array(Array),
    U64(u64),
    I64(i64),
    F64(f64),
}

macro_rules! numbers {
    ($($variant:ident $ty:ty),*) => {
        $(impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                Self::$variant(value)
            }
        }

        impl From<&[$ty]> for Array {
            fn from(values: &[$ty]) -> Self {
                let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
                Self::from_stored(ValueType::$variant, values.len(), bytes)
            }
        })*

        impl Value {
            /// The type tag.
            pub fn value_type(&self) -> ValueType {
                match self {
                    $(Self::$variant(_) => ValueType::$variant,)*
                    Self::Bool(_) => ValueType::Bool,
                    Self::String(_) => ValueType::String,
                    Self::Array(_) => ValueType::Array,
                }
            }

            /// Appends the stored form, without the type tag.
            pub(crate) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(value) => out.extend(value.to_le_bytes()),)*
                    Self::Bool(byte) => out.push(*byte),
                    Self::String(bytes) => encode_string(bytes, out),
                    Self::Array(array) => array.encode(out),
                }
            }

            /// Takes one value off the front of bytes that are known to be well formed.
            pub(crate) fn decode(ty: ValueType, bytes: &mut &[u8]) -> Self {
                match ty {
                    $(ValueType::$variant => Self::$variant(<$ty>::from_le_bytes(take(bytes))),)*
                    ValueType::Bool => Self::Bool(take::<1>(bytes)[0]),
                    ValueType::String => Self::String(take_string(bytes).to_vec()),
                    ValueType::Array => Self::Array(Array::decode(bytes)),
                }
            }
        }
    };
}
numbers!(U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, F32 f32, U64 u64, I64 i64, F64 f64);

impl Value {
    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(v) => v.into(),
            Self::I8(v) => v.into(),
            Self::U16(v) => v.into(),
            Self::I16(v) => v.into(),
            Self::U32(v) => v.into(),
            Self::I32(v) => v.into(),
            Self::U64(v) => v.into(),
            Self::I64(v) => v.into(),
            _ => return None,
        })
    }

    /// The value of a non-negative integer of any width.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }

    /// The value of a float of either width.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(v) => Some(v.into()),
            Self::F64(v) => Some(v),
            _ => None,
        }
    }

    /// The value of a bool.
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(byte) => Some(byte != 0),
            _ => None,
        }
    }

    /// The text of a string, with invalid UTF-8 replaced.
    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::String(bytes) => Some(String::from_utf8_lossy(bytes)),
            _ => None,
        }
    }

    /// The array, if this is one.
    pub fn as_array(&self) -> Option<&Array> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    /// The type with an array's element type, such as `u32` or `string[]`.
    pub fn type_name(&self) -> String {
        match self {
            Self::Array(array) => format!("{}[]", array.element_type()),
            scalar => scalar.value_type().to_string(),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::F32(a), Self::F32(b)) => a.to_bits() == b.to_bits(),
            (Self::F64(a), Self::F64(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Array(a), Self::Array(b)) => a == b,
            _ => self.value_type() == other.value_type() && self.as_integer() == other.as_integer(),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value.into())
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::String(value.into())
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::String(value.into())
    }
}

impl From<Array> for Value {
    fn from(value: Array) -> Self {
        Self::Array(value)
    }
}

pub(crate) fn encode_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u64).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (head, rest) = bytes.split_first_chunk().expect("stored values are checked when read");
    *bytes = rest;
    *head
}

fn take_string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = u64::from_le_bytes(take(bytes)) as usize;
    let (string, rest) = bytes.split_at(len);
    *bytes = rest;
    string
}
