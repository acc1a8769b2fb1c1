//! The special tokens that go around a text, and between the two of a pair.

use ggufkit_gguf::{KeyError, Metadata, keys};

use super::vocabulary::Vocabulary;
use super::{DefaultIds, Model};

/// The values of `tokenizer.ggml.pre` for which llama.cpp separates a pair, unless a key says otherwise.
const SEPARATING: [&str; 3] = ["roberta-bpe", "jina-v1-en", "jina-v2-code"];

#[derive(Debug)]
pub struct Frame {
    /// BOS, if the metadata asks for it.
    pub bos: Option<u32>,
    /// What goes before and after a lone text. WordPiece takes BOS and the separator, whatever the metadata says.
    pub first: Option<u32>,
    pub last: Option<u32>,
    /// What follows each text of a pair.
    pub eos: Option<u32>,
    /// What goes before the second text of a pair.
    pub separator: Option<u32>,
}

impl Frame {
    pub fn read(
        metadata: &Metadata,
        model: &Model,
        vocabulary: &Vocabulary,
        defaults: &DefaultIds,
    ) -> Result<Self, KeyError> {
        let is_wordpiece = matches!(model, Model::WordPiece(_));
        let pre = metadata.text(keys::TOKENIZER_PRE).unwrap_or_default();
        let adds_bos = model.adds_bos(metadata.optional(keys::ADD_BOS)?);
        let adds_eos = metadata.optional(keys::ADD_EOS)?.unwrap_or(matches!(model, Model::Unigram(_)));
        let separates = metadata.optional(keys::ADD_SEPARATOR)?.unwrap_or(is_wordpiece || SEPARATING.contains(&&*pre));

        let bos = vocabulary.role(metadata, "bos", defaults.bos)?;
        let eos = vocabulary.role(metadata, "eos", defaults.eos)?;
        let separator = vocabulary.role(metadata, keys::SEPARATOR, defaults.separator)?;
        let added = |role: &str, id: Option<u32>| {
            id.ok_or_else(|| KeyError::new(&keys::token_id(role), "names no token, but one is added to every text"))
        };
        Ok(Self {
            bos: bos.filter(|_| adds_bos),
            first: (adds_bos || is_wordpiece).then(|| added("bos", bos)).transpose()?,
            last: if is_wordpiece {
                Some(added(keys::SEPARATOR, separator)?)
            } else {
                adds_eos.then(|| added("eos", eos)).transpose()?
            },
            eos: eos.or(separator).filter(|_| adds_eos),
            separator: separator.filter(|_| separates),
        })
    }
}
