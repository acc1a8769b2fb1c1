//! Rotary position settings, wherever a version of transformers has put them.

use std::f64::consts::TAU;

use crate::arch::dialect::translation::Translation;
use crate::arch::keys::{self, CONTEXT, HEAD_SIZE, ROPE_DIMS, SLIDING_HEAD_SIZE};
use crate::arch::pattern::SlidingRope;
use crate::arch::rope::{SLIDING_DIMS, YARN_FAST_TURNS, YARN_SLOW_TURNS, stretched_base, yarn_magnitude};
use crate::document::{Document, as_u32};
use crate::error::Result;
use crate::value::Array;

/// Where a setting may stand, the one that counts first.
const SECTIONS: [&str; 4] =
    ["rope_scaling.full_attention", "rope_scaling", "rope_parameters.full_attention", "rope_parameters"];
const SLIDING: &str = "rope_parameters.sliding_attention";
const DIVISORS: &str = "rope_freqs.weight";
const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
/// Far above any real head. It bounds the table of factors, which is made before any weight is seen.
const MAX_DIMS: u32 = 1 << 16;

struct Rope<'a> {
    config: &'a Document,
    base: f32,
    dims: u32,
    context: u32,
}

pub(super) fn translate(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    for section in ["rope_scaling", "rope_parameters"] {
        if let Some(value) = config.root.get(section).filter(|value| !value.is_null() && !value.is_object()) {
            return Err(config.error(format!("{section} must be an object, not {value}")));
        }
    }
    let base = config.float(&locate(config, &["rope_theta"], &["rope_theta", "rotary_emb_base"]))?.unwrap_or(10_000.0);
    let rope = Rope { config, base, dims: dims(config, translation)?, context: translation.count(CONTEXT) as u32 };
    translation.set("rope.freq_base", base);
    translation.set(ROPE_DIMS, rope.dims);
    rope.describe_scaling(translation)?;
    if let Some(sliding) = translation.family.pattern.sliding.filter(|_| translation.dialect.slides) {
        rope.describe_sliding(sliding.rope, translation)?;
    }
    if translation.family.demands.keys.contains(&keys::SECTIONS) {
        rope.describe_sections(translation)?;
    }
    Ok(())
}

fn has_own_base(translation: &Translation) -> bool {
    translation.family.pattern.sliding.is_some_and(|sliding| matches!(sliding.rope, SlidingRope::OwnBase(_)))
}

/// The key that holds a setting called one of `names` in a section, or one of `top_level` outside.
fn locate(config: &Document, names: &[&str], top_level: &[&str]) -> String {
    let nested = SECTIONS.iter().flat_map(|section| names.iter().map(move |name| format!("{section}.{name}")));
    let keys: Vec<_> = nested.chain(top_level.iter().map(|&key| key.into())).collect();
    config.first_of(&keys.iter().map(String::as_str).collect::<Vec<_>>()).into()
}

fn dims(config: &Document, translation: &Translation) -> Result<u32> {
    let key = locate(config, &["partial_rotary_factor"], &["partial_rotary_factor", "rotary_pct"]);
    let share = config.float(&key)?.unwrap_or(1.0);
    let stated = translation.count(ROPE_DIMS);
    if share != 1.0 && !translation.dialect.partial_rope && stated == 0 {
        return Err(
            config.error(format!("{key} is {share}, but a {} model converts only with 1", translation.family.name))
        );
    }
    let dims = if stated > 0 { stated as u32 } else { share_of(translation.count(HEAD_SIZE), config, &key) };
    checked_dims(config, dims)
}

/// The part of `size` that `key` states, or all of it. In f64 and rounded down, as in Python.
fn share_of(size: u64, config: &Document, key: &str) -> u32 {
    (size as f64 * config.get(key).and_then(|share| share.as_f64()).unwrap_or(1.0)) as u32
}

fn checked_dims(config: &Document, dims: u32) -> Result<u32> {
    if !(2..=MAX_DIMS).contains(&dims) {
        return Err(
            config.error(format!("rope would cover {dims} values of a head, where 2 to {MAX_DIMS} are possible"))
        );
    }
    Ok(dims)
}

