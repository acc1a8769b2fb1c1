//! Which layers slide, recur or have no rope.

use crate::arch::dialect::translation::Translation;
use crate::arch::keys::{ATTENTION_PERIOD, CONTEXT, LAYERS, WINDOW, WINDOW_PERIOD};
use crate::arch::pattern::Place;
use crate::document::as_u32;
use crate::error::Result;

const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

pub(super) fn translate(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let pattern = translation.family.pattern;
    if pattern.without_rope.is_some() {
        check_layers_without_rope(translation)?;
    }
    if translation.dialect.lists_layers {
        return Ok(());
    }
    if let Some(usual) = pattern.recurrent_period {
        let stated = config.count("full_attention_interval")?.unwrap_or(usual as u32);
        translation.set(ATTENTION_PERIOD, period(translation, stated, Place::Last, "linear_attention")?);
        return Ok(());
    }
    let Some(sliding) = pattern.sliding.filter(|_| translation.dialect.slides) else {
        return translate_uniform(translation);
    };
    let window = config.count("sliding_window")?.ok_or_else(|| config.error("sliding_window is missing"))?;
    translation.set(WINDOW, window);
    if sliding.takes_list {
        return Ok(());
    }
    // Beside a list, some configs spell the pattern in letters.
    let key = "sliding_window_pattern";
    let is_spelled = config.get(key).is_some_and(|it| it.is_string()) && config.get("layer_types").is_some();
    let stated = if is_spelled { None } else { config.count(key)? };
    let usual = sliding.period as u32;
    let period = period(translation, stated.unwrap_or(usual), sliding.full, SLIDING)?;
    if period != usual {
        translation.set(WINDOW_PERIOD, period);
    }
    Ok(())
}

fn translate_uniform(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let family = translation.family.name;
    let kinds = config.list("layer_types");
    if let Some(kind) = kinds.iter().find(|kind| *kind != FULL && *kind != SLIDING) {
        return Err(config.error(format!("layer_types holds {kind}, which a {family} model cannot have")));
    }
    let first_sliding = config.get("max_window_layers").and_then(|count| count.as_u64()).unwrap_or(0);
    let slides = if kinds.is_empty() {
        first_sliding < translation.count(LAYERS)
    } else {
        kinds.iter().any(|kind| kind != FULL)
    };
    let slides = config.flag("use_sliding_window")?.unwrap_or(true) && slides;
    let window = config.get("sliding_window").and_then(as_u32).filter(|_| slides);
    if let Some(window) = window.filter(|&window| u64::from(window) < translation.count(CONTEXT)) {
        translation.warn(format!(
            "config.json sets sliding_window to {window}, and GGUF's {family} has no window: results differ beyond {window} tokens"
        ));
    }
    if translation.dialect.states_window {
        translation.set(WINDOW, window.unwrap_or(0));
    }
    Ok(())
}

/// The distance between full attention layers. A list of the layers' kinds overrules the stated one.
fn period(translation: &Translation, stated: u32, place: Place, other: &str) -> Result<u32> {
    let kinds = translation.config.list("layer_types");
    if kinds.is_empty() {
        return Ok(stated);
    }
    // Where the first layer is a full one, the period is counted from the second.
    let first_full = kinds.iter().skip(usize::from(place == Place::First)).position(|kind| kind == FULL);
    let period = first_full.map_or((stated as usize).max(kinds.len() + 1), |layer| layer + 1);
    let expected = |layer: usize| if place.holds(layer, period) { FULL } else { other };
    let fits = kinds.iter().enumerate().all(|(layer, kind)| kind == expected(layer));
    if !fits || kinds.len() as u64 != translation.count(LAYERS) {
        return Err(translation.config.error(format!(
            "layer_types must list every layer, with {FULL} at a regular interval and {other} between; \
             GGUF can express no other order"
        )));
    }
    Ok(period as u32)
}

/// GGUF has no key for the layers that lack rope, so they must be the ones that runtimes assume.
///
/// Despite its name, `no_rope_layers` holds 1 for a layer that has rope. It overrules the interval.
fn check_layers_without_rope(translation: &Translation) -> Result<()> {
    let config = translation.config;
    let listed = config.list("no_rope_layers");
    let interval = config.count("no_rope_layer_interval")?.unwrap_or(4) as usize;
    let has_rope = |layer: usize| match listed {
        [] => Some(!(layer + 1).is_multiple_of(interval)),
        _ => listed.get(layer).map(|flag| flag != 0 && flag != false),
    };
    let layers = translation.count(LAYERS).min(crate::limits::LAYERS) as usize;
    match (0..layers).find(|&layer| has_rope(layer) != Some(translation.family.pattern.has_rope(layer))) {
        None => Ok(()),
        Some(layer) => Err(config.error(format!(
            "GGUF runtimes leave out rope in every fourth layer of a {} model, and no_rope_layers or \
             no_rope_layer_interval says otherwise for layer {layer}",
            translation.family.name
        ))),
    }
}
