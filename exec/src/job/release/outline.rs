//! What a release is to hold, as far as the source's headers tell.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::Description;
use ggufkit_gguf::limits;
use ggufkit_gguf::{DraftBlocks, FileType, Layout};
use ggufkit_quant::{Calibration, Costs, Effort, Plan, Precision, Reason};

use super::input::Input;
use super::manifest::{PartKind, ReleaseFile, digest};
use super::names::{Names, check_tags};
use super::{Quant, Release, Rounding};
use crate::calibrate::runs_in_ladder;
use crate::device::Device;
use crate::eval::Corpus;
use crate::job::corpus::DEFAULT_CONTEXT;
use crate::job::text_file::ANY_LENGTH;
use crate::job::watch::Watch;
use crate::job::{Chats, Note, Quantize, Refusal};
use crate::model::Model;

pub(super) const IMATRIX: &str = "imatrix";
const PROJECTOR: &str = "mmproj";
const DRAFT: &str = "mtp";
/// About what an entry of an importance matrix takes beside its sums: two tensors' headers, and a padded count.
const IMATRIX_ENTRY_BYTES: u64 = 150;

pub(super) struct Outline {
    pub names: Names,
    pub description: Description,
    /// The calibration's text, and its name.
    pub corpus: Corpus,
    pub dataset: String,
    /// The importance matrix comes first, since quants may need it.
    pub wanted: Vec<Wanted>,
    /// Stands for what the quants are verified on, and against.
    pub judgement_key: String,
}

/// A part that the release should have.
pub(super) struct Wanted {
    pub kind: PartKind,
    pub tag: String,
    pub key: String,
    /// Their sizes may be off by a few keys of metadata, and that of a size's quant is its limit.
    pub files: Vec<ReleaseFile>,
    pub has_fallbacks: bool,
    pub making: Making,
}

pub(super) enum Making {
    /// `runs` says whether a calibration runs this quant beside the original.
    Quant {
        quant: Quant,
        runs: bool,
    },
    Conversion(Box<Quantize>),
    Imatrix,
}

fn unwritten(path: String, size_bytes: u64) -> ReleaseFile {
    ReleaseFile { path, size_bytes, sha256: String::new() }
}

/// The files of `layout`, by their paths in the release. Shards go into a folder.
pub(super) fn placed(layout: &Layout, tag: &str) -> Vec<ReleaseFile> {
    let folder = if layout.is_set() { format!("{tag}/") } else { String::new() };
    let name = |path: &Path| format!("{folder}{}", path.file_name().unwrap_or_default().to_string_lossy());
    layout.files().iter().map(|file| unwritten(name(&file.path), file.len)).collect()
}

impl Wanted {
    fn new(kind: PartKind, tag: &str, settings: &str, files: Vec<ReleaseFile>, making: Making) -> Self {
        let key = digest(format!("{} {tag} {} {settings}", env!("CARGO_PKG_VERSION"), files[0].path));
        Self { kind, tag: tag.into(), key, files, has_fallbacks: false, making }
    }

    pub fn size_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size_bytes).sum()
    }
}

impl Outline {
    /// Refuses whatever the headers show cannot be released.
    pub fn of(job: &Release, input: &Input, device: &Device, watch: &Watch) -> Result<Self> {
        let names = Names::new(&input.about.name, &job.name_template)?;
        let model = Model::load(&*input.headers.tensors, &device.with_precision(Precision::Fast));
        let model = model.context("a release verifies its quants, so it needs a model that ggufkit can run")?;
        let description = model.description().clone();
        let context = DEFAULT_CONTEXT.min(description.trained_context);
        watch.protect(job.calibration.text.as_deref());
        let (dataset, corpus) = job.calibration.load(&input.headers, &model, context, watch)?;
        let dataset = Path::new(&dataset).file_name().unwrap_or_default().to_string_lossy().into_owned();

        let scored = match &job.verification.chats {
            Some(Chats::File(path)) => Some((path, limits::LIST_BYTES)),
            _ => job.verification.text.file.as_ref().map(|path| (path, ANY_LENGTH)),
        };
        let scored = scored.map(|(file, limit)| watch.read_bytes(file, limit)).transpose()?;
        let judgement_key = digest(format!("{:?} {:?}", job.verification, scored.map(digest)));
        let mut outline = Self { names, description, corpus, dataset, wanted: Vec::new(), judgement_key };
        if !job.is_partial {
            outline.want_companions(job, input, device, watch)?;
        }
        outline.want_quants(job, input, device, watch)?;
        Ok(outline)
    }

    /// What a calibrated file records of its making.
    pub fn calibration(&self, device: &Device) -> Calibration {
        let chunks = self.corpus.chunk_count();
        Calibration { dataset: self.dataset.clone(), chunks, context: self.corpus.context(), backend: device.backend() }
    }

