//! Draft blocks, which predict a further token for speculative decoding. They follow the layers in a GGUF file.

use std::path::Path;

use super::config;
use crate::arch::dialect::translation::Translation;
use crate::arch::dialect::without_root;
use crate::arch::family::Drafts;
use crate::arch::keys::{DRAFT_LAYERS, LAYERS, WIDTH};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{self, Model, Part, Quantization, Weights};
use crate::error::Result;
use crate::repository::Repository;

/// What becomes of a checkpoint's draft (MTP) blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DraftBlocks {
    /// They stay with the model, if llama.cpp takes them there.
    #[default]
    Usual,
    /// They are left out.
    Dropped,
    /// They take the place of the layers, for a file that a runtime loads beside the model.
    Alone,
}

/// The end of the warning for draft blocks that convert only by themselves.
pub const DRAFTS_APART: &str = "llama.cpp after build 9222 takes them as a file of their own";

/// The modules that Qwen keeps beside a draft block, under the names that others give them within it.
const BESIDE_BLOCK: &[(&str, &str)] = &[
    ("fc.", "eh_proj."),
    ("pre_fc_norm_embedding.", "enorm."),
    ("pre_fc_norm_hidden.", "hnorm."),
    ("norm.", "shared_head.norm."),
];

/// Where one checkpoint keeps its draft blocks, and whether they are wanted.
pub(super) struct Drafting {
    layers: u64,
    /// The key under which the config promises blocks, and how many.
    key: &'static str,
    promised: u64,
    choice: DraftBlocks,
    is_kept: bool,
}

impl Drafting {
    /// Refuses a `choice` that the family has no form for. `is_borrowed` says that the blocks are a base model's.
    pub fn new(translation: &Translation, choice: DraftBlocks, is_borrowed: bool) -> Result<Self> {
        let config = translation.config;
        let family = translation.family;
        let is_kept = match (choice, family.drafts) {
            (DraftBlocks::Dropped, _) | (_, Drafts::Refused) | (DraftBlocks::Usual, Drafts::Later) => false,
            (DraftBlocks::Usual | DraftBlocks::Alone, _) => true,
        };
        if !is_kept && (is_borrowed || choice == DraftBlocks::Alone) {
            return Err(config.error(match (choice, family.drafts) {
                (_, Drafts::Refused) => format!("draft blocks cannot be converted for a {} model", family.name),
                (DraftBlocks::Dropped, _) => "draft blocks cannot be both left out and taken from another model".into(),
                _ => format!("the draft blocks of a {} model convert only to a file of their own", family.name),
            }));
        }
        let key = config.first_of(&["mtp_num_hidden_layers", "num_nextn_predict_layers"]);
        let promised = translation.natural(key)?.into();
        Ok(Self { layers: translation.count(LAYERS), key, promised, choice, is_kept })
    }

    /// Whether the tensor called `path` within the decoder belongs to a draft block.
    pub fn holds(&self, path: &str) -> bool {
        let drafts = self.layers..self.layers + self.promised;
        Part::of(path) == Part::Draft || numbered(path).is_some_and(|(layer, _)| drafts.contains(&layer))
    }

    /// The blocks among `weights` that are wanted, named as further layers.
    pub fn decode(&self, weights: &Weights, quantization: &Quantization) -> Result<Model> {
        let blocks = storage::decode(weights, quantization, |path| self.is_kept && self.holds(path))?;
        Ok(blocks.into_iter().map(|(path, weight)| (self.as_layer(path), weight)).collect())
    }

    fn as_layer(&self, path: String) -> String {
        let Some(inner) = path.strip_prefix("mtp.") else { return path };
        if let Some((number, rest)) = numbered(inner) {
            return format!("layers.{}.{rest}", self.layers.saturating_add(number));
        }
        let renamed =
            |(own, usual): &(&str, &str)| Some(format!("layers.{}.{usual}{}", self.layers, inner.strip_prefix(own)?));
        BESIDE_BLOCK.iter().find_map(renamed).unwrap_or(path)
    }

