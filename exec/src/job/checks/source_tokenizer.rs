//! A checkpoint's tokenizer in the `tokenizers` crate, which judges the ids of the converted one.

use std::cell::OnceCell;

use anyhow::{Result, anyhow};
use ggufkit_gguf::internal::Scheme;
use ggufkit_gguf::{Array, Metadata, keys};
use serde_json::{Value as Json, json};
use tokenizers::Tokenizer;

use super::ids::is_control;
use super::splits;
use super::tokenizer_json::added_token;
use crate::text::Accents;

/// The value in `tokenizer.ggml.token_type` of an ordinary token.
const NORMAL: i128 = 1;

/// tokenizer.json in the `tokenizers` crate: as published, and without what GGUF cannot express.
pub struct SourceTokenizer {
    published: tokenizers::Result<Tokenizer>,
    /// The features that were taken out. Ids that differ only by these are not the converter's fault.
    pub limits: Vec<&'static str>,
    /// What a WordPiece tokenizer does to accents, which no step of tokenizer.json can imitate.
    accents: Accents,
    limited_json: String,
    limited: OnceCell<tokenizers::Result<Tokenizer>>,
}

impl SourceTokenizer {
    pub fn new(mut json: Json, converted: &Metadata) -> Self {
        let published = json.to_string().parse();
        let limits = LIMITS.iter().filter(|(_, apply)| apply(&mut json, converted)).map(|&(name, _)| name).collect();
        Self {
            published,
            limits,
            accents: accents(converted),
            limited_json: json.to_string(),
            limited: OnceCell::new(),
        }
    }

    pub fn published(&self) -> Result<&Tokenizer> {
        loaded(&self.published)
    }

    /// What to give [`limited`](Self::limited) in place of `text`.
    pub fn limited_text(&self, text: &str) -> String {
        text.chars().filter_map(|c| self.accents.apply(c)).collect()
    }

    pub fn limited(&self) -> Result<&Tokenizer> {
        loaded(self.limited.get_or_init(|| self.limited_json.parse()))
    }
}

fn loaded(tokenizer: &tokenizers::Result<Tokenizer>) -> Result<&Tokenizer> {
    tokenizer.as_ref().map_err(|error| anyhow!("the tokenizers crate cannot load tokenizer.json: {error}"))
}

/// Rewrites tokenizer.json to behave as llama.cpp does in one respect, and says whether it changed.
type Limit = fn(&mut Json, &Metadata) -> bool;

/// docs/tokenizers.md describes each of these.
const LIMITS: &[(&str, Limit)] = &[
    ("NFC normalisation", |json, _| drop_normalizer(json, "NFC")),
    ("NFKC normalisation", |json, _| drop_normalizer(json, "NFKC")),
    ("ordinary tokens that are spelled like markers", promote_markers),
    ("matching rules of added tokens", match_added_tokens_plainly),
    ("conditional space prefix", always_prefix_space),
    ("exact stripping of accents", leave_accents),
    ("WordPiece's settings", fix_wordpiece_settings),
    ("Unigram's departures from SentencePiece", normalize_as_sentencepiece),
    ("details of the split", split_as_run),
    ("letter case beyond ASCII", tell_case_in_ascii),
    ("ignore_merges", follow_pre_on_merges),
];

fn replace(slot: &mut Json, value: impl Into<Json>) -> bool {
    let value = value.into();
    let changes = *slot != value;
    *slot = value;
    changes
}

/// The steps of a stage, which may be a sequence of `members`.
fn stage_steps<'a>(json: &'a mut Json, stage: &str, members: &str) -> std::slice::IterMut<'a, Json> {
    let stage = &mut json[stage];
    if stage.get(members).is_some_and(Json::is_array) {
        return stage[members].as_array_mut().map(|steps| steps.iter_mut()).unwrap_or_default();
    }
    std::slice::from_mut(stage).iter_mut()
}

fn drop_normalizer(json: &mut Json, form: &str) -> bool {
    let steps = stage_steps(json, "normalizer", "normalizers").filter(|step| step["type"] == form);
    steps.map(|step| *step = json!({"type": "Sequence", "normalizers": []})).count() > 0
}

/// llama.cpp makes a control token of some spellings, such as `</s>`, whatever their type in the file.
fn promote_markers(json: &mut Json, converted: &Metadata) -> bool {
    let Ok(tokenizer) = crate::text::Tokenizer::from_metadata(converted) else { return false };
    let Ok(types) = converted.required::<&Array>(keys::TOKEN_TYPES) else { return false };
    let Some(added) = json["added_tokens"].as_array_mut() else { return false };
    let before = added.len();
    for (id, ty) in (0..).zip(types.iter()) {
        if ty.as_integer() == Some(NORMAL) && is_control(&tokenizer, id) {
            added.push(added_token(id.into(), &String::from_utf8_lossy(tokenizer.spelling(id)), &Json::Null));
        }
    }
    added.len() > before
}

fn match_added_tokens_plainly(json: &mut Json, converted: &Metadata) -> bool {
    let name = converted.text(keys::NAME).unwrap_or_default().to_ascii_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");
    let normalizes = !json["normalizer"].is_null();
    let mut changed = false;
    for token in json["added_tokens"].as_array_mut().into_iter().flatten().filter(|token| token.is_object()) {
        let strips = is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].iter().any(|text| token["content"] == *text);
        changed |= replace(&mut token["rstrip"], strips)
            | replace(&mut token["lstrip"], false)
            | replace(&mut token["single_word"], false)
            | (replace(&mut token["normalized"], false) && normalizes);
    }
    changed
}

