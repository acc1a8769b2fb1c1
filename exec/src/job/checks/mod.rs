//! What `verify` checks beyond the numbers: tensors, settings, tokenizer, stop tokens and chat templates.
//!
//! Both sides of a comparison are scored on the reference's token ids and in short chunks, so no divergence
//! can reveal a model whose own tokenizer, template or context length is wrong.

mod conversations;
mod ids;
mod settings;
mod source;
mod source_tokenizer;
mod splits;
mod stops;
mod templates;
mod tensors;
mod tokenizer_json;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::text::Tokenizer;
use anyhow::{Context, Result, ensure};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource, keys};
use ggufkit_quant::Recipe;
use serde::Serialize;

use self::source::Source;
use self::stops::Side;
use super::Refusal;
use crate::render::{Table, counted};

const CONFIG_KEYS: &str = "config_keys";
const SOURCE_TENSORS: &str = "source_tensors";
const SETTINGS: &str = "settings";
const REFERENCE_IDS: &str = "reference_ids";
const SOURCE_IDS: &str = "source_ids";
const SPECIAL_TOKENS: &str = "special_tokens";
const STOP_TOKENS: &str = "stop_tokens";
const CHAT_TEMPLATE: &str = "chat_template";
pub(super) const NAMES: [&str; 8] =
    [CONFIG_KEYS, SOURCE_TENSORS, SETTINGS, REFERENCE_IDS, SOURCE_IDS, SPECIAL_TOKENS, STOP_TOKENS, CHAT_TEMPLATE];

/// The most names in one message.
const LISTED: usize = 4;

/// What the checks need to know of a reference that is a checkpoint.
#[derive(Clone)]
pub(super) struct Origin {
    folder: PathBuf,
    /// An adapter's folder, if it brings a tokenizer.
    tokenizer_folder: PathBuf,
    /// The chat template that was given in place of its own.
    template: Option<String>,
    unused_keys: Vec<String>,
    skipped_tensors: Vec<String>,
    pub repacking: Option<String>,
    pub fp8_tensors: Vec<String>,
    pub is_multimodal: bool,
    pub has_draft_blocks: bool,
}

impl Origin {
    pub fn of(checkpoint: &Checkpoint, options: &CheckpointOptions) -> Self {
        Self {
            folder: checkpoint.path().into(),
            tokenizer_folder: checkpoint.tokenizer_folder().into(),
            template: options.chat_template.clone(),
            unused_keys: checkpoint.unused_config_keys().into(),
            skipped_tensors: checkpoint.skipped_tensors().into(),
            repacking: checkpoint.repacking().map(String::from),
            fp8_tensors: checkpoint.fp8_tensors().map(String::from).collect(),
            is_multimodal: checkpoint.is_multimodal(),
            has_draft_blocks: checkpoint.has_draft_blocks(),
        }
    }

    fn config_keys(&self) -> Verdict {
        match &self.unused_keys[..] {
            [] => Status::Passed.since("no setting that affects the maths went unused"),
            keys => Status::Failed.since(format!("may affect the maths, but unused: {}", list(keys))),
        }
    }
}

fn list(names: &[String]) -> String {
    let more = if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
    names[..names.len().min(LISTED)].join(", ") + &more
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Nothing differs.
    Passed,
    /// A difference that is accepted or that no GGUF file can avoid, or a check that could not be made.
    Warning,
    /// The model differs from its reference.
    Failed,
}

impl Status {
    fn since(self, detail: impl ToString) -> Verdict {
        Verdict { status: self, detail: detail.to_string() }
    }
}

/// The result of a check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// How it ended.
    pub status: Status,
    /// What was compared, or what differs.
    pub detail: String,
}

/// One check of one model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `None` for a check of how the reference was read, which bears on every model.
    pub model: Option<String>,
    /// Such as `settings` or `chat_template`.
    pub name: &'static str,
    /// Its result.
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Check {
    /// Whether it fails the model of this name.
    pub fn fails(&self, model: &str) -> bool {
        self.verdict.status == Status::Failed && self.model.as_ref().is_none_or(|name| name == model)
    }
}

/// A row for each of `checks`, or one for a result that several models have alike.
pub fn table(checks: &[Check]) -> Table {
    rows(checks, |_| true)
}

/// The same for the checks that did not pass, if there are any.
pub fn complaints(checks: &[Check]) -> Option<Table> {
    let is_complaint = |check: &Check| check.verdict.status != Status::Passed;
    checks.iter().any(is_complaint).then(|| rows(checks, is_complaint))
}

