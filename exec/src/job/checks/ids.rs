//! Token ids on awkward text: against the reference's metadata, and against the `tokenizers` crate.

use crate::text::{EncodeOptions, Tokenizer, sample_text};
use anyhow::{Result, anyhow, bail, ensure};

use super::source::{Source, token_text};
use super::{Status, Verdict};
use crate::render::counted;

pub const MARKERS: EncodeOptions = EncodeOptions { add_special: false, parse_special: true };
const FRAMED: EncodeOptions = EncodeOptions { add_special: true, parse_special: false };
/// How many control tokens are also tried in the middle of a text.
const MARKERS_IN_TEXT: usize = 16;

/// Texts on which pre-tokenizers and normalisers disagree.
const AWKWARD: &[&str] = &[
    "",
    " ",
    "Hello world",
    " Hello  world   ",
    "a\n\n\nb \n c\r\n\r\n\td\t\t e\n",
    "def f(x):\n    if x:\n        return [x**2 // 3]  # ok!\n",
    "I'm sure they'RE right; it's O'Neil's, WE'LL see. don’t",
    "1 22 333 4444 55555 3.14159 1,000,000 x86_64  7\n\n8 ²½ ١٢٣٤",
    "camelCase HTTPServer snake_case ÉcoleÉté ΟδόςΟΔΌΣ ПриветМир",
    "https://example.org/a/b?c=d&e=%20#f ...!!!\n/path/ <b>$5</b> `~^|\\",
    "café Ångström naïve ﬁ Ａｂ",
    "cafe\u{301} A\u{30a}ngstro\u{308}m \u{1112}\u{1161}\u{11ab}",
    "世界，你好！こんにちは 안녕하세요 مرحبا שלום",
    "हिन्दी भाषा ภาษาไทย தமிழ்",
    "🙂👩‍👩‍👧 🇫🇷 ❤️ 𝕏",
    "a\u{a0}b\u{3000}c\u{200b}d\u{2028}e\u{feff}",
    "aaaaaaaaaaaaaaaaa ------------ ============",
];

/// Whether a token has a spelling that generated text leaves out.
pub fn is_control(tokenizer: &Tokenizer, id: u32) -> bool {
    tokenizer.piece(id).len() < tokenizer.spelling(id).len()
}

/// The spellings of the control tokens.
fn controls(tokenizer: &Tokenizer) -> impl Iterator<Item = String> {
    let ids = (0..tokenizer.len() as u32).filter(|&id| is_control(tokenizer, id));
    ids.map(|id| String::from_utf8_lossy(tokenizer.spelling(id)).into())
}

/// The awkward texts, texts around some control tokens of `tokenizer`, and the lines of the built-in text.
fn probes(tokenizer: &Tokenizer) -> Vec<String> {
    let frame = |marker: String| format!("a{marker}b {marker} c\n{marker}\n{marker}");
    let framed = controls(tokenizer).take(MARKERS_IN_TEXT).map(frame);
    AWKWARD.iter().map(|&text| text.into()).chain(framed).chain(sample_text().lines().map(Into::into)).collect()
}

/// Such as `"<s>" (1), "a" (64)`, with the pieces that these ids have in `tokenizer`.
pub fn named(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    let name = |&id: &u32| {
        if id as usize >= tokenizer.len() {
            return format!("token {id}");
        }
        format!("{:?} ({id})", String::from_utf8_lossy(tokenizer.spelling(id)))
    };
    if ids.is_empty() { "nothing".into() } else { ids.iter().map(name).collect::<Vec<_>>().join(", ") }
}

/// Says where two lists of ids for `text` part. Each comes with the tokenizer that spells it.
fn difference(text: &str, [(ours, found), (theirs, expected)]: [(&Tokenizer, &[u32]); 2], judge: &str) -> String {
    let same = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
    let [found, expected] = [found, expected].map(|ids| &ids[same..ids.len().min(same + 4)]);
    let found = named(ours, found);
    let expected = named(theirs, expected);
    let start: String = text.chars().take(40).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    format!("{start:?}{ellipsis} has {found} from position {same}, and {judge} gives {expected}")
}