fn always_prefix_space(json: &mut Json, converted: &Metadata) -> bool {
    if is_kind(converted, "t5")
        || !stage_steps(json, "pre_tokenizer", "pretokenizers").any(|step| step["type"] == "Metaspace")
    {
        return false;
    }
    let adds = is_set(converted, keys::ADD_SPACE_PREFIX);
    let prefix = json!({"type": "Prepend", "prepend": "▁"});
    let mark = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    json["normalizer"] = json!({"type": "Sequence", "normalizers": if adds { vec![prefix, mark] } else { vec![mark] }});
    replace(&mut json["pre_tokenizer"], Json::Null)
}

fn is_kind(converted: &Metadata, kind: &str) -> bool {
    converted.text(keys::TOKENIZER_MODEL).as_deref() == Some(kind)
}

fn is_set(converted: &Metadata, key: &str) -> bool {
    converted.get(key).and_then(|flag| flag.as_bool()) == Some(true)
}

fn accents(converted: &Metadata) -> Accents {
    Accents::read(converted).ok().filter(|_| is_kind(converted, "bert")).unwrap_or(Accents::Kept)
}

/// Takes out the steps that strip accents, since [`SourceTokenizer::limited_text`] does that.
fn leave_accents(json: &mut Json, converted: &Metadata) -> bool {
    if accents(converted) == Accents::Kept {
        return false;
    }
    drop_normalizer(json, "NFD");
    drop_normalizer(json, "StripAccents");
    let steps = stage_steps(json, "normalizer", "normalizers").filter(|step| step["type"] == "BertNormalizer");
    steps.for_each(|step| step["strip_accents"] = false.into());
    true
}

/// GGUF's WordPiece always drops control characters and splits Chinese, and spells a word of any length.
fn fix_wordpiece_settings(json: &mut Json, converted: &Metadata) -> bool {
    if !is_kind(converted, "bert") || !json["model"].is_object() {
        return false;
    }
    let cleaning = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": false,
        "lowercase": false,
    });
    let mut steps = vec![cleaning];
    steps.extend(stage_steps(json, "normalizer", "normalizers").map(Json::take).filter(|step| !step.is_null()));
    json["normalizer"] = json!({"type": "Sequence", "normalizers": steps});
    replace(&mut json["model"]["max_input_chars_per_word"], u32::MAX)
}

/// The `tokenizers` crate maps one grapheme at a time, and so composes few; and it has its own rules for spaces.
fn normalize_as_sentencepiece(json: &mut Json, converted: &Metadata) -> bool {
    if !is_kind(converted, "t5") || !json["model"].is_object() {
        return false;
    }
    let substitute = |regex: &str, text: &str| json!({"type": "Replace", "pattern": {"Regex": regex}, "content": text});
    let maps = stage_steps(json, "normalizer", "normalizers").filter(|step| step["type"] == "Precompiled");
    let mut steps: Vec<_> = maps.flat_map(|map| [json!({"type": "NFC"}), map.take()]).collect();
    let collapses = is_set(converted, keys::REMOVE_EXTRA_SPACES);
    if collapses {
        steps.extend([substitute(r"\A +| +\z", ""), substitute(" +", " ")]);
    }
    if collapses || is_set(converted, keys::ADD_SPACE_PREFIX) {
        // A text of nothing but spaces gets no further one.
        steps.extend([json!({"type": "Prepend", "prepend": "▁"}), substitute(r"\A▁(?= +\z)", "")]);
    }
    steps.push(substitute(" ", "▁"));
    json["normalizer"] = json!({"type": "Sequence", "normalizers": steps});
    json["pre_tokenizer"] = Json::Null;
    json["model"]["byte_fallback"] = false.into();
    true
}

fn scheme(converted: &Metadata) -> Option<&'static Scheme> {
    Scheme::named(&converted.text(keys::TOKENIZER_PRE)?)
}

fn split_as_run(json: &mut Json, converted: &Metadata) -> bool {
    let Some(scheme) = scheme(converted) else { return false };
    let steps = stage_steps(json, "pre_tokenizer", "pretokenizers");
    steps.fold(false, |changed, step| splits::depart(step, scheme) | changed)
}

fn tell_case_in_ascii(json: &mut Json, _: &Metadata) -> bool {
    let steps = stage_steps(json, "pre_tokenizer", "pretokenizers");
    steps.filter_map(|step| step.pointer_mut("/pattern/Regex")).fold(false, |changed, pattern| {
        let ascii = (pattern.as_str().unwrap_or_default())
            .replace(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[^\P{L}a-z]")
            .replace(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\P{L}A-Z]");
        replace(pattern, ascii) | changed
    })
}

fn follow_pre_on_merges(json: &mut Json, converted: &Metadata) -> bool {
    let ignores = scheme(converted).is_some_and(|scheme| scheme.whole_words);
    let model = json["model"].as_object_mut();
    model.is_some_and(|model| (model.insert("ignore_merges".into(), ignores.into()) == Some(true.into())) != ignores)
}
