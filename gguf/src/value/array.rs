//! Arrays of metadata values.

use std::sync::Arc;

use super::{Value, ValueType, encode_string, take, take_string};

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
        let mut bytes = Vec::new();
        let mut len = 0;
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

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.element as u32).to_le_bytes());
        out.extend((self.len as u64).to_le_bytes());
        out.extend_from_slice(&self.bytes);
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Self {
        let element = ValueType::ALL[u32::from_le_bytes(take(bytes)) as usize];
        let len = u64::from_le_bytes(take(bytes)) as usize;
        let start = *bytes;
        for _ in 0..len {
            Value::decode(element, bytes);
        }
        Self::from_stored(element, len, start[..start.len() - bytes.len()].to_vec())
    }
}

impl From<&[bool]> for Array {
    fn from(values: &[bool]) -> Self {
        Self::from_stored(ValueType::Bool, values.len(), values.iter().map(|&value| value.into()).collect())
    }
}