fn rows(checks: &[Check], is_shown: impl Fn(&Check) -> bool) -> Table {
    let models: BTreeSet<_> = checks.iter().filter_map(|check| check.model.as_ref()).collect();
    let mut table = Table::new(&["Model", "Check", "Result", "Detail"]);
    for (index, check) in checks.iter().enumerate().filter(|(_, check)| is_shown(check)) {
        let Check { model, name, verdict } = check;
        let is_alike = |other: &&Check| other.name == *name && other.verdict == *verdict;
        let is_shared = models.len() > 1 && checks.iter().filter(is_alike).count() >= models.len();
        if is_shared && checks[..index].iter().any(|other| is_alike(&other)) {
            continue;
        }
        let result = match verdict.status {
            Status::Passed => "passed",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        let model = if is_shared { "(all)" } else { model.as_deref().unwrap_or("(reference)") };
        table.row([model, name, result, &verdict.detail]);
    }
    table
}

/// How `checks` ended, in a few words.
pub fn tally(checks: &[Check]) -> String {
    let count = |status| checks.iter().filter(|check| check.verdict.status == status).count();
    let passed = count(Status::Passed);
    if passed == checks.len() {
        return "all passed".into();
    }
    format!("{} failed, {}, {passed} passed", count(Status::Failed), counted(count(Status::Warning), "warning"))
}

/// Holds models to one reference.
pub(super) struct Checker {
    reference: Arc<dyn TensorSource>,
    tokenizer: Tokenizer,
    checkpoint: Option<(Origin, Source)>,
    /// The checks, and the keys of settings, in which a model may differ.
    accepted: BTreeSet<String>,
}

impl Checker {
    pub fn new(reference: Arc<dyn TensorSource>, origin: Option<Origin>) -> Result<Self> {
        let metadata = reference.metadata();
        let tokenizer = Tokenizer::from_metadata(metadata).with_context(|| reference.path().display().to_string())?;
        let read = |origin: Origin| Source::read(&origin, metadata).map(|source| (origin, source));
        let checkpoint = origin.map(read).transpose()?;
        Ok(Self { reference, tokenizer, checkpoint, accepted: BTreeSet::new() })
    }

    /// What the keys of the reference's settings start with.
    fn prefix(&self) -> String {
        format!("{}.", self.reference.metadata().text(keys::ARCHITECTURE).unwrap_or_default())
    }

    /// Makes a warning of a difference in `name`, which is a check or the key of a setting.
    pub fn accept(&mut self, name: &str) -> Result<()> {
        let prefix = self.prefix();
        let is_setting =
            name.starts_with(&prefix) || name == keys::ARCHITECTURE || settings::ROPE_TENSORS.contains(&name);
        ensure!(
            is_setting || NAMES.contains(&name),
            Refusal::NothingToAccept { name: name.into(), example: format!("{prefix}context_length") }
        );
        self.accepted.insert(name.into());
        Ok(())
    }

    /// Accepts the differences that `recipe` asks for.
    pub fn accept_recipe(&mut self, recipe: &Recipe) {
        let prefix = self.prefix();
        for (key, _) in &recipe.overrides {
            let is_id_of = |roles: &[&str]| roles.iter().any(|role| *key == keys::token_id(role));
            if key.starts_with(&prefix) {
                self.accepted.insert(key.clone());
            }
            if key.starts_with(keys::CHAT_TEMPLATE) || is_id_of(&["bos", "eos"]) {
                self.accepted.insert(CHAT_TEMPLATE.into());
            }
            if is_id_of(&["eos", "eot", "eom"]) {
                self.accepted.insert(STOP_TOKENS.into());
            }
        }
        if !recipe.pruned_layers.is_empty() {
            self.accepted.extend(settings::LAYER_KEYS.map(|name| format!("{prefix}{name}")));
            self.accepted.insert(SOURCE_TENSORS.into());
        }
    }

    pub fn run(&self, models: &[(String, Arc<dyn TensorSource>)]) -> Vec<Check> {
        let mut checks = Vec::new();
        if let Some((origin, _)) = &self.checkpoint {
            checks.push(self.record(None, CONFIG_KEYS, Ok(origin.config_keys())));
        }
        for (path, model) in models {
            let verdicts = self.judge(&**model).into_iter();
            checks.extend(verdicts.map(|(name, verdict)| self.record(Some(path), name, verdict)));
        }
        checks
    }

    /// An error is a failure, unless the check is accepted.
    fn record(&self, model: Option<&str>, name: &'static str, verdict: Result<Verdict>) -> Check {
        let mut verdict = verdict.unwrap_or_else(|error| Status::Failed.since(format!("{error:#}")));
        if verdict.status == Status::Failed && self.accepted.contains(name) {
            verdict = Status::Warning.since(format!("accepted: {}", verdict.detail));
        }
        Check { model: model.map(Into::into), name, verdict }
    }

    fn judge(&self, model: &dyn TensorSource) -> Vec<(&'static str, Result<Verdict>)> {
        let source = self.checkpoint.as_ref().map(|(_, source)| source);
        let skipped = self.checkpoint.as_ref().map_or(&[][..], |(origin, _)| &origin.skipped_tensors);
        let mut verdicts = vec![
            (SOURCE_TENSORS, tensors::check(model, &*self.reference, skipped)),
            (SETTINGS, settings::check(model, &*self.reference, &self.accepted)),
        ];
        let tokenizer = match Tokenizer::from_metadata(model.metadata()) {
            Ok(tokenizer) => tokenizer,
            Err(error) => {
                verdicts.push((REFERENCE_IDS, Err(error.into())));
                return verdicts;
            }
        };
        verdicts.push((REFERENCE_IDS, ids::against_reference(&tokenizer, &self.tokenizer)));
        if let Some(source) = source {
            verdicts.push((SOURCE_IDS, ids::against_source(&tokenizer, source)));
            verdicts.push((SPECIAL_TOKENS, ids::special_tokens(&tokenizer, source)));
        }
        let own = Side { metadata: model.metadata(), tokenizer: &tokenizer };
        let reference = Side { metadata: self.reference.metadata(), tokenizer: &self.tokenizer };
        verdicts.push((STOP_TOKENS, stops::check(own, reference, source)));
        let expected =
            source.map_or_else(|| templates::read(reference.metadata), |source| Ok(source.templates.clone()));
        verdicts.push((CHAT_TEMPLATE, expected.and_then(|expected| templates::check(own.metadata, &expected))));
        verdicts
    }
}
