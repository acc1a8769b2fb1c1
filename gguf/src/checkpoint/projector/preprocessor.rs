//! How a checkpoint wants its images prepared.

use serde_json::Value as Json;

use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::Result;
use crate::value::Array;

const OWN_FILE: &str = "preprocessor_config.json";
/// transformers 5 keeps the same settings in this file, under `image_processor`.
const PROCESSOR_FILE: &str = "processor_config.json";

/// The settings of transformers' image processor.
pub(super) struct Preprocessor(pub Document);

impl Preprocessor {
    pub fn read(folder: &mut Folder) -> Result<Self> {
        if let Some(section) = folder.json(PROCESSOR_FILE)?.get("image_processor") {
            return Ok(Self(Document::new(folder.locate(PROCESSOR_FILE), section.clone())));
        }
        if !folder.has(OWN_FILE) {
            return Err(folder.error(format!(
                "{OWN_FILE} is missing, so it is unknown how images are normalised; copy it from the base model"
            )));
        }
        folder.json(OWN_FILE).map(Self)
    }

    /// The mean and the standard deviation of each colour, for pixels from 0 to 1.
    pub fn normalisation(&self) -> Result<[Array; 2]> {
        let is_rescaled = self.0.flag("do_rescale")?.unwrap_or(true);
        let factor = self.0.float("rescale_factor")?.unwrap_or(1.0 / 255.0);
        if !is_rescaled || (factor * 255.0 - 1.0).abs() > 1e-4 {
            return Err(self
                .0
                .error("do_rescale or rescale_factor is unusual; llama.cpp always divides pixels by 255"));
        }
        let (mean, deviation) = match self.0.flag("do_normalize")? {
            Some(false) => ([0.0; 3], [1.0; 3]),
            _ => (self.colours("image_mean")?, self.colours("image_std")?),
        };
        if deviation.contains(&0.0) {
            return Err(self.0.error("image_std holds a zero"));
        }
        Ok([Array::from(&mean[..]), Array::from(&deviation[..])])
    }

    fn colours(&self, key: &str) -> Result<[f32; 3]> {
        let float = |value: &Json| Some(value.as_f64()? as f32).filter(|value| value.is_finite());
        match self.0.list(key).iter().map(float).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[grey]) => Ok([grey; 3]),
            Some(&[red, green, blue]) => Ok([red, green, blue]),
            _ => Err(self.0.error(format!("{key} must be a number, or a list of three"))),
        }
    }
}
