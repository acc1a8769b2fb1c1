//! What a conversion will write, or wrote.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use std::collections::BTreeMap;
use std::path::Path;

use ggufkit_gguf::{TensorSource, TensorType, Totals};
use ggufkit_quant::{Plan, PlannedTensor, Reason, Recipe, Weighting};
use serde::{Serialize, Serializer};

pub use super::coverage::{Coverage, UnseenExperts};
use super::rounds::Rounds;
use crate::job::verify::report::Verification;
use crate::job::written::Written;

/// What a conversion wrote, or would write.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Conversion {
    pub source: String,
    #[serde(flatten, serialize_with = "one_or_list")]
    pub outputs: Vec<ConvertedOutput>,
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verification>,
    /// In a dry run, why the outputs could not be written where they are planned.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

/// In JSON, the fields of a single output stand at the top level, and several form a list.
fn one_or_list<S: Serializer>(outputs: &[ConvertedOutput], serializer: S) -> Result<S::Ok, S::Error> {
    match outputs {
        [only] => only.serialize(serializer),
        _ => serializer.collect_map([("outputs", outputs)]),
    }
}

/// One output of a conversion.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConvertedOutput {
    pub preset: Option<&'static str>,
    #[serde(flatten)]
    pub written: Written,
    pub parameters: u64,
    pub bpw: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imatrix: Option<Coverage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<CalibrationSummary>,
    pub warnings: Vec<String>,
    pub tensors: Vec<ConvertedTensor>,
}

/// What an output was calibrated on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CalibrationSummary {
    pub text: String,
    pub chunks: usize,
    pub context: usize,
    pub backend: &'static str,
    pub effort: &'static str,
}

/// One tensor of an output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConvertedTensor {
    pub name: String,
    pub shape: Vec<u64>,
    pub source_type: TensorType,
    #[serde(rename = "type")]
    pub ty: TensorType,
    pub size_bytes: u64,
    #[serde(serialize_with = "as_text")]
    pub reason: Reason,
    /// What weights its rounding errors, if it is rounded to blocks.
    pub importance: Option<&'static str>,
}

fn as_text<S: Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

impl Conversion {
    /// Whether the outputs passed their verification, or there was none.
    pub fn passed(&self) -> bool {
        self.verify.as_ref().is_none_or(|verification| verification.passed)
    }
}

impl ConvertedOutput {
    pub(super) fn new(source: &dyn TensorSource, recipe: &Recipe, plan: &Plan, dry_run: bool) -> Self {
        let layout = plan.layout();
        let totals = Totals::of(plan.layout().tensors());
        let tensors = plan.tensors().iter().map(|tensor| ConvertedTensor {
            name: tensor.info.name().into(),
            shape: tensor.info.shape().into(),
            source_type: source.tensors()[tensor.source].ty(),
            ty: tensor.info.ty(),
            size_bytes: tensor.info.byte_len(),
            reason: tensor.reason,
            importance: tensor.weighting.map(|weighting| match weighting {
                Weighting::Imatrix { .. } => "imatrix",
                Weighting::Calibration => "calibration",
                Weighting::Norm => "norm",
                _ => "neutral",
            }),
        });
        let is_rounded = plan.tensors().iter().any(|tensor| tensor.weighting.is_some());
        let mut output = Self {
            preset: recipe.preset.map(|preset| preset.name()),
            written: Written::new(layout, plan.faults(), dry_run),
            parameters: totals.parameters,
            bpw: totals.bits_per_weight(),
            tensors: tensors.collect(),
            imatrix: recipe.imatrix.as_deref().filter(|_| is_rounded).map(|imatrix| Coverage::new(imatrix, plan)),
            calibration: recipe
                .calibration
                .as_ref()
                .filter(|_| plan.tensors().iter().any(PlannedTensor::is_calibrated))
                .map(|made| CalibrationSummary {
                    text: made.dataset.clone(),
                    chunks: made.chunks,
                    effort: recipe.effort.name(),
                    context: made.context,
                    backend: made.backend,
                }),
            warnings: Vec::new(),
        };
        let gaps = output.imatrix.as_ref().map(Coverage::warnings).unwrap_or_default();
        output.warnings = [plan.warnings(), &output.fallbacks(), &gaps, layout.warnings()].concat();
        if recipe.imatrix.is_some() && !is_rounded {
            output.warnings.push("the importance matrix has no effect: no matrix is rounded to blocks".into());
        }
        output
    }

    /// Leaves only the files that `rounds` deal with, and marks those that are kept.
    pub(super) fn narrow(&mut self, rounds: &Rounds) {
        let files = &mut self.written.files;
        *files = files.drain(..).skip(rounds.shards.start).take(rounds.shards.len()).collect();
        files.iter_mut().for_each(|file| file.kept = rounds.kept.contains(Path::new(&file.path)));
    }

    /// The substitutions, which make a file larger than its preset's name suggests.
    pub(super) fn fallbacks(&self) -> Vec<String> {
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for tensor in &self.tensors {
            if let Reason::Fallback(wanted) = tensor.reason {
                *counts.entry((tensor.shape[0], wanted, tensor.ty)).or_default() += 1;
            }
        }
        let describe = |((row, wanted, ty), count): ((u64, TensorType, TensorType), usize)| {
            let block = wanted.block_len();
            let bpw = self.bpw;
            let (subject, their) = if count == 1 { ("tensor gets", "its") } else { ("tensors get", "their") };
            format!(
                "{count} {subject} {ty} instead of {wanted}, because {their} rows of {row} are not a multiple of \
                 {block}; the file has {bpw:.2} bits per weight"
            )
        };
        counts.into_iter().map(describe).collect()
    }
}
