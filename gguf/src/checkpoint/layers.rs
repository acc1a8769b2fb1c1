//! Which layers slide or recur, and how attention is scaled.

use super::config::Settings;
use super::dialects::Pattern;
use super::dialects::settings::{CONTEXT, HEAD_SIZE, HEADS, LAYERS, WIDTH};
use super::folder::{Document, Folder};
use crate::arch::GEMMA_27B_LAYERS;
use crate::error::Result;

const FULL: &str = "full_attention";
const WINDOW: &str = "attention.sliding_window";

pub(super) fn describe(config: &Document, settings: &mut Settings, folder: &mut Folder) -> Result<()> {
    match settings.dialect.pattern {
        Pattern::Uniform => describe_uniform(config, settings, folder)?,
        Pattern::Recurrent(usual) => {
            let stated = config.count("full_attention_interval")?.unwrap_or(usual);
            settings.set("full_attention_interval", period(config, stated, "linear_attention", settings)?);
        }
        Pattern::Sliding(usual) => {
            let stated = config.count("sliding_window_pattern")?.unwrap_or(usual);
            let period = period(config, stated, "sliding_attention", settings)?;
            let window = config.count("sliding_window")?.ok_or_else(|| config.error("sliding_window is missing"))?;
            settings.set(WINDOW, window);
            if period != usual {
                settings.set("attention.sliding_window_pattern", period);
            }
        }
    }
    check_attention_scale(config, settings)
}

fn describe_uniform(config: &Document, settings: &mut Settings, folder: &mut Folder) -> Result<()> {
    let kinds = config.list("layer_types");
    if let Some(kind) = kinds.iter().find(|kind| *kind != FULL && *kind != "sliding_attention") {
        return Err(
            config.error(format!("layer_types holds {kind}, which a {} model cannot have", settings.dialect.family))
        );
    }
    let first_sliding = config.get("max_window_layers").and_then(|count| count.as_u64()).unwrap_or(0);
    let slides =
        if kinds.is_empty() { first_sliding < settings.count(LAYERS) } else { kinds.iter().any(|kind| kind != FULL) };
    let slides = config.flag("use_sliding_window")?.unwrap_or(true) && slides;
    let window = config.get("sliding_window").and_then(super::folder::as_u32).filter(|_| slides);
    if let Some(window) = window.filter(|&window| u64::from(window) < settings.count(CONTEXT)) {
        folder.warn(format!(
            "config.json sets sliding_window to {window}, and GGUF's {} has no window: results differ beyond {window} tokens",
            settings.dialect.family
        ));
    }
    // llama.cpp wants the key, with zero for no window, although it applies none.
    if settings.dialect.family == "phi3" {
        settings.set(WINDOW, window.unwrap_or(0));
    }
    Ok(())
}

/// The distance between full attention layers. A list of the layers' kinds overrules the stated one.
fn period(config: &Document, stated: u32, other: &str, settings: &Settings) -> Result<u32> {
    let kinds = config.list("layer_types");
    if kinds.is_empty() {
        return Ok(stated);
    }
    let first_full = kinds.iter().position(|kind| kind == FULL);
    let period = first_full.map_or((stated as usize).max(kinds.len() + 1), |layer| layer + 1);
    let fits = kinds
        .iter()
        .zip(1usize..)
        .all(|(kind, number)| kind == if number.is_multiple_of(period) { FULL } else { other });
    if !fits || kinds.len() as u64 != settings.count(LAYERS) {
        return Err(config.error(format!(
            "layer_types must list every layer, with {FULL} at a regular interval and {other} between; \
             GGUF can express no other order"
        )));
    }
    Ok(period as u32)
}

/// GGUF has no key for Gemma's divisor of attention scores, so it must be the one that runtimes assume.
fn check_attention_scale(config: &Document, settings: &Settings) -> Result<()> {
    if settings.dialect.family != "gemma3" {
        return Ok(());
    }
    let Some(stated) = config.float("query_pre_attn_scalar")? else { return Ok(()) };
    let is_27b = settings.count(LAYERS) == GEMMA_27B_LAYERS as u64;
    let assumed = if is_27b { settings.count(WIDTH) / settings.count(HEADS) } else { settings.count(HEAD_SIZE) };
    if stated != assumed as f32 {
        return Err(
            config.error(format!("query_pre_attn_scalar is {stated}, but GGUF runtimes use {assumed} for this model"))
        );
    }
    Ok(())
}
