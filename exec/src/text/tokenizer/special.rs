//! Finding control and user-defined tokens in text.
//!
//! As in llama.cpp, a longer token claims its bytes before a shorter one, even one that starts
//! earlier.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ggufkit_gguf::{Metadata, keys};

use super::vocabulary::{Kind, Vocabulary};

pub enum Fragment<'a> {
    Text(&'a [u8]),
    Token(u32),
}

#[derive(Debug)]
struct Special {
    text: Vec<u8>,
    id: u32,
    control: bool,
    eats_spaces_before: bool,
    eats_spaces_after: bool,
}

#[derive(Debug)]
pub struct SpecialTokens {
    /// Sorted by text, so tokens with a common prefix are neighbours.
    sorted: Vec<Special>,
}

impl SpecialTokens {
    pub fn new(vocabulary: &Vocabulary, metadata: &Metadata) -> Self {
        // GGUF has no key for tokens that swallow the whitespace beside them; llama.cpp goes by names.
        let name = metadata.text(keys::NAME).unwrap_or_default().to_ascii_lowercase();
        let pre = metadata.text(keys::TOKENIZER_PRE).unwrap_or_default();
        let phi3 = name.contains("phi-3") || name.contains("phi3");
        let architecture = metadata.text(keys::ARCHITECTURE).unwrap_or_default();
        let mask: &[u8] = match &*pre {
            _ if matches!(&*architecture, "nomic-bert-moe" | "jina-bert-v3") => b"<mask>",
            "jina-v2-de" | "jina-v2-es" | "jina-v2-code" => b"<mask>",
            _ if name.contains("modern-bert") => b"[MASK]",
            _ => b"",
        };
        let mut sorted: Vec<_> = (0..)
            .zip(&vocabulary.tokens)
            .filter(|(_, token)| matches!(token.kind, Kind::Control | Kind::UserDefined) && !token.text.is_empty())
            .map(|(id, token)| Special {
                text: token.text.clone(),
                id,
                control: token.kind == Kind::Control,
                eats_spaces_before: token.text == mask,
                eats_spaces_after: phi3 && !matches!(&token.text[..], b"<unk>" | b"<s>" | b"<|endoftext|>"),
            })
            .collect();
        sorted.sort_by(|a, b| a.text.cmp(&b.text));
        sorted.dedup_by(|a, b| a.text == b.text);
        Self { sorted }
    }

    /// Cuts `text` at its special tokens.
    pub fn partition<'a>(&self, text: &'a [u8], with_control: bool) -> Vec<Fragment<'a>> {
        let mut fragments = Vec::new();
        let mut done = 0;
        for (start, end, id) in self.claims(text, with_control) {
            fragments.extend((done < start).then(|| Fragment::Text(&text[done..start])));
            fragments.push(Fragment::Token(id));
            done = end;
        }
        fragments.extend((done < text.len()).then(|| Fragment::Text(&text[done..])));
        fragments
    }

    /// The disjoint (start, end, id) of the tokens in `text`, in order.
    fn claims(&self, text: &[u8], with_control: bool) -> Vec<(usize, usize, u32)> {
        let candidate = |start: usize, end: usize| {
            let index = self.longest_prefix(&text[start..end], with_control)?;
            Some((self.sorted[index].text.len(), Reverse(index), Reverse(start)))
        };
        let mut queue: BinaryHeap<_> = (0..text.len()).filter_map(|start| candidate(start, text.len())).collect();
        let mut taken = vec![false; text.len()];
        let mut claims = Vec::new();
        while let Some((len, Reverse(index), Reverse(mut start))) = queue.pop() {
            let special = &self.sorted[index];
            let mut end = start + len;
            if let Some(blocked) = (start..end).find(|&at| taken[at]) {
                queue.extend(candidate(start, blocked));
                continue;
            }
            let is_free_space = |&at: &usize| !taken[at] && matches!(text[at], b' ' | 9..=13);
            if special.eats_spaces_before {
                start -= (0..start).rev().take_while(is_free_space).count();
            }
            if special.eats_spaces_after {
                end += (end..text.len()).take_while(is_free_space).count();
            }
            taken[start..end].fill(true);
            claims.push((start, end, special.id));
        }
        claims.sort_unstable();
        claims
    }

    /// The index of the longest token that `text` starts with.
    fn longest_prefix(&self, text: &[u8], with_control: bool) -> Option<usize> {
        let mut low = 0;
        let mut high = self.sorted.len();
        let mut longest = None;
        for (depth, byte) in text.iter().enumerate() {
            let sharing = &self.sorted[low..high];
            high = low + sharing.partition_point(|special| special.text.get(depth) <= Some(byte));
            low += sharing.partition_point(|special| special.text.get(depth) < Some(byte));
            let Some(shortest) = self.sorted[low..high].first() else { break };
            if shortest.text.len() == depth + 1 && (with_control || !shortest.control) {
                longest = Some(low);
            }
        }
        longest
    }
}
