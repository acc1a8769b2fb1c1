//! What to do after a conversion: a command that can be copied.

use std::path::Path;

use ggufkit_exec::job::report::{Conversion, ConvertedOutput, Verification};
use ggufkit_exec::job::{Headers, Quantize};
use ggufkit_gguf::arch::Pooling;
use ggufkit_gguf::internal::Description;
use ggufkit_gguf::{DraftBlocks, keys, parse_shard_path};

use crate::output::quoted;

/// `None` if there is no usual next step, or the report itself says what is wrong.
pub fn after(job: &Quantize, report: &Conversion) -> Option<String> {
    let is_unfinished = job.dry_run || job.only_shard.is_some() || !report.passed();
    let is_big_endian = job.outputs.iter().any(|output| output.recipe.big_endian);
    if is_unfinished || is_big_endian || job.checkpoint.drafts == DraftBlocks::Alone || crate::links::is_acting() {
        return None;
    }
    let paths: Vec<_> = report.outputs.iter().filter_map(|output| Some(&*output.written.files.first()?.path)).collect();
    let first = *paths.first()?;
    let metadata = Headers::read(first, &()).ok()?.metadata;
    match metadata.text(keys::TYPE).as_deref() {
        Some("mmproj") => return Some(format!("llama-server -m MODEL --mmproj {}", quoted(first))),
        Some("adapter") => return Some(format!("llama-server -m BASE --lora {}", quoted(first))),
        _ => {}
    }
    // ggufkit cannot run every model that it can quantize.
    let Ok(description) = Description::read(&metadata) else { return Some(serve(first, "")) };
    let is_quantized = |output: &ConvertedOutput| output.tensors.iter().any(|tensor| tensor.ty.is_quantized());
    Some(match &report.verify {
        _ if !report.outputs.iter().any(is_quantized) => quantize(first),
        None => verify(job, &paths),
        Some(verification) => match choice(verification) {
            Some(best) if description.has_decoder_too() => format!("llama-completion -m {} -p PROMPT", quoted(best)),
            Some(best) if description.pooling == Pooling::Rank => serve(best, " --reranking"),
            Some(best) if description.embeds() => serve(best, " --embeddings"),
            Some(best) => serve(best, ""),
            None if job.calibration.is_none() => "for a better file, add --calibrate or choose a larger type".into(),
            None => "for a better file, choose a larger type".into(),
        },
    })
}

/// The smallest file that is good.
fn choice(verification: &Verification) -> Option<&str> {
    Some(&verification.models.iter().filter(|model| model.is_good()).min_by_key(|model| model.size_bytes)?.path)
}

fn serve(model: &str, flags: &str) -> String {
    format!("llama-server -m {}{flags}", quoted(model))
}

fn quantize(model: &str) -> String {
    let stem = parse_shard_path(Path::new(model)).map_or(model.into(), |(prefix, ..)| prefix.display().to_string());
    let mut stem = stem.trim_end_matches(".gguf");
    if let Some((start, _)) =
        stem.rsplit_once('-').filter(|(_, end)| ["F32", "F16", "BF16"].contains(&&*end.to_uppercase()))
    {
        stem = start;
    }
    format!("ggufkit quantize {} {} Q4_K_M --calibrate --verify", quoted(model), quoted(&format!("{stem}-Q4_K_M.gguf")))
}

fn verify(job: &Quantize, models: &[&str]) -> String {
    let word = |path: &Path| quoted(&path.to_string_lossy());
    let mut words: Vec<_> = models.iter().map(|model| quoted(model)).collect();
    words.extend(["--against".into(), word(&job.source)]);
    words.extend(job.checkpoint.lora.iter().map(|adapter| format!("--lora {}", word(adapter))));
    words.extend(job.checkpoint.pooling.map(|pooling| format!("--pooling {}", pooling.name())));
    words.extend(job.checkpoint.chat_template.as_ref().map(|_| "--accept chat_template".into()));
    format!("ggufkit verify {}", words.join(" "))
}