    /// The blocks of the checkpoint at `base`. Only the files that hold them are fetched, and join `weights`.
    pub fn take_from(
        &self,
        base: &Path,
        translation: &Translation,
        weights: &mut Weights,
        folder: &mut Folder,
    ) -> Result<Model> {
        let mut lender = Folder::open(&Repository::open(base, folder.repository.access())?)?;
        let (config, family, dialect) = config::read(&mut lender)?;
        let theirs = config::translate(&config, family, dialect)?;
        let shape = |model: &Translation| {
            format!("{} with {} layers of {}", model.family.name, model.count(LAYERS), model.count(WIDTH))
        };
        if shape(&theirs) != shape(translation) {
            return Err(lender.error(format!(
                "this is {}, and cannot draft for {}",
                shape(&theirs),
                shape(translation)
            )));
        }
        let drafting = Self::new(&theirs, self.choice, true)?;
        let lent = weights.borrow(&mut lender, |name| drafting.holds(without_root(name)))?;
        let blocks = drafting.decode(&lent, &Quantization::read(&config, &mut lender)?)?;
        if blocks.is_empty() {
            return Err(lender.error("it has no draft block to take"));
        }
        folder.documents.append(&mut lender.documents);
        Ok(blocks)
    }

    /// Counts the blocks in `model` in the header, and says what was left out. `skipped` are stored tensors.
    pub fn finish(&self, model: &mut Model, skipped: &mut Vec<String>, translation: &mut Translation) -> Result<()> {
        let layer = |path: &str| numbered(path).map(|(layer, _)| layer);
        let blocks = model.keys().filter_map(|path| layer(path)).max().map_or(0, |last| last.saturating_add(1));
        let is_stored = skipped.iter().any(|name| self.holds(without_root(name)));
        let has_draft = model.keys().any(|path| path.contains(".eh_proj.")) && blocks > self.layers;
        if !has_draft {
            return self.explain_absence(is_stored, translation);
        }
        let count = |blocks: u64| u32::try_from(blocks).unwrap_or(u32::MAX);
        translation.set(LAYERS, count(blocks));
        translation.set(DRAFT_LAYERS, count(blocks - self.layers));
        skipped.retain(|name| !self.holds(without_root(name)));
        if self.choice == DraftBlocks::Alone {
            let is_layer = |path: &str| layer(path).is_some_and(|layer| layer < self.layers);
            skipped.extend(model.extract_if(.., |path, _| is_layer(path)).map(|(_, weight)| weight.source.to_string()));
        }
        Ok(())
    }

    fn explain_absence(&self, is_stored: bool, translation: &mut Translation) -> Result<()> {
        let Self { key, promised, layers, .. } = self;
        if self.choice == DraftBlocks::Alone {
            return Err(translation.config.error("no draft block has weights; a fine-tune can take its base model's"));
        }
        let family = translation.family;
        let warning = match (self.choice, is_stored, family.drafts) {
            (DraftBlocks::Dropped, ..) => return Ok(()),
            (_, true, Drafts::Later) => format!(
                "the draft layers, which only speculative decoding uses, are left out; the model has {layers} blocks. \
                 {DRAFTS_APART}"
            ),
            (_, true, _) => format!(
                "the draft layers, which only speculative decoding uses, are left out; the model has {layers} blocks"
            ),
            (_, false, _) if *promised > 0 && self.is_kept => format!(
                "{key} is {promised} in config.json, but no draft layer has weights; the model has the {layers} blocks \
                 that are present. A fine-tune can take its base model's draft"
            ),
            _ => return Ok(()),
        };
        translation.warn(warning);
        Ok(())
    }
}

/// The number of the layer that `path` lies in, and the rest of it.
fn numbered(path: &str) -> Option<(u64, &str)> {
    let (number, rest) = path.strip_prefix("layers.")?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}
