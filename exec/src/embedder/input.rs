//! From texts to the tokens that an embedding model or a reranker is given.

use ggufkit_gguf::{Metadata, keys};

use crate::text::{EncodeOptions, Tokenizer, TokenizerError};

const TEXT: EncodeOptions = EncodeOptions { add_special: true, parse_special: false };
const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

pub(crate) struct Inputs {
    tokenizer: Tokenizer,
    /// The prompt of a language model that ranks.
    template: Option<String>,
}

impl Inputs {
    pub fn new(tokenizer: Tokenizer, metadata: &Metadata) -> Self {
        Self { tokenizer, template: metadata.text(&format!("{}.rerank", keys::CHAT_TEMPLATE)).map(String::from) }
    }

    pub fn text(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        self.tokenizer.encode(text.as_bytes(), TEXT)
    }

    pub fn pair(&self, query: &str, document: &str) -> Result<Vec<u32>, TokenizerError> {
        let Some(template) = &self.template else {
            return self.tokenizer.encode_pair(query, document);
        };
        let pieces: Vec<_> = template.split(QUERY).map(|piece| piece.replace(DOCUMENT, document)).collect();
        self.tokenizer.encode(pieces.join(query).as_bytes(), EncodeOptions { add_special: false, parse_special: true })
    }
}
