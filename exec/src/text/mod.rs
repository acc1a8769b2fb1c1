//! Between text and tokens: tokenizers, chat templates, and the built-in texts.

mod calibration;
mod chat;
mod escapes;
mod ollama;
mod sample_text;
mod tokenizer;

pub use self::calibration::built_in_calibration;
pub(crate) use self::chat::ChatEngine;
pub use self::chat::{ChatError, ChatTemplate, Conversation, Message, isolate_chat_templates};
pub use self::escapes::unescape;
pub use self::ollama::Ollama;
pub use self::sample_text::sample_text;
pub(crate) use self::tokenizer::Accents;
pub use self::tokenizer::{EncodeOptions, Tokenizer, TokenizerError};
