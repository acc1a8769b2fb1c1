//! llama-perplexity's file of reference log-probabilities.
//!
//! | Part | Layout, little-endian |
//! |---|---|
//! | Header | `_logits_`; i32 context, vocabulary size and chunk count |
//! | Tokens | i32 for each token of each chunk, without the BOS that replaces the first |
//! | Each scored position | f32 scale, f32 base, then a u16 code for each token, padded to an even count |
//!
//! A token's log-probability is base + scale × code.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ggufkit_gguf::internal::StagedFile;
use rayon::prelude::*;

use super::{Chunks, Comparison, Corpus, Evaluator, Perplexity};
use crate::backend::{Distribution, Observation};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::schedule::Request;

const MAGIC: &[u8; 8] = b"_logits_";
const HEADER_BYTES: usize = 20;
/// llama-perplexity's limit: codes reach this far below the highest logit, and tokens with a
/// log-probability below minus this are left out of the divergence.
const DEPTH: f32 = 16.0;
/// Below this log-probability, a perplexity would overflow.
const LOWEST_BASE: f64 = -700.0;

fn row_bytes(vocabulary: usize) -> usize {
    8 + 2 * vocabulary.next_multiple_of(2)
}

/// The length of a whole file. Each count is below 2^32, so this cannot overflow.
fn file_bytes(context: usize, vocabulary: usize, chunks: usize) -> u128 {
    let rows = (context - 1 - context / 2) as u128;
    HEADER_BYTES as u128 + chunks as u128 * (4 * context as u128 + rows * row_bytes(vocabulary) as u128)
}

/// The plan counts the rows of the file that a slice has.
fn evaluator<'c, 'a>(model: &Model<'a>, corpus: &'c Corpus) -> Result<Evaluator<'c, 'a>> {
    Evaluator::one(model, corpus, &Request { spare_per_logit: size_of::<u16>(), ..corpus.request(model) })
}

fn problem(path: &Path, problem: impl ToString) -> Error {
    Error::LogitsFile { path: path.into(), problem: problem.to_string() }
}

/// A reference model's log-probabilities on a text, read from disk a slice at a time.
#[derive(Debug)]
pub struct LogitsFile {
    path: PathBuf,
    file: File,
    context: usize,
    vocabulary: usize,
    tokens: Vec<u32>,
}

