//! What a conversion will write, or wrote.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use ggufkit_gguf::{TensorSource, TensorType, Totals};
use ggufkit_quant::{Plan, PlannedTensor, Reason, Recipe, Weighting};
use serde::Serialize;

use super::Target;
use super::coverage::Coverage;
use crate::model::ModelArg;
use crate::output::{self, Report, Table, value};
use crate::repack::Written;
use crate::size;
use crate::verification::Verification;

#[derive(Serialize)]
pub struct Conversion {
    source: String,
    #[serde(flatten)]
    outputs: Outputs,
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verification>,
}

/// In JSON, the fields of a single output stand at the top level, and several form a list.
#[derive(Serialize)]
#[serde(untagged)]
enum Outputs {
    One(Box<Output>),
    Several { outputs: Vec<Output> },
}

#[derive(Serialize)]
struct Output {
    preset: Option<&'static str>,
    #[serde(flatten)]
    written: Written,
    parameters: u64,
    bpw: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    imatrix: Option<Coverage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calibration: Option<Calibration>,
    warnings: Vec<String>,
    tensors: Vec<Tensor>,
}

#[derive(Serialize)]
struct Calibration {
    text: String,
    chunks: usize,
    context: usize,
    backend: &'static str,
}

#[derive(Serialize)]
struct Tensor {
    name: String,
    shape: Vec<u64>,
    source_type: TensorType,
    #[serde(rename = "type")]
    ty: TensorType,
    size_bytes: u64,
    #[serde(serialize_with = "as_text")]
    reason: Reason,
    /// What weights its rounding errors, if it is rounded to blocks.
    importance: Option<&'static str>,
}

fn as_text<S: serde::Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

impl Conversion {
    pub fn new(input: &ModelArg, source: &dyn TensorSource, targets: &[Target], plans: &[Plan], dry_run: bool) -> Self {
        let output = |(target, plan): (&Target, _)| Output::new(source, &target.recipe, plan, dry_run);
        let outputs = match <[_; 1]>::try_from(targets.iter().zip(plans).map(output).collect::<Vec<_>>()) {
            Ok([output]) => Outputs::One(Box::new(output)),
            Err(outputs) => Outputs::Several { outputs },
        };
        Self { source: input.to_string(), outputs, seconds: None, verify: None }
    }

    /// As [`Written::narrow`], for every output.
    pub fn narrow(&mut self, only: Option<NonZeroUsize>, kept: &HashSet<PathBuf>) {
        let outputs = match &mut self.outputs {
            Outputs::One(output) => std::slice::from_mut(&mut **output),
            Outputs::Several { outputs } => outputs,
        };
        outputs.iter_mut().for_each(|output| output.written.narrow(only, kept));
    }

    fn outputs(&self) -> &[Output] {
        match &self.outputs {
            Outputs::One(output) => std::slice::from_ref(&**output),
            Outputs::Several { outputs } => outputs,
        }
    }

    /// Tells the user, before the work, of the importance matrix and of all that may surprise them.
    pub fn announce(&self) {
        self.tell(|output| output.imatrix.iter().map(Coverage::summary).collect(), output::note);
        self.tell(|output| output.warnings.clone(), output::warn);
    }

    /// Says once what holds for every output, and names the preset otherwise.
    fn tell(&self, messages: impl Fn(&Output) -> Vec<String>, say: impl Fn(String)) {
        for (index, output) in self.outputs().iter().enumerate() {
            for message in messages(output) {
                if !self.outputs().iter().all(|other| messages(other).contains(&message)) {
                    say(format!("{}: {message}", output.preset.unwrap_or("COPY")));
                } else if index == 0 {
                    say(message);
                }
            }
        }
    }
}

