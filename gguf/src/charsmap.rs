//! SentencePiece's precompiled character map, which says what to replace in a text before it is tokenized.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 4 | The size of the trie in bytes, little-endian |
//! | That many | A double-array trie of the texts to replace, in units of 32 bits |
//! | The rest | The replacements, each ended by a zero byte |
//!
//! The children of a node lie at its base XOR their byte. A node that ends a key has, at its base itself, a unit with
//! the offset of the replacement.

use crate::keys;
use crate::metadata::{KeyError, Metadata};
use crate::value::{Array, Value};

/// The most bytes in a map. NFKC takes a quarter of a megabyte.
const LARGEST: usize = 4 << 20;
/// The most bytes in a key or a replacement, which bounds the work and the output for each byte of a text.
const LONGEST: usize = 256;

/// A map in which no text can lead outside the trie or the replacements.
#[derive(Debug)]
pub struct Charsmap {
    units: Vec<u32>,
    replacements: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Node {
    base: usize,
    ends_key: bool,
}

impl Charsmap {
    /// The map of a tokenizer, if it has one.
    pub fn from_metadata(metadata: &Metadata) -> Result<Option<Self>, KeyError> {
        let error = |problem: &str| KeyError::new(keys::CHARSMAP, problem);
        let Some(array) = metadata.optional::<&Array>(keys::CHARSMAP)?.filter(|array| !array.is_empty()) else {
            return Ok(None);
        };
        let byte = |value| match value {
            Value::U8(byte) => Ok(byte),
            Value::I8(byte) => Ok(byte.cast_unsigned()),
            _ => Err(error("must be an array of bytes")),
        };
        let bytes: Vec<u8> = array.iter().take(LARGEST + 1).map(byte).collect::<Result<_, _>>()?;
        Self::parse(&bytes).map(Some).map_err(|problem| error(&problem))
    }

    /// The error completes a sentence about the map.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > LARGEST {
            return Err(format!("is above the limit of {LARGEST} bytes"));
        }
        let (size, rest) = bytes.split_first_chunk().ok_or("is cut short")?;
        let size = u32::from_le_bytes(*size) as usize;
        if size >= rest.len() {
            return Err(format!("is cut short: it has {} bytes, and a trie of {size}", bytes.len()));
        }
        let (trie, replacements) = rest.split_at(size);
        let units = trie.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit)).collect();
        let map = Self { units, replacements: replacements.into() };
        map.check()?;
        Ok(map)
    }

    /// The length of the longest key that `text` starts with, and its replacement.
    pub fn longest_match(&self, text: &[u8]) -> Option<(usize, &[u8])> {
        let mut node = self.node(0)?;
        let mut longest = None;
        for (len, &byte) in (1..=LONGEST).zip(text) {
            let Some(child) = self.child(node, byte) else { break };
            node = child;
            if node.ends_key {
                longest = Some((len, node));
            }
        }
        let (len, node) = longest?;
        Some((len, self.replacement(node)?))
    }

    /// Visits every node that a text can reach. Nodes may be shared, so each base is expanded once.
    fn check(&self) -> Result<(), String> {
        let mut expanded = vec![false; self.units.len()];
        let mut pending = Vec::from_iter(self.node(0));
        while let Some(node) = pending.pop() {
            if node.base | 0xff >= self.units.len() {
                return Err(format!("has a node at unit {}, in a trie of {} units", node.base, self.units.len()));
            }
            if node.ends_key && self.replacement(node).is_none() {
                return Err(format!("has no replacement of at most {LONGEST} bytes for unit {}", node.base));
            }
            if !std::mem::replace(&mut expanded[node.base], true) {
                pending.extend((0..=u8::MAX).filter_map(|byte| self.child(node, byte)));
            }
        }
        Ok(())
    }

    /// Bit 8 of a unit marks the end of a key. Bits 10 and up give the base XOR the index, in 256s if bit 9 is set.
    fn node(&self, index: usize) -> Option<Node> {
        let unit = *self.units.get(index)? as usize;
        let step = if unit & 0x200 == 0 { 1 } else { 256 };
        Some(Node { base: index ^ ((unit >> 10) * step), ends_key: unit & 0x100 != 0 })
    }

    /// A child holds its byte in its low bits. The top bit marks a unit that is an offset and no node.
    fn child(&self, parent: Node, byte: u8) -> Option<Node> {
        let index = parent.base ^ usize::from(byte);
        let is_child = byte != 0 && self.units.get(index)? & 0x8000_00ff == u32::from(byte);
        self.node(index).filter(|_| is_child)
    }

    fn replacement(&self, node: Node) -> Option<&[u8]> {
        let offset = self.units.get(node.base)? & 0x7fff_ffff;
        let rest = self.replacements.get(offset as usize..)?;
        Some(&rest[..rest.iter().take(LONGEST + 1).position(|&byte| byte == 0)?])
    }
}