impl LogitsFile {
    /// Reads the header and tokens, and checks that the rest is all there.
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |cause| problem(path, format!("cannot read it: {cause}"));
        let mut file = File::open(path).map_err(unreadable)?;
        let len = file.metadata().map_err(unreadable)?.len();
        let mut header = Vec::new();
        file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header).map_err(unreadable)?;
        let Some(counts) = header.strip_prefix(MAGIC) else {
            return Err(problem(path, "it is not a logits file; make one with --save-all-logits"));
        };
        let &[context, vocabulary, chunks] = counts.as_chunks().0 else {
            return Err(problem(path, "it is truncated inside its header; make it again"));
        };
        let counts = [context, vocabulary, chunks].map(i32::from_le_bytes);
        let [context @ (4..), vocabulary @ (1..), chunks @ (1..)] = counts.map(|count| count.max(0) as usize) else {
            return Err(problem(
                path,
                format!("its context, vocabulary and chunk count are {counts:?}; it is damaged"),
            ));
        };
        let needed = file_bytes(context, vocabulary, chunks);
        if needed != len.into() {
            let fault = if needed > len.into() { "truncated" } else { "too long" };
            let sizes =
                format!("it has {len} bytes, and should have {needed} for {}", crate::render::counted(chunks, "chunk"));
            return Err(problem(path, format!("it is {fault}: {sizes}; make it again")));
        }
        let mut bytes = vec![0; 4 * chunks * context];
        file.read_exact(&mut bytes).map_err(unreadable)?;
        let tokens: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(problem(
                path,
                format!("token {token} is outside its vocabulary of {vocabulary}; it is damaged"),
            ));
        }
        Ok(Self { path: path.into(), file, context, vocabulary, tokens })
    }

    /// Whether `path` starts as a logits file does, whole or not.
    pub(crate) fn is_at(path: &Path) -> bool {
        let mut start = [0; MAGIC.len()];
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *MAGIC
    }

    /// As [`perplexity`](super::perplexity), and saves the log-probabilities. The file appears
    /// under `path`, replacing what was there, only when it is whole.
    pub fn write(
        path: &Path,
        model: &Model,
        corpus: &Corpus,
        mut progress: impl FnMut(&Perplexity) + Send,
    ) -> Result<Perplexity> {
        let isa = model.device().isa;
        let vocabulary = model.description().vocabulary;
        let mut bytes = MAGIC.to_vec();
        for count in [corpus.context(), vocabulary, corpus.chunk_count()] {
            bytes.extend(i32::try_from(count).map_err(|cause| problem(path, cause))?.to_le_bytes());
        }
        bytes.extend(corpus.tokens().iter().flat_map(|token| token.to_le_bytes()));
        let mut evaluator = evaluator(model, corpus)?;
        let staged = StagedFile::create_output(path)?;
        staged
            .reserve(file_bytes(corpus.context(), vocabulary, corpus.chunk_count()).try_into().unwrap_or(u64::MAX))?;
        staged.write_at(0, &bytes)?;

        let mut position = bytes.len() as u64;
        let mut result = Perplexity::default();
        model.device().install(|| {
            for chunk in 0..corpus.chunk_count() {
                evaluator.enter(chunk)?;
                for slice in evaluator.slices() {
                    let next = evaluator.next(&slice);
                    let logits = evaluator.logits(slice)?;
                    bytes.clear();
                    bytes.resize(next.len() * row_bytes(vocabulary), 0);
                    let rows = bytes.par_chunks_mut(row_bytes(vocabulary)).zip(logits.par_chunks(vocabulary)).zip(next);
                    let losses = rows.map(|((row, logits), &next)| {
                        let distribution = Distribution::new(isa, logits);
                        encode(&distribution, next, row);
                        distribution.loss(next)
                    });
                    losses.collect::<Vec<_>>().into_iter().for_each(|loss| result.add(loss));
                    staged.write_at(position, &bytes)?;
                    position += bytes.len() as u64;
                }
                progress(&result);
            }
            Ok::<_, Error>(())
        })?;
        StagedFile::publish(vec![staged])?;
        Ok(result)
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Tokens in a chunk.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The tokens of all chunks.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Checks that `model` has as many tokens as the reference. The file does not hold their text.
    pub fn check_vocabulary(&self, model: &Model) -> Result<()> {
        let expected = self.vocabulary;
        let found = model.description().vocabulary;
        if expected == found {
            return Ok(());
        }
        let difference = format!("its vocabulary has {found} tokens, and the reference's has {expected}");
        Err(Error::Vocabulary { path: model.source().path().into(), reference: self.path.clone(), difference })
    }

    /// Compares `model` with the reference on its first `chunks` chunks, each starting with `bos`
    /// if there is one. `progress` sees the running result after each chunk.
    pub fn compare(
        &mut self,
        model: &Model,
        bos: Option<u32>,
        chunks: usize,
        mut progress: impl FnMut(&Comparison) + Send,
    ) -> Result<Comparison> {
        self.check_vocabulary(model)?;
        let isa = model.device().isa;
        let vocabulary = self.vocabulary;
        let path = &self.path;
        let corpus = Corpus::of_chunks(
            self.tokens.iter().copied().take(chunks.saturating_mul(self.context)).collect(),
            bos,
            self.context,
        );
        let unreadable = |cause| problem(path, format!("cannot read it: {cause}"));
        self.file.seek(SeekFrom::Start((HEADER_BYTES + 4 * self.tokens.len()) as u64)).map_err(unreadable)?;
        let mut evaluator = evaluator(model, &corpus)?;
        let mut result = Comparison::default();
        let mut bytes = Vec::new();
        model.device().install(|| {
            for number in 1..=corpus.chunk_count() {
                evaluator.enter(number - 1)?;
                for slice in evaluator.slices() {
                    bytes.resize(slice.len() * row_bytes(vocabulary), 0);
                    self.file.read_exact(&mut bytes).map_err(unreadable)?;
                    let next = evaluator.next(&slice);
                    let rows = evaluator.logits(slice)?.par_chunks(vocabulary);
                    let rows = rows.zip(bytes.par_chunks(row_bytes(vocabulary))).zip(next);
                    let observed: Option<Vec<_>> = rows
                        .map(|((logits, row), &next)| observe(&Distribution::new(isa, logits), next, row))
                        .collect();
                    let damaged =
                        || problem(path, format!("chunk {number} does not hold probabilities; it is damaged"));
                    result.observations.extend(observed.ok_or_else(damaged)?);
                }
                progress(&result);
            }
            Ok(result)
        })
    }
}

