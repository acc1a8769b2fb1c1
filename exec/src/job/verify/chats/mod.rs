//! Conversations, as sequences in which the assistant's tokens are scored.

mod lines;
mod turns;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ggufkit_gguf::keys;
use ggufkit_gguf::limits;

use self::turns::Renderer;
use crate::eval::{Chunks, Sequence};
use crate::job::corpus::{BUILT_IN, CorpusSummary};
use crate::job::watch::Watch;
use crate::job::{Note, Refusal, TextOptions};
use crate::model::Model;
use crate::text::{ChatEngine, ChatError, ChatTemplate};

/// A language model wrote these for this crate. Changing them changes every figure measured on them.
const BUILT_IN_CHATS: &str = include_str!("built_in.jsonl");
/// The most tokens of a conversation by default, unless the model was trained on fewer.
const DEFAULT_CONTEXT: usize = 8192;

/// Conversations to score the assistant's tokens in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chats {
    /// A small, model-written set: code, tools, other scripts, long documents and general questions.
    BuiltIn,
    /// JSON Lines, each with `messages` and perhaps `tools` and a `category`; or with ShareGPT's `conversations`.
    File(PathBuf),
}

/// Conversations in the reference's template and vocabulary.
pub(super) struct ChatSet {
    pub sequences: Vec<Sequence>,
    /// That of each sequence.
    pub categories: Vec<String>,
    pub summary: CorpusSummary,
}

impl Chats {
    fn read(&self, watch: &Watch) -> Result<(String, String)> {
        Ok(match self {
            Self::BuiltIn => (BUILT_IN.into(), BUILT_IN_CHATS.into()),
            Self::File(path) => (path.display().to_string(), watch.read_normalised(path, limits::LIST_BYTES, false)?),
        })
    }

    /// Of `options`, the context cuts each conversation and the chunks count conversations.
    pub(super) fn load(&self, options: &TextOptions, reference: &Model, watch: &Watch) -> Result<ChatSet> {
        ensure!(options.file.is_none(), Refusal::ChatsAndText);
        let (name, text) = self.read(watch)?;
        let chats = lines::parse(&text, options.chunks.map_or(usize::MAX, NonZeroUsize::get));
        let chats = chats.with_context(|| name.clone())?;

        let metadata = reference.source().metadata();
        let template = ChatTemplate::from_metadata(metadata)?.context(Refusal::ChatsWithoutTemplate)?;
        let for_tools = ChatTemplate::from_key(metadata, &format!("{}.tool_use", keys::CHAT_TEMPLATE))?;
        let tokenizer = watch.tokenizer(reference.source())?;
        let trained = reference.description().trained_context;
        let context = options.context.unwrap_or(DEFAULT_CONTEXT.min(trained));

        let engine = ChatEngine::default();
        let mut sequences = Vec::new();
        let mut categories = Vec::new();
        let mut scored = 0;
        let mut omissions = Omissions::default();
        for chat in chats {
            watch.check()?;
            let template = for_tools.as_ref().filter(|_| !chat.conversation.tools.is_empty()).unwrap_or(&template);
            let renderer = Renderer { engine: &engine, template, tokenizer: &tokenizer, context };
            let rendered = match renderer.render(&chat.conversation) {
                Ok(rendered) => rendered,
                // Many templates refuse something, such as a system message.
                Err(error) if matches!(error.downcast_ref(), Some(ChatError::Template(_))) => {
                    omissions.add(chat.line, format!("left out, since {error}"));
                    continue;
                }
                Err(error) => return Err(error.context(format!("{name}: line {}", chat.line))),
            };
            if rendered.lost_calls {
                omissions.add(chat.line, "tool calls are not scored, since the chat template writes none".into());
            }
            if rendered.is_cut {
                omissions.add(chat.line, format!("cut at the context of {context} tokens"));
            } else if rendered.sequences.is_empty() && !rendered.lost_calls {
                omissions.add(chat.line, "no answer of the assistant's to score".into());
            }
            scored += usize::from(!rendered.sequences.is_empty());
            categories.extend(rendered.sequences.iter().map(|_| chat.category.clone()));
            sequences.extend(rendered.sequences);
        }
        if sequences.is_empty() {
            bail!("{name} has nothing to score: {}", omissions.sentences().collect::<Vec<_>>().join("; "));
        }
        let label = if *self == Self::BuiltIn { "the built-in conversations" } else { &name };
        omissions.sentences().for_each(|sentence| watch.note(Note::LeftOut(format!("{label}, {sentence}"))));
        if sequences.context() > trained && reference.max_context().is_none() {
            watch.note(Note::BeyondTrainedContext { trained, asked: sequences.context() });
        }
        let summary = CorpusSummary {
            text: name,
            context: sequences.context(),
            chunks: sequences.len(),
            scored_tokens: sequences.iter().map(|sequence| sequence.places().count()).sum(),
            parse_special: true,
            conversations: Some(scored),
        };
        Ok(ChatSet { sequences, categories, summary })
    }
}

/// Each reason that something is not scored, with the lines that it holds for.
#[derive(Default)]
struct Omissions(Vec<(String, Vec<usize>)>);

impl Omissions {
    fn add(&mut self, line: usize, reason: String) {
        match self.0.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, lines)) => lines.push(line),
            None => self.0.push((reason, vec![line])),
        }
    }

    fn sentences(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(reason, lines)| match lines.len() - 1 {
            0 => format!("line {}: {reason}", lines[0]),
            more => format!("line {} and {more} more: {reason}", lines[0]),
        })
    }
}

/// The number of conversations in the `text` of a file, for the fuzzer.
pub fn count_conversations(text: &str) -> Result<usize> {
    Ok(lines::parse(text, usize::MAX)?.len())
}
