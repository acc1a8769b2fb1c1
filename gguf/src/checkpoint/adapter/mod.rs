//! PEFT adapters: merged into a checkpoint's weights as they are read, or presented as a LoRA file.
//!
//! A module with the matrices A (rank × in) and B (out × rank) gains scale · B × A.

mod base;
mod contents;
mod file;
mod merge;
mod pairs;

use regex_lite::Regex;
use serde_json::Value as Json;

pub use self::file::PeftAdapter;
use super::card;
use super::folder::Folder;
use crate::document::Document;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::repository::Repository;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// Options that neither a merge nor a LoRA file takes, with what they are known as.
const VARIANTS: &[(&str, &str)] = &[
    ("use_qalora", "QA-LoRA"),
    ("use_bdlora", "block-diagonal LoRA"),
    ("alora_invocation_tokens", "activated LoRA"),
    ("arrow_config", "Arrow routing"),
    ("lora_bias", "a bias on lora_B"),
    ("layer_replication", "replicated layers"),
    ("target_parameters", "LoRA on bare parameters"),
];
/// Initialisations that change the base model, so that the adapter does not fit the original.
const REBASING: &[&str] = &["pissa", "olora", "corda", "loftq", "lora_ga"];

/// An adapter's folder and settings.
pub(super) struct Adapter {
    folder: Folder,
    config: Document,
}

impl Adapter {
    /// Reads the settings, and refuses the kinds of adapter that only PEFT can apply.
    fn read(repository: &Repository) -> Result<Self> {
        if !repository.is_folder()? {
            let problem = format!("this is not a folder; give the adapter's folder, which holds {CONFIG}");
            return Err(crate::Error::model(repository.path(), problem));
        }
        let mut folder = Folder::open(repository)?;
        if let Some(name) = [CONFIG, WEIGHTS].into_iter().find(|name| !folder.has(name)) {
            return Err(folder.error(format!("{name} is missing; an adapter folder holds {CONFIG} and {WEIGHTS}")));
        }
        let config = folder.json(CONFIG)?;
        let refuse = |what: String| {
            config.error(format!("{what}, which is not supported; use PEFT's merge_and_unload, and convert the result"))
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
        Ok(Self { folder, config })
    }

    /// What its name and its card say. The card counts among the files of `base`.
    pub fn description(&self, base: &mut Folder) -> Result<Metadata> {
        let mut folder = Folder::open(&self.folder.repository)?;
        let mut metadata = Metadata::default();
        card::describe(&mut folder, 0, &mut metadata)?;
        base.documents.append(&mut folder.documents);
        base.warnings.append(&mut folder.warnings);
        Ok(metadata)
    }

    /// The factor of B × A in `module`.
    fn scale(&self, module: &str) -> Result<f64> {
        let rank = self.setting("r", "rank_pattern", module)?;
        let divisor = if self.config.flag("use_rslora")? == Some(true) { rank.sqrt() } else { rank };
        Ok(self.setting("lora_alpha", "alpha_pattern", module)? / divisor)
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