/// Fills one position's row. Where llama-perplexity would clip the token that comes `next`, and so
/// understate the reference's perplexity, the codes reach down to it.
fn encode(distribution: &Distribution, next: u32, row: &mut [u8]) {
    let logits = distribution.logits;
    let highest = distribution.highest();
    let lowest = logits.iter().copied().fold(highest, f32::min);
    let floor = lowest.max(highest - DEPTH).min(logits[next as usize]);
    let scale = (highest - floor) / f32::from(u16::MAX);
    let base = (f64::from(floor) - distribution.log_total()) as f32;
    row[..8].copy_from_slice([scale, base].map(f32::to_le_bytes).as_flattened());
    for (code, logit) in row[8..].as_chunks_mut().0.iter_mut().zip(logits) {
        // The cast takes what is below the floor, and the NaN of a zero scale, to zero.
        *code = (((logit - floor) / scale + 0.5) as u16).to_le_bytes();
    }
}

/// Compares one position with its row, or gives `None` if the row is not a distribution.
fn observe(found: &Distribution, next: u32, row: &[u8]) -> Option<Observation> {
    let [scale, base] = [0, 1].map(|index| f64::from(f32::from_le_bytes(row.as_chunks().0[index])));
    let codes = &row[8..].as_chunks().0[..found.logits.len()];
    let decode = |code: [u8; 2]| base + scale * f64::from(u16::from_le_bytes(code));
    let log_total = found.log_total();
    let mut divergence = 0.0;
    let mut mass = 0.0;
    let mut top = (0, f64::MIN);
    for (token, (&code, &logit)) in codes.iter().zip(found.logits).enumerate() {
        let expected = decode(code);
        if expected > f64::from(-DEPTH) {
            let probability = expected.exp();
            divergence += probability * (expected - (f64::from(logit) - log_total));
            mass += probability;
        }
        if expected > top.1 {
            top = (token, expected);
        }
    }
    // Rounding and the tokens left out move the sum from 1 by a few percent at most.
    ((0.9..1.1).contains(&mass) && scale >= 0.0 && base >= LOWEST_BASE).then(|| Observation {
        loss: found.loss(next),
        reference_loss: -decode(codes[next as usize]),
        divergence,
        same_top: top.0 == found.top,
    })
}

#[cfg(test)]
mod tests {
    use ggufkit_quant::Isa;

    use super::*;

    #[test]
    fn a_row_equals_itself_whatever_its_spread() {
        let mut random = fastrand::Rng::with_seed(1);
        for (len, spread) in [(1, 0.0), (5, 0.0), (301, 8.0), (262_144, 60.0)] {
            let logits: Vec<f32> = (0..len).map(|_| random.f32() * spread).collect();
            let distribution = Distribution::new(Isa::best(), &logits);
            let least_likely = (0..len).min_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32;
            let mut row = vec![0; row_bytes(len)];
            encode(&distribution, least_likely, &mut row);
            let found = observe(&distribution, least_likely, &row).unwrap();
            assert!(found.divergence.abs() < 1e-4 && (found.loss - found.reference_loss).abs() < 1e-4, "{found:?}");
        }
    }
}
