//! Reading a pickle as data.
//!
//! A pickle is a program for a stack machine. This reader knows the instructions that build plain values, and the few
//! names with which PyTorch describes a tensor. Nothing is imported or called: a known name only says how to read its
//! arguments. Objects refer to each other by index, so no nesting or sharing costs more than its instructions.

use std::collections::HashMap;
use std::io::Read;
use std::rc::Rc;

use super::objects::{Id, Name, Object, Objects};
use crate::limits;

/// Reads one pickle, and leaves `input` just after it. Returns its objects and the one that it stands for.
pub(super) fn read(input: &mut impl Read) -> Result<(Objects, Id), String> {
    let mut reader = Reader {
        input: input.take(limits::PICKLE_BYTES),
        objects: Objects::default(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
    };
    for _ in 0..limits::PICKLE_INSTRUCTIONS {
        let offset = limits::PICKLE_BYTES - reader.input.limit();
        match reader.step() {
            Ok(None) => {}
            Ok(Some(root)) => return Ok((reader.objects, root)),
            Err(problem) => return Err(format!("at byte {offset}, its pickle {problem}")),
        }
    }
    Err(format!("its pickle is above the limit of {} instructions", limits::PICKLE_INSTRUCTIONS))
}

struct Reader<R> {
    input: std::io::Take<R>,
    objects: Objects,
    stack: Vec<Id>,
    /// Heights of the stack at which a run of items starts.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

const UNDERFLOW: &str = "is damaged: an instruction lacks its operands";

impl<R: Read> Reader<R> {
    /// Follows one instruction. The comments give Python's names for them.
    fn step(&mut self) -> Result<Option<Id>, String> {
        let [code] = self.array()?;
        match code {
            // STOP
            b'.' => return self.pop().map(Some),
            // PROTO, FRAME
            0x80 => drop(self.unsigned(1)?),
            0x95 => drop(self.unsigned(8)?),
            // MARK
            b'(' => self.marks.push(self.stack.len()),
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let slot = match code {
                    b'q' => self.unsigned(1)?,
                    b'r' => self.unsigned(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(slot, self.top()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let slot = self.unsigned(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&slot).ok_or("is damaged: it recalls an object that it never made")?);
            }
            // APPEND, APPENDS, SETITEM, SETITEMS
            b'a' | b'e' | b's' | b'u' => {
                let items = match code {
                    b'a' => self.pop_last(1)?,
                    b's' => self.pop_last(2)?,
                    _ => self.pop_marked()?,
                };
                let top = self.top()?;
                match (&mut self.objects[top], code) {
                    (Object::List(list), b'a' | b'e') => list.extend(items),
                    (Object::Dict(dict), b's' | b'u') if items.len().is_multiple_of(2) => dict.extend(items),
                    _ => return Err("is damaged: it adds items to what cannot hold them".into()),
                }
            }
            // BUILD. A state dict carries the versions of its modules in this way.
            b'b' => {
                self.pop()?;
                if !matches!(self.objects[self.top()?], Object::Dict(_)) {
                    return Err("sets the state of an object, and only tensors are read".into());
                }
            }
            _ => {
                let object = self.make(code)?;
                self.stack.push(self.objects.add(object));
            }
        }
        Ok(None)
    }

    /// Follows an instruction that makes an object.
    fn make(&mut self, code: u8) -> Result<Object, String> {
        Ok(match code {
            b'N' => Object::None,
            // NEWTRUE, NEWFALSE
            0x88 | 0x89 => Object::Integer((code == 0x88).into()),
            // BININT1, BININT2, BININT
            b'K' => Object::Integer(self.unsigned(1)?.into()),
            b'M' => Object::Integer(self.unsigned(2)?.into()),
            b'J' => Object::Integer(i32::from_le_bytes(self.array()?).into()),
            // LONG1
            0x8a => Object::Integer(self.long()?),
            // BINUNICODE, BINSTRING; their SHORT_ forms
            b'X' | b'T' => Object::Text(self.text(4)?),
            0x8c | b'U' => Object::Text(self.text(1)?),
            // EMPTY_TUPLE, TUPLE1 to TUPLE3, TUPLE
            b')' => Object::Tuple(Vec::new()),
            0x85..=0x87 => Object::Tuple(self.pop_last(usize::from(code - 0x84))?),
            b't' => Object::Tuple(self.pop_marked()?),
            // EMPTY_LIST, EMPTY_DICT
            b']' => Object::List(Vec::new()),
            b'}' => Object::Dict(Vec::new()),
            // GLOBAL, STACK_GLOBAL
            b'c' => Object::Name(Name::find(&self.line()?, &self.line()?)?),
            0x93 => {
                let parts = self.pop_last(2)?;
                let names = self.objects.text(parts[0]).zip(self.objects.text(parts[1]));
                let (module, name) = names.ok_or("is damaged: a name is not text")?;
                Object::Name(Name::find(module, name)?)
            }
            // BINPERSID
            b'Q' => {
                let description = self.pop()?;
                self.objects.storage(description).ok_or("refers to something other than a tensor's storage")?
            }
            // REDUCE
            b'R' => {
                let call = self.pop_last(2)?;
                self.objects.described_by(call[0], call[1]).ok_or("describes something other than a plain tensor")?
            }
            b'G' => return Err("holds a float, and only tensors are read".into()),
            _ => return Err(format!("has the instruction {code:#04x}, which no dictionary of tensors needs")),
        })
    }

    fn top(&self) -> Result<Id, String> {
        Ok(*self.stack.last().ok_or(UNDERFLOW)?)
    }

    fn pop(&mut self) -> Result<Id, String> {
        Ok(self.stack.pop().ok_or(UNDERFLOW)?)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>, String> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(UNDERFLOW)?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>, String> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len()).ok_or(UNDERFLOW)?;
        Ok(self.stack.split_off(mark))
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), String> {
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            _ if self.input.limit() == 0 => format!("is above the limit of {} bytes", limits::PICKLE_BYTES),
            std::io::ErrorKind::UnexpectedEof => "is cut short; download or copy the file again".into(),
            _ => format!("cannot be read: {error}"),
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn unsigned(&mut self, len: usize) -> Result<u64, String> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..len]).map(|()| u64::from_le_bytes(bytes))
    }

    /// A length, then that many bytes in two's complement.
    fn long(&mut self) -> Result<i128, String> {
        let len = self.unsigned(1)? as usize;
        let mut bytes = [0; 16];
        self.fill(bytes.get_mut(..len).ok_or("holds an integer of more than 16 bytes")?)?;
        if len > 0 && bytes[len - 1] >= 0x80 {
            bytes[len..].fill(0xff);
        }
        Ok(i128::from_le_bytes(bytes))
    }

    /// Text after a length of `prefix` bytes.
    fn text(&mut self, prefix: usize) -> Result<Rc<str>, String> {
        let len = self.unsigned(prefix)?;
        if len > limits::NAME_BYTES {
            return Err(format!("holds a text above the limit of {} bytes", limits::NAME_BYTES));
        }
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        Ok(str::from_utf8(&bytes).map_err(|_| "holds a text that is not UTF-8")?.into())
    }

    fn line(&mut self) -> Result<String, String> {
        const LONGEST: usize = 256;
        let mut line = Vec::new();
        while line.len() < LONGEST {
            match self.array()? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into()),
                [byte] => line.push(byte),
            }
        }
        Err("is damaged: a name has no end".into())
    }
}
