//! The plan of a conversion: every tensor's type and every output byte, before any work.

mod identity;
mod metadata;
mod selection;
mod stream;

use std::path::Path;

use ggufkit_gguf::internal::{FixedTypes, Role};
use ggufkit_gguf::validate::Faults;
use ggufkit_gguf::{Error, Layout, Result, Sharding, TensorInfo, TensorSource, TensorType, Writer, keys};

use self::identity::SourceDigests;
use self::selection::Selected;
use crate::codec::Codec;
use crate::importance::{Estimates, Evidence, Importance, Norm, Weighting};
use crate::recipe::{Effort, Reason, Recipe};
use crate::simd::Isa;

/// One tensor of a [`Plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedTensor {
    /// Its index in the source.
    pub source: usize,
    /// What will be written.
    pub info: TensorInfo,
    /// Why it has that type.
    pub reason: Reason,
    /// How its rounding errors are weighted. `None` if it is copied, or written as floats.
    pub weighting: Option<Weighting>,
    /// Whether the recipe has an importance matrix that should cover it, and does not.
    pub is_gap: bool,
    /// Whether no run of the model multiplies by it.
    pub(crate) is_unobserved: bool,
    pub(crate) importance: Option<Importance>,
    /// What gives the importance when the tensor is written, if nothing measured it.
    norm: Option<Norm>,
}

impl PlannedTensor {
    /// Whether a calibration is to round it.
    pub fn is_calibrated(&self) -> bool {
        self.weighting == Some(Weighting::Calibration)
    }
}

/// A model to be written under a [`Recipe`].
#[derive(Clone)]
pub struct Plan<'a> {
    source: &'a dyn TensorSource,
    tensors: Vec<PlannedTensor>,
    layout: Layout,
    warnings: Vec<String>,
    faults: Faults,
    /// The first tensor whose type needs the importance matrix that the recipe lacks.
    wants_imatrix: Option<TensorInfo>,
    effort: Effort,
}

impl<'a> Plan<'a> {
    /// Plans `source` under `recipe`, to be written at `path`. Nothing is created yet.
    ///
    /// An output that `validate` would reject for a fault that the source lacks is refused.
    ///
    /// Tensors are put in llama-quantize's order, unless [`Sharding::cuts`] mirrors the source's
    /// shards: then they keep their order, and the cuts count the source's tensors.
    pub fn new(source: &'a dyn TensorSource, recipe: &Recipe, path: &Path, sharding: &Sharding) -> Result<Self> {
        let refuse = |problem| Error::model(source.path(), problem);
        let selected = selection::select(source.tensors(), &recipe.pruned_layers).map_err(refuse)?;
        let ordered: Vec<_> = selected.iter().map(|selected| &selected.info).collect();
        let overridden = metadata::overridden(source.metadata(), recipe).map_err(refuse)?;
        let choices = recipe.assign(&overridden, &ordered).map_err(refuse)?;

        let evidence = Evidence::new(source, recipe.imatrix.as_deref())?;
        let plan = |(selected, choice)| plan_tensor(source, recipe, &evidence, selected, choice);
        let mut tensors = selected.iter().zip(choices).map(plan).collect::<Result<Vec<_>>>()?;
        let mut sharding = sharding.clone();
        if !sharding.cuts.is_empty() {
            tensors.sort_by_key(|tensor| tensor.source);
            sharding.cuts.iter_mut().for_each(|cut| *cut = tensors.partition_point(|tensor| tensor.source < *cut));
        }

        let infos: Vec<_> = tensors.iter().map(|tensor| tensor.info.clone()).collect();
        let (metadata, changes) =
            metadata::of_output(overridden, recipe, source.tensors(), &tensors).map_err(refuse)?;
        let faults = Faults::of(source, &metadata, &infos).accept(path)?;
        let mut layout = Layout::plan_resumable(path, &metadata, infos, &sharding, source)?;
        if let Some(path) = recipe.imatrix.as_ref().and_then(|imatrix| imatrix.path()) {
            layout.protect(path);
        }
        if layout.is_set() {
            layout.distinguish(&identity::of_settings(recipe.imatrix.as_deref(), &tensors));
        }
        if recipe.big_endian {
            layout.make_big_endian()?;
        }
        let encoded = tensors.iter().filter(|tensor| tensor.weighting.is_some()).map(|tensor| &tensor.info);
        let mut demanding = encoded.filter(|info| !recipe.is_informed() && recipe.demands_imatrix(info, info.ty()));
        let wants_imatrix = demanding.next().cloned();
        let warnings = [warnings(source, recipe, &tensors), changes, faults.warnings("the model")].concat();
        Ok(Self { source, tensors, layout, warnings, faults, wants_imatrix, effort: recipe.effort })
    }

