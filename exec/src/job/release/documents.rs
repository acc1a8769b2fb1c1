//! The small files of a release: the card and its chart, the sums, Ollama's files and the manifest.

use std::path::Path;

use anyhow::{Context, Result};
use ggufkit_gguf::Metadata;
use ggufkit_gguf::internal::{Description, StagedFile};
use ggufkit_gguf::limits::DOCUMENT_BYTES;

use super::card::{CHART, Subject};
use super::folder::Folder;
use super::input::Input;
use super::judge::recommended;
use super::manifest::{MANIFEST, Manifest, Part, PartKind, ReleaseFile, VERSION, digest};
use super::names::is_repository;
use super::outline::Outline;
use super::own_text::{has_additions, has_additions_of, merge};
use super::report::published;
use crate::job::Note;
use crate::job::text_file::check_length;
use crate::job::verify::chart::{self, Point};
use crate::job::watch::Watch;
use crate::render::escape_lines;
use crate::text::{ChatTemplate, Conversation, Ollama};

pub(super) const CARD: &str = "README.md";
const SUMS: &str = "SHA256SUMS";
const MODELFILE: &str = "Modelfile";
/// What the hub gives Ollama with a model.
pub(super) const OLLAMA_FILES: [&str; 2] = ["template", "params"];
const LONGEST_PROMPT: usize = 2000;

pub(super) struct Documents<'d> {
    metadata: &'d Metadata,
    outline: &'d Outline,
    folder: &'d Folder,
    manifest: Manifest,
}

/// The texts of `OLLAMA_FILES`.
fn ollama_texts(ollama: &Ollama) -> [Option<String>; 2] {
    [ollama.template.clone(), Some(ollama.params.clone())]
}

/// The names that the small files of a release would have.
pub(super) fn planned_documents(input: &Input) -> Vec<ReleaseFile> {
    let texts = ollama_texts(&Ollama::of(input.headers.tensors.metadata()));
    let of_ollama = OLLAMA_FILES.into_iter().zip(texts).filter_map(|(name, text)| text.map(|_| name));
    let names = [CARD, CHART, SUMS, MODELFILE].into_iter().chain(of_ollama).chain([MANIFEST]);
    names.map(|name| ReleaseFile { path: name.into(), size_bytes: 0, sha256: String::new() }).collect()
}

/// Refuses, before any work, a file that is too long for the document of its name.
pub(super) fn check_documents(folder: &Path) -> Result<()> {
    let mut names = [CARD, CHART, SUMS, MODELFILE].into_iter().chain(OLLAMA_FILES);
    names.try_for_each(|name| check_length(&folder.join(name), DOCUMENT_BYTES))
}

/// A first turn in the model's chat template, with a system text if it takes one.
fn prompt_format(metadata: &Metadata) -> Option<String> {
    let template = ChatTemplate::from_metadata(metadata).ok()??;
    let turns = [("system", "{system}"), ("user", "{prompt}")];
    let render = |turns: &[(&str, &str)]| template.render(&Conversation::new(turns.iter().copied())).ok();
    let has_prompt = |text: &String| text.contains("{prompt}") && text.len() <= LONGEST_PROMPT;
    let text = render(&turns).filter(has_prompt).or_else(|| render(&turns[1..]).filter(has_prompt))?;
    Some(escape_lines(&text))
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    path.exists().then(|| std::fs::read(path)).transpose().with_context(|| format!("cannot read {}", path.display()))
}

impl<'d> Documents<'d> {
    pub fn new(
        input: &'d Input,
        outline: &'d Outline,
        parts: &[Part],
        folder: &'d Folder,
        repository: Option<String>,
    ) -> Self {
        let metadata = input.headers.tensors.metadata();
        let earlier = &folder.manifest;
        let is_same_source = earlier.source.key == input.about.key;
        // It goes into the card's links and commands, and the folder may be someone else's.
        let remembered = earlier.repository.clone().filter(|id| is_repository(id));
        let manifest = Manifest {
            version: VERSION,
            source: input.about.clone(),
            repository: repository.or(remembered.filter(|_| earlier.source.name == input.about.name)),
            prompt_format: if is_same_source { earlier.prompt_format.clone() } else { prompt_format(metadata) },
            parts: parts.into(),
            documents: Default::default(),
        };
        Self { metadata, outline, folder, manifest }
    }

    /// Writes those that differ from what is there, and lists all. `remote_card` is the one on the hub.
    pub fn write(mut self, remote_card: Option<String>, watch: &Watch) -> Result<Vec<ReleaseFile>> {
        let mut files = vec![self.write_card(remote_card, watch)?];
        for (name, text) in self.texts(watch)? {
            files.extend(self.write_unless_changed(name, text, watch)?);
        }
        files.push(self.put(MANIFEST, self.manifest.text()?.as_bytes())?);
        Ok(files)
    }

