//! Applying a recipe: explicit rules, then the preset, then what the rows and the evidence allow.

use ggufkit_gguf::internal::{EMBEDDING, FixedTypes, OUTPUT, Role, lora};
use ggufkit_gguf::{FileType, Metadata, TensorInfo, TensorType};

use super::stock::Mix;
use super::{Reason, Recipe};
use crate::codec::Codec;

type Choice = (TensorType, Reason);

impl Recipe {
    /// The type of each of `tensors`, which are in layer order.
    pub(crate) fn assign(&self, metadata: &Metadata, tensors: &[&TensorInfo]) -> Result<Vec<Choice>, String> {
        let tied = !tensors.iter().any(|tensor| tensor.name() == OUTPUT);
        self.check_rules(tensors)?;
        let mut mix = self.preset.map(|preset| Mix::new(preset, self.is_informed(), tied, metadata, tensors));
        let projector = FixedTypes::of(metadata).zip(self.preset);
        let assign = |tensor: &&TensorInfo| {
            if let Some(ty) = projector.as_ref().and_then(|(fixed, preset)| fixed.get(tensor, preset.base_type()))
                && self.explicit(tensor, tied)?.is_none()
            {
                return Ok((ty, if ty == tensor.ty() { Reason::Kept } else { Reason::Mix }));
            }
            let (wanted, reason) = match (self.explicit(tensor, tied)?, mix.as_mut().zip(Role::of(tensor))) {
                // As in llama-quantize, the mix does not count a tensor that a rule has taken.
                (Some(choice), _) => choice,
                _ if self.keeps(tensor.ty()) => return Ok((tensor.ty(), Reason::Kept)),
                _ if self.chosen.contains_key(tensor.name()) => (self.chosen[tensor.name()], Reason::Chosen),
                (None, None) => return Ok((tensor.ty(), Reason::Kept)),
                (None, Some((mix, role))) => {
                    let ty = if self.pure { mix.base() } else { mix.next(tensor, role) };
                    (ty, if ty == mix.base() { Reason::Base } else { Reason::Mix })
                }
            };
            let ty = fallback(wanted, tensor.row_len());
            Ok((ty, if ty == wanted { reason } else { Reason::Fallback(wanted) }))
        };
        tensors.iter().map(assign).collect()
    }

    /// The type that the recipe names for `tensor` itself.
    fn explicit(&self, tensor: &TensorInfo, tied: bool) -> Result<Option<Choice>, String> {
        let listed = self.types.get(tensor.name()).map(|&ty| (ty, Reason::Listed));
        let Some(role) = Role::of(tensor) else {
            // Another file's norms and vectors may differ in precision, but they are never rounded to blocks.
            let is_factor = lora::ENDS.iter().any(|end| tensor.name().ends_with(end));
            let may_get = |ty: TensorType| ty.is_float() || (is_factor && ty == TensorType::Q8_0);
            return Ok(listed.filter(|&(ty, _)| ty != tensor.ty() && may_get(ty) && tensor.ty().is_float()));
        };
        let fp8 = self.fp8_as_q8.contains(tensor.name()).then_some((TensorType::Q8_0, Reason::Fp8));
        let is_head = role == Role::Output || (tied && tensor.name() == EMBEDDING);
        Ok(match (self.embedding_type, self.output_type) {
            _ if role == Role::Output && self.leave_output => Some((tensor.ty(), Reason::LeftOutput)),
            (Some(ty), _) if role == Role::Embedding => Some((ty, Reason::EmbeddingType)),
            (_, Some(ty)) if is_head => Some((ty, Reason::OutputType)),
            _ => self.first_rule(tensor.name())?.or(listed).or(fp8),
        })
    }

    fn first_rule(&self, name: &str) -> Result<Option<Choice>, String> {
        for (index, rule) in self.rules.iter().enumerate() {
            if rule.matches(name)? {
                return Ok(Some((rule.ty(), Reason::Rule(index))));
            }
        }
        Ok(None)
    }

    /// A rule without a subject is a typing mistake, or was written for another model.
    fn check_rules(&self, tensors: &[&TensorInfo]) -> Result<(), String> {
        for rule in &self.rules {
            let mut matched = Vec::new();
            for &tensor in tensors {
                matched.extend(rule.matches(tensor.name())?.then_some(tensor));
            }
            if matched.iter().all(|tensor| Role::of(tensor).is_none()) {
                return Err(match matched.first().map(|tensor| tensor.name()) {
                    Some(name) => format!("the rule {rule} matches only tensors that are never quantized, as {name}"),
                    None => format!("the rule {rule} matches no tensor; `ggufkit inspect --tensors` lists their names"),
                });
            }
        }
        let has = |role| tensors.iter().any(|tensor| Role::of(tensor) == Some(role));
        if self.embedding_type.is_some() && !has(Role::Embedding) {
            return Err(format!("{} matches no tensor: there is no token_embd.weight", Reason::EmbeddingType));
        }
        if self.output_type.is_some() && !has(Role::Output) && !has(Role::Embedding) {
            return Err(format!("{} matches no tensor: there is no output.weight", Reason::OutputType));
        }
        if !self.types.is_empty() && !tensors.iter().any(|tensor| self.types.contains_key(tensor.name())) {
            return Err(format!("the model given to {} has none of this one's tensors", Reason::Listed));
        }
        Ok(())
    }

    /// Whether llama-quantize refuses to give `ty` to `tensor` without an importance matrix.
    pub(crate) fn demands_imatrix(&self, tensor: &TensorInfo, ty: TensorType) -> bool {
        use TensorType::*;
        let demanding = matches!(ty, IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS)
            || (ty == Q2_K && self.preset == Some(FileType::Q2_K_S));
        demanding && Role::of(tensor).is_some_and(Role::is_collected)
    }

    /// The choice for a tensor that the importance matrix lacks: where the preset wanted a type
    /// that depends on one, the nearest that does not. Both have blocks of 256.
    pub(crate) fn without_entry(&self, tensor: &TensorInfo, (ty, reason): Choice) -> Choice {
        let safe = if ty == TensorType::IQ3_XXS { TensorType::IQ3_S } else { TensorType::Q2_K };
        let raised = matches!(reason, Reason::Base | Reason::Mix) && safe != ty && self.demands_imatrix(tensor, ty);
        if raised { (safe, Reason::Uncovered(ty)) } else { (ty, reason) }
    }

    /// The choice for a draft block's tensor that no statistics cover. A poor draft is rejected, and so saves no time.
    pub(crate) fn for_draft(tensor: &TensorInfo, (ty, reason): Choice) -> Choice {
        let is_of_preset = matches!(reason, Reason::Base | Reason::Mix);
        if is_of_preset && ty.bytes_for(256) < LEAST_SAFE.bytes_for(256) {
            return (fallback(TensorType::Q4_K, tensor.row_len()), Reason::Uncovered(ty));
        }
        (ty, reason)
    }
}

/// The smallest type that is good without statistics.
pub(crate) const LEAST_SAFE: TensorType = TensorType::IQ4_XS;

/// `wanted` if its blocks divide the row, else its fallback, else F16.
fn fallback(wanted: TensorType, row_len: u64) -> TensorType {
    let smaller = Codec::of(wanted).map_or(wanted, |codec| codec.fallback);
    [wanted, smaller].into_iter().find(|ty| row_len.is_multiple_of(ty.block_len() as u64)).unwrap_or(TensorType::F16)
}
