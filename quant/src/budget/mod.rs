//! A type for each tensor, so that a model is as good as it can be at a given size.

mod knapsack;

use std::collections::BTreeMap;
use std::path::Path;

use ggufkit_gguf::internal::Role;
use ggufkit_gguf::{Error, FileType, Result, Sharding, TensorInfo, TensorSource, TensorType, Totals};

use crate::plan::Plan;
use crate::recipe::assign::LEAST_SAFE;
use crate::recipe::{Reason, Recipe, Target};

/// For each tensor's name, the KL divergence that each type is expected to add.
pub type Costs = BTreeMap<String, Vec<(TensorType, f64)>>;

/// Whether there is any choice of type for `tensor`.
pub fn has_choice(tensor: &TensorInfo) -> bool {
    Role::of(tensor).is_some() && candidate_types(tensor).len() > 1
}

/// The types worth trying for `tensor`, smallest first, with its own as the last.
pub fn candidate_types(tensor: &TensorInfo) -> Vec<TensorType> {
    use TensorType::*;
    // Rare tokens need their rows too, and no text shows what the smallest types do to those.
    let least = if Role::of(tensor).is_some_and(Role::is_collected) { 0 } else { Q2_K.bytes_for(256) };
    let all = [IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, Q2_K, IQ3_XXS, Q3_K, IQ3_S, IQ4_XS, Q4_K, IQ4_NL, Q4_1];
    let suits = |ty: &TensorType| {
        tensor.row_len().is_multiple_of(ty.block_len() as u64)
            && (least..tensor.ty().bytes_for(256)).contains(&ty.bytes_for(256))
    };
    all.into_iter().chain([Q5_K, Q5_0, Q5_1, Q6_K, Q8_0]).filter(suits).chain([tensor.ty()]).collect()
}

/// What `plan` takes, in the terms of `target`.
pub fn size_in_terms_of(target: Target, plan: &Plan) -> Target {
    match target {
        Target::Bytes(_) => Target::Bytes(plan.layout().total_bytes()),
        Target::BitsPerWeight(_) => Target::BitsPerWeight(Totals::of(plan.layout().tensors()).bits_per_weight()),
    }
}

/// The bytes that `plan` takes, and those that it may.
pub fn taken_and_allowed(target: Target, plan: &Plan) -> (u64, u64) {
    let totals = Totals::of(plan.layout().tensors());
    match target {
        Target::Bytes(bytes) => (plan.layout().total_bytes(), bytes),
        Target::BitsPerWeight(bits) => (totals.bytes, (bits * totals.parameters as f64 / 8.0) as u64),
    }
}

impl Target {
    /// `recipe` with the types of least total cost that meet this target. Its explicit rules stand,
    /// and its preset becomes the one that best names the result.
    ///
    /// A tensor that `costs` lacks gets its smallest type, so empty costs tell cheaply whether the
    /// target can be met at all.
    pub fn choose(
        self,
        source: &dyn TensorSource,
        recipe: &Recipe,
        costs: &Costs,
        path: &Path,
        sharding: &Sharding,
    ) -> Result<Recipe> {
        let mut recipe = Recipe { preset: Some(FileType::Q8_0), target: Some(self), ..recipe.clone() };
        recipe.chosen.clear();
        let open = Plan::new(source, &recipe, path, sharding)?;
        let (free, fixed): (Vec<_>, Vec<_>) =
            open.tensors().iter().partition(|tensor| matches!(tensor.reason, Reason::Base | Reason::Mix));
        let options: Vec<_> =
            free.iter().map(|tensor| options(&source.tensors()[tensor.source], tensor.is_unobserved, costs)).collect();
        let free: Vec<_> =
            free.into_iter().map(|tensor| (tensor.info.name(), &source.tensors()[tensor.source])).collect();
        let fixed = fixed
            .iter()
            .filter(|tensor| Role::of(&tensor.info).is_some())
            .map(|tensor| (tensor.info.elements(), tensor.info.ty()));
        let lists: Vec<Vec<_>> = options.iter().map(|list| list.iter().map(|option| option.1).collect()).collect();

        let mut attempt = |choices: &[usize]| {
            let types = options.iter().zip(choices).map(|(list, &choice)| list[choice].0);
            recipe.chosen = free.iter().map(|(name, _)| (*name).into()).zip(types.clone()).collect();
            recipe.preset =
                Some(label(free.iter().map(|(_, tensor)| tensor.elements()).zip(types).chain(fixed.clone())));
            Plan::new(source, &recipe, path, sharding)
        };
        let smallest = attempt(&vec![0; lists.len()])?;
        let (least, allowed) = taken_and_allowed(self, &smallest);
        let mut room = allowed.checked_sub(least).ok_or_else(|| {
            let least = size_in_terms_of(self, &smallest);
            let problem =
                format!("the target is {self}, and the smallest that its types and your rules allow is {least}");
            Error::model(source.path(), problem)
        })?;
        // Padding and further shards' headers are known only from a plan.
        loop {
            let choices = if room == 0 { vec![0; lists.len()] } else { knapsack::choose(&lists, room) };
            let (taken, _) = taken_and_allowed(self, &attempt(&choices)?);
            if taken <= allowed {
                return Ok(recipe);
            }
            let spent: u64 = lists.iter().zip(choices).map(|(list, choice)| list[choice].0 - list[0].0).sum();
            room = spent.saturating_sub(taken - allowed);
        }
    }
}

/// Each type that `tensor` may get, with its size and cost. One that no run can measure gets a safe type.
fn options(tensor: &TensorInfo, is_unobserved: bool, costs: &Costs) -> Vec<(TensorType, (u64, f64))> {
    let measured = costs.get(tensor.name());
    let mut candidates = candidate_types(tensor);
    candidates.retain(|&ty| !is_unobserved || ty == tensor.ty() || ty.bytes_for(256) >= LEAST_SAFE.bytes_for(256));
    let option = |&ty: &TensorType| {
        let cost = measured.map(|all| all.iter().find(|(known, _)| *known == ty).map_or(0.0, |(_, cost)| *cost));
        (ty, (tensor.rows() * ty.bytes_for(tensor.row_len() as usize) as u64, cost.unwrap_or(0.0)))
    };
    candidates[..if measured.is_some() { candidates.len() } else { 1 }].iter().map(option).collect()
}

/// The preset whose main type is nearest to the mean size of these numbers of weights and their
/// types, among those that occur.
fn label(chosen: impl Iterator<Item = (u64, TensorType)> + Clone) -> FileType {
    let size = |ty: TensorType| ty.bytes_for(256) as f64;
    let weights: u64 = chosen.clone().map(|(count, _)| count).sum();
    let mean = chosen.clone().map(|(count, ty)| count as f64 * size(ty)).sum::<f64>() / weights as f64;
    let occurring = Recipe::presets().filter(|preset| chosen.clone().any(|(_, ty)| ty == preset.base_type()));
    let distance = |preset: &FileType| (size(preset.base_type()) - mean).abs();
    occurring.min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(FileType::Q8_0)
}
