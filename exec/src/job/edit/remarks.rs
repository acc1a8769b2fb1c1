//! What an edit says of a change: how a long text differs, and what looks like a slip.

use std::path::Path;

use ggufkit_gguf::internal::KeyType;
use ggufkit_gguf::{Metadata, Value, keys};

use crate::job::Note;
use crate::render::escape;
use crate::render::value::brief;

/// The characters that are shown before the first difference of two texts, and in all.
const BEFORE: usize = 12;
const SHOWN: usize = 40;
/// A key that this many changed letters or fewer make of another is taken for a slip.
const SLIP: usize = 2;

/// The `new` value of a key, beside the `old`.
pub(super) fn describe(old: Option<&Value>, new: &Value) -> String {
    let ty = new.type_name();
    match (old, new) {
        (None, _) => format!("{ty} {} (new)", brief(new)),
        (Some(old), _) if old == new => format!("{ty} {} (as it was)", brief(new)),
        (Some(Value::String(old)), Value::String(new)) if old.len().max(new.len()) > SHOWN => {
            let [old, new] = [old, new].map(|bytes| Vec::from_iter(String::from_utf8_lossy(bytes).chars()));
            let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
            let [was, is] = [&old, &new].map(|text| excerpt(text, same.saturating_sub(BEFORE)));
            format!("{ty} of {} characters (was {}); from number {}: {is} (was {was})", new.len(), old.len(), same + 1)
        }
        (Some(old), _) => format!("{ty} {} (was {})", brief(new), brief(old)),
    }
}

fn excerpt(text: &[char], start: usize) -> String {
    let end = text.len().min(start + SHOWN);
    let [before, after] = [start > 0, end < text.len()].map(|is_cut| if is_cut { "…" } else { "" });
    format!("{before}{}{after}", escape(&String::from_iter(&text[start..end])))
}

/// A doubt about `key`, if it is neither in `metadata` nor well known, and is much like one that is.
pub(super) fn misspelt(key: &str, metadata: &Metadata) -> Option<Note> {
    let architecture = metadata.text(keys::ARCHITECTURE).unwrap_or_default();
    if metadata.get(key).is_some() || KeyType::of(key, &architecture).is_some() {
        return None;
    }
    // Numbered keys differ in their digits on purpose.
    let letters = |key: &str| key.replace(|c: char| c.is_ascii_digit(), "");
    let last_word = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |other: &str| match strsim::damerau_levenshtein(&letters(key), &letters(other)) {
        distance @ 1..=SLIP if key.len() > 4 * SLIP => Some(distance),
        // Such as `chat_template` under no prefix, or under the wrong one.
        1.. if last_word(key).contains('_') && last_word(key) == last_word(other) && !key.starts_with("general.") => {
            Some(SLIP + 1)
        }
        _ => None,
    };
    let others = metadata.iter().map(|(key, _)| key.to_owned()).chain(KeyType::well_known(&architecture));
    let (_, similar) =
        others.filter_map(|other| Some((distance(&other)?, other))).min_by_key(|&(distance, _)| distance)?;
    Some(Note::UnknownKey { key: key.into(), similar })
}

/// A doubt about `text` as the value of `key`, if that is a chat template and the text seems to name a file.
pub(super) fn path_as_template(key: &str, text: &str) -> Option<Note> {
    let is_jinja = text.contains("{{") || text.contains("{%");
    let is_path =
        || [".jinja", ".jinja2", ".j2", ".txt"].iter().any(|end| text.ends_with(end)) || Path::new(text).is_file();
    (key.starts_with(keys::CHAT_TEMPLATE) && !is_jinja && is_path()).then(|| Note::PathAsTemplate { text: text.into() })
}
