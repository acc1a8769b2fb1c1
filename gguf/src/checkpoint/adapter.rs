//! Merging a PEFT adapter into the weights, as they are read.
//!
//! A module with the matrices A (rank × in) and B (out × rank) gains scale · B × A. Any other tensor
//! of the adapter replaces the one of the same name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;
use serde_json::Value as Json;

use super::folder::Folder;
use super::storage::{Model, Part, Weight, Weights, floats};
use super::view::LowRank;
use crate::arch::dialect::{Dialect, Rearrangement, without_root};
use crate::document::Document;
use crate::error::Result;
use crate::repository::{Reach, Repository};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// Options under which an adapter is more than a sum of products, with what they are known as.
const VARIANTS: &[(&str, &str)] = &[
    ("use_dora", "DoRA"),
    ("use_qalora", "QA-LoRA"),
    ("use_bdlora", "block-diagonal LoRA"),
    ("alora_invocation_tokens", "activated LoRA"),
    ("arrow_config", "Arrow routing"),
    ("lora_bias", "a bias on lora_B"),
    ("layer_replication", "replicated layers"),
    ("trainable_token_indices", "trainable tokens"),
    ("target_parameters", "LoRA on bare parameters"),
];
/// Initialisations that change the base model, so that the adapter does not fit the original.
const REBASING: &[&str] = &["pissa", "olora", "corda", "loftq", "lora_ga"];
/// The ends of the names of A and B, for a matrix and for an embedding.
const FACTORS: [&str; 4] = [".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B"];

pub(super) struct Adapter {
    folder: Folder,
    config: Document,
}

impl Adapter {
    /// Refuses the kinds that cannot be merged. If the adapter has a tokenizer, `base` takes it over.
    pub fn open(path: &Path, base: &mut Folder) -> Result<Self> {
        let mut access = base.repository.access().clone();
        access.reach = Reach::Whole;
        let mut folder = Folder::open(&Repository::open(path, &access)?)?;
        if let Some(name) = [CONFIG, WEIGHTS].into_iter().find(|name| !folder.has(name)) {
            return Err(folder.error(format!(
                "{name} is missing; an adapter folder holds {CONFIG} and {WEIGHTS}, and pickles are never loaded"
            )));
        }
        let config = folder.json(CONFIG)?;
        let refuse = |what: String| {
            config.error(format!(
                "{what}, which cannot be merged here; use PEFT's merge_and_unload, and convert the result"
            ))
        };
        if let Some(kind) = config.text("peft_type")?.filter(|&kind| kind != "LORA") {
            return Err(refuse(format!("peft_type is {kind}")));
        }
        let is_set = |value: &Json| value != false && value.as_array().is_none_or(|list| !list.is_empty());
        if let Some((key, name)) = VARIANTS.iter().find(|(key, _)| config.get(key).is_some_and(is_set)) {
            return Err(refuse(format!("{key} asks for {name}")));
        }
        let start = config.get("init_lora_weights").and_then(Json::as_str);
        if let Some(start) = start.filter(|start| REBASING.iter().any(|kind| start.to_lowercase().starts_with(kind))) {
            return Err(refuse(format!("init_lora_weights is {start}, an adapter for changed base weights")));
        }
        folder.fetch_documents()?;
        base.documents.append(&mut folder.documents);
        if folder.tokenizer_files().is_some() {
            base.tokenizer_home = folder.repository.clone();
        }
        Ok(Self { folder, config })
    }

