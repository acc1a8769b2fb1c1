//! tiktoken's files of ranks: on each line, a token in base64 and its rank.
//!
//! The split and some special tokens are in the model's Python code, which is never run. They follow from the name of
//! the tokenizer's class.

use serde_json::{Value as Json, json};

use super::ranks::{self, Ranks};
use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::{Error, Result};
use crate::pretokenizers::published::{KIMI_PATTERN, QWEN2_PATTERN};

/// What a tokenizer's class adds to its file.
struct Class {
    name: &'static str,
    pattern: &'static str,
    normalizes: bool,
    /// The ranks in the file are ignored: tokens are counted, and a repeated one is passed over.
    counts_tokens: bool,
    /// The texts of the ids that follow the ranks, given the first such id. tokenizer_config.json may rename them.
    special: fn(usize) -> Vec<String>,
}

/// The classes published with Kimi K2 and with Hunyuan.
const CLASSES: &[Class] = &[
    Class {
        name: "TikTokenTokenizer",
        pattern: KIMI_PATTERN,
        normalizes: false,
        counts_tokens: false,
        special: |first| (first..first + 256).map(|id| format!("<|reserved_token_{id}|>")).collect(),
    },
    Class {
        name: "HYTokenizer",
        pattern: QWEN2_PATTERN,
        normalizes: true,
        counts_tokens: true,
        special: |_| {
            let named = ["<|endoftext|>", "<|startoftext|>", "<|bos|>", "<|eos|>", "<|pad|>"].map(String::from);
            named.into_iter().chain((0..205).map(|number| format!("<|extra_{number}|>"))).collect()
        },
    },
];

/// The equal of the one file in `names` as a tokenizer.json, for an embedding of `rows` rows. `config` is
/// tokenizer_config.json.
pub(super) fn read(folder: &mut Folder, names: &[String], config: &Document, rows: usize) -> Result<Document> {
    let [name] = names else {
        return Err(folder.error(format!("it has several files of ranks ({}); keep one", names.join(", "))));
    };
    let class_name = config.text("tokenizer_class")?.unwrap_or("unstated");
    let class = CLASSES.iter().find(|class| class.name == class_name);
    let path = folder.locate(name);
    let text = folder.text(name)?.unwrap_or_default();
    let counts_tokens = class.is_some_and(|class| class.counts_tokens);
    let ranks = parse(&text, counts_tokens, rows).map_err(|problem| Error::model(&path, problem))?;
    ranks.warn_of_missing_bytes(folder);

    let mut root = match class {
        Some(class) => json!({
            "added_tokens": added_tokens(class, ranks.end(), rows),
            "normalizer": class.normalizes.then(|| json!({"type": "NFC"})),
            "pre_tokenizer": ranks::splitting_by(class.pattern),
        }),
        // This step matches no known split, so the user is asked to name one.
        None => json!({"pre_tokenizer": ranks::splitting_with(json!({"tokenizer_class": class_name}))}),
    };
    root["model"] = ranks.to_model(0);
    Ok(Document::new(path, root))
}

fn parse(text: &str, counts_tokens: bool, rows: usize) -> Result<Ranks, String> {
    let mut ranks = Ranks::default();
    for (line, number) in text.lines().zip(1u64..).filter(|(line, _)| !line.trim().is_empty()) {
        let malformed = || format!("line {number} is not a token in base64, a space and a rank");
        let about_token = |problem| format!("the token on line {number} {problem}");
        let (token, rank) = line.trim().split_once(' ').ok_or_else(malformed)?;
        let rank: u32 = rank.parse().map_err(|_| malformed())?;
        let token = ranks::decode(token).map_err(about_token)?;
        if !counts_tokens {
            ranks.insert(token, rank).map_err(about_token)?;
        } else if ranks.rank(&token).is_none() {
            ranks.insert(token, ranks.count() as u32).map_err(about_token)?;
        }
        if ranks.count() > rows {
            return Err(format!("it has more tokens than the embedding has rows, which is {rows}"));
        }
    }
    if ranks.count() == 0 {
        return Err("it has no tokens".into());
    }
    Ok(ranks)
}

/// A class reserves ids whether or not the model has rows for them.
fn added_tokens(class: &Class, first_id: usize, rows: usize) -> Vec<Json> {
    let tokens = (first_id..rows).zip((class.special)(first_id.min(rows)));
    tokens.map(|(id, text)| json!({"id": id, "content": text, "special": true})).collect()
}
