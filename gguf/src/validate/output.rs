//! Validation of a header that is planned and not yet written.
//!
//! A writer answers for the errors that it would introduce. Those that its source already has are only
//! reported: a file for a fork, for a later llama.cpp or for another runtime can still be split or quantized.

use std::collections::HashMap;
use std::path::Path;

use super::container::{self, MAPPED_ALIGNMENT};
use super::{Finding, NEEDS_NEWER, Severity, check_model};
use crate::error::{Error, Result};
use crate::metadata::Metadata;
use crate::source::TensorSource;
use crate::tensor::TensorInfo;
use crate::{header, keys};

/// The most faults that are told one by one.
const TOLD: usize = 5;

/// The errors that `validate` would find in the header of a planned output.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Faults {
    /// Those that the source does not have.
    pub introduced: Vec<Finding>,
    /// Those that the source has too.
    pub inherited: Vec<Finding>,
}

impl Faults {
    /// The faults of a model of `metadata` and `tensors` that is made from `source`.
    pub fn of(source: &dyn TensorSource, metadata: &Metadata, tensors: &[TensorInfo]) -> Self {
        let mut faults = Self::default();
        let found = errors(metadata, tensors);
        if found.is_empty() {
            return faults;
        }
        let mut in_source: HashMap<_, usize> = HashMap::new();
        for finding in errors(source.metadata(), source.tensors()) {
            *in_source.entry(without_numbers(&finding)).or_default() += 1;
        }
        for finding in found {
            match in_source.get_mut(&without_numbers(&finding)).filter(|count| **count > 0) {
                Some(count) => {
                    *count -= 1;
                    faults.inherited.push(finding);
                }
                None => faults.introduced.push(finding),
            }
        }
        faults
    }

    /// Refuses the output at `path` if it would gain a fault. Needing a later llama.cpp does not count.
    pub fn accept(self, path: &Path) -> Result<Self> {
        let mut fatal = self.introduced.iter().filter(|finding| finding.code != NEEDS_NEWER);
        let Some(first) = fatal.next() else { return Ok(self) };
        let more = match fatal.count() {
            0 => String::new(),
            count => format!(" (the first of {} faults)", count + 1),
        };
        Err(Error::output(path, format!("llama.cpp could not use it: {}{more}", first.message)))
    }

    /// Every fault, the introduced ones first.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.introduced.iter().chain(&self.inherited)
    }

    /// A sentence for each of the first few faults, with its remedy. `subject` names the output.
    pub fn warnings(&self, subject: &str) -> Vec<String> {
        let tell = |fault: &Finding| format!("{subject} is not valid: {}; {}", fault.message, fault.remedy);
        let mut warnings: Vec<_> = self.iter().take(TOLD).map(tell).collect();
        let untold = self.iter().skip(TOLD).count();
        if untold > 0 {
            warnings.push(format!("{subject} has {untold} more faults; `ggufkit validate` lists them"));
        }
        warnings
    }
}

fn errors(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<Finding> {
    let mut findings = container::check_header(metadata, tensors);
    findings.extend(check_model(metadata, tensors));
    findings.retain(|finding| finding.severity == Severity::Error);
    findings
}

/// A fault stays the same one when its layer is renumbered.
fn without_numbers(finding: &Finding) -> String {
    finding.message.replace(|c: char| c.is_ascii_digit(), "")
}

/// The fault of a single file with this header, if its data would start where llama.cpp cannot map it.
pub(crate) fn misalignment(metadata: &Metadata, tensors: &[TensorInfo]) -> Option<Finding> {
    let alignment = low_alignment(metadata).filter(|_| !tensors.is_empty())?;
    let header = header::encode(header::VERSION, metadata, tensors, &vec![0; tensors.len()]);
    container::check_data_start((header.len() as u64).next_multiple_of(alignment.into()))
}

/// The alignment, if it is so low that the length of the header decides whether llama.cpp can map the file.
fn low_alignment(metadata: &Metadata) -> Option<u32> {
    header::alignment(metadata).ok().filter(|&alignment| alignment < MAPPED_ALIGNMENT)?.try_into().ok()
}

/// Raises an alignment under which llama.cpp may abort. Returns the old one, and a sentence for the user.
pub fn raise_alignment(metadata: &mut Metadata) -> Option<(u32, String)> {
    let old = low_alignment(metadata)?;
    metadata.set(keys::ALIGNMENT, MAPPED_ALIGNMENT as u32);
    Some((old, format!("the alignment goes from {old} to {MAPPED_ALIGNMENT}, which llama.cpp needs to map a file")))
}
