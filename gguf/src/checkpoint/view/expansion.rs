//! Views of quantized weights, which keep their blocks until a step needs single values.

use super::moves::Gather;
use super::{Node, View};
use crate::tensor::TensorType;

impl View {
    /// The step that reads a quantized checkpoint's codes, if the values come from one. Of a stack, its first part's.
    fn decoder(&self) -> Option<&Node> {
        match self.node()? {
            Node::Gathered(gather) => gather.inner.decoder(),
            Node::Transposed(inner) | Node::Mapped(inner, _) => inner.decoder(),
            Node::Merged(merged) => merged.base.decoder(),
            Node::Stacked(parts) => parts[0].decoder(),
            node @ (Node::Grouped { .. } | Node::Nvfp4(_) | Node::Codebook(_)) => Some(node),
            _ => None,
        }
    }

    /// Whether its values come from a quantized checkpoint's codes. FP8 and MXFP4 count as plain types.
    pub fn is_from_codes(&self) -> bool {
        self.decoder().is_some()
    }

    /// Why no type of blocks holds those codes, if none does.
    pub fn obstacle(&self) -> Option<&'static str> {
        match self.decoder()? {
            Node::Grouped { obstacle, .. } => *obstacle,
            Node::Nvfp4(matrix) if !matrix.has_whole_blocks() => Some("their rows are not whole blocks of 64"),
            Node::Codebook(_) => Some("no GGUF type has such codes and scales"),
            _ => None,
        }
    }

    /// The values of a view of blocks, in the float type that the checkpoint computes in. MXFP4 stays as it is.
    pub fn expanded(self) -> Self {
        let ty = match self.decoder() {
            Some(Node::Grouped { matrix, .. }) => matrix.scales.ty,
            _ => TensorType::BF16,
        };
        self.expanded_to(ty)
    }

    pub(super) fn expanded_to(self, ty: TensorType) -> Self {
        if !self.ty.is_quantized() || !self.is_from_codes() {
            return self;
        }
        let node = match self.node() {
            Some(Node::Gathered(gather)) => Node::Gathered(Box::new(Gather {
                inner: gather.inner.clone().expanded_to(ty),
                run: gather.run * self.ty.block_len() as u64,
                parts: gather.parts,
                order: gather.order.clone(),
            })),
            Some(Node::Stacked(parts)) => {
                Node::Stacked(parts.iter().map(|part| part.clone().expanded_to(ty)).collect())
            }
            _ => return Self { ty, ..self },
        };
        Self::new(self.shape, ty, node)
    }

    /// What multiplies the blocks of an NVFP4 view: one F32 for each matrix.
    pub fn factor(&self) -> Option<Self> {
        match self.node().filter(|_| self.ty == TensorType::NVFP4)? {
            Node::Nvfp4(matrix) => Some(matrix.factor.clone()),
            Node::Gathered(gather) => gather.inner.factor(),
            Node::Stacked(parts) => {
                Some(Self::stacked(parts.iter().map(Self::factor).collect::<Option<_>>()?).without_axis(1))
            }
            _ => None,
        }
    }
}