    /// The tensors, in the order of the output.
    pub fn tensors(&self) -> &[PlannedTensor] {
        &self.tensors
    }

    /// How hard a calibration of it is to work.
    pub fn effort(&self) -> Effort {
        self.effort
    }

    /// The files that will be written.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The plan of file `index` alone. It writes the same bytes, and reads only that file's tensors.
    pub fn shard(&self, index: usize) -> Option<Self> {
        let layout = self.layout.shard(index)?;
        let wants_imatrix = self.wants_imatrix.clone();
        let tensors = self.tensors[self.layout.files()[index].tensors.clone()].to_vec();
        Some(Self {
            source: self.source,
            tensors,
            layout,
            warnings: Vec::new(),
            faults: self.faults.clone(),
            wants_imatrix,
            effort: self.effort,
        })
    }

    /// Whether all files are there already, as shards that these encoders made from this very source.
    ///
    /// Their part of the source is read to prove it, unless it has a [fingerprint](TensorSource::fingerprint). A shard
    /// of another set is an error, as in [`Layout::is_written`].
    pub fn is_written(&self) -> Result<bool> {
        if !self.layout.is_written()? {
            return Ok(false);
        }
        if self.source.fingerprint().is_some() {
            return Ok(true);
        }
        let tensors = self.with_estimates(&mut Estimates::default())?;
        let digests = SourceDigests::read(self.source, &tensors)?;
        for (index, file) in self.layout.files().iter().enumerate() {
            if self.layout.recorded_source(index)? != Some(digests.of_shard(&tensors[file.tensors.clone()])) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The tensors, with the importance that their norms suggest.
    fn with_estimates(&self, estimates: &mut Estimates) -> Result<Vec<PlannedTensor>> {
        let mut tensors = self.tensors.clone();
        for tensor in &mut tensors {
            if let Some(norm) = &tensor.norm {
                tensor.importance = estimates.get(self.source, norm, &tensor.info)?;
            }
        }
        Ok(tensors)
    }

    /// What `validate` will find in the output's header.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// Parts of the recipe that cannot do for this model what they do for others, and the [`faults`](Self::faults)
    /// in words.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Checks that no type needs an importance matrix that the recipe lacks. Such a plan gives
    /// types and sizes, but cannot be written.
    pub fn check_imatrix(&self) -> Result<()> {
        let Some(tensor) = &self.wants_imatrix else { return Ok(()) };
        let name = tensor.name();
        let ty = tensor.ty();
        let problem = format!(
            "tensor {name} gets {ty}, which needs an importance matrix; \
             make one with `ggufkit imatrix` and pass it with --imatrix"
        );
        Err(Error::Output { path: self.layout.files()[0].path.clone(), problem })
    }

    /// Writes the model on the current rayon pool, calling `progress` with each count of source
    /// bytes done. The bytes depend on neither `isa` nor the number of threads.
    ///
    /// On any error nothing is left behind, and existing files are untouched.
    pub fn write(&self, isa: Isa, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        Self::write_all(std::slice::from_ref(self), isa, progress)
    }

    /// As [`write`](Self::write) for several plans, in one pass over their source. A tensor is
    /// encoded once for all the plans that give it the same type, and no file appears until all
    /// are whole.
    ///
    /// # Panics
    /// If the plans have different sources.
    pub fn write_all(plans: &[Self], isa: Isa, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let Some(source) = plans.first().map(|plan| plan.source) else { return Ok(()) };
        assert!(plans.iter().all(|plan| std::ptr::addr_eq(plan.source, source)), "the plans share a source");
        Writer::finish_all(Self::stream(plans, source, isa, progress)?)
    }

    /// As [`write`](Self::write), from a copy of the plan's source in which a calibration has already
    /// given tensors their types.
    pub fn write_from(&self, rounded: &dyn TensorSource, isa: Isa, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        self.stage_from(rounded, isa, progress)?.finish()
    }

    /// As [`write_from`](Self::write_from), but the files get their names only when the writer is finished.
    pub fn stage_from(
        &self,
        rounded: &dyn TensorSource,
        isa: Isa,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Writer<'_>> {
        Ok(Self::stream(std::slice::from_ref(self), rounded, isa, progress)?.remove(0))
    }

    fn stream<'p>(
        plans: &'p [Self],
        source: &dyn TensorSource,
        isa: Isa,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Vec<Writer<'p>>> {
        plans.iter().try_for_each(Self::check_imatrix)?;
        // The file's metadata would claim a calibration that did not happen.
        let is_unrounded = |tensor: &&PlannedTensor| {
            tensor.is_calibrated()
                && source.tensors().get(tensor.source).is_none_or(|from| from.ty() != tensor.info.ty())
        };
        if let Some(tensor) = plans.iter().flat_map(Self::tensors).find(is_unrounded) {
            return Err(Error::model(source.path(), format!("tensor {} was not calibrated", tensor.info.name())));
        }
        let writers = plans.iter().map(|plan| Writer::create(&plan.layout)).collect::<Result<Vec<_>>>()?;
        let mut estimates = Estimates::default();
        let tensors = plans.iter().map(|plan| plan.with_estimates(&mut estimates)).collect::<Result<Vec<_>>>()?;
        let digests = plans.iter().any(|plan| plan.layout.is_set()).then(|| SourceDigests::new(source));
        stream::run(source, tensors.iter().map(Vec::as_slice).zip(&writers), digests.as_ref(), isa, progress)?;

        for ((plan, tensors), writer) in plans.iter().zip(&tensors).zip(&writers) {
            plan.source.check_unchanged()?;
            let Some(digests) = &digests else { continue };
            for (index, file) in plan.layout.files().iter().enumerate() {
                writer.record_source(index, digests.of_shard(&tensors[file.tensors.clone()]))?;
            }
        }
        Ok(writers)
    }
}

fn plan_tensor(
    source: &dyn TensorSource,
    recipe: &Recipe,
    evidence: &Evidence,
    selected: &Selected,
    choice: (TensorType, Reason),
) -> Result<PlannedTensor> {
    let from = &source.tensors()[selected.source];
    let is_encoded = |ty: TensorType| ty.is_quantized() && ty != from.ty();
    let is_draft = evidence.description().is_some_and(|model| model.is_draft(from));
    let is_unobserved = evidence.description().is_some_and(|model| model.is_unobserved(from));
    let is_multiplied = !is_unobserved && (Role::of(from) != Some(Role::Embedding) || evidence.is_tied());
    let is_calibrated = recipe.calibration.is_some() && is_multiplied;
    let is_weighted = is_encoded(choice.0) && !is_calibrated;
    let measured = if is_weighted { evidence.measured(from)? } else { None };
    let is_uncovered =
        recipe.is_informed() && is_weighted && measured.is_none() && Role::of(from).is_some_and(Role::is_collected);
    let (ty, reason) = match is_uncovered {
        true if is_draft => Recipe::for_draft(from, choice),
        true => recipe.without_entry(from, choice),
        false => choice,
    };
    let is_gap = is_uncovered && !is_unobserved;

    let info = selected.info.with_type(ty).map_err(|error| Error::model(source.path(), error))?;
    check_convertible(from, ty, recipe).map_err(|problem| Error::model(source.path(), problem))?;
    let norm = evidence.norm(from).filter(|_| measured.is_none() && is_encoded(ty));
    let found = match (&measured, &norm) {
        (Some(measured), _) => measured.weighting,
        (None, Some(_)) => Weighting::Norm,
        (None, None) => Weighting::Neutral,
    };
    let weighting = is_encoded(ty).then_some(if is_calibrated { Weighting::Calibration } else { found });
    Ok(PlannedTensor {
        source: selected.source,
        info,
        reason,
        weighting,
        is_gap,
        is_unobserved,
        importance: measured,
        norm,
    })
}

fn check_convertible(from: &TensorInfo, target: TensorType, recipe: &Recipe) -> Result<(), String> {
    let name = from.name();
    let source = from.ty();
    if matches!(source, TensorType::Unknown(_)) {
        return Err(format!("tensor {name} has the type {source}, which stock llama.cpp does not define"));
    }
    if source == target {
        return Ok(());
    }
    if let Some(ty) = [source, target].into_iter().find(|&ty| Codec::of(ty).is_none()) {
        return Err(format!("tensor {name} cannot go from {source} to {target}: {ty} is not supported"));
    }
    if !Codec::of(target).is_some_and(Codec::can_encode) {
        return Err(format!("tensor {name} cannot go from {source} to {target}, which can only be read"));
    }
    if source.is_quantized() && !recipe.allow_requantize && !(recipe.keep_blocks && target.is_float()) {
        return Err(format!(
            "tensor {name} is already {source}, and rounding twice loses quality; \
             start from the original model, or use `quantize --allow-requantize`"
        ));
    }
    Ok(())
}

/// What a preset does to the blocks of a quantized checkpoint.
fn about_blocks(source: &dyn TensorSource, recipe: &Recipe, tensors: &[PlannedTensor]) -> Option<String> {
    let preset = recipe.preset.filter(|_| recipe.keep_blocks)?;
    let has_blocks = |tensor: &&PlannedTensor| {
        let ty = source.tensors()[tensor.source].ty();
        ty.is_quantized() && ty != TensorType::MXFP4
    };
    let count = Some(tensors.iter().filter(has_blocks).count()).filter(|&count| count > 0)?;
    Some(if preset.base_type().is_float() {
        format!("{preset} expands the {count} repacked matrices; `convert` without --outtype keeps their blocks")
    } else {
        format!(
            "{preset} does not apply to the {count} repacked matrices; `quantize --allow-requantize` rounds them again"
        )
    })
}

fn warnings(source: &dyn TensorSource, recipe: &Recipe, tensors: &[PlannedTensor]) -> Vec<String> {
    let mut warnings = Vec::new();
    let any = |reason| tensors.iter().any(|tensor| tensor.reason == reason);
    let architecture = source.metadata().text(keys::ARCHITECTURE).unwrap_or("unnamed".into());
    let has_layers = source.metadata().get(&format!("{architecture}.block_count")).is_some()
        && tensors.iter().any(|tensor| tensor.info.layer().is_some());
    let is_known = has_layers || FixedTypes::of(source.metadata()).is_some();
    if !is_known && tensors.iter().any(|tensor| tensor.reason == Reason::Base && tensor.weighting.is_some()) {
        warnings.push(format!(
            "this {architecture} model is not laid out as llama.cpp's language models are, so its tensors are \
             quantized by shape; check the plan with --dry-run, and protect tensors with --tensor-type"
        ));
    }
    if recipe.calibration.is_some() && !tensors.iter().any(PlannedTensor::is_calibrated) {
        warnings.push("--calibrate has no effect: no matrix is rounded to blocks".into());
    }
    warnings.extend(about_blocks(source, recipe, tensors));
    if recipe.leave_output && !any(Reason::LeftOutput) {
        let flag = Reason::LeftOutput;
        let other = Reason::OutputType;
        warnings.push(format!("{flag} has no effect: there is no output.weight; {other} also sets a tied embedding"));
    }
    // A tied head has the embedding's type, which may be the one that was asked for it.
    let is_met = |ty| recipe.embedding_type == Some(ty) && any(Reason::EmbeddingType) && !any(Reason::LeftOutput);
    let named = [
        (recipe.output_type.filter(|&ty| !is_met(ty)), Reason::OutputType),
        (recipe.embedding_type, Reason::EmbeddingType),
    ];
    let named = named.into_iter().filter_map(|(ty, reason)| Some((ty?, reason)));
    for (ty, reason) in named.chain(recipe.rules.iter().zip(0..).map(|(rule, index)| (rule.ty(), Reason::Rule(index))))
    {
        if !any(reason) && !any(Reason::Fallback(ty)) {
            warnings.push(format!("{reason} has no effect: another flag or an earlier rule takes its tensors"));
        }
    }
    let is_unlisted = |info: &&TensorInfo| Role::of(info).is_some() && !recipe.types.contains_key(info.name());
    let unlisted: Vec<_> = tensors.iter().map(|tensor| &tensor.info).filter(is_unlisted).collect();
    if let Some(first) = unlisted.first().filter(|_| !recipe.types.is_empty()) {
        let flag = Reason::Listed;
        let count = unlisted.len();
        let name = first.name();
        let rest = recipe.preset.map_or("are copied".into(), |preset| format!("follow {preset}"));
        warnings.push(format!("the model given to {flag} lacks {count} matrices, such as {name}; they {rest}"));
    }
    warnings
}
