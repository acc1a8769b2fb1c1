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
use crate::limits::ADAPTER_PATTERNS;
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
    rank: Setting,
    alpha: Setting,
}

/// A number that patterns may override for some modules.
struct Setting {
    key: &'static str,
    /// Each matches the end of a module's name. The first that does holds.
    patterns: Vec<(Regex, Option<f64>)>,
}

impl Setting {
    fn read(config: &Document, key: &'static str, overrides: &str) -> Result<Self> {
        let entries: Vec<_> = config.get(overrides).and_then(Json::as_object).into_iter().flatten().collect();
        if entries.len() as u64 > ADAPTER_PATTERNS {
            let count = entries.len();
            return Err(config.error(format!("{overrides} has {count} entries, above the limit of {ADAPTER_PATTERNS}")));
        }
        let compile = |(pattern, value): (&String, &Json)| match Regex::new(&format!(r"^(.*\.)?({pattern})$")) {
            Ok(regex) => Ok((regex, value.as_f64())),
            Err(error) => Err(config.error(format!("{overrides} holds the invalid pattern {pattern:?}: {error}"))),
        };
        Ok(Self { key, patterns: entries.into_iter().map(compile).collect::<Result<_>>()? })
    }

    fn of(&self, module: &str, config: &Document) -> Result<f64> {
        let value = match self.patterns.iter().find(|(regex, _)| regex.is_match(module)) {
            Some((_, own)) => *own,
            None => config.get(self.key).and_then(Json::as_f64),
        };
        value.ok_or_else(|| config.error(format!("{} must be a number for {module}", self.key)))
    }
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
        let rank = Setting::read(&config, "r", "rank_pattern")?;
        let alpha = Setting::read(&config, "lora_alpha", "alpha_pattern")?;
        Ok(Self { folder, config, rank, alpha })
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
        let rank = self.rank.of(module, &self.config)?;
        let divisor = if self.config.flag("use_rslora")? == Some(true) { rank.sqrt() } else { rank };
        Ok(self.alpha.of(module, &self.config)? / divisor)
    }
}
