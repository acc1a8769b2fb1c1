//! A bounded reader of the header's primitives, in either byte order.

use std::io::Read;
use std::path::Path;

use crate::error::{Defect, Error, Result};
use crate::limits;
use crate::value::{Array, Value, ValueType};

/// Reads forward through a file of known length. Nothing is allocated before the bytes that it
/// would hold are known to exist.
pub(crate) struct Wire<'a, R> {
    input: R,
    path: &'a Path,
    file_len: u64,
    pub offset: u64,
    pub big_endian: bool,
    /// What is being read, for error messages.
    pub subject: String,
}

impl<'a, R: Read> Wire<'a, R> {
    pub fn new(input: R, path: &'a Path, file_len: u64) -> Self {
        Self { input, path, file_len, offset: 0, big_endian: false, subject: "the preamble".into() }
    }

    pub fn defect(&self, defect: impl Into<Defect>) -> Error {
        Error::format(self.path, defect.into())
    }

    fn malformed(&self, problem: &str) -> Error {
        self.defect(Defect::Malformed { problem: format!("{} {problem}", self.subject), offset: self.offset })
    }

    pub fn at_most(&self, what: &str, value: u64, limit: u64) -> Result<()> {
        if value <= limit {
            return Ok(());
        }
        Err(self.defect(Defect::Limit { what: format!("{what} of {}", self.subject), value, limit }))
    }

    /// Checks that `needed` more bytes lie inside the file and the header limit.
    #[inline(always)]
    pub fn expect(&self, needed: u64) -> Result<()> {
        if needed <= self.room() { Ok(()) } else { Err(self.beyond_room(needed)) }
    }

    /// The bytes that the rest of the header may take.
    fn room(&self) -> u64 {
        self.file_len.min(limits::HEADER_BYTES) - self.offset
    }

    #[cold]
    fn beyond_room(&self, needed: u64) -> Error {
        let what = self.subject.clone();
        let offset = self.offset;
        let left = self.file_len - self.offset;
        self.defect(if needed > left {
            Defect::HeaderCut { what, offset, needed, left }
        } else {
            let what = format!("the header size at the end of {what}");
            Defect::Limit { what, value: offset + needed, limit: limits::HEADER_BYTES }
        })
    }

    #[inline(always)]
    fn fill(&mut self, out: &mut [u8]) -> Result<()> {
        self.expect(out.len() as u64)?;
        self.offset += out.len() as u64;
        self.input.read_exact(out).map_err(Error::io("read", self.path))
    }

    /// Grows `out` by doubling, but not beyond what the rest of a header could fill.
    fn make_room(&self, len: usize, out: &mut Vec<u8>) {
        if out.capacity() - out.len() < len {
            out.reserve_exact(out.len().min(self.room() as usize).max(len));
        }
    }

    /// Appends `len` raw bytes to `out`.
    #[inline(always)]
    pub fn append(&mut self, len: u64, out: &mut Vec<u8>) -> Result<()> {
        self.expect(len)?;
        self.make_room(len as usize, out);
        let start = out.len();
        out.resize(start + len as usize, 0);
        self.fill(&mut out[start..])
    }

    #[inline(always)]
    fn little_endian<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        if self.big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.little_endian().map(u32::from_le_bytes)
    }

    #[inline(always)]
    pub fn u64(&mut self) -> Result<u64> {
        self.little_endian().map(u64::from_le_bytes)
    }

    /// A key or a tensor name.
    pub fn name(&mut self) -> Result<String> {
        let len = self.u64()?;
        self.at_most("the name length", len, limits::NAME_BYTES)?;
        let mut bytes = Vec::new();
        self.append(len, &mut bytes)?;
        String::from_utf8(bytes).map_err(|_| self.malformed("has a name that is not UTF-8"))
    }

    fn value_type(&mut self) -> Result<ValueType> {
        let id = self.u32()?;
        ValueType::from_id(id).ok_or_else(|| self.malformed(&format!("has the unknown value type {id}")))
    }

    /// A type tag and the value that follows it.
    pub fn tagged_value(&mut self) -> Result<Value> {
        let ty = self.value_type()?;
        let mut stored = Vec::new();
        match ty {
            ValueType::Array => {
                let element = self.value_type()?;
                let len = self.u64()?;
                self.values(element, len, 1, &mut stored)?;
                stored.shrink_to_fit();
                Ok(Array::from_stored(element, len as usize, stored).into())
            }
            ValueType::String => {
                let len = self.u64()?;
                self.append(len, &mut stored).map(|()| Value::String(stored))
            }
            _ => self.values(ty, 1, 0, &mut stored).map(|()| Value::decode(ty, &mut stored.as_slice())),
        }
    }

    /// Appends the little-endian form of `count` values that lie inside `depth` arrays.
    fn values(&mut self, ty: ValueType, count: u64, depth: u64, out: &mut Vec<u8>) -> Result<()> {
        self.at_most("the array depth", depth, limits::ARRAY_DEPTH)?;
        if let Some(size) = ty.size() {
            let start = out.len();
            self.append(count.saturating_mul(size as u64), out)?;
            if self.big_endian {
                out[start..].chunks_mut(size).for_each(<[u8]>::reverse);
            }
            return Ok(());
        }
        self.expect(count.saturating_mul(8))?;
        for _ in 0..count {
            if ty == ValueType::String {
                let len = self.u64()?;
                self.make_room(8, out);
                out.extend_from_slice(&len.to_le_bytes());
                if len > 0 {
                    self.append(len, out)?;
                }
            } else {
                let element = self.value_type()?;
                let len = self.u64()?;
                self.make_room(12, out);
                out.extend((element as u32).to_le_bytes());
                out.extend(len.to_le_bytes());
                self.values(element, len, depth + 1, out)?;
            }
        }
        Ok(())
    }

    /// The next bytes, as many as the file has, up to `len`.
    pub fn up_to(&mut self, len: usize, out: &mut Vec<u8>) -> Result<()> {
        self.append((len as u64).min(self.file_len - self.offset), out)
    }
}
