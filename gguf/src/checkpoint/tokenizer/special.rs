//! Special tokens: which id plays which role, and which are added to a text.

use serde_json::Value as Json;

use super::frame::Frame;
use super::stops;
use super::templates::Templates;
use super::vocabulary::{Algorithm, Kind, Vocabulary};
use crate::checkpoint::folder::Folder;
use crate::checkpoint::tokenizer_files::TokenizerFiles;
use crate::document::{Document, as_u32};
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;

/// Each role in transformers' spelling and in GGUF's.
const ROLES: &[(&str, &str)] = &[
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("sep", keys::SEPARATOR),
    ("pad", "padding"),
    ("mask", "mask"),
];

/// A role, and the texts that fill it in a tokenizer that has no tokenizer.json, if no config names a special token.
const USUAL_TEXTS: &[(&str, &[&str])] = &[
    ("bos", &["<s>", "[BOS]", "<|startoftext|>"]),
    ("eos", &["</s>", "[EOS]", "<|eos|>"]),
    ("unk", &["<unk>", "[UNK]"]),
    ("pad", &["<pad>", "[PAD]", "<|pad|>"]),
];

/// The same for the tokenizer of an encoder, whose configs often leave every role to its class.
const ENCODER_TEXTS: &[(&str, &[&str])] = &[
    ("bos", &["[CLS]"]),
    ("eos", &["[SEP]", "</s>"]),
    ("unk", &["[UNK]", "<unk>"]),
    ("sep", &["[SEP]"]),
    ("pad", &["[PAD]", "<pad>"]),
    ("mask", &["[MASK]", "<mask>"]),
];

/// Sets the special ids. The tokenizer's files outrank config.json, which outranks the generation config.
pub(in crate::checkpoint) fn describe(
    vocabulary: &Vocabulary,
    configs: [&Document; 2],
    templates: &Templates,
    folder: &mut Folder,
    metadata: &mut Metadata,
) -> Result<()> {
    let map = folder.json("special_tokens_map.json")?;
    let mut stops = Vec::new();
    for &(role, gguf_role) in ROLES {
        let mut ids = candidates(role, vocabulary, [&vocabulary.config, &map], configs, folder);
        // A config may hold its class's default ids, which name ordinary tokens in this vocabulary.
        let is_ordinary = |&id: &u32| vocabulary.kind(id) == Some(Kind::Normal);
        if let Some(id) = usual_token(role, vocabulary).filter(|_| ids.iter().all(is_ordinary)) {
            ids = vec![id];
        }
        if let Some(&id) = ids.first() {
            metadata.set(keys::token_id(gguf_role), id);
        }
        if role == "eos" {
            stops = ids;
        }
    }
    stops::describe(vocabulary, stops, configs[0], templates, folder, metadata);
    describe_additions(vocabulary, folder, metadata)?;
    if is_for_encoder(vocabulary) {
        describe_encoder(vocabulary, folder, metadata)?;
    }
    Ok(())
}

/// A byte-level tokenizer is known for an encoder's by a token on each side of a text, and one for masking.
fn is_for_encoder(vocabulary: &Vocabulary) -> bool {
    let frame = Frame::of(&vocabulary.tokenizer);
    let has_mask = || ["[MASK]", "<mask>"].iter().any(|text| vocabulary.id(text).is_some());
    match vocabulary.algorithm {
        Algorithm::WordPiece | Algorithm::Unigram => true,
        Algorithm::ByteLevel => frame.first.is_some() && frame.last.is_some() && has_mask(),
        Algorithm::Gemma4 | Algorithm::SentencePiece { .. } => false,
    }
}

/// The token that has the role by the custom of the tokenizer's kind.
fn usual_token(role: &str, vocabulary: &Vocabulary) -> Option<u32> {
    let lacks_json = match vocabulary.files {
        TokenizerFiles::Usual => vocabulary.tokenizer.root.is_null(),
        TokenizerFiles::VocabAndMerges | TokenizerFiles::Unigram(_) | TokenizerFiles::WordList => false,
        TokenizerFiles::Tekken | TokenizerFiles::Versioned(_) | TokenizerFiles::Tiktoken(_) => true,
    };
    let texts: &[&str] = match (vocabulary.algorithm, role) {
        (Algorithm::Gemma4, "bos") => &["<bos>"],
        (Algorithm::Gemma4, "eos") => &["<eos>"],
        _ if is_for_encoder(vocabulary) => ENCODER_TEXTS.iter().find(|usual| usual.0 == role)?.1,
        _ if lacks_json => USUAL_TEXTS.iter().find(|usual| usual.0 == role)?.1,
        // GLM's configs name no BOS, and its templates start with this token.
        (_, "bos") => &["[gMASK]"],
        _ => &[],
    };
    let is_special = |&id: &u32| matches!(vocabulary.kind(id), Some(Kind::Control | Kind::Unknown));
    texts.iter().filter_map(|text| vocabulary.id(text)).find(is_special)
}

