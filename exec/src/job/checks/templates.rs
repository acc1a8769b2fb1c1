//! Whether a model is prompted as its reference would be.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ggufkit_gguf::{Metadata, keys};

use super::{Status, Verdict, conversations, list};
use crate::text::{ChatEngine, ChatError, ChatTemplate};

/// A model's templates, by the keys that hold them in GGUF.
pub type Templates = BTreeMap<String, ChatTemplate>;

pub fn read(metadata: &Metadata) -> Result<Templates> {
    let mut templates = Templates::new();
    for (key, _) in metadata.iter() {
        if key.strip_prefix(keys::CHAT_TEMPLATE).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')) {
            templates.extend(ChatTemplate::from_key(metadata, key)?.map(|template| (key.to_owned(), template)));
        }
    }
    Ok(templates)
}

pub fn check(model: &Metadata, reference: &Templates) -> Result<Verdict> {
    let model = read(model)?;
    let mut rendered = 0;
    let mut doubts = Vec::new();
    for (key, expected) in reference {
        let found = model.get(key).with_context(|| format!("the reference has {key}, and it does not"))?;
        let is_default = key == keys::CHAT_TEMPLATE;
        // The default is rendered even if it is the reference's, to show that it works.
        if is_default || found != expected {
            let label = if is_default { String::new() } else { format!("{key}: ") };
            let comparison = compare(found, expected).map_err(|error| anyhow::anyhow!("{label}{error:#}"))?;
            rendered += comparison.rendered;
            doubts.extend(comparison.doubt.map(|doubt| label + &doubt));
        }
    }
    let added = model.keys().filter(|key| !reference.contains_key(*key));
    doubts.extend(added.map(|key| format!("it has {key}, and the reference does not")));
    Ok(match (reference.len(), rendered) {
        _ if !doubts.is_empty() => Status::Warning.since(list(&doubts)),
        (0, _) => Status::Passed.since("neither it nor the reference has a template"),
        (_, 0) => Status::Passed.since("the reference's templates"),
        _ => Status::Passed.since(format!("the reference's prompts for {rendered} conversations")),
    })
}

/// What is known of two templates that never gave different prompts.
struct Comparison {
    /// The conversations that both rendered.
    rendered: usize,
    /// Why that does not show them to be alike.
    doubt: Option<String>,
}

fn compare(found: &ChatTemplate, expected: &ChatTemplate) -> Result<Comparison> {
    let mut comparison = Comparison { rendered: 0, doubt: None };
    let mut refusal = String::new();
    let engine = ChatEngine::default();
    for (name, conversation) in conversations::all()? {
        match engine.render(expected, &conversation) {
            Ok(prompt) => {
                if found != expected {
                    let own = engine.render(found, &conversation).with_context(|| format!("for {name}"))?;
                    ensure!(own == prompt, "for {name}, {}", difference(&own, &prompt));
                }
                comparison.rendered += 1;
            }
            // Many templates refuse something, such as a system message.
            Err(ChatError::Template(problem)) => {
                if found != expected && engine.render(found, &conversation).is_ok() {
                    comparison.doubt = Some(format!("it renders {name}, and the reference does not: {problem}"));
                }
                refusal = format!("the chat template fails: {problem}");
            }
            // Each further conversation would take as long to be stopped.
            Err(error) => {
                refusal = error.to_string();
                comparison.doubt = Some(format!("not compared for {name}: {error}"));
                break;
            }
        }
    }
    if comparison.rendered == 0 {
        if found.source != expected.source {
            bail!("its text is not the reference's, for which {refusal}");
        }
        comparison.doubt = Some(format!("the reference's text, but not rendered: {refusal}"));
    }
    Ok(comparison)
}

fn difference(found: &str, expected: &str) -> String {
    let same = found.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
    let rest = |text: &str| text.chars().skip(same).take(40).collect::<String>();
    format!("from character {same} it writes {:?}, and the reference {:?}", rest(found), rest(expected))
}
