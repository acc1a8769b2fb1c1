//! From a task to the tokens that llama-perplexity scores, and from their log-probabilities to a choice.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::TaskKind;
use super::formats::Task;
use crate::eval::Sequence;
use crate::text::{EncodeOptions, Tokenizer};

/// Winogrande scores only what follows the choice, if both texts have more than this many tokens of their own.
const SHORT_END: usize = 3;

/// One sequence for each choice.
pub(super) struct Trial {
    pub sequences: Vec<Sequence>,
    /// Whether the last token that is scored in the first sequence counts for the second.
    lends_last: bool,
}

impl Trial {
    pub fn new(kind: TaskKind, task: &Task, tokenizer: &Tokenizer) -> Result<Self> {
        let options = EncodeOptions { add_special: true, parse_special: false };
        let encode_all = |after: &[u8]| -> Result<Vec<_>, _> {
            let encode = |choice: &Vec<u8>| tokenizer.encode(&[&task.before, choice, after].concat(), options);
            task.choices.iter().map(encode).collect()
        };
        let texts = encode_all(&task.after)?;
        let shortest = texts.iter().map(Vec::len).min().unwrap_or(0);
        ensure!(shortest >= 2, "one of its texts has fewer than two tokens");
        // The first token cannot be predicted, and each text needs one that is.
        let is_shared = |&place: &usize| texts.iter().all(|text| text[place] == texts[0][place]);
        let shared = (0..shortest - 1).take_while(is_shared).count().max(1);
        if kind == TaskKind::Winogrande {
            let choice_ends = encode_all(b"")?.iter().map(Vec::len).collect();
            return Ok(Self::of_blank(texts, shared, choice_ends));
        }
        let sequences = texts.into_iter().map(|tokens| sequence(shared..tokens.len(), tokens)).collect();
        Ok(Self { sequences, lends_last: false })
    }

    /// Two texts that have `shared` first tokens in common. Their last, a full stop, counts only if it is all there is.
    fn of_blank(texts: Vec<Vec<u32>>, shared: usize, choice_ends: Vec<usize>) -> Self {
        let skips_choices = texts
            .iter()
            .zip(&choice_ends)
            .all(|(text, &choice_end)| text.len() > shared + SHORT_END && (1..text.len()).contains(&choice_end));
        let scored = |(tokens, choice_end): (Vec<u32>, usize)| {
            let start = if skips_choices { choice_end } else { shared };
            sequence(start..(tokens.len() - 1).max(start + 1), tokens)
        };
        let mut sequences: Vec<_> = texts.into_iter().zip(choice_ends).map(scored).collect();

        // Where the second text is scored from its first token of its own, llama-perplexity predicts that one from the
        // end of the first text. Its source calls this a fault; published scores include it.
        let lends_last = sequences[1].predicted[0].start == shared;
        if lends_last {
            sequences[1].predicted[0].start += 1;
            let token = sequences[1].tokens[shared];
            let first = &mut sequences[0];
            first.predicted.push(first.tokens.len()..first.tokens.len() + 1);
            first.tokens.push(token);
        }
        Self { sequences, lends_last }
    }

    /// The mean log-probability of each choice, from those of each sequence's tokens.
    pub fn scores(&self, mut log_probabilities: Vec<Vec<f64>>) -> Vec<f64> {
        if self.lends_last {
            let lent = log_probabilities[0].pop();
            log_probabilities[1].extend(lent);
        }
        log_probabilities.iter().map(|own| own.iter().sum::<f64>() / own.len() as f64).collect()
    }
}

fn sequence(predicted: Range<usize>, tokens: Vec<u32>) -> Sequence {
    Sequence { tokens, predicted: vec![predicted] }
}

/// The index of the best score. A tie goes to the first, but in Winogrande to the second.
pub(super) fn choose(kind: TaskKind, scores: &[f64]) -> usize {
    let beats = |new: f64, best: f64| new > best || (new == best && kind == TaskKind::Winogrande);
    (1..scores.len()).fold(0, |best, index| if beats(scores[index], scores[best]) { index } else { best })
}
