//! Merging an adapter into a checkpoint's weights, as they are read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value as Json;

use super::Adapter;
use super::contents::{Factors, weight_of};
use crate::arch::dialect::{Dialect, Rearrangement};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{Model, Weight, Weights};
use crate::checkpoint::view::{Adapted, LowRank, View};
use crate::error::Result;
use crate::repository::{Reach, Repository};

const TOKENS: &str = "trainable_token_indices";

impl Adapter {
    /// Opens an adapter to be merged into `base`, which takes over its tokenizer if it has one.
    pub fn open(path: &Path, base: &mut Folder) -> Result<Self> {
        let mut access = base.repository.access().clone();
        access.reach = Reach::Whole;
        let mut adapter = Self::read(&Repository::open(path, &access)?)?;
        adapter.folder.fetch_documents()?;
        base.documents.append(&mut adapter.folder.documents);
        if adapter.folder.tokenizer_files().is_some() {
            base.tokenizer_home = adapter.folder.repository.clone();
        }
        Ok(adapter)
    }

    /// A decoder has both an embedding and a head, which the base's config may call `tied`. As in training, a change to
    /// one leaves the other alone, but for trained tokens.
    ///
    /// Returns the names of the adapter's tensors that are left out.
    pub fn merge(
        &self,
        model: &mut Model,
        tied: bool,
        dialect: &Dialect,
        weights: &mut Weights,
        base: &mut Folder,
    ) -> Result<Vec<String>> {
        let contents = self.contents(weights)?;
        base.warnings.extend(contents.warning());
        let ends = dialect.ends(|name| model.contains_key(name));
        let mut changed = BTreeSet::new();
        for (path, weight) in &contents.wholes {
            let replaced = replace(model, path, weight, ends.contains(path));
            replaced.map_err(|problem| weights.fault(&weight.source, weight.file, problem))?;
            changed.insert(path.clone());
        }

        for (module, rows) in &contents.token_rows {
            let matrix = self.matrix(model, module)?;
            *matrix = self.with_tokens(module, matrix, &rows.view)?;
            changed.insert(weight_of(module));
        }
        let [embedding, head] = &ends;
        let has_tokens = |path: &String| contents.token_rows.keys().any(|module| weight_of(module) == *path);
        let has_own_head = contents.wholes.get(head).is_some_and(|head| !head.source.contains(".token_adapter."));
        if tied && has_tokens(embedding) && !has_tokens(head) && !has_own_head {
            model.insert(head.clone(), model[embedding].clone());
        }

        for (module, factors) in &contents.factors {
            let path = weight_of(module);
            // PEFT goes by a module's class, whatever fan_in_fan_out says.
            let places = dialect.destinations(&path);
            let is_transposed = places.iter().any(|place| place.rearrangements.contains(&Rearrangement::Transpose));
            let matrix = self.matrix(model, module)?;
            *matrix = self.updated(module, matrix, factors, is_transposed || factors.is_embedding)?;
            changed.insert(path);
        }
        if self.config.flag("ensure_weight_tying")? == Some(true)
            && ends.iter().all(|end| model.contains_key(end))
            && let (Some(from), Some(to)) =
                (ends.iter().find(|end| changed.contains(*end)), ends.iter().find(|end| !changed.contains(*end)))
        {
            model.insert(to.clone(), model[from].clone());
        }
        Ok(contents.skipped)
    }

    fn matrix<'m>(&self, model: &'m mut Model, module: &str) -> Result<&'m mut View> {
        let weight = model.get_mut(&weight_of(module));
        let weight = weight.ok_or_else(|| self.folder.error(format!("it adapts {module}, which the text model lacks")));
        let view = &mut weight?.view;
        if !view.ty.is_float() {
            let ty = view.ty;
            return Err(self.folder.error(format!("it adapts {module}, which is {ty}; merge it into the float model")));
        }
        Ok(view)
    }

    /// `base` with a module's update. One that `is_transposed` is stored as `[inputs, outputs]`.
    fn updated(&self, module: &str, base: &View, factors: &Factors, is_transposed: bool) -> Result<View> {
        let (a, b) = (factors.a.clone(), factors.b.clone());
        let (left, right) = if is_transposed { (a.transposed(), b.transposed()) } else { (b, a) };
        if *base.shape != [left.shape[0], right.shape[1]] {
            return Err(self.folder.error(format!(
                "{module} has shape {:?}, which lora_A {:?} and lora_B {:?} do not fit; is the adapter for another model?",
                base.shape, factors.a.shape, factors.b.shape
            )));
        }
        let origin = (self.folder.path.clone(), module.into());
        let sum = LowRank { base: base.clone(), left, right, scale: factors.scale as f32, origin };
        Ok(match &factors.magnitudes {
            Some(magnitudes) => Adapted::normalised(sum, magnitudes.clone(), is_transposed),
            None => sum.view(),
        })
    }

    /// `base` with `rows` in place of those of the trained tokens. PEFT calls them deltas, but adds nothing.
    fn with_tokens(&self, module: &str, base: &View, rows: &View) -> Result<View> {
        let list = match self.config.get(TOKENS) {
            Some(Json::Object(lists)) => lists.iter().find(|(end, _)| module.ends_with(*end)).map(|(_, list)| list),
            other => other,
        };
        let tokens: Option<Vec<_>> = list.and_then(|list| list.as_array()?.iter().map(Json::as_u64).collect());
        let tokens = tokens.ok_or_else(|| self.config.error(format!("{TOKENS} must list the tokens of {module}")))?;
        if base.shape.len() != 2 || *rows.shape != [tokens.len() as u64, base.shape[1]] {
            return Err(self.folder.error(format!(
                "{module} has shape {:?} and {} trained tokens, which rows of shape {:?} do not fit",
                base.shape,
                tokens.len(),
                rows.shape
            )));
        }
        if let Some(token) = tokens.iter().find(|&&token| token >= base.shape[0]) {
            return Err(self.config.error(format!(
                "{TOKENS} holds {token}, and {module} has {} rows; if it was resized for training, save the adapter \
                 with save_embedding_layers=True",
                base.shape[0]
            )));
        }
        let places: BTreeMap<u64, u64> = tokens.into_iter().zip(0..).collect();
        Ok(Adapted::with_rows(base.clone(), rows.clone(), places, (self.folder.path.clone(), module.into())))
    }
}

/// The embedding and the head may have gained rows, for new tokens.
fn replace(model: &mut Model, path: &str, weight: &Weight, may_grow: bool) -> Result<(), String> {
    let old = model.get_mut(path).ok_or("is neither a LoRA matrix nor a tensor of the text model")?;
    let skip = usize::from(may_grow);
    if old.view.shape.get(skip..) != weight.view.shape.get(skip..) {
        return Err(format!("has shape {:?}, and the model's has {:?}", weight.view.shape, old.view.shape));
    }
    *old = weight.clone();
    Ok(())
}