impl Rope<'_> {
    fn key(&self, name: &str) -> String {
        locate(self.config, &[name], &[])
    }

    fn float(&self, name: &str) -> Result<Option<f32>> {
        self.config.float(&self.key(name))
    }

    fn required(&self, name: &str) -> Result<f32> {
        self.float(name)?.ok_or_else(|| self.config.error(format!("the rope scaling's {name} is missing")))
    }

    /// As in transformers, a value at the top level wins.
    fn original_context(&self) -> Result<u32> {
        let nested = self.config.count(&self.key(ORIGINAL_CONTEXT))?;
        Ok(self.config.count(ORIGINAL_CONTEXT)?.or(nested).unwrap_or(self.context))
    }

    /// The stated factor, or that between the two contexts.
    fn stretch(&self) -> Result<f32> {
        Ok(self.float("factor")?.unwrap_or(self.context as f32 / self.original_context()? as f32))
    }

    fn describe_scaling(&self, translation: &mut Translation) -> Result<()> {
        let known = translation.dialect.ropes;
        let is_long = known.contains(&"longrope");
        if is_long {
            translation.set("rope.scaling.original_context_length", self.original_context()?);
        }
        match self.config.text(&locate(self.config, &["rope_type", "type"], &[]))? {
            Some("proportional") if known.contains(&"proportional") => self.describe_proportional(translation),
            Some("dynamic") if known.contains(&"dynamic") => self.describe_dynamic(translation),
            Some("default" | "mrope") if !known.contains(&"proportional") => Ok(()),
            None if self.float("factor")?.is_none() => Ok(()),
            // The first Phi-3 releases had two other names for it.
            Some("longrope" | "su" | "yarn") if is_long => self.describe_long(translation),
            Some("yarn") if known.contains(&"yarn") => self.describe_yarn(translation),
            Some("llama3") if known.contains(&"llama3") => self.describe_llama3(translation),
            Some("linear") if known.contains(&"linear") => {
                translation.set("rope.scaling.type", "linear");
                translation.set("rope.scaling.factor", self.required("factor")?);
                Ok(())
            }
            kind => Err(self.config.error(format!(
                "it asks for {} rope scaling, and a {} model converts only with {}",
                kind.unwrap_or("unnamed"),
                translation.family.name,
                known.join(" or ")
            ))),
        }
    }

    /// Pairs span the whole head, and all but the first stand still.
    fn describe_proportional(&self, translation: &mut Translation) -> Result<()> {
        const STILL: f32 = 1e30;
        let size = checked_dims(self.config, translation.count(HEAD_SIZE) as u32)?;
        let factor = self.float("factor")?.unwrap_or(1.0);
        translation.set(ROPE_DIMS, size);
        let divisors = (0..size / 2).map(|pair| if pair < self.dims / 2 { factor } else { STILL });
        translation.tensors.push((DIVISORS.into(), divisors.collect()));
        Ok(())
    }

    /// Hunyuan's kind, which despite its name is only a larger base.
    fn describe_dynamic(&self, translation: &mut Translation) -> Result<()> {
        translation.set("rope.freq_base", stretched_base(self.base, self.required("alpha")?, self.dims as usize));
        translation.set("rope.scaling.type", "none");
        for name in ["factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim"] {
            self.key(name);
        }
        Ok(())
    }

    /// Slow pairs are slowed by the factor, fast ones are left alone, and those between are blended.
    fn describe_llama3(&self, translation: &mut Translation) -> Result<()> {
        let factor = f64::from(self.required("factor")?);
        let original = f64::from(self.original_context()?);
        let low = f64::from(self.required("low_freq_factor")?);
        let high = f64::from(self.required("high_freq_factor")?);
        let divisor = |pair: u32| {
            let turns = original / TAU * f64::from(self.base).powf(-2.0 * f64::from(pair) / f64::from(self.dims));
            let kept = if turns <= low { 0.0 } else { ((turns - low) / (high - low).max(0.0)).min(1.0) };
            ((1.0 - kept) / factor + kept).recip() as f32
        };
        translation.tensors.push((DIVISORS.into(), (0..self.dims / 2).map(divisor).collect()));
        Ok(())
    }

    fn describe_yarn(&self, translation: &mut Translation) -> Result<()> {
        let factor = self.stretch()?;
        translation.set("rope.scaling.type", "yarn");
        translation.set("rope.scaling.factor", factor);
        translation.set("rope.scaling.original_context_length", self.original_context()?);
        if let Some(correction) = self.yarn_correction(factor)? {
            translation.set("rope.scaling.attn_factor", correction);
            if has_own_base(translation) && correction != 1.0 {
                translation.warn(
                    "config.json changes YaRN's magnitude, and GGUF runtimes do so in the sliding layers too: results differ",
                );
            }
        }
        for (name, assumed) in [("beta_fast", YARN_FAST_TURNS as f32), ("beta_slow", YARN_SLOW_TURNS as f32)] {
            let Some(stated) = self.float(name)?.filter(|&stated| stated != assumed) else { continue };
            if translation.family.demands.ramp_keys {
                translation.set(&format!("rope.scaling.yarn_{name}"), stated);
            } else {
                translation.warn(format!(
                    "config.json sets YaRN's {name} to {stated}, and GGUF runtimes use {assumed}: results differ"
                ));
            }
        }
        if self.config.flag(&self.key("truncate"))? == Some(false) {
            translation.warn("config.json turns YaRN's truncate off, and GGUF runtimes round the ramp's ends: results differ slightly");
        }
        Ok(())
    }

    /// What runtimes must multiply YaRN's usual magnitude by, if the config states another.
    ///
    /// transformers takes `attention_factor`, else the ratio that `mscale` and `mscale_all_dim` give if both are
    /// set. `attn_factor` is vLLM's key, and means this very correction.
    fn yarn_correction(&self, factor: f32) -> Result<Option<f32>> {
        let unless_zero = |name| match self.config.get(&self.key(name)).and_then(|value| value.as_f64()) {
            Some(0.0) => Ok(None),
            _ => self.float(name),
        };
        let magnitude_with = |mscale: f32| 1.0 + mscale * (yarn_magnitude(factor) - 1.0);
        let mscales = unless_zero("mscale")?.zip(unless_zero("mscale_all_dim")?);
        let ratio = mscales.map(|(mscale, all_dim)| magnitude_with(mscale) / magnitude_with(all_dim));
        let correction = self.float("attn_factor")?;
        let magnitude = self.float("attention_factor")?.or(ratio);
        Ok(magnitude.map(|magnitude| magnitude / yarn_magnitude(factor)).or(correction))
    }

    fn describe_long(&self, translation: &mut Translation) -> Result<()> {
        let usual = (1.0 + self.stretch()?.max(1.0).ln() / (self.original_context()?.max(2) as f32).ln()).sqrt();
        translation.set("rope.scaling.attn_factor", self.float("attention_factor")?.unwrap_or(usual));
        for (name, tensor) in
            [("long_factor", "rope_factors_long.weight"), ("short_factor", "rope_factors_short.weight")]
        {
            let factors = self
                .config
                .list(&self.key(name))
                .iter()
                .map(|factor| Some(factor.as_f64()? as f32).filter(|&f| f > 0.0));
            let pairs = self.dims as usize / 2;
            let factors = factors.collect::<Option<Vec<_>>>().filter(|factors| factors.len() == pairs);
            let factors =
                factors.ok_or_else(|| self.config.error(format!("{name} must be {pairs} numbers above zero")))?;
            translation.tensors.push((tensor.into(), factors));
        }
        Ok(())
    }

    fn describe_sliding(&self, kind: SlidingRope, translation: &mut Translation) -> Result<()> {
        let config = self.config;
        if matches!(kind, SlidingRope::Same | SlidingRope::Alone) {
            let Some(sliding) = config.get(SLIDING) else { return Ok(()) };
            if Some(sliding) != config.get(SECTIONS[2]) {
                return Err(config.error("rope_parameters must be the same for all layers in this family"));
            }
            // They count as read, since their twins were.
            for name in sliding.as_object().into_iter().flat_map(|section| section.keys()) {
                config.get(&format!("{SLIDING}.{name}"));
            }
            return Ok(());
        }
        if let Some(kind) = config.text(&format!("{SLIDING}.rope_type"))?.filter(|&kind| kind != "default") {
            return Err(
                config.error(format!("{SLIDING} asks for {kind} rope scaling, and GGUF never scales those layers"))
            );
        }
        let stated = config.float(config.first_of(&[&format!("{SLIDING}.rope_theta"), "rope_local_base_freq"]))?;
        if let SlidingRope::OwnBase(usual) = kind {
            translation.set("rope.freq_base_swa", stated.unwrap_or(usual));
        } else if kind == SlidingRope::Own {
            let size =
                [SLIDING_HEAD_SIZE, HEAD_SIZE].map(|key| translation.count(key)).into_iter().find(|&size| size > 0);
            let dims = share_of(size.unwrap_or(0), config, &format!("{SLIDING}.partial_rotary_factor"));
            translation.set("rope.freq_base_swa", stated.unwrap_or(self.base));
            translation.set(SLIDING_DIMS, checked_dims(config, dims)?);
        } else if stated.is_some_and(|base| base != self.base) {
            return Err(config.error("rope_theta must be the same for all layers in this family"));
        }
        Ok(())
    }

    /// How pairs are shared between time, height and width. Text has the same position in all three.
    fn describe_sections(&self, translation: &mut Translation) -> Result<()> {
        self.config.flag(&self.key("mrope_interleaved"))?;
        let stated = self.config.list(&locate(self.config, &["mrope_section"], &["mrope_section"]));
        let sections: Option<Vec<i32>> = stated.iter().map(|pairs| as_u32(pairs)?.try_into().ok()).collect();
        let sections = sections.filter(|sections| sections.len() <= 4);
        let mut sections = sections.ok_or_else(|| self.config.error("mrope_section must be at most four counts"))?;
        sections.resize(4, 0);
        translation.set(keys::SECTIONS, Array::from(sections.as_slice()));
        Ok(())
    }
}
