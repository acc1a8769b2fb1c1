//! config.json: which family a checkpoint belongs to, and the family's GGUF keys.

use super::dialects::{DIALECTS, Dialect, Fallback, Source};
use super::folder::{Document, Folder};
use super::naming::EMBEDDING;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;
use crate::value::Value;

/// The row for the class that `config` names.
pub(super) fn dialect(config: &Document) -> Result<&'static Dialect> {
    let class = config.list("architectures").first().and_then(|class| class.as_str());
    let name = class.or(config.text("model_type")?);
    let name = name.ok_or_else(|| config.error("it has neither architectures nor model_type"))?;
    let names = |dialect: &Dialect| if class.is_some() { dialect.classes } else { dialect.model_types };
    DIALECTS.iter().find(|dialect| names(dialect).contains(&name)).ok_or_else(|| {
        let known: Vec<_> = DIALECTS.iter().flat_map(names).copied().collect();
        config.error(format!("the architecture {name} is not supported; the supported ones are {}", known.join(", ")))
    })
}

/// The keys under the family's prefix.
pub(super) fn settings(config: &Document, dialect: &Dialect, folder: &mut Folder) -> Result<Metadata> {
    refuse_unsupported(config, dialect)?;
    let mut settings = Metadata::default();
    for (name, source) in dialect.settings {
        let value = evaluate(config, source, |name| dialect.count(&settings, name))?;
        settings.set(dialect.key(name), value);
    }
    if let Some(factor) = linear_rope_factor(config)? {
        settings.set(dialect.key("rope.scaling.type"), "linear");
        settings.set(dialect.key("rope.scaling.factor"), factor);
    }
    let window = config.get("sliding_window").and_then(|window| window.as_u64());
    if let Some(window) = window.filter(|&window| window < dialect.count(&settings, "context_length")) {
        folder.warn(format!(
            "config.json sets sliding_window to {window}, and GGUF's {} has no window: results differ beyond {window} tokens",
            dialect.family
        ));
    }
    Ok(settings)
}

fn refuse_unsupported(config: &Document, dialect: &Dialect) -> Result<()> {
    if config.get("quantization_config").is_some() {
        let method = config.text("quantization_config.quant_method")?.unwrap_or("an unnamed method");
        return Err(config.error(format!(
            "quantization_config says the weights are already quantized with {method}; \
             convert the F32, F16 or BF16 checkpoint that they were made from"
        )));
    }
    for (key, allowed) in dialect.fixed {
        if let Some(value) = config.get(key).filter(|value| !allowed.contains(&value.to_string().as_str())) {
            let (family, allowed) = (dialect.family, allowed.join(" or "));
            return Err(config.error(format!("{key} is {value}, but a {family} model converts only with {allowed}")));
        }
    }
    Ok(())
}

fn evaluate(config: &Document, source: &Source, earlier: impl Fn(&str) -> u64) -> Result<Value> {
    let (Source::Count(keys, _) | Source::Float(keys, _)) = source;
    let key = keys.iter().find(|key| config.get(key).is_some()).or(keys.first()).copied().unwrap_or_default();
    let fallback = match source {
        Source::Float(_, default) => return Ok(config.float(key)?.unwrap_or(*default).into()),
        Source::Count(_, Fallback::Required) => None,
        Source::Count(_, Fallback::Times(factor, name)) => Some(u64::from(*factor) * earlier(name)),
        Source::Count(_, Fallback::Quotient(whole, parts)) => earlier(whole).checked_div(earlier(parts)),
    };
    let count = config.count(key)?.or(fallback.and_then(|count| count.try_into().ok()));
    count.map(Value::U32).ok_or_else(|| config.error(format!("{key} is missing")))
}

/// Older versions of transformers write `rope_scaling`, newer ones `rope_parameters`.
fn linear_rope_factor(config: &Document) -> Result<Option<f32>> {
    let mut factor = None;
    for section in ["rope_parameters", "rope_scaling"] {
        let Some(value) = config.get(section) else { continue };
        if value.as_object().is_none_or(|entries| entries.values().any(|entry| entry.is_object())) {
            return Err(config.error(format!("{section} must be one set of settings for all layers, not {value}")));
        }
        let key = |name: &str| format!("{section}.{name}");
        let stated = || config.float(&key("factor"));
        match config.text(&key("rope_type"))?.or(config.text(&key("type"))?) {
            Some("default") => {}
            Some("linear") => {
                factor = Some(stated()?.ok_or_else(|| config.error(format!("{section}.factor is missing")))?);
            }
            None if stated()?.is_none() => {}
            kind => {
                let kind = kind.unwrap_or("unnamed");
                return Err(config.error(format!("{section} asks for {kind} rope scaling; only linear is supported")));
            }
        }
    }
    Ok(factor)
}

/// The rows of the token embedding, which the token list must match.
pub(super) fn embedding_rows(config: &Document, tensors: &[TensorInfo]) -> Result<usize> {
    let rows = tensors.iter().find(|tensor| tensor.name() == EMBEDDING).map(TensorInfo::rows);
    let rows =
        rows.ok_or_else(|| config.error(format!("the weights do not match it: tensor {EMBEDDING} is missing")))?;
    match config.count("vocab_size")? {
        Some(size) if u64::from(size) != rows => {
            Err(config.error(format!("vocab_size is {size}, but the token embedding has {rows} rows")))
        }
        _ => Ok(rows as usize),
    }
}
