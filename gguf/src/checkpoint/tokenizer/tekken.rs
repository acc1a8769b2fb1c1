//! Mistral's tekken.json: a pattern, special tokens, and then tokens ranked in tiktoken's manner.
//!
//! The layout and the names of unlisted special tokens are those that the `mistral-common` package reads.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::ranks::{self, Ranks};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::TEKKEN;
use crate::document::Document;
use crate::error::{Error, Result};

/// The last version that may leave its special tokens unlisted, and those tokens.
const LAST_UNLISTED_VERSION: u32 = 7;
#[rustfmt::skip]
const UNLISTED: &[&str] = &[
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]",
    "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]",
];

#[derive(Deserialize)]
struct File {
    config: Config,
    /// It may run on beyond the tokens that the model uses.
    vocab: Vec<Ranked>,
    special_tokens: Option<Vec<Special>>,
}

#[derive(Deserialize)]
struct Config {
    pattern: String,
    /// Special tokens included.
    default_vocab_size: u32,
    default_num_special_tokens: u32,
    version: String,
}

#[derive(Deserialize)]
struct Ranked {
    rank: u32,
    token_bytes: String,
}

#[derive(Deserialize)]
struct Special {
    rank: u32,
    token_str: String,
}

/// The equal of tekken.json as a tokenizer.json, for an embedding of `rows` rows.
pub(super) fn read(folder: &mut Folder, rows: usize) -> Result<Document> {
    let path = folder.locate(TEKKEN);
    let error = |problem: String| Error::model(&path, problem);
    let file: File = serde_json::from_slice(&folder.bytes(TEKKEN)?.unwrap_or_default())
        .map_err(|cause| error(format!("this is not a whole Tekken tokenizer: {cause}")))?;
    file.check_sizes(rows).map_err(error)?;
    let ranks = file.ranks().map_err(error)?;
    ranks.warn_of_missing_bytes(folder);

    let mut root = json!({
        "added_tokens": file.added_tokens().map_err(error)?,
        "pre_tokenizer": ranks::splitting_by(&file.config.pattern),
        "post_processor": {"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    });
    root["model"] = ranks.to_model(file.config.default_num_special_tokens);
    root["model"]["ignore_merges"] = true.into();
    Ok(Document::new(path, root))
}

impl File {
    fn check_sizes(&self, rows: usize) -> Result<(), String> {
        let size = self.config.default_vocab_size as usize;
        let special = self.config.default_num_special_tokens as usize;
        let ranked = self.vocab.len();
        if size > rows {
            return Err(format!("default_vocab_size is {size}, and the embedding has only {rows} rows"));
        }
        if special > size {
            return Err(format!("default_num_special_tokens is {special}, above the default_vocab_size of {size}"));
        }
        if size - special > ranked {
            return Err(format!(
                "default_vocab_size is {size}, but there are {special} special and {ranked} other tokens"
            ));
        }
        Ok(())
    }

    fn ranks(&self) -> Result<Ranks, String> {
        let used = self.config.default_vocab_size - self.config.default_num_special_tokens;
        let mut ranks = Ranks::default();
        for (place, token) in (0..used).zip(&self.vocab) {
            if token.rank != place {
                return Err(format!("token {place} of vocab has the rank {}; ranks must count up from 0", token.rank));
            }
            ranks::decode(&token.token_bytes)
                .and_then(|bytes| ranks.insert(bytes, place))
                .map_err(|problem| format!("the token of rank {place} {problem}"))?;
        }
        Ok(ranks)
    }

    fn added_tokens(&self) -> Result<Vec<Json>, String> {
        let named = self.special_texts()?;
        let count = self.config.default_num_special_tokens as usize;
        if named.len() > count {
            return Err(format!("it has {} special tokens, and default_num_special_tokens is {count}", named.len()));
        }
        let text = |id: usize| named.get(id).map_or_else(|| format!("<SPECIAL_{id}>"), |&text| text.to_owned());
        Ok((0..count).map(|id| json!({"id": id, "content": text(id), "special": true})).collect())
    }

    /// The texts of the first ids.
    fn special_texts(&self) -> Result<Vec<&str>, String> {
        let version = &self.config.version;
        let Some(listed) = &self.special_tokens else {
            return match version.strip_prefix('v').and_then(|number| number.parse::<u32>().ok()) {
                Some(..=LAST_UNLISTED_VERSION) => Ok(UNLISTED.into()),
                _ => Err(format!("special_tokens is missing, which a file of version {version:?} must have")),
            };
        };
        if let Some((place, Special { rank, .. })) = (0..).zip(listed).find(|(place, token)| token.rank != *place) {
            return Err(format!("token {place} of special_tokens has the rank {rank}; ranks must count up from 0"));
        }
        Ok(listed.iter().map(|token| token.token_str.as_str()).collect())
    }
}
