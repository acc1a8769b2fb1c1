//! The parts of `quantize` that run the model: calibration, and choosing types for a size.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ggufkit_exec::{Calibrator, Corpus, Device, EncodeOptions, Model, built_in_calibration, survey};
use ggufkit_gguf::{Sharding, TensorSource};
use ggufkit_quant::{Calibration, Costs, Plan, Recipe, Target};

use crate::corpus::{DEFAULT_CONTEXT, tokenizer_of};
use crate::output::{self, progress};
use crate::{size, text_file};

const DEFAULT_CHUNKS: usize = 64;
/// Below this many tokens, the statistics of most matrices are mostly chance.
const FEW_TOKENS: usize = 4096;
/// A mean length in bytes that tokens stay under. It spares tokenizing the unused part of a huge text.
const LONGEST_TOKEN: usize = 64;
const BUILT_IN: &str = "built-in";

#[derive(Debug, Default, clap::Args)]
pub struct TuningArgs {
    /// Run the model on a text, and round each matrix to suit it: slower, and much closer to the original
    #[arg(long, conflicts_with = "prune_layers")]
    calibrate: bool,

    /// Calibrate on this text [default: a built-in mix of prose, code, chat and languages]
    #[arg(long, value_name = "FILE", conflicts_with = "prune_layers")]
    calibration_text: Option<PathBuf>,

    /// Calibrate on at most this many chunks of 512 tokens [default: 64]
    #[arg(long, value_name = "N", conflicts_with = "prune_layers")]
    calibration_chunks: Option<NonZeroUsize>,

    /// In place of TYPE: give each matrix the type that makes the best model of at most this size
    #[arg(long, value_name = "SIZE", value_parser = size::parse, conflicts_with_all = ["target_bpw", "pure", "prune_layers"])]
    target_size: Option<u64>,

    /// The same for a number of bits per weight
    #[arg(long, value_name = "N", value_parser = parse_bits, conflicts_with_all = ["pure", "prune_layers"])]
    target_bpw: Option<f64>,
}

fn parse_bits(text: &str) -> Result<f64> {
    let bits = text.parse().ok().filter(|bits| *bits > 0.0 && *bits <= 32.0);
    bits.context("expected a number of bits above 0 and up to 32, such as 4.5")
}

/// A model and a text that are known to work together.
pub struct Tuner<'a> {
    model: Model<'a>,
    corpus: Corpus,
    pub calibration: Option<Calibration>,
    pub target: Option<Target>,
}

impl TuningArgs {
    pub fn target(&self) -> Option<Target> {
        self.target_size.map(Target::Bytes).or(self.target_bpw.map(Target::BitsPerWeight))
    }

    /// Warns if `scored` is the calibration text.
    pub fn check_apart(&self, scored: Option<&Path>) {
        if scored
            .zip(self.calibration_text.as_ref())
            .is_some_and(|(a, b)| same_file::is_same_file(a, b).unwrap_or(false))
        {
            output::warn("--verify scores the calibration text, which flatters the result; give -f another");
        }
    }

    fn calibrates(&self) -> bool {
        self.calibrate || self.calibration_text.is_some() || self.calibration_chunks.is_some()
    }

    pub fn runs_model(&self) -> bool {
        self.calibrates() || self.target().is_some()
    }

    pub fn prepare<'a>(&self, source: &'a dyn TensorSource, device: &Device) -> Result<Tuner<'a>> {
        let flag = if self.calibrates() { "--calibrate" } else { "a target size" };
        let model =
            Model::load(source, device).with_context(|| format!("{flag} needs a model that ggufkit can run"))?;
        let (tokenizer, context) =
            (tokenizer_of(&model)?, DEFAULT_CONTEXT.min(model.hyperparameters().trained_context));
        let most = self.calibration_chunks.map_or(DEFAULT_CHUNKS, NonZeroUsize::get);
        let (dataset, tokens) = match &self.calibration_text {
            None => (BUILT_IN.into(), built_in_calibration(&tokenizer, source.metadata())?),
            // Chat markers count as such, so that a text can hold conversations.
            Some(path) => {
                let options = EncodeOptions { add_special: true, parse_special: true };
                let text = text_file::read_normalised(path, "")?;
                let end = text.floor_char_boundary(most.saturating_add(2).saturating_mul(context * LONGEST_TOKEN));
                (path.display().to_string(), tokenizer.encode(&text.as_bytes()[..end], options)?)
            }
        };
        let corpus = Corpus::new(tokens, tokenizer.bos_to_add(), context, Some(most)).context(dataset.clone())?;
        let chunks = corpus.chunk_count();
        if chunks < most && self.calibration_chunks.is_some() {
            output::note(format!("{dataset}: the text has {chunks} chunks, not {most}"));
        }
        if chunks * context < FEW_TOKENS {
            output::warn(format!(
                "{} tokens are few to calibrate on; check the result with --verify",
                chunks * context
            ));
        }
        let calibration =
            self.calibrates().then(|| Calibration { dataset, chunks, context, backend: device.backend() });
        Ok(Tuner { model, corpus, calibration, target: self.target() })
    }
}

impl<'a> Tuner<'a> {
    /// Opens the folder beside `output` in which its calibration is kept, if there is memory for all the work.
    pub fn calibrator(&self, output: &Path, plan: &Plan) -> Result<Calibrator<'_, 'a>> {
        let folder = super::outputs::calibration_folder(output);
        Ok(match self.target {
            Some(_) => Calibrator::for_target(&self.model, &self.corpus, &folder)?,
            None => Calibrator::for_plan(&self.model, &self.corpus, &folder, plan)?,
        })
    }

    /// `recipe` as it is known before the model has run: with a target, the smallest that it allows.
    pub fn outline(&self, recipe: &Recipe, output: &Path, sharding: &Sharding) -> Result<Recipe> {
        let mut recipe = recipe.clone();
        recipe.calibration = self.calibration.clone();
        if recipe.calibration.is_some() && recipe.imatrix.take().is_some() {
            output::note("--imatrix has no effect, since the calibration measures the same and more");
        }
        let Some(target) = self.target else { return Ok(recipe) };
        Ok(target.choose(self.model.source(), &recipe, &Costs::new(), output, sharding)?)
    }

    /// Measures the model, and gives an outline the types that are best for `target`.
    pub fn choose(
        &self,
        target: Target,
        calibrator: Option<&Calibrator>,
        mut recipe: Recipe,
        output: &Path,
        sharding: &Sharding,
    ) -> Result<Recipe> {
        let (source, bar) = (self.model.source(), progress::Share::new("Measuring sensitivity"));
        let costs = match calibrator {
            Some(calibrator) => calibrator.survey(&|done| bar.set(done))?,
            None => {
                let (costs, mut imatrix) =
                    survey(&self.model, &self.corpus, self.calibration.is_some(), &|done| bar.set(done))?;
                imatrix.datasets = vec![BUILT_IN.into()];
                recipe.imatrix = recipe.imatrix.or(self.calibration.is_none().then(|| Arc::new(imatrix)));
                costs
            }
        };
        let recipe = target.choose(source, &recipe, &costs, output, sharding)?;
        let plan = Plan::new(source, &recipe, output, sharding)?;
        let (taken, allowed) = target.bytes(&plan);
        if taken < allowed - allowed / 100 {
            output::note(format!(
                "the output takes {}; no larger type that would help fits {target}",
                target.measure(&plan)
            ));
        }
        Ok(recipe)
    }
}
