//! Continuing a text or answering a message, as a quick look at a model.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::Metadata;
use ggufkit_quant::Precision;
use serde::Serialize;

use super::watch::Watch;
use crate::device::Device;
use crate::job::{self, Observer, Refusal};
use crate::model::Model;
use crate::program::DEFAULT_BATCH;
use crate::sampler::Sampler;
use crate::text::{ChatTemplate, Conversation, EncodeOptions, Tokenizer};

/// Continues a text, or answers a chat message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generate {
    /// The model to run.
    pub model: PathBuf,
    /// The text to continue, or the user's message.
    pub prompt: String,
    /// Puts the prompt in the model's chat template.
    pub chat: bool,
    /// In a chat, a system message to go before the prompt.
    pub system: Option<String>,
    /// The most tokens to add.
    pub max_tokens: usize,
    /// Zero always takes the most likely token.
    pub temperature: f32,
    /// Samples among this many tokens. Zero allows all.
    pub top_k: usize,
    /// For sampling.
    pub seed: u64,
}

/// What a model wrote.
#[allow(missing_docs, reason = "the fields are those of the JSON")]
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Completion {
    /// In a chat, as the template wrote it.
    pub prompt: String,
    pub prompt_tokens: Vec<u32>,
    pub text: String,
    pub tokens: Vec<u32>,
    /// Whether the model ended the text itself.
    pub stopped: bool,
    pub stop_token: Option<String>,
    /// Whether the model's context left room for fewer tokens than were asked for.
    #[serde(skip)]
    pub is_context_short: bool,
}

impl Generate {
    /// The 64 most likely tokens, one after another.
    pub fn new(model: impl Into<PathBuf>, prompt: impl Into<String>) -> Self {
        Self {
            model: model.into(),
            prompt: prompt.into(),
            chat: false,
            system: None,
            max_tokens: 64,
            temperature: 0.0,
            top_k: 40,
            seed: 0,
        }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Completion> {
        self.stream(device, observer, |_| ControlFlow::Continue(()))
    }

    /// The same, with `show` called on the text as it comes, until it breaks. It first gets an empty text, once the
    /// model is loaded.
    pub fn stream(
        &self,
        device: &Device,
        observer: &(impl Observer + Clone + 'static),
        mut show: impl FnMut(&str) -> ControlFlow<()>,
    ) -> job::Result<Completion> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), &mut show, watch))
    }

    fn execute(
        &self,
        device: &Device,
        show: &mut dyn FnMut(&str) -> ControlFlow<()>,
        watch: &Watch,
    ) -> Result<Completion> {
        ensure!(self.temperature >= 0.0 && self.temperature.is_finite(), Refusal::BadTemperature);
        let source = watch.open(&self.model)?;
        let model = Model::load(&*source.tensors, &device.with_precision(Precision::Fast))?;
        let tokenizer = watch.tokenizer(model.source())?;
        let (prompt, mut input) = self.input(model.source().metadata(), &tokenizer).context(source.name.clone())?;
        ensure!(!input.is_empty(), Refusal::EmptyPrompt);

        model.check_context(input.len())?;
        let room = model.max_context().map_or(self.max_tokens, |limit| self.max_tokens.min(limit - input.len()));
        let mut session = model.session(input.len().saturating_add(room), DEFAULT_BATCH)?;
        let mut sampler = Sampler::new(self.temperature, self.top_k, self.seed);
        let is_context_short = room < self.max_tokens;
        let mut completion =
            Completion { prompt, prompt_tokens: input.clone(), is_context_short, ..Completion::default() };

        let mut pending = Vec::new();
        let mut flow = show("");
        while completion.tokens.len() < room && !completion.stopped && flow.is_continue() {
            let token = sampler.sample(session.feed(&input)?).context("the model gave no logits")?;
            completion.tokens.push(token);
            completion.stopped = tokenizer.is_stop(token);
            completion.stop_token =
                completion.stopped.then(|| String::from_utf8_lossy(tokenizer.spelling(token)).into());
            pending.extend_from_slice(tokenizer.piece(token));
            let text = take_whole_characters(&mut pending);
            flow = show(&text);
            completion.text += &text;
            input = vec![token];
        }
        Ok(completion)
    }

    /// The text that the model is given, and its ids.
    fn input(&self, metadata: &Metadata, tokenizer: &Tokenizer) -> Result<(String, Vec<u32>)> {
        if !self.chat {
            let options = EncodeOptions { add_special: true, parse_special: true };
            return Ok((self.prompt.clone(), tokenizer.encode(self.prompt.as_bytes(), options)?));
        }
        let template = ChatTemplate::from_metadata(metadata)?.ok_or(Refusal::NoChatTemplate)?;
        let system = self.system.as_deref().map(|text| ("system", text));
        let prompt = template.render(&Conversation::new(system.into_iter().chain([("user", &*self.prompt)])))?;
        let ids = tokenizer.encode_prompt(&prompt)?;
        Ok((prompt, ids))
    }
}

/// Removes and returns the text of `bytes`, leaving a character that the next token will complete.
fn take_whole_characters(bytes: &mut Vec<u8>) -> String {
    let last_invalid = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_unfinished = str::from_utf8(last_invalid).is_err_and(|error| error.error_len().is_none());
    let end = bytes.len() - if is_unfinished { last_invalid.len() } else { 0 };
    String::from_utf8_lossy(bytes.drain(..end).as_slice()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_character_split_between_tokens_waits_for_its_end() {
        let mut bytes = b"a\xff\xe2\x82".to_vec();
        assert_eq!(super::take_whole_characters(&mut bytes), "a\u{fffd}");
        bytes.push(0xac);
        assert_eq!(super::take_whole_characters(&mut bytes), "€");
        assert!(bytes.is_empty());
    }
}
