//! What Ollama needs beside a GGUF file. It reads no Jinja, so the chat template is restated as a Go template.
//!
//! `probe` learns a [`format::Format`] from what the Jinja template writes, `check` holds it to the Jinja template on
//! other conversations, and `go` spells it. The facts about Ollama are from the source of its version 0.24.

mod check;
mod choice;
mod date;
mod dialogue;
mod format;
mod go;
mod modelfile;
mod params;
mod probe;
mod reference;
#[cfg(test)]
mod tests;

use ggufkit_gguf::{Metadata, keys};

use self::format::{Format, LaterSystem};
use self::reference::Reference;
use super::{ChatError, ChatTemplate, Tokenizer, TokenizerError};

/// For these architectures, Ollama adds BOS unless the file forbids it. For others it does as llama.cpp does.
const BOS_BY_DEFAULT: [&str; 9] =
    ["deepseek2", "gemma3", "laguna", "lfm2", "lfm2moe", "llama4", "mistral3", "qwen3", "qwen3moe"];

/// The files with which Ollama runs a model: a `Modelfile`, and the hub's `template` and `params`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ollama {
    /// A Go template that gave the same prompts as the model's chat template, on conversations of text. It holds the
    /// default system prompt, so no `system` file is needed. It leaves out tools and thinking.
    pub template: Option<String>,
    /// Why the chat template has no Go template, as a clause. A model without a chat template and an embedding model
    /// need none, and have neither a template nor a reason.
    pub why_no_template: Option<String>,
    /// A JSON object: the text that ends an answer, and the settings in `general.sampling.*` that Ollama has.
    pub params: String,
    architecture: String,
}

/// Why there is no Go template.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(transparent)]
    Chat(#[from] ChatError),
    #[error("the tokenizer cannot be read: {0}")]
    Tokenizer(#[from] TokenizerError),
    #[error("the chat template does not write every message as it is, and in order")]
    Rewritten,
    #[error("the chat template writes the time or the weekday, and Ollama gives a template only the date")]
    Clock,
    #[error("the chat template refuses most conversations")]
    Choosy,
    #[error("the chat template acts on {0:?} in a message")]
    Keyword(String),
    #[error("the chat template follows no fixed pattern: it writes {found:?} where the pattern gives {derived:?}")]
    Irregular { found: String, derived: String },
}

impl Ollama {
    /// Derives the files from a model's metadata. It renders the chat template a few hundred times.
    pub fn of(metadata: &Metadata) -> Self {
        let architecture = metadata.text(keys::ARCHITECTURE).unwrap_or_default();
        let (chat, why_no_template) = match Chat::of(metadata, &architecture) {
            Ok(chat) => (chat, None),
            Err(obstacle) => (None, Some(obstacle.to_string())),
        };
        Self {
            params: params::json(metadata, chat.as_ref().and_then(|chat| chat.stop.as_deref())),
            template: chat.map(|chat| go::template(&chat.format)),
            why_no_template,
            architecture: architecture.into(),
        }
    }

    /// A `Modelfile` for `ollama create`. The paths start at its folder.
    ///
    /// Ollama 0.24 cannot load shards. If `model` is one, the Modelfile names the merged file, and says how to make it.
    /// A projector with which Ollama could not load the model is left out, with a comment.
    pub fn modelfile(&self, model: &str, projector: Option<&str>) -> String {
        modelfile::text(self, model, projector)
    }
}

/// How a model chats.
struct Chat {
    format: Format,
    /// The text that ends an answer.
    stop: Option<String>,
}

impl Chat {
    fn of(metadata: &Metadata, architecture: &str) -> Result<Option<Self>, Obstacle> {
        // By this key Ollama knows an embedding model, and will not chat with it.
        if metadata.get(&format!("{architecture}.pooling_type")).is_some() {
            return Ok(None);
        }
        let Some(template) = ChatTemplate::from_metadata(metadata)? else { return Ok(None) };
        let tokenizer = Tokenizer::from_metadata(metadata)?;
        let stated = metadata.optional::<bool>(keys::ADD_BOS).map_err(ChatError::from)?;
        let adds_bos = stated.unwrap_or(BOS_BY_DEFAULT.contains(&architecture) || tokenizer.bos_to_add().is_some());

        let reference = Reference::new(template, adds_bos)?;
        let checked_format = |later_system| -> Result<Format, Obstacle> {
            let format = probe::format(&reference, later_system)?;
            check::agree(&reference, &format)?;
            Ok(format)
        };
        let format = checked_format(LaterSystem::InPlace).or_else(|_| checked_format(LaterSystem::Joined))?;
        let stop = params::stop(&tokenizer, &probe::after_answer(&reference)?);
        Ok(Some(Self { format, stop }))
    }
}