pub fn against_reference(model: &Tokenizer, reference: &Tokenizer) -> Result<Verdict> {
    let probes = probes(reference);
    // Converters disagree on which markers are control tokens, so these are tried only where that makes no difference.
    let markers: Vec<_> = controls(reference).chain(controls(model)).collect();
    let texts = probes.iter().flat_map(|text| [(text, MARKERS), (text, FRAMED)]);
    for (text, options) in texts.chain(markers.iter().map(|marker| (marker, MARKERS))) {
        // A vocabulary without byte tokens cannot spell every text.
        let Ok(expected) = reference.encode(text.as_bytes(), options) else { continue };
        let found = model.encode(text.as_bytes(), options)?;
        ensure!(found == expected, difference(text, [(model, &found), (reference, &expected)], "the reference"));
    }
    Ok(Status::Passed.since(format!("the reference's ids on {} texts", probes.len())))
}

fn encode(tokenizer: &tokenizers::Tokenizer, text: &str, add_special: bool) -> Result<Vec<u32>> {
    let encoding = tokenizer.encode_fast(text, add_special).map_err(|error| anyhow!("tokenizer.json: {error}"))?;
    Ok(encoding.get_ids().into())
}

fn unchecked() -> Verdict {
    Status::Warning.since("not checked, since the checkpoint has no tokenizer.json")
}

pub fn against_source(model: &Tokenizer, source: &Source) -> Result<Verdict> {
    let Some(source) = &source.tokenizer else { return Ok(unchecked()) };
    let probes = probes(model);
    let mut excused = Vec::new();
    for text in &probes {
        let found = model.encode(text.as_bytes(), MARKERS)?;
        let expected = encode(source.published()?, text, false)?;
        if found != expected {
            let difference = difference(text, [(model, &found), (model, &expected)], "tokenizer.json");
            let limited = || encode(source.limited()?, &source.limited_text(text), false);
            ensure!(!source.limits.is_empty() && found == limited()?, difference);
            excused.push(difference);
        }
    }
    let Some(example) = excused.first() else {
        return Ok(Status::Passed.since(format!("tokenizer.json's ids on {} texts", probes.len())));
    };
    let count = excused.len();
    let total = probes.len();
    let limits = source.limits.join(", ");
    Ok(Status::Warning.since(format!("{count} of {total} texts differ by what GGUF lacks ({limits}): {example}")))
}

/// Each added token is read as itself, and the same tokens go before and after a text.
pub fn special_tokens(model: &Tokenizer, source: &Source) -> Result<Verdict> {
    let Some(tokenizer) = &source.tokenizer else { return Ok(unchecked()) };
    let tokenizer = tokenizer.published()?;
    let mut added: Vec<_> = tokenizer.get_added_tokens_decoder().into_iter().collect();
    added.retain(|&(id, _)| (id as usize) < model.len());
    added.sort_by_key(|&(id, _)| id);
    for (id, token) in &added {
        let gives_id = |text: &str, options| model.encode(text.as_bytes(), options).is_ok_and(|ids| ids == [*id]);
        // SentencePiece's mark for a space is stored as a space.
        if !gives_id(&token.content, MARKERS) && !gives_id(&token.content.replace('▁', " "), MARKERS) {
            bail!("the added token {:?} is not read as {id}", token.content);
        }
    }
    let found = model.encode(b"", FRAMED)?;
    let expected = frame(tokenizer, source)?;
    let [ours, theirs] = [&found, &expected].map(|ids| named(model, ids));
    ensure!(found == expected, "it adds {ours} to every text, and the checkpoint adds {theirs}");
    Ok(Status::Passed
        .since(format!("the same ids for {}; it adds {ours} to a text", counted(added.len(), "added token"))))
}

/// The ids that the checkpoint adds to a text. As in transformers, its config outranks tokenizer.json.
fn frame(tokenizer: &tokenizers::Tokenizer, source: &Source) -> Result<Vec<u32>> {
    let bare = encode(tokenizer, "a", false)?;
    let framed = encode(tokenizer, "a", true)?;
    let start = (0..framed.len()).find(|&start| framed[start..].starts_with(&bare)).unwrap_or(0);
    let before = &framed[..start];
    let after = framed.get(start + bare.len()..).unwrap_or_default();
    let side = |role: &str, stated: &[u32]| match source.config[format!("add_{role}_token")].as_bool() {
        Some(false) => Vec::new(),
        Some(true) if stated.is_empty() => {
            Vec::from_iter(token_text(&source.config, role).and_then(|text| tokenizer.token_to_id(text)))
        }
        _ => stated.into(),
    };
    Ok([side("bos", before), side("eos", after)].concat())
}