    /// `model` has both an embedding and a head. As in training, a change to one leaves the other alone.
    ///
    /// Returns the names of the adapter's tensors that are left out, as the vision tower that they adapt is.
    pub fn merge(
        &self,
        model: &mut Model,
        dialect: &Dialect,
        weights: &mut Weights,
        base: &mut Folder,
    ) -> Result<Vec<String>> {
        let stored = weights.add_adapter(&self.folder.repository, WEIGHTS, &self.config)?;
        let is_outside = |source: &str| Part::of(without_root(module_path(source))) != Part::Text;
        let skipped: Vec<_> = stored
            .iter()
            .map(|(source, _)| source)
            .filter(|source| is_outside(source))
            .map(ToString::to_string)
            .collect();
        let stored = stored.filtered(|source| !is_outside(source));
        if let Some(first) = skipped.first() {
            base.warn(format!(
                "{} of the adapter's tensors, such as {first}, are outside the text model and are left out",
                skipped.len()
            ));
        }
        let ends = dialect.ends(|name| model.contains_key(name));
        let mut changed = BTreeSet::new();
        let mut factors: BTreeMap<String, [Option<Weight>; 4]> = BTreeMap::new();
        for (source, stored) in stored.iter() {
            let fault = |problem| weights.fault(source, stored.file, problem);
            let weight = Weight { source: source.into(), file: stored.file, view: floats(stored).map_err(fault)? };
            let name = module_path(source);
            if let Some((slot, module)) =
                FACTORS.iter().enumerate().find_map(|(slot, end)| Some((slot, name.strip_suffix(end)?)))
            {
                factors.entry(module.into()).or_default()[slot] = Some(weight);
            } else if !name.contains(".original_module.") {
                let path = without_root(name).replace(".base_layer.", ".").replace(".modules_to_save.", ".");
                replace(model, &path, weight, ends.contains(&path)).map_err(fault)?;
                changed.insert(path);
            }
        }
        for (module, factors) in factors {
            let path = format!("{}.weight", without_root(&module));
            let base = model.get_mut(&path).filter(|base| base.view.ty.is_float());
            let base =
                base.ok_or_else(|| self.folder.error(format!("it adapts {module}, which the text model lacks")))?;
            // PEFT goes by a module's class, whatever fan_in_fan_out says.
            let is_transposed = dialect
                .destinations(&path)
                .iter()
                .any(|place| place.rearrangements.contains(&Rearrangement::Transpose));
            base.view = self.update(&module, base, factors, is_transposed)?.view();
            changed.insert(path);
        }
        if changed.is_empty() {
            return Err(self.folder.error(format!("{WEIGHTS} holds no weights for the text model")));
        }
        if self.config.flag("ensure_weight_tying")? == Some(true)
            && let (Some(from), Some(to)) =
                (ends.iter().find(|end| changed.contains(*end)), ends.iter().find(|end| !changed.contains(*end)))
        {
            model.insert(to.clone(), model[from].clone());
        }
        Ok(skipped)
    }

    fn update(
        &self,
        module: &str,
        base: &Weight,
        factors: [Option<Weight>; 4],
        is_transposed: bool,
    ) -> Result<LowRank> {
        let (a, b, is_transposed) = match factors {
            [Some(a), Some(b), None, None] => (a.view, b.view, is_transposed),
            [None, None, Some(a), Some(b)] => (a.view, b.view, true),
            _ => return Err(self.folder.error(format!("{module} needs one lora_A and one lora_B"))),
        };
        let rank = self.setting("r", "rank_pattern", module)?;
        let fits = match (&a.shape[..], &b.shape[..]) {
            (&[a_rank, inputs], &[outputs, b_rank]) => {
                a_rank == b_rank
                    && a_rank as f64 == rank
                    && *base.view.shape == if is_transposed { [inputs, outputs] } else { [outputs, inputs] }
            }
            _ => false,
        };
        if !fits {
            return Err(self.folder.error(format!(
                "{module} has shape {:?} and rank {rank}, which lora_A {:?} and lora_B {:?} do not fit; is the adapter for another model?",
                base.view.shape, a.shape, b.shape
            )));
        }
        let divisor = if self.config.flag("use_rslora")? == Some(true) { rank.sqrt() } else { rank };
        let scale = (self.setting("lora_alpha", "alpha_pattern", module)? / divisor) as f32;
        let (left, right) = if is_transposed { (a.transposed(), b.transposed()) } else { (b, a) };
        Ok(LowRank { base: base.view.clone(), left, right, scale, origin: (self.folder.path.clone(), module.into()) })
    }

    /// The value of the first pattern that matches the end of the module's name, else that of `key`.
    fn setting(&self, key: &str, patterns: &str, module: &str) -> Result<f64> {
        let mut value = self.config.get(key);
        for (pattern, own) in self.config.get(patterns).and_then(Json::as_object).into_iter().flatten() {
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$"));
            let regex = regex.map_err(|error| {
                self.config.error(format!("{patterns} holds the invalid pattern {pattern:?}: {error}"))
            })?;
            if regex.is_match(module) {
                value = Some(own);
                break;
            }
        }
        value.and_then(Json::as_f64).ok_or_else(|| self.config.error(format!("{key} must be a number for {module}")))
    }
}

/// The name that a tensor of the adapter has in the base model.
fn module_path(source: &str) -> &str {
    source.strip_prefix("base_model.model.").unwrap_or(source)
}

/// The embedding and the head may have gained rows, for new tokens.
fn replace(model: &mut Model, path: &str, weight: Weight, may_grow: bool) -> Result<(), String> {
    let old = model.get_mut(path).ok_or("is neither a LoRA matrix nor a tensor of the text model")?;
    let skip = usize::from(may_grow);
    if old.view.shape.get(skip..) != weight.view.shape.get(skip..) {
        return Err(format!("has shape {:?}, and the model's has {:?}", weight.view.shape, old.view.shape));
    }
    *old = weight;
    Ok(())
}
