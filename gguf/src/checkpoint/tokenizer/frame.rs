//! The special tokens that a tokenizer's post-processor puts around a text, and between two.

use serde_json::Value as Json;

use super::pretokenizer::steps;
use crate::document::Document;

/// The texts of those tokens.
#[derive(Default)]
pub(super) struct Frame<'a> {
    pub first: Option<&'a str>,
    pub last: Option<&'a str>,
    /// What follows `last` between the texts of a pair, as RoBERTa's second `</s>` does.
    pub separator: Option<&'a str>,
}

impl<'a> Frame<'a> {
    pub fn of(tokenizer: &'a Document) -> Self {
        let processors = steps(tokenizer.get("post_processor"), "processors");
        processors.into_iter().find_map(Self::of_step).unwrap_or_default()
    }

    fn of_step(step: &'a Json) -> Option<Self> {
        if step["type"] == "BertProcessing" || step["type"] == "RobertaProcessing" {
            let last = step["sep"][0].as_str();
            let separator = last.filter(|_| step["type"] == "RobertaProcessing");
            return Some(Self { first: step["cls"][0].as_str(), last, separator });
        }
        let special = |piece: &'a Json| piece["SpecialToken"]["id"].as_str();
        let single = step["single"].as_array()?;
        let pair = step["pair"].as_array().into_iter().flatten().map(special);
        let mut between = pair.skip_while(Option::is_some).skip(1).map_while(|text| text);
        Some(Self {
            first: single.first().and_then(special),
            last: single.last().and_then(special),
            separator: between.nth(1),
        })
    }
}
