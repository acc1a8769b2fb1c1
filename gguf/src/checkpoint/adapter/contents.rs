//! An adapter's tensors, sorted by what they do to the base model.

use std::collections::BTreeMap;

use super::{Adapter, WEIGHTS};
use crate::arch::dialect::without_root;
use crate::checkpoint::storage::{Part, Weight, Weights, floats};
use crate::checkpoint::view::View;
use crate::error::Result;

/// The ends of the names of A and B for a matrix, the same for an embedding, and DoRA's magnitudes.
const FACTORS: [&[&str]; 5] = [
    &[".lora_A.weight"],
    &[".lora_B.weight"],
    &[".lora_embedding_A"],
    &[".lora_embedding_B"],
    &[".lora_magnitude_vector", ".lora_magnitude_vector.weight"],
];
const TOKEN_ROWS: &str = ".token_adapter.trainable_tokens_delta";
/// What PEFT's wrappers add to the name of a tensor of the base model.
const WRAPPERS: [&str; 3] = [".token_adapter.", ".base_layer.", ".modules_to_save."];

/// The tensors for the text model. A module has the name that it has in the base model.
#[derive(Default)]
pub(super) struct Contents {
    /// By module.
    pub factors: BTreeMap<String, Factors>,
    /// New rows for some tokens, by module.
    pub token_rows: BTreeMap<String, Weight>,
    /// Tensors that take the place of the base's, by their names within the decoder.
    pub wholes: BTreeMap<String, Weight>,
    /// The names of the tensors that are left out, as the vision tower that they adapt is.
    pub skipped: Vec<String>,
}

/// One module's update. The shapes are known to fit one another, and not yet to fit the base.
pub(super) struct Factors {
    /// `[rank, inputs]`
    pub a: View,
    /// `[outputs, rank]`
    pub b: View,
    pub scale: f64,
    /// Whether the inputs are tokens.
    pub is_embedding: bool,
    /// DoRA's length for the weights of each output.
    pub magnitudes: Option<View>,
}

impl Contents {
    pub fn warning(&self) -> Option<String> {
        let first = self.skipped.first()?;
        let count = self.skipped.len();
        Some(format!("{count} of the adapter's tensors, such as {first}, are outside the text model and are left out"))
    }
}

/// The name within the decoder of a module's weight.
pub(super) fn weight_of(module: &str) -> String {
    format!("{}.weight", without_root(module))
}

impl Adapter {
    /// Adds the adapter's file to `weights`, and sorts its tensors.
    pub(super) fn contents(&self, weights: &mut Weights) -> Result<Contents> {
        let mut contents = Contents::default();
        let mut modules: BTreeMap<String, [Option<View>; 5]> = BTreeMap::new();
        for (source, stored) in weights.add_adapter(&self.folder.repository, WEIGHTS, &self.config)?.iter() {
            let name = source.strip_prefix("base_model.model.").unwrap_or(source);
            if Part::of(without_root(name)) != Part::Text {
                contents.skipped.push(source.into());
                continue;
            }
            let view = floats(stored).map_err(|problem| weights.fault(source, stored.file, problem))?;
            let weight = Weight { source: source.into(), file: stored.file, view };
            let module_before = |ends: &[&str]| ends.iter().find_map(|end| name.strip_suffix(end));
            let factor = FACTORS.iter().enumerate().find_map(|(slot, ends)| Some((slot, module_before(ends)?)));
            if let Some((slot, module)) = factor {
                modules.entry(module.into()).or_default()[slot] = Some(weight.view);
            } else if let Some(module) = name.strip_suffix(TOKEN_ROWS) {
                contents.token_rows.insert(module.into(), weight);
            } else if !name.contains(".original_module.") {
                let path = WRAPPERS.iter().fold(without_root(name).to_owned(), |path, part| path.replace(part, "."));
                contents.wholes.insert(path, weight);
            }
        }
        for (module, views) in modules {
            let factors = self.factors(&module, views)?;
            contents.factors.insert(module, factors);
        }
        if contents.factors.is_empty() && contents.token_rows.is_empty() && contents.wholes.is_empty() {
            return Err(self.folder.error(format!("{WEIGHTS} holds no weights for the text model")));
        }
        Ok(contents)
    }

    fn factors(&self, module: &str, views: [Option<View>; 5]) -> Result<Factors> {
        let (a, b, is_embedding, magnitudes) = match views {
            [Some(a), Some(b), None, None, magnitudes] => (a, b, false, magnitudes),
            [None, None, Some(a), Some(b), magnitudes] => (a, b, true, magnitudes),
            _ => return Err(self.folder.error(format!("{module} needs one lora_A and one lora_B"))),
        };
        let rank = self.rank.of(module, &self.config)?;
        if !matches!((&a.shape[..], &b.shape[..]), (&[rows, _], &[_, columns]) if rows == columns && rows as f64 == rank)
        {
            return Err(self.folder.error(format!(
                "{module} has rank {rank}, which lora_A {:?} and lora_B {:?} do not fit; is the config for another model?",
                a.shape, b.shape
            )));
        }
        let outputs = b.shape[0];
        let problem = match (self.config.flag("use_dora")? == Some(true), &magnitudes) {
            (true, Some(magnitudes)) if *magnitudes.shape == [outputs] => None,
            (true, _) => Some(format!("use_dora is set, so {module} needs {outputs} DoRA magnitudes")),
            (false, Some(_)) => Some(format!("{module} has DoRA magnitudes, and use_dora is not set")),
            (false, None) => None,
        };
        if let Some(problem) = problem {
            return Err(self.folder.error(problem));
        }
        Ok(Factors { a, b, scale: self.scale(module)?, is_embedding, magnitudes })
    }
}
