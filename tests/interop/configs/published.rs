//! The settings of a published checkpoint, and a folder with them.

use std::fs;
use std::path::Path;

use serde_json::Value as Json;

use crate::tools::shared;

/// The vocabulary of the llama fixture, which stands in where the real one is not at hand.
pub const SMALL_VOCABULARY: usize = 384;
const SMALL_EOS: u32 = 2;

/// Python writes an infinite limit as a bare word, which is no JSON. It is held as a string meanwhile.
const INFINITY: [&str; 2] = ["Infinity", "\"Infinity\""];

pub struct Published {
    pub config: Json,
    /// hf_quant_config.json, in which NVIDIA's ModelOpt says what it did.
    pub modelopt: Option<Json>,
}

/// The part of `config` that describes the text model.
pub fn text_config(config: &mut Json) -> &mut Json {
    if config.get("text_config").is_some() { &mut config["text_config"] } else { config }
}

pub fn copy_files(from: &Path, names: &[&str], to: &Path) {
    names.iter().for_each(|name| fs::write(to.join(name), fs::read(from.join(name)).unwrap()).unwrap());
}

impl Published {
    pub fn read(name: &str) -> Self {
        let read = |kind: &str| {
            let text = fs::read_to_string(shared(&format!("configs/{name}_{kind}.json"))).ok()?;
            Some(serde_json::from_str(&text.replace(INFINITY[0], INFINITY[1])).unwrap())
        };
        Self { config: read("config").unwrap(), modelopt: read("hf_quant_config") }
    }

    /// The settings of the checkpoint that this one was quantized from.
    pub fn unquantized(mut self) -> Self {
        self.config.as_object_mut().unwrap().remove("quantization_config");
        text_config(&mut self.config).as_object_mut().unwrap().remove("quantization_config");
        Self { modelopt: None, ..self }
    }

    pub fn write(&self, folder: &Path) {
        fs::write(folder.join("config.json"), self.config.to_string().replace(INFINITY[1], INFINITY[0])).unwrap();
        if let Some(modelopt) = &self.modelopt {
            fs::write(folder.join("hf_quant_config.json"), modelopt.to_string()).unwrap();
        }
    }

    /// Writes the settings beside the small vocabulary, with the ids of special tokens moved into it.
    pub fn write_with_small_vocabulary(&mut self, folder: &Path) {
        move_special_tokens(&mut self.config);
        move_special_tokens(text_config(&mut self.config));
        self.write(folder);
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llama");
        copy_files(&fixture, &["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"], folder);
    }
}

fn move_special_tokens(config: &mut Json) {
    for key in ["bos_token_id", "eos_token_id", "pad_token_id"] {
        if !config[key].is_null() {
            config[key] = SMALL_EOS.into();
        }
    }
}
