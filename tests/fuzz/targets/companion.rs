//! What comes with a checkpoint: its projector, or an adapter in the folder `adapter`.

use anyhow::{Context, Result};
use ggufkit_gguf::repository::{Access, Repository};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, PeftAdapter, Projector};
use serde_json::{Value as Json, json};

use super::bundle;

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    bundle::write(&serde_json::from_slice(input)?, folder.path())?;
    let adapter = folder.path().join("adapter");
    if !adapter.exists() {
        bundle::read_last_rows(&Projector::open(folder.path(), &CheckpointOptions::default())?);
        return Ok(());
    }

    // The base is given, so that no name in the input is looked up.
    let (mut apart, mut merged) = (CheckpointOptions::default(), CheckpointOptions::default());
    apart.base = Some(folder.path().into());
    if let Ok(file) = PeftAdapter::open_in(&Repository::open(&adapter, &Access::default())?, &apart) {
        bundle::read_last_rows(&file);
    }
    merged.lora = Some(adapter);
    bundle::read_last_rows(&Checkpoint::open(folder.path(), &merged)?);
    Ok(())
}

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let mut bundles = Vec::new();
    for folder in bundle::folders("projectors", "config.json")? {
        let mut files = bundle::fixture(&folder)?;
        // Pixtral's projector holds this token's embedding.
        files["tokenizer_config.json"] = json!({"added_tokens_decoder": {"14": {"content": "[IMG_BREAK]"}}});
        bundles.push(files);
    }
    for folder in bundle::folders("adapters", "adapter_config.json")? {
        let config = bundle::read_json(&folder.join("adapter_config.json"))?;
        // The tokens that it trains lie outside the small vocabulary.
        if !config["trainable_token_indices"].is_null() {
            continue;
        }
        let base = folder.join(config["base_model_name_or_path"].as_str().context("an adapter names its base")?);
        let rows: Json = bundle::read_json(&base.join("config.json"))?["vocab_size"].take();
        let mut files = bundle::fixture(&base)?;
        files["adapter/adapter_config.json"] = config;
        files["adapter/adapter_model.safetensors"] =
            bundle::describe(&folder.join("adapter_model.safetensors"), &rows)?.into();
        bundles.push(files);
    }
    Ok(bundles.iter().map(|bundle| bundle.to_string().into()).collect())
}