/// Every token that some file gives the role, by text in `named` or by id in `numbered`.
fn candidates(
    role: &str,
    vocabulary: &Vocabulary,
    named: [&Document; 2],
    numbered: [&Document; 2],
    folder: &mut Folder,
) -> Vec<u32> {
    let text_key = format!("{role}_token");
    let id_key = format!("{role}_token_id");
    let named = named.into_iter().filter_map(|document| document.get(&text_key)).map(|token| {
        let text = token.get("content").unwrap_or(token);
        (text, text.as_str().and_then(|text| vocabulary.id(text)))
    });
    // A negative id stands for none.
    let is_stated = |id: &&Json| id.as_i64().is_none_or(|id| id >= 0);
    let numbered = numbered.into_iter().flat_map(|document| document.list(&id_key)).filter(is_stated);
    let numbered = numbered.map(|id| (id, as_u32(id).filter(|&id| vocabulary.text(id).is_some())));
    let mut ids = Vec::new();
    let mut stray = None;
    for (stated, id) in named.chain(numbered) {
        ids.extend(id);
        stray = stray.or(id.is_none().then_some(stated));
    }
    if let Some(stated) = stray {
        folder.warn(format!("the {role} token {stated} is not in the vocabulary, and is ignored"));
    }
    ids
}

/// Sets whether BOS and EOS are added. Both are always stated, since llama.cpp's defaults vary with `pre`.
fn describe_additions(vocabulary: &Vocabulary, folder: &mut Folder, metadata: &mut Metadata) -> Result<()> {
    let frame = Frame::of(&vocabulary.tokenizer);
    for (role, key, framing) in [("bos", keys::ADD_BOS, frame.first), ("eos", keys::ADD_EOS, frame.last)] {
        let framing = framing.and_then(|text| vocabulary.id(text));
        // With only tokenizer.model to go by, transformers adds BOS.
        let by_default = framing.is_some() || (role == "bos" && vocabulary.tokenizer.root.is_null());
        // llama.cpp adds Gemma 4's BOS, and both of WordPiece's tokens, whatever the keys say.
        let always = (role == "bos" && vocabulary.algorithm == Algorithm::Gemma4)
            || vocabulary.algorithm == Algorithm::WordPiece;
        let adds = vocabulary.config.flag(&format!("add_{role}_token"))?.unwrap_or(by_default) || always;
        let id_key = keys::token_id(role);
        let stated = metadata.get(&id_key).and_then(|id| id.as_u64());
        if let Some(id) = framing.filter(|&id| adds && stated != Some(id.into())) {
            if let Some(stated) = stated {
                let named = |id: u64| format!("{:?} ({id})", vocabulary.text(id as u32).unwrap_or_default());
                let [stated, added] = [stated, id.into()].map(named);
                folder.warn(format!(
                    "the {role} token is {stated}, but tokenizer.json adds {added} to a text; that one is used"
                ));
            }
            metadata.set(&id_key, id);
        }
        metadata.set(key, adds && metadata.get(&id_key).is_some());
    }
    Ok(())
}

/// Sets the separator, whether it follows EOS between the texts of a pair, and the token for what cannot be spelled.
fn describe_encoder(vocabulary: &Vocabulary, folder: &mut Folder, metadata: &mut Metadata) -> Result<()> {
    let frame = Frame::of(&vocabulary.tokenizer);
    let mut separator = frame.separator.and_then(|text| vocabulary.id(text));
    metadata.set(keys::ADD_SEPARATOR, separator.is_some());
    if vocabulary.algorithm == Algorithm::WordPiece {
        let id = |role| metadata.get(&keys::token_id(role)).and_then(|id| u32::try_from(id.as_u64()?).ok());
        if id("bos").is_none() || id("eos").is_none() {
            let problem = "it has no [CLS] and [SEP] tokens, which GGUF's WordPiece puts around every text";
            return Err(vocabulary.tokenizer.error(problem));
        }
        if frame.first.is_none() || frame.last.is_none() {
            folder.warn("the tokenizer does not put a token on each side of a text, and GGUF's WordPiece always does");
        }
        // llama.cpp ends a lone text with the separator, and not with EOS.
        separator = id("eos");
    }
    for (role, id) in [(keys::SEPARATOR, separator), ("unknown", vocabulary.unknown())] {
        if let Some(id) = id {
            metadata.set(keys::token_id(role), id);
        }
    }
    Ok(())
}
