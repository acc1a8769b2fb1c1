//! sentence-transformers' modules, which say what follows a model's layers.

use serde_json::Value as Json;

use crate::arch::Pooling;
use crate::arch::dialect::translation::Translation;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{Weights, floats};
use crate::checkpoint::view::View;
use crate::document::Document;
use crate::error::{Error, Result};

const LIST: &str = "modules.json";
/// The names of dense modules in GGUF, in their order.
const DENSE: [&str; 2] = ["dense_2", "dense_3"];

/// Each way to pool: its flag, its name in newer configs, and what it is in GGUF.
const MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("pooling_mode_mean_tokens", "mean", Some(Pooling::Mean)),
    ("pooling_mode_cls_token", "cls", Some(Pooling::First)),
    ("pooling_mode_lasttoken", "lasttoken", Some(Pooling::Last)),
    ("pooling_mode_max_tokens", "max", None),
    ("pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens", None),
    ("pooling_mode_weightedmean_tokens", "weightedmean", None),
];

#[derive(Default)]
pub(super) struct Modules {
    pub pooling: Option<Pooling>,
    /// The folder of each dense module.
    dense: Vec<String>,
}

impl Modules {
    pub fn read(folder: &mut Folder) -> Result<Self> {
        let mut modules = Self::default();
        let Some(text) = folder.text(LIST)? else {
            // A partial download can have the one without the other.
            let config = folder.json("1_Pooling/config.json")?;
            modules.pooling = config.root.is_object().then(|| pooling(&config)).transpose()?;
            return Ok(modules);
        };
        let path = folder.locate(LIST);
        let refuse = |problem: String| Error::model(&path, problem);
        let list: Vec<Json> =
            serde_json::from_str(&text).map_err(|error| refuse(format!("this is not a JSON list: {error}")))?;
        for module in list {
            let class = module["type"].as_str().unwrap_or_default();
            let home = module["path"].as_str().unwrap_or_default();
            if home.contains(['/', '\\', ':']) || home == ".." {
                return Err(refuse(format!("the module {home:?} is not a folder beside it")));
            }
            match class.rsplit('.').next() {
                Some("Transformer" | "Normalize" | "LogitScore") => {}
                Some("Pooling") => modules.pooling = Some(pooling(&config_of(home, folder)?)?),
                Some("Dense") => modules.dense.push(home.into()),
                _ => return Err(refuse(format!("GGUF cannot express the module {class:?}; {WITHOUT_MODULES}"))),
            }
        }
        Ok(modules)
    }

    /// The matrices of the dense modules, under their names in GGUF.
    pub fn dense_matrices(
        &self,
        translation: &mut Translation,
        weights: &mut Weights,
        folder: &mut Folder,
    ) -> Result<Vec<(String, View)>> {
        let family = translation.family;
        if !self.dense.is_empty() && (self.dense.len() > DENSE.len() || !family.has_part(DENSE[1])) {
            let problem = format!("llama.cpp does not apply these dense modules to a {} model", family.name);
            return Err(Error::model(&folder.locate(LIST), format!("{problem}; {WITHOUT_MODULES}")));
        }
        let mut matrices = Vec::new();
        for (home, name) in self.dense.iter().zip(DENSE) {
            let config = config_of(home, folder)?;
            let is_linear = config.text("activation_function")?.is_some_and(|class| class.ends_with(".Identity"));
            if !is_linear || config.flag("bias")? != Some(false) {
                return Err(config.error(format!("GGUF's dense modules have no bias or activation; {WITHOUT_MODULES}")));
            }
            let table = weights.add_module(folder, &format!("{home}/model.safetensors"))?;
            let stored = table.get("linear.weight").ok_or_else(|| config.error("tensor linear.weight is missing"))?;
            let view = floats(stored).map_err(|problem| weights.fault("linear.weight", stored.file, problem))?;
            let [rows, columns] = view.shape[..] else { return Err(config.error("linear.weight is not a matrix")) };
            translation.set(&format!("{name}_feat_in"), columns as u32);
            translation.set(&format!("{name}_feat_out"), rows as u32);
            matrices.push((format!("{name}.weight"), view));
        }
        Ok(matrices)
    }
}

const WITHOUT_MODULES: &str = "choosing a pooling (--pooling) converts the model without its modules";

fn config_of(home: &str, folder: &mut Folder) -> Result<Document> {
    let name = format!("{home}/config.json");
    if !folder.has(&name) {
        return Err(folder.error(format!("{name} is missing, and {LIST} lists that module; {WITHOUT_MODULES}")));
    }
    folder.json(&name)
}

fn pooling(config: &Document) -> Result<Pooling> {
    let named = |name: &str| {
        config.get("pooling_mode").is_some_and(|it| it == name)
            || config.list("pooling_mode").iter().any(|it| it == name)
    };
    let is_set = |(flag, name, _): &&(&str, &str, _)| config.get(flag).is_some_and(|it| it == true) || named(name);
    match MODES.iter().filter(is_set).collect::<Vec<_>>()[..] {
        [&(_, _, Some(pooling))] => Ok(pooling),
        _ => Err(config.error(format!("GGUF pools by exactly one of mean, cls and last token; {WITHOUT_MODULES}"))),
    }
}
