//! Whether a checkpoint generates, embeds or ranks. Its class does not always tell.

use super::modules::Modules;
use crate::arch::Pooling;
use crate::arch::dialect::translation::Translation;
use crate::arch::family::Stacks;
use crate::arch::keys::{CAUSAL, LABELS, POOLING};
use crate::checkpoint::card;
use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{Model, Weight};
use crate::checkpoint::tokenizer::vocabulary::Vocabulary;
use crate::checkpoint::view::View;
use crate::error::Result;
use crate::keys;
use crate::metadata::Metadata;
use crate::value::Array;

/// The answers whose logits a Qwen3 reranker compares.
const ANSWERS: [&str; 2] = ["yes", "no"];
/// The name of its head in `Qwen3ForSequenceClassification`.
const SCORE: &str = "score.weight";
/// The prompt that those models were trained with, from Qwen's model card.
const RANKING_PROMPT: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query \
    and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n\
    <Instruct>: Given a web search query, retrieve relevant passages that answer the query\n<Query>: {query}\n\
    <Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

pub(super) struct Purpose {
    pub pooling: Pooling,
    pub modules: Modules,
    /// Whether it is a language model that ranks by answering a question.
    pub answers: bool,
}

impl Purpose {
    /// Finds it out, and sets its keys. A `chosen` pooling overrules all files.
    pub fn read(
        chosen: Option<Pooling>,
        name: Option<&str>,
        translation: &mut Translation,
        folder: &mut Folder,
    ) -> Result<Self> {
        let family = translation.family;
        let class = translation.config.list("architectures").first().and_then(|class| class.as_str());
        let classifies = class.is_some_and(|class| class.ends_with("ForSequenceClassification"));
        let modules = if chosen.is_some() || classifies { Modules::default() } else { Modules::read(folder)? };
        let pooling = match chosen.or(classifies.then_some(Pooling::Rank)).or(modules.pooling) {
            Some(pooling) => pooling,
            None => guess(name, class, translation, folder)?,
        };

        let answers = pooling == Pooling::Rank && family.stacks == Stacks::Decoder;
        if pooling == Pooling::Rank && !(if answers { family.name == "qwen3" } else { classifies }) {
            return Err(translation.config.error("this model has no head that GGUF runtimes can rank with"));
        }
        if pooling != Pooling::None {
            translation.set(POOLING, pooling as u32);
        }
        // Without this, llama-embedding and llama-server run even T5's encoder causally.
        if !family.has_head() {
            translation.set(CAUSAL, false);
        }
        Ok(Self { pooling, modules, answers })
    }

    /// Gives a reranker its head, and names the head's results.
    pub fn add_head(&self, model: &mut Model, translation: &mut Translation, folder: &mut Folder) -> Result<()> {
        if self.pooling != Pooling::Rank {
            return Ok(());
        }
        let heads = [SCORE, "classifier.weight", "classifier.out_proj.weight"];
        let rows = heads.iter().find_map(|name| model.get(*name)).map(|head| head.view.shape[0]);
        let labels: Vec<String> = match rows {
            None | Some(1) if self.answers => {
                let head = answering_head(model, translation, folder)?;
                model.insert(SCORE.into(), head);
                ANSWERS.map(String::from).into()
            }
            Some(_) if self.answers => {
                return Err(translation.refuse("its classifier has several labels"));
            }
            rows => (0..rows.unwrap_or(0)).map(|row| label(row, translation)).collect::<Result<_>>()?,
        };
        translation.set(LABELS, Array::of_strings(&labels));
        Ok(())
    }

    /// A reranker with two types of token has most likely learned to tell the document by the second.
    pub fn warn_of_token_types(&self, metadata: &Metadata, folder: &mut Folder) {
        let types = metadata.get("tokenizer.ggml.token_type_count").and_then(|count| count.as_u64());
        if self.pooling == Pooling::Rank && types > Some(1) {
            let problem = "llama.cpp gives the query and the document one token type; if this reranker was trained \
                with two, its scores will differ from those in transformers";
            folder.warn(problem.to_owned());
        }
    }

    /// Adds the template that runtimes put a query and a document in.
    pub fn add_template(&self, metadata: &mut Metadata) {
        const NAMES: &str = "tokenizer.chat_templates";
        if self.answers {
            let mut names: Vec<String> = Vec::from_iter(
                metadata
                    .required::<Vec<&[u8]>>(NAMES)
                    .unwrap_or_default()
                    .into_iter()
                    .map(|name| String::from_utf8_lossy(name).into()),
            );
            names.retain(|name| name != "rerank");
            names.push("rerank".into());
            metadata.set(format!("{}.rerank", keys::CHAT_TEMPLATE), RANKING_PROMPT);
            metadata.set(NAMES, Array::of_strings(&names));
        }
    }
}

/// The pooling of a checkpoint whose files state none.
fn guess(
    name: Option<&str>,
    class: Option<&str>,
    translation: &mut Translation,
    folder: &mut Folder,
) -> Result<Pooling> {
    let (pooling, reason) = match translation.family.stacks {
        Stacks::FirstOfTwo | Stacks::EncoderAndDecoder => return Ok(Pooling::None),
        Stacks::Encoder => (Pooling::Mean, "no file says how this encoder pools"),
        Stacks::Decoder if translation.family.name != "qwen3" => return Ok(Pooling::None),
        Stacks::Decoder => {
            let hints = card::hints(folder, name)?;
            let has = |words: &[&str]| words.iter().any(|word| hints.contains(word));
            if has(&["rerank", "text-ranking"]) {
                (Pooling::Rank, "by its name or its card, this is a reranker")
            } else if has(&["embedding", "feature-extraction", "sentence-similarity"]) || class == Some("Qwen3Model") {
                (Pooling::Last, "by its name, class or card, this is an embedding model")
            } else {
                return Ok(Pooling::None);
            }
        }
    };
    translation.warn(format!("{reason}, so its pooling is set to {}; --pooling chooses another", pooling.name()));
    Ok(pooling)
}

fn label(row: u64, translation: &Translation) -> Result<String> {
    Ok(translation.config.text(&format!("id2label.{row}"))?.map_or(format!("LABEL_{row}"), String::from))
}

/// A row for each of the [`ANSWERS`]. Runtimes take their softmax, so a single score is set against zero.
fn answering_head(model: &Model, translation: &Translation, folder: &mut Folder) -> Result<Weight> {
    if let Some(score) = model.get(SCORE) {
        let row = score.view.clone().reshaped(vec![score.view.shape.iter().product()]);
        let view = View::stacked(vec![row.clone().widened(), row.map(|_| 0.0)]);
        return Ok(Weight { view, ..score.clone() });
    }
    let [embedding, head] = translation.dialect.ends(|name| model.contains_key(name));
    let head = model.get(&head).or(model.get(&embedding)).filter(|head| head.view.shape.len() == 2);
    let head = head.ok_or_else(|| folder.error(format!("the matrix {embedding} is missing")))?;
    let rows = head.view.shape[0];
    // The vocabulary is read again later, with its warnings.
    let vocabulary = Vocabulary::read(
        &mut Folder::open(&folder.tokenizer_home)?,
        translation.dialect.tokenizer_class,
        rows as usize,
    )?;
    let id =
        |answer| vocabulary.id(answer).ok_or_else(|| folder.error(format!("a reranker needs the token {answer:?}")));
    let ids = vec![id(ANSWERS[0])?.into(), id(ANSWERS[1])?.into()];
    Ok(Weight { view: head.view.clone().gathered(0, 1, rows, ids), ..head.clone() })
}