    /// Each file that a user is not expected to change, with its text if the release has it.
    fn texts(&self, watch: &Watch) -> Result<Vec<(&'static str, Option<String>)>> {
        let parts = &self.manifest.parts;
        let quants = published(parts);
        let files = parts.iter().flat_map(|part| &part.files);
        let sums = files.map(|file| format!("{}  {}\n", file.sha256, file.path)).collect();

        let ollama = Ollama::of(self.metadata);
        if let Some(why) = &ollama.why_no_template {
            watch.note(Note::NoOllamaTemplate(why.clone()));
        }
        let projector = parts.iter().find(|part| part.kind == PartKind::Projector).map(|part| &*part.files[0].path);
        // Ollama runs a sharded model only once it is merged.
        let whole: Vec<_> = quants.iter().copied().filter(|part| part.files.len() == 1).collect();
        let modelfile =
            recommended(&whole).or(recommended(&quants)).map(|best| ollama.modelfile(&best.files[0].path, projector));
        let mut texts = vec![(CHART, Some(draw(&quants)?)), (SUMS, Some(sums)), (MODELFILE, modelfile)];
        texts.extend(OLLAMA_FILES.into_iter().zip(ollama_texts(&ollama)));
        Ok(texts)
    }

    fn write_card(&self, remote: Option<String>, watch: &Watch) -> Result<ReleaseFile> {
        let path = self.folder.path.join(CARD);
        let read_local = || watch.apart(|watch| watch.read_verbatim(&path, DOCUMENT_BYTES));
        let local = if path.exists() { read_local()? } else { String::new() };
        let remote = remote.filter(|remote| !has_additions_of(&local, remote));
        let earlier = match &remote {
            Some(remote) if has_additions_of(remote, &local) => remote,
            Some(_) => {
                watch.note(Note::CardsDiffer);
                &local
            }
            None => &local,
        };
        let description = &self.outline.description;
        let subject = Subject { manifest: &self.manifest, metadata: self.metadata, description };
        let text = merge(&subject.card(), earlier);
        // A card with the user's text keeps the bytes that it was saved with, until it has to change.
        let saved = read(&path)?.filter(|_| text == local && has_additions(&local));
        self.put(CARD, &saved.unwrap_or(text.into()))
    }

    /// Writes or deletes the file called `name`, unless the user has changed it.
    fn write_unless_changed(&mut self, name: &str, text: Option<String>, watch: &Watch) -> Result<Option<ReleaseFile>> {
        let path = self.folder.path.join(name);
        let recorded = self.folder.manifest.documents.get(name);
        let wanted = text.as_ref().map(digest);
        self.manifest.documents.extend(wanted.clone().map(|sum| (name.into(), sum)));
        let is_ours = |bytes: &[u8]| [recorded, wanted.as_ref()].contains(&Some(&digest(bytes)));
        // The sums and the chart are worthless unless they are current.
        let changed = read(&path)?.filter(|bytes| !is_ours(bytes) && ![SUMS, CHART].contains(&name));
        match (changed, text) {
            (Some(bytes), _) => {
                if recorded != wanted.as_ref() {
                    watch.note(Note::KeptAsChanged(path));
                }
                self.put(name, &bytes).map(Some)
            }
            (None, Some(text)) => self.put(name, text.as_bytes()).map(Some),
            (None, None) => self.folder.delete(name).map(|()| None),
        }
    }

    /// Gives the file called `name` these bytes. One that has them is not touched.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<ReleaseFile> {
        let path = self.folder.path.join(name);
        if read(&path)?.as_deref() != Some(bytes) {
            let staged = StagedFile::create_output(&path)?;
            staged.write_at(0, bytes)?;
            StagedFile::publish(vec![staged])?;
        }
        Ok(ReleaseFile { path: name.into(), size_bytes: bytes.len() as u64, sha256: digest(bytes) })
    }
}

fn draw(quants: &[&Part]) -> Result<String> {
    let judged: Vec<_> = quants.iter().filter_map(|part| Some((part, part.judgement.as_ref()?))).collect();
    let points = judged.iter().map(|(part, judgement)| Point {
        label: part.tag.clone(),
        series: ["calibrated", "importance matrix"].into_iter().find(|it| *it == judgement.rounding).unwrap_or("plain"),
        bytes: part.size_bytes(),
        divergence: judgement.distance,
        error: judgement.distance_error,
    });
    chart::draw(&Vec::from_iter(points), judged.first().map_or("", |(_, judgement)| &judgement.measure))
}

/// For fuzzing: the card and the chart of the release that has this manifest, of a model with this metadata.
pub fn card_and_chart(manifest: &str, metadata: &Metadata) -> Result<(String, String)> {
    let manifest = &Manifest::parse(manifest)?;
    let description = &Description::outline(metadata, &[])?;
    let card = Subject { manifest, metadata, description }.card();
    Ok((merge(&card, ""), draw(&published(&manifest.parts))?))
}
