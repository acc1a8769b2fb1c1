//! What a conversion will write, or wrote.

use std::collections::BTreeMap;

use ggufkit_gguf::{TensorSource, TensorType, Totals};
use ggufkit_quant::{Plan, Reason, Recipe};
use serde::Serialize;

use crate::model::ModelArg;
use crate::output::{Report, Table, value};
use crate::repack::Written;
use crate::size;
use crate::verification::Verification;

#[derive(Serialize)]
pub struct Conversion {
    source: String,
    preset: Option<&'static str>,
    #[serde(flatten)]
    written: Written,
    parameters: u64,
    bpw: f64,
    tensors: Vec<Tensor>,
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verification>,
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
}

fn as_text<S: serde::Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

impl Conversion {
    pub fn new(input: &ModelArg, source: &dyn TensorSource, recipe: &Recipe, plan: &Plan, dry_run: bool) -> Self {
        let (layout, totals) = (plan.layout(), Totals::of(plan.layout().tensors()));
        let tensors = plan.tensors().iter().map(|tensor| Tensor {
            name: tensor.info.name().into(),
            shape: tensor.info.shape().into(),
            source_type: source.tensors()[tensor.source].ty(),
            ty: tensor.info.ty(),
            size_bytes: tensor.info.byte_len(),
            reason: tensor.reason,
        });
        Self {
            source: input.to_string(),
            preset: recipe.preset.map(|preset| preset.name()),
            written: Written::new(layout, dry_run),
            parameters: totals.parameters,
            bpw: totals.bits_per_weight(),
            tensors: tensors.collect(),
            seconds: None,
            verify: None,
        }
    }

    /// The substitutions, which make a file larger than its preset's name suggests.
    pub fn warnings(&self) -> Vec<String> {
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
}

impl Report for Conversion {
    fn text(&self) -> String {
        let mut sections = Vec::new();
        if self.written.dry_run {
            let mut table = Table::new(&["Tensor", "Shape", "From", "To", ">Size", "Reason"]);
            for Tensor { name, shape, source_type, ty, size_bytes, reason } in &self.tensors {
                let shape = value::shape(shape);
                table.row([
                    name.clone(),
                    shape,
                    source_type.to_string(),
                    ty.to_string(),
                    size::human(*size_bytes),
                    reason.to_string(),
                ]);
            }
            sections.push(table.to_string());
        }
        let mut summary = self.written.table();
        let (size, parameters) = (size::human(self.written.size_bytes), size::human_count(self.parameters));
        summary.row(["Model", &format!("{size}, {parameters} parameters, {:.2} bits per weight", self.bpw)]);
        summary.row(["Types", &self.shares()]);
        if let Some(seconds) = self.seconds {
            summary.row(["Time", &format!("{seconds:.2} s")]);
        }
        sections.push(summary.to_string());
        sections.extend(self.verify.as_ref().map(Report::text));
        sections.join("\n")
    }
}
