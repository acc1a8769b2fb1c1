//! The names of a release's files, which runtimes rely on.
//!
//! The rules are those of `-hf` in llama.cpp's common/download.cpp.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use ggufkit_gguf::parse_shard_path;

use crate::job::Refusal;

pub(super) const DEFAULT_TEMPLATE: &str = "{model}-{tag}.gguf";
const MODEL: &str = "{model}";
const TAG: &str = "{tag}";
const ENDING: &str = ".gguf";
/// A file with one of these in its name is not taken for a model.
const MARKS: [&str; 3] = ["mmproj", "imatrix", "mtp-"];
const LONGEST_MODEL: usize = 96;

pub(super) struct Names {
    pub model: String,
    template: String,
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

/// Whether `path` is a GGUF file in a release's folder or one level down, and needs no quoting anywhere.
pub(super) fn is_plain_path(path: &str) -> bool {
    let is_name = |name: &str| name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain);
    path.ends_with(ENDING) && path.split('/').count() <= 2 && path.split('/').all(is_name)
}

/// Whether `id` has the form `owner/repo`.
pub(super) fn is_repository(id: &str) -> bool {
    id.contains('/') && is_plain_path(&format!("{id}{ENDING}"))
}

impl Names {
    /// `name` is the model's, and may hold any text.
    pub fn new(name: &str, template: &str) -> Result<Self> {
        let words: Vec<_> = name.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let mut model = words.join("-").trim_matches(['-', '_', '.']).to_owned();
        model.truncate(LONGEST_MODEL);
        // Runtimes look for the marks in lower case only.
        for mark in MARKS.map(|mark| mark.trim_end_matches('-')) {
            model = model.replace(mark, &mark.to_uppercase());
        }
        let model = if model.is_empty() { "model".into() } else { model };
        let names = Self { model, template: format!("{}{ENDING}", template.trim_end_matches(ENDING)) };

        let example = names.quant("Q8_0");
        let refuse = |problem| Refusal::NameTemplate { template: template.into(), problem };
        ensure!(template.contains(TAG), refuse("has no {tag}"));
        let problem = "may hold only {model}, {tag}, letters, digits, and - _ . after the first";
        ensure!(is_plain_path(&example) && !example.contains('/'), refuse(problem));
        let problem = "holds mmproj, imatrix or mtp-, so llama.cpp would not take the files for models";
        ensure!(!MARKS.iter().any(|mark| example.contains(mark)), refuse(problem));
        Ok(names)
    }

    pub fn quant(&self, tag: &str) -> String {
        self.template.replace(MODEL, &self.model).replace(TAG, tag)
    }

    pub fn projector(&self) -> String {
        format!("mmproj-{}-F16{ENDING}", self.model)
    }

    pub fn draft(&self) -> String {
        format!("mtp-{}-Q8_0{ENDING}", self.model)
    }

    pub fn imatrix(&self) -> String {
        format!("{}-imatrix{ENDING}", self.model)
    }
}

/// Whether `-hf repo:TAG` may take `path`. It takes the first that it finds, in whatever order the files are listed.
fn matches(tag: &str, path: &str) -> bool {
    ['.', '-'].iter().any(|after| path.to_lowercase().contains(&format!("{tag}{after}").to_lowercase()))
}

/// Checks that each tag picks its own file. `quants` are tags with their first files.
pub(super) fn check_tags(quants: &[(&str, &str)]) -> Result<()> {
    for &(tag, own) in quants {
        let other = quants.iter().map(|&(_, path)| path).find(|&path| path != own && matches(tag, path));
        if let Some(picked) = other.or((!matches(tag, own)).then_some("no file")) {
            bail!(Refusal::AmbiguousTag { tag: tag.into(), picked: picked.into() });
        }
    }
    Ok(())
}

/// Whether `first` and `second` are files of one quant, whole or in any number of shards.
pub(super) fn is_same_quant(first: &str, second: &str, tag: &str) -> bool {
    let stem = |path: &str| match parse_shard_path(Path::new(path)) {
        Some((prefix, ..)) => prefix.strip_prefix(tag).ok().and_then(Path::to_str).map(String::from),
        None => path.strip_suffix(ENDING).map(String::from),
    };
    stem(first).is_some() && stem(first) == stem(second)
}
