//! Holding a tower's tensors to its type's table.

use std::collections::HashMap;
use std::fmt;

use super::Tower;
use super::kind::{Bias, Module, Size};
use crate::tensor::TensorInfo;

/// A way in which a file's tensors differ from what its settings call for.
#[derive(Clone, Debug)]
pub(crate) enum Mismatch {
    Missing(String),
    Shape { name: String, found: Vec<u64>, expected: Vec<u64> },
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => write!(f, "tensor {name} is missing"),
            Self::Shape { name, found, expected } => {
                write!(f, "tensor {name} has shape {found:?}, where {expected:?} is expected")
            }
        }
    }
}

struct Comparison<'a> {
    tower: &'a Tower,
    tensors: HashMap<&'a str, &'a TensorInfo>,
    /// Each free size, as the first tensor with it has it.
    free: HashMap<&'static str, u64>,
    mismatches: Vec<Mismatch>,
}

impl Tower {
    /// Further tensors are not among them, since llama.cpp passes over those.
    pub(crate) fn mismatches(&self, tensors: &[TensorInfo]) -> Vec<Mismatch> {
        let tensors = tensors.iter().map(|tensor| (tensor.name(), tensor)).collect();
        let mut comparison = Comparison { tower: self, tensors, free: HashMap::new(), mismatches: Vec::new() };
        for module in self.kind.ends.iter().copied().flatten() {
            comparison.compare_module("", module);
        }
        for layer in 0..self.layers {
            comparison.compare_layer(&self.kind.modality.layer_prefix(layer));
        }
        for layer in &self.deepstack {
            for module in self.kind.deepstack {
                comparison.compare_module(&format!("v.deepstack.{layer}."), module);
            }
        }
        comparison.mismatches
    }
}

impl Comparison<'_> {
    fn compare_layer(&mut self, prefix: &str) {
        let kind = self.tower.kind;
        let down = self.tensors.get(format!("{prefix}ffn_down.weight").as_str());
        let is_swapped = kind.may_be_swapped && down.is_some_and(|down| down.row_len() == self.tower.width);
        for module in kind.layer.iter().copied().flatten() {
            let name = match module.name {
                "ffn_up" if is_swapped => "ffn_down",
                "ffn_down" if is_swapped => "ffn_up",
                name => name,
            };
            self.compare_module(prefix, &Module { name, ..*module });
        }
    }

    fn compare_module(&mut self, prefix: &str, module: &Module) {
        let has_weight = self.compare(format!("{prefix}{}", module.weight_name()), module.shape, module.is_required);
        if has_weight && module.bias != Bias::Absent {
            let rows = &module.shape[module.shape.len() - 1..];
            self.compare(format!("{prefix}{}.bias", module.name), rows, module.bias == Bias::Required);
        }
    }

    /// Returns whether the tensor is there.
    fn compare(&mut self, name: String, shape: &[Size], is_required: bool) -> bool {
        let Some(&tensor) = self.tensors.get(name.as_str()) else {
            self.mismatches.extend(is_required.then_some(Mismatch::Missing(name)));
            return false;
        };
        let found = |axis: usize| tensor.shape().get(axis).copied().unwrap_or(1);
        let expected: Vec<_> = shape.iter().enumerate().map(|(axis, &size)| self.resolve(size, found(axis))).collect();
        if !tensor.has_shape(&expected) {
            self.mismatches.push(Mismatch::Shape { name, found: tensor.shape().into(), expected });
        }
        true
    }

    fn resolve(&mut self, size: Size, found: u64) -> u64 {
        let tower = self.tower;
        match size {
            Size::Fixed(size) => size,
            Size::Width => tower.width,
            Size::Widths(count) => count * tower.width,
            Size::Head => tower.width / tower.heads,
            Size::Merged => tower.width.saturating_mul(tower.merge.pow(2)),
            Size::Patch => tower.patch_size,
            Size::Patches => (tower.image_size / tower.patch_size).pow(2),
            Size::Free(label) => *self.free.entry(label).or_insert(found),
        }
    }
}