impl Output {
    fn new(source: &dyn TensorSource, recipe: &Recipe, plan: &Plan, dry_run: bool) -> Self {
        let (layout, totals) = (plan.layout(), Totals::of(plan.layout().tensors()));
        let tensors = plan.tensors().iter().map(|tensor| Tensor {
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
                .map(|made| Calibration {
                    text: made.dataset.clone(),
                    chunks: made.chunks,
                    context: made.context,
                    backend: made.backend,
                }),
            warnings: Vec::new(),
        };
        let gaps = output.imatrix.as_ref().map(Coverage::warnings).unwrap_or_default();
        output.warnings = [plan.warnings(), &output.fallbacks(), &gaps, layout.warnings()].concat();
        if recipe.imatrix.is_some() && !is_rounded {
            output.warnings.push("--imatrix has no effect: no matrix is rounded to blocks".into());
        }
        output
    }

    /// The substitutions, which make a file larger than its preset's name suggests.
    fn fallbacks(&self) -> Vec<String> {
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for tensor in &self.tensors {
            if let Reason::Fallback(wanted) = tensor.reason {
                *counts.entry((tensor.shape[0], wanted, tensor.ty)).or_default() += 1;
            }
        }
        let describe = |((row, wanted, ty), count): ((u64, TensorType, TensorType), usize)| {
            let (block, bpw) = (wanted.block_len(), self.bpw);
            format!(
                "{count} tensors get {ty} instead of {wanted}, because their rows of {row} are not a multiple of \
                 {block}; the file has {bpw:.2} bits per weight"
            )
        };
        counts.into_iter().map(describe).collect()
    }

    /// Each type's share of the weights, largest first.
    fn shares(&self) -> String {
        let mut by_type: BTreeMap<_, (u64, usize)> = BTreeMap::new();
        for tensor in &self.tensors {
            let (weights, count) = by_type.entry(tensor.ty).or_default();
            *weights += tensor.shape.iter().product::<u64>();
            *count += 1;
        }
        let mut by_type: Vec<_> = by_type.into_iter().collect();
        by_type.sort_by_key(|&(_, (weights, _))| std::cmp::Reverse(weights));
        let share = |(ty, (weights, count))| {
            format!("{ty} {:.1}% ({count})", 100.0 * weights as f64 / self.parameters.max(1) as f64)
        };
        by_type.into_iter().map(share).collect::<Vec<_>>().join(", ")
    }

    fn plan(&self) -> Table {
        let mut table = Table::new(&["Tensor", "Shape", "From", "To", ">Size", "Importance", "Reason"]);
        for Tensor { name, shape, source_type, ty, size_bytes, reason, importance } in &self.tensors {
            table.row([
                name.clone(),
                value::shape(shape),
                source_type.to_string(),
                ty.to_string(),
                size::human(*size_bytes),
                importance.unwrap_or_default().into(),
                reason.to_string(),
            ]);
        }
        table
    }

    fn summary(&self) -> Table {
        let mut summary = self.written.table();
        let (size, parameters) = (size::human(self.written.size_bytes), size::human_count(self.parameters));
        summary.row(["Model", &format!("{size}, {parameters} parameters, {:.2} bits per weight", self.bpw)]);
        summary.row(["Types", &self.shares()]);
        if let Some(Calibration { text, chunks, context, backend }) = &self.calibration {
            summary.row(["Calibration", &format!("{text}, {chunks} chunks of {context} tokens, on {backend}")]);
        }
        self.written.validity.add_to(&mut summary);
        summary
    }
}

impl Report for Conversion {
    fn text(&self) -> String {
        let mut tables = Vec::new();
        for output in self.outputs() {
            tables.extend(output.written.dry_run.then(|| output.plan()));
            tables.push(output.summary());
        }
        if let Some((last, seconds)) = tables.last_mut().zip(self.seconds) {
            last.row(["Time", &format!("{seconds:.2} s")]);
        }
        let sections = tables.iter().map(Table::to_string).chain(self.verify.as_ref().map(Report::text));
        sections.collect::<Vec<_>>().join("\n")
    }
}
