//! Checking hashes against a manifest: lines of `sha256 DIGEST FILE[:TENSOR]`, or our JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::Digests;
use crate::job::Refusal;
use crate::job::text_file::ANY_LENGTH;
use crate::job::watch::Watch;
use crate::render::escape;

/// The expected digests of one model. Tensor names are in their escaped form.
#[derive(Default)]
pub(super) struct Manifest {
    overall: Option<String>,
    tensors: BTreeMap<String, String>,
}

impl Manifest {
    /// Reads the entries for `model`. A manifest of a single file applies under any name.
    pub fn read(path: &Path, model: &str, with_tensors: bool, watch: &Watch) -> Result<Self> {
        let name = path.display();
        let mut files = parse(&watch.read_verbatim(path, ANY_LENGTH)?).with_context(|| name.to_string())?;
        let base_name = |file: &str| file.rsplit(['/', '\\']).next().map(String::from);
        let chosen = match files.keys().collect::<Vec<_>>()[..] {
            [] => bail!("{name} holds no sha256 lines; make a manifest with `ggufkit hash MODEL`"),
            [only] => only.clone(),
            _ if files.contains_key(model) => model.into(),
            ref all => match all.iter().find(|file| base_name(file) == base_name(model)) {
                Some(&file) => file.clone(),
                None => bail!("{name} lists {} files, and {model} is not one of them", all.len()),
            },
        };
        let mut manifest = files.remove(&chosen).unwrap_or_default();
        if !with_tensors {
            ensure!(manifest.overall.is_some(), Refusal::NoOverallHash(path.into()));
            manifest.tensors.clear();
        }
        Ok(manifest)
    }

    pub fn check(mut self, found: Digests) -> HashCheck {
        let mut changed = Vec::new();
        let mut unlisted = Vec::new();
        let mut matched = 0;
        let lists_tensors = !self.tensors.is_empty();
        for tensor in found.tensors.into_iter().filter(|_| lists_tensors) {
            match self.tensors.remove(&escape(&tensor.name)) {
                Some(expected) if expected == tensor.sha256 => matched += 1,
                Some(_) => changed.push(tensor.name),
                None => unlisted.push(tensor.name),
            }
        }
        let missing: Vec<_> = self.tensors.into_keys().collect();
        let overall_matches = self.overall.map(|expected| expected == found.sha256);
        let passed = overall_matches != Some(false) && changed.is_empty() && unlisted.is_empty() && missing.is_empty();
        HashCheck {
            model: found.model,
            passed,
            sha256: found.sha256,
            overall_matches,
            matched,
            changed,
            missing,
            unlisted,
        }
    }
}

fn parse(text: &str) -> Result<BTreeMap<String, Manifest>> {
    let mut files = BTreeMap::<String, Manifest>::new();
    if let Some(start @ ('{' | '[')) = text.trim_start().chars().next() {
        let all =
            if start == '{' { serde_json::from_str(text).map(|one| vec![one]) } else { serde_json::from_str(text) };
        for Digests { model, sha256, tensors } in all.context("this is not the JSON of `ggufkit hash`")? {
            let tensors = tensors.into_iter().map(|tensor| (escape(&tensor.name), tensor.sha256)).collect();
            files.insert(model, Manifest { overall: Some(sha256), tensors });
        }
        return Ok(files);
    }
    // llama-gguf-hash puts other algorithms in the same file.
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim)) {
        let Some(("sha256", rest)) = line.split_once(char::is_whitespace) else { continue };
        let is_digest = |digest: &str| digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let entry = rest.trim_start().split_once(char::is_whitespace).filter(|(digest, _)| is_digest(digest));
        let (digest, label) = entry.with_context(|| format!("line {number} is not `sha256 DIGEST NAME`"))?;
        let digest = digest.to_ascii_lowercase();
        let (file, tensor) = split_label(label.trim_start());
        let manifest = files.entry(file.into()).or_default();
        let earlier = match tensor {
            Some(tensor) => manifest.tensors.insert(tensor.into(), digest.clone()),
            None => manifest.overall.replace(digest.clone()),
        };
        ensure!(earlier.is_none_or(|earlier| earlier == digest), "line {number} contradicts an earlier line");
    }
    Ok(files)
}

/// Both a path and a tensor's name may hold colons.
fn split_label(label: &str) -> (&str, Option<&str>) {
    let after_file = label.find(".gguf:").map(|at| at + ".gguf".len());
    let last = label.rfind(':').filter(|&at| !label.ends_with(".gguf") && !label[at..].contains(['/', '\\']));
    after_file.or(last).map_or((label, None), |colon| (&label[..colon], Some(&label[colon + 1..])))
}

/// A model beside a manifest.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HashCheck {
    pub model: String,
    pub passed: bool,
    pub sha256: String,
    /// Absent if the manifest has no overall hash.
    pub overall_matches: Option<bool>,
    pub matched: usize,
    pub changed: Vec<String>,
    pub missing: Vec<String>,
    pub unlisted: Vec<String>,
}
