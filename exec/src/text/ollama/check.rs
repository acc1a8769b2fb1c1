//! Holding a format to the Jinja template, on conversations that it was not learnt from.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::Obstacle;
use super::date::PROBE_TIMES;
use super::dialogue::Dialogue;
use super::dialogue::Role::{Assistant, System, User};
use super::format::{Format, LaterSystem};
use super::reference::Reference;
use crate::text::ChatError;

const CONVERSATIONS: usize = 200;
/// So many of them must be accepted by the Jinja template. Half have a system message, which some templates refuse.
const ACCEPTED: usize = 50;
const SEED: u64 = 24;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "Hello", "what is", "THE", "rain", "42", "3.5", "?", ".", ",", ":", "# Title", "- item", "é", "ß", "東京", "🙂",
    "{{ x }}", "{% y %}", "{\"a\": [1]}", "'", "\"", "\"\"\"", "```", "\\", "\\n", "%s", "$1",
    "<b>", "</b>", "&", "/", "|",
];
const SPACES: &[&str] = &["", "", "", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", " \n", "\n ", "\u{a0}", "\u{3000}"];
/// A string of the template's that has one of these belongs to tools or thinking, which the Go template leaves out.
const LEFT_OUT: [&str; 3] = ["tool", "think", "channel"];
const KEYWORD_BYTES: usize = 40;
const KEYWORDS: usize = 500;
/// Characters of a difference that are shown.
const SHOWN: usize = 30;

pub fn agree(reference: &Reference, format: &Format) -> Result<(), Obstacle> {
    let mut random = Rng::with_seed(SEED);
    let mut accepted = 0;
    for _ in 0..CONVERSATIONS {
        accepted += usize::from(compare(reference, format, &dialogue(&mut random, format.later_system))?);
    }
    if accepted < ACCEPTED {
        return Err(Obstacle::Choosy);
    }
    ignores_keywords(reference, format)
}

/// Whether the Jinja template accepts `dialogue`. It is an error if the prompts then differ.
fn compare(reference: &Reference, format: &Format, dialogue: &Dialogue) -> Result<bool, Obstacle> {
    let found = match reference.prompt(dialogue) {
        Err(ChatError::Template(_)) => return Ok(false),
        outcome => outcome?,
    };
    let derived = format.prompt(dialogue);
    if found == derived {
        return Ok(true);
    }
    let same = found.chars().zip(derived.chars()).take_while(|(a, b)| a == b).count();
    let excerpt = |text: &str| text.chars().skip(same.saturating_sub(SHOWN / 2)).take(SHOWN).collect();
    Err(Obstacle::Irregular { found: excerpt(&found), derived: excerpt(&derived) })
}

fn dialogue(random: &mut Rng, later_system: LaterSystem) -> Dialogue {
    let count = if random.u8(..20) == 0 { random.usize(8..40) } else { random.usize(1..8) };
    let mut role = if random.u8(..8) == 0 { Assistant } else { User };
    let mut turns = Vec::new();
    for _ in 0..count {
        turns.push((role, message(random)));
        role = match role {
            User | Assistant if later_system == LaterSystem::InPlace && random.u8(..8) == 0 => System,
            System if random.bool() => Assistant,
            User => Assistant,
            Assistant | System => User,
        };
    }
    Dialogue { system: random.bool().then(|| message(random)), turns, time: time(random) }
}

/// A text that is not blank. A few are long, for templates that shorten them.
fn message(random: &mut Rng) -> String {
    let count = if random.u8(..100) == 0 { 2000 } else { random.usize(1..12) };
    let mut pick = |texts: &[&'static str]| texts[random.usize(..texts.len())];
    let mut text = String::from(pick(SPACES));
    for _ in 0..count {
        text += pick(WORDS);
        text += pick(SPACES);
    }
    text
}

fn time(random: &mut Rng) -> Timestamp {
    PROBE_TIMES[0] + SignedDuration::from_mins(random.i64(..).rem_euclid(10 * 365 * 24 * 60))
}

/// Chance would never find a word that the template looks for, so its own strings are tried as messages.
fn ignores_keywords(reference: &Reference, format: &Format) -> Result<(), Obstacle> {
    let is_keyword = |text: &&str| {
        let is_left_out = LEFT_OUT.iter().any(|word| text.to_lowercase().contains(word));
        !text.trim().is_empty() && text.len() <= KEYWORD_BYTES && !is_left_out
    };
    let strings: BTreeSet<_> = reference.source().split(['\'', '"']).filter(is_keyword).collect();
    let keywords: Vec<_> = strings.into_iter().take(KEYWORDS).map(|text| text.replace("\\n", "\n")).collect();

    let try_text = |text: &str| -> Result<(), Obstacle> {
        for system in [None, Some(text.to_owned())] {
            let turns = [User, Assistant, User].map(|role| (role, text.to_owned())).into();
            compare(reference, format, &Dialogue { system, turns, time: PROBE_TIMES[0] })?;
        }
        Ok(())
    };
    try_text(&format!("All of {}", keywords.join(" "))).map_err(|obstacle| {
        keywords.into_iter().find(|keyword| try_text(keyword).is_err()).map_or(obstacle, Obstacle::Keyword)
    })
}