    fn text_key(&self) -> String {
        let chunks = (0..self.corpus.chunk_count()).map(|chunk| self.corpus.input(chunk, 0..self.corpus.context()));
        format!("{} {:?}", self.dataset, Vec::from_iter(chunks))
    }

    fn want_quants(&mut self, job: &Release, input: &Input, device: &Device, watch: &Watch) -> Result<()> {
        let ladder = Quant::ladder(self.description.predicts_tokens());
        let source = &*input.headers.tensors;
        let text = digest(self.text_key());
        let mut fallbacks = Vec::new();
        for quant in if job.quants.is_empty() { &ladder } else { &job.quants } {
            let tag = quant.tag();
            ensure!(self.wanted.iter().all(|other| other.tag != tag), Refusal::RepeatedQuant(tag.into()));
            let path = PathBuf::from(self.names.quant(tag));
            let mut recipe = quant.recipe(input.headers.origin.is_some());
            // An importance matrix gives a preset the same types as a calibration does.
            let is_informed = job.rounding != Rounding::Plain && !quant.is_of_floats();
            recipe.calibration = is_informed.then(|| self.calibration(device));
            if let Some(target) = quant.target() {
                recipe = target.choose(source, &recipe, &Costs::new(), &path, &job.sharding)?;
            }
            let plan = Plan::new(source, &recipe, &path, &job.sharding)?;
            let mut files = placed(plan.layout(), tag);
            match quant.most_bytes() {
                Some(bytes) => files = vec![unwritten(files.remove(0).path, bytes)],
                None => plan.check_imatrix()?,
            }
            let has_fallbacks = plan.tensors().iter().any(|tensor| matches!(tensor.reason, Reason::Fallback(_)));
            if has_fallbacks {
                fallbacks.push(tag.to_owned());
            }
            plan.warnings().iter().for_each(|warning| watch.note(Note::Output(warning.clone())));

            let uses_text = job.rounding != Rounding::Plain || quant.target().is_some();
            let mut settings =
                format!("{quant:?} {:?} {:?} {:?}", job.rounding, uses_text.then_some(&text), job.sharding);
            // An effort that was left to the device does not count, so that a release can go on elsewhere.
            settings.extend(job.calibration.effort.map(Effort::name));
            let making = Making::Quant { quant: quant.clone(), runs: runs_in_ladder(&plan) };
            // A size promises no types.
            let has_fallbacks = has_fallbacks && quant.target().is_none();
            self.wanted.push(Wanted { has_fallbacks, ..Wanted::new(PartKind::Quant, tag, &settings, files, making) });
        }
        if !fallbacks.is_empty() {
            watch.note(Note::Fallbacks(fallbacks));
        }
        let quants = self.wanted.iter().filter(|wanted| wanted.kind == PartKind::Quant);
        check_tags(&Vec::from_iter(quants.map(|wanted| (&*wanted.tag, &*wanted.files[0].path))))
    }

    /// The importance matrix, the projector and the draft block.
    fn want_companions(&mut self, job: &Release, input: &Input, device: &Device, watch: &Watch) -> Result<()> {
        if job.rounding != Rounding::Plain {
            let tensors = input.headers.tensors.tensors();
            let matrices = tensors.iter().filter(|tensor| tensor.layer().is_some() && tensor.shape().len() > 1);
            let sums = matrices.map(|tensor| tensor.elements() / tensor.shape()[1]);
            let entries = sums.map(|count| count * size_of::<f32>() as u64 + IMATRIX_ENTRY_BYTES);
            let files = vec![unwritten(self.names.imatrix(), entries.sum())];
            self.wanted.push(Wanted::new(PartKind::Imatrix, IMATRIX, &self.text_key(), files, Making::Imatrix));
        }
        let Some(origin) = &input.headers.origin else { return Ok(()) };

        let mut plan = |kind, tag, name: String, mut conversion: Quantize| {
            conversion.dry_run = true;
            let size = conversion.execute(device, watch)?.outputs[0].written.size_bytes;
            conversion.dry_run = false;
            let making = Making::Conversion(Box::new(conversion));
            self.wanted.push(Wanted::new(kind, tag, "", vec![unwritten(name, size)], making));
            anyhow::Ok(())
        };
        if origin.is_multimodal && job.projector {
            let name = self.names.projector();
            let mut conversion = Quantize::new(&input.address, &name, FileType::F16);
            conversion.projector = true;
            conversion.checkpoint = job.checkpoint.clone();
            conversion.checkpoint.lora = None;
            plan(PartKind::Projector, PROJECTOR, name, conversion).context(Refusal::NoProjector)?;
        }
        if origin.has_draft_blocks && job.checkpoint.drafts == DraftBlocks::Usual {
            let name = self.names.draft();
            let mut conversion = Quantize::new(&input.address, &name, FileType::Q8_0);
            conversion.checkpoint = job.checkpoint.clone();
            conversion.checkpoint.drafts = DraftBlocks::Alone;
            plan(PartKind::Draft, DRAFT, name, conversion)?;
        }
        Ok(())
    }
}
