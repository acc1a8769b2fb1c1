//! How much of a model an importance matrix covers.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use ggufkit_quant::{Imatrix, Plan, Reason, Weighting};
use serde::Serialize;

use crate::render::counted;

/// Tensors that a warning names; the plan lists the rest.
const NAMED: usize = 4;

/// What an importance matrix covers of one output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    pub path: Option<String>,
    pub entries: usize,
    pub chunks: u32,
    /// Tensors that are rounded to blocks.
    pub quantized: usize,
    /// Those of them that have an entry.
    pub covered: usize,
    /// Those that should have one, and do not.
    pub missing: Vec<String>,
    /// How many of the missing get a larger type for it.
    pub raised: usize,
    pub unseen_experts: Vec<UnseenExperts>,
}

/// The experts of a tensor that saw no input.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UnseenExperts {
    pub tensor: String,
    pub unseen: usize,
    pub experts: u64,
}

impl Coverage {
    pub(super) fn new(imatrix: &Imatrix, plan: &Plan) -> Self {
        let quantized = || plan.tensors().iter().filter(|tensor| tensor.weighting.is_some());
        let covered = quantized().filter_map(|tensor| match tensor.weighting? {
            Weighting::Imatrix { unseen } => {
                let experts = tensor.info.shape().iter().skip(2).product();
                Some(UnseenExperts { tensor: tensor.info.name().into(), unseen, experts })
            }
            _ => None,
        });
        Self {
            path: imatrix.path().map(|path| path.display().to_string()),
            entries: imatrix.entries().len(),
            chunks: imatrix.chunk_count,
            quantized: quantized().count(),
            covered: covered.clone().count(),
            missing: quantized().filter(|tensor| tensor.is_gap).map(|tensor| tensor.info.name().into()).collect(),
            raised: quantized().filter(|tensor| matches!(tensor.reason, Reason::Uncovered(_))).count(),
            unseen_experts: covered.filter(|tensor| tensor.unseen > 0).collect(),
        }
    }

    pub(super) fn summary(&self) -> String {
        let Self { entries, chunks, covered, quantized, .. } = self;
        let entries = counted(entries, "entry");
        let chunks = counted(chunks, "chunk");
        format!(
            "the importance matrix has {entries} from {chunks}, and covers {covered} of the \
             {quantized} tensors to be quantized"
        )
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.missing.is_empty() {
            let count = counted(self.missing.len(), "tensor");
            let names = some_of(self.missing.clone());
            let raised = if self.raised > 0 { format!(", and {} get a larger type", self.raised) } else { "".into() };
            warnings.push(format!(
                "the importance matrix lacks {count} ({names}); they get estimated or neutral weights{raised}"
            ));
        }
        if !self.unseen_experts.is_empty() {
            let describe = |UnseenExperts { tensor, unseen, experts }: &UnseenExperts| {
                format!("{unseen} of {experts} in {tensor}")
            };
            let names = some_of(self.unseen_experts.iter().map(describe).collect());
            warnings.push(format!(
                "some experts saw no input ({names}); they get neutral weights, so collect on a longer or more \
                 varied text"
            ));
        }
        warnings
    }
}

fn some_of(mut names: Vec<String>) -> String {
    if names.len() > NAMED {
        let rest = names.split_off(NAMED);
        names.push(format!("{} more", rest.len()));
    }
    names.join(", ")
}
