//! Metadata values, kept exactly as stored so that a rewrite changes no byte.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// The type tag of a metadata value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is named after its type")]
pub enum ValueType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    String,
    Array,
    U64,
    I64,
    F64,
}

impl ValueType {
    /// Every type, indexed by its id in the file.
    pub const ALL: [Self; 13] = {
        use ValueType::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64]
    };

    pub(crate) fn from_id(id: u32) -> Option<Self> {
        Self::ALL.get(id as usize).copied()
    }

    /// The lower-case name, such as `u32` or `string`.
    pub fn name(self) -> &'static str {
        const NAMES: [&str; 13] =
            ["u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64"];
        NAMES[self as usize]
    }

    /// Stored size in bytes, or `None` for strings and arrays.
    pub(crate) fn size(self) -> Option<usize> {
        match self {
            Self::U8 | Self::I8 | Self::Bool => Some(1),
            Self::U16 | Self::I16 => Some(2),
            Self::U32 | Self::I32 | Self::F32 => Some(4),
            Self::U64 | Self::I64 | Self::F64 => Some(8),
            Self::String | Self::Array => None,
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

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
                    Self::Array(array) => {
                        out.extend((array.element as u32).to_le_bytes());
                        out.extend((array.len as u64).to_le_bytes());
                        out.extend_from_slice(&array.bytes);
                    }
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
            Self::Array(array) => format!("{}[]", array.element),
            scalar => scalar.value_type().to_string(),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        let stored = |value: &Self| {
            let mut bytes = vec![value.value_type() as u8];
            value.encode(&mut bytes);
            bytes
        };
        stored(self) == stored(other)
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

/// An array of one element type.
///
/// Elements stay in their stored little-endian form, so a million tokens are one allocation and
/// cloning is free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    element: ValueType,
    len: usize,
    bytes: Arc<Vec<u8>>,
}

impl Array {
    /// `bytes` must hold exactly `len` well-formed elements.
    pub(crate) fn from_stored(element: ValueType, len: usize, bytes: Vec<u8>) -> Self {
        Self { element, len, bytes: Arc::new(bytes) }
    }

    /// An array of `values`, or `None` if one of them is not an `element`.
    pub fn new(element: ValueType, values: &[Value]) -> Option<Self> {
        let mut bytes = Vec::new();
        for value in values {
            (value.value_type() == element).then(|| value.encode(&mut bytes))?;
        }
        Some(Self::from_stored(element, values.len(), bytes))
    }

    /// An array of strings.
    pub fn of_strings<T: AsRef<[u8]>>(strings: impl IntoIterator<Item = T>) -> Self {
        let (mut bytes, mut len) = (Vec::new(), 0);
        for string in strings {
            encode_string(string.as_ref(), &mut bytes);
            len += 1;
        }
        Self::from_stored(ValueType::String, len, bytes)
    }

    /// The type of every element.
    pub fn element_type(&self) -> ValueType {
        self.element
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> + '_ {
        let mut rest = self.bytes.as_slice();
        (0..self.len).map(move |_| Value::decode(self.element, &mut rest))
    }

    /// The elements of a string array, borrowed.
    pub fn strings(&self) -> Option<impl ExactSizeIterator<Item = &[u8]>> {
        let mut rest = self.bytes.as_slice();
        (self.element == ValueType::String).then(|| (0..self.len).map(move |_| take_string(&mut rest)))
    }

    fn decode(bytes: &mut &[u8]) -> Self {
        let element = ValueType::ALL[u32::from_le_bytes(take(bytes)) as usize];
        let len = u64::from_le_bytes(take(bytes)) as usize;
        let start = *bytes;
        for _ in 0..len {
            Value::decode(element, bytes);
        }
        Self::from_stored(element, len, start[..start.len() - bytes.len()].to_vec())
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
