//! Learning a format: for each situation, the shortest conversation that has it is rendered with marks as messages.

use jiff::Timestamp;

use super::Obstacle;
use super::choice::Choice;
use super::date::{self, DatePart, PROBE_TIMES};
use super::dialogue::Role::{Assistant, System, User};
use super::dialogue::{Dialogue, Place, Role, Situation};
use super::format::{Format, LaterSystem, Piece, Strip, Trim};
use super::reference::Reference;
use crate::text::ChatError;

/// Spaces that no template writes. They stand before and after each mark, and are gone where the template trims.
const BEFORE: char = '\u{2003}';
const AFTER: char = '\u{2002}';
const SYSTEM_MARK: &str = "Mark0System";

pub fn format(reference: &Reference, later_system: LaterSystem) -> Result<Format, Obstacle> {
    let roles: &[Role] = match later_system {
        LaterSystem::InPlace => &[User, Assistant, System],
        LaterSystem::Joined => &[User, Assistant],
    };
    let mut rows = Vec::new();
    for situation in situations(roles) {
        rows.push((situation, pieces_or_stand_in(reference, situation)?));
    }
    let (turns, endings): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(situation, _)| situation.next.is_some());
    Ok(Format { later_system, turn: Choice::of(&turns), ending: Choice::of(&endings) })
}

/// What follows an answer: at the end of a conversation, and up to the next question.
pub fn after_answer(reference: &Reference) -> Result<[String; 2], Obstacle> {
    let after = |roles: &[Role]| -> Result<String, Obstacle> {
        let text = reference.whole(&marked(false, roles, PROBE_TIMES[0]))?;
        Ok(between(&text, 2, roles.len() > 2)?.trim_end_matches(BEFORE).into())
    };
    Ok([after(&[User, Assistant])?, after(&[User, Assistant, User])?])
}

/// Every situation that turns of these roles can be in.
fn situations(roles: &[Role]) -> Vec<Situation> {
    let places = |&role| [Place::Earlier, Place::LastRound, Place::Last].map(|place| Some((role, place)));
    let is_possible = |situation: &Situation| match (situation.previous, situation.next) {
        (None, None) => situation.has_system,
        (None, Some((System, _))) => false,
        // Only a system message can come between an answer and the end.
        (_, Some((Assistant, Place::LastRound))) if !roles.contains(&System) => false,
        (previous, next) => previous != next.map(|(role, _)| role),
    };
    let mut situations = Vec::new();
    for has_system in [false, true] {
        for previous in roles.iter().copied().map(Some).chain([None]) {
            let nexts = roles.iter().flat_map(places).chain([None]);
            situations.extend(nexts.map(|next| Situation { has_system, previous, next }).filter(is_possible));
        }
    }
    situations
}

/// Ollama cannot refuse a conversation, and it makes odd ones itself when it drops turns that do not fit. Where the
/// Jinja template refuses the way that one starts, no message is lost.
fn pieces_or_stand_in(reference: &Reference, situation: Situation) -> Result<Vec<Piece>, Obstacle> {
    let refusal = match pieces(reference, situation) {
        Err(refusal @ Obstacle::Chat(ChatError::Template(_))) => refusal,
        outcome => return outcome,
    };
    match (situation.previous, situation.next) {
        // An empty question goes first.
        (None, None | Some((Assistant, _))) => {
            let question = Situation { next: Some((User, Place::Earlier)), ..situation };
            let mut pieces = pieces_or_stand_in(reference, question)?;
            pieces.retain(|piece| !matches!(piece, Piece::Content(_)));
            pieces.extend(pieces_or_stand_in(reference, Situation { previous: Some(User), ..situation })?);
            Ok(pieces)
        }
        // The system message opens the first question.
        _ if situation.has_system => {
            let mut pieces = pieces(reference, Situation { has_system: false, ..situation })?;
            if let (None, Some(content)) = (situation.previous, pieces.last().cloned()) {
                pieces.pop();
                pieces.extend([Piece::System(Trim::default()), Piece::Text("\n\n".into()), content]);
            }
            Ok(pieces)
        }
        _ => Err(refusal),
    }
}

/// What the Jinja template writes in `situation`.
fn pieces(reference: &Reference, situation: Situation) -> Result<Vec<Piece>, Obstacle> {
    let earlier: &[Role] = match situation.previous {
        None => &[],
        Some(User) => &[User],
        Some(Assistant) => &[User, Assistant],
        Some(System) => &[User, Assistant, System],
    };
    let later: &[Role] = match situation.next {
        None | Some((_, Place::Last)) => &[],
        Some((Assistant, Place::LastRound)) => &[System],
        Some((_, Place::LastRound)) => &[Assistant],
        Some((User, Place::Earlier)) => &[Assistant, User],
        Some((_, Place::Earlier)) => &[User],
    };
    let role = situation.next.map(|(role, _)| role);
    let roles = [earlier, role.as_slice(), later].concat();
    let index = earlier.len();

    let dialogues = PROBE_TIMES.map(|time| marked(situation.has_system, &roles, time));
    let prompt = reference.prompt(&dialogues[0])?;
    let on_another_day = reference.prompt(&dialogues[1])?;
    let gap = |prompt| between(prompt, index, role.is_some()).map(|gap| gap.trim_end_matches(BEFORE));
    let mut pieces = with_dates(gap(&prompt)?, gap(&on_another_day)?)?;
    if role.is_some() {
        pieces.push(Piece::Content(trim(reference, &dialogues[0], index, &prompt)?));
    }
    Ok(pieces)
}

fn mark(index: usize) -> String {
    format!("Mark{index}Turn")
}

fn marked(has_system: bool, roles: &[Role], time: Timestamp) -> Dialogue {
    let padded = |mark: &str| format!("{BEFORE}{mark}{AFTER}");
    let turns = roles.iter().enumerate().map(|(index, &role)| (role, padded(&mark(index)))).collect();
    Dialogue { system: has_system.then(|| padded(SYSTEM_MARK)), turns, time }
}

fn around(text: &str, index: usize) -> Result<(&str, &str), Obstacle> {
    text.split_once(&mark(index)).ok_or(Obstacle::Rewritten)
}

/// The text from the message before turn `index` to that turn's mark, or to the end if there is no such turn.
fn between(prompt: &str, index: usize, is_turn: bool) -> Result<&str, Obstacle> {
    let rest = match index.checked_sub(1) {
        Some(previous) => around(prompt, previous)?.1.trim_start_matches(AFTER),
        None => prompt,
    };
    Ok(if is_turn { around(rest, index)?.0 } else { rest })
}

/// The trimming that the spaces around a mark show.
fn whitespace_trim(before: &str, after: &str) -> Trim {
    let strip = |is_kept| if is_kept { Strip::Nothing } else { Strip::Whitespace };
    Trim { start: strip(before.ends_with(BEFORE)), end: strip(after.starts_with(AFTER)) }
}

/// How turn `index` is trimmed. Newlines alone are trimmed where one more of them makes `prompt` no longer.
fn trim(reference: &Reference, dialogue: &Dialogue, index: usize, prompt: &str) -> Result<Trim, Obstacle> {
    let (before, after) = around(prompt, index)?;
    let mut trim = whitespace_trim(before, after);

    let mut with_newlines = dialogue.clone();
    with_newlines.turns[index].1 = format!("\n{}\n", dialogue.turns[index].1);
    let longer = reference.prompt(&with_newlines)?;
    let (longer_before, longer_after) = around(&longer, index)?;
    if trim.start == Strip::Nothing && longer_before == before {
        trim.start = Strip::Newlines;
    }
    if trim.end == Strip::Nothing && longer_after == after {
        trim.end = Strip::Newlines;
    }
    Ok(trim)
}

/// The pieces of a text that was written at both [`PROBE_TIMES`].
fn with_dates(first: &str, second: &str) -> Result<Vec<Piece>, Obstacle> {
    let first = date::words(first);
    let second = date::words(second);
    if first.len() != second.len() {
        return Err(Obstacle::Clock);
    }
    let mut pieces = Vec::new();
    let mut fixed = String::new();
    for (word, other) in first.into_iter().zip(second) {
        if word == other {
            fixed += word;
        } else {
            pieces.extend(with_system(&std::mem::take(&mut fixed)));
            pieces.push(Piece::Date(DatePart::matching([word, other]).ok_or(Obstacle::Clock)?));
        }
    }
    pieces.extend(with_system(&fixed));
    Ok(pieces)
}

/// The pieces of a text that may hold the system message.
fn with_system(mut rest: &str) -> Vec<Piece> {
    let text = |text: &str| (!text.is_empty()).then(|| Piece::Text(text.into()));
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once(SYSTEM_MARK) {
        pieces.extend(text(before.trim_end_matches(BEFORE)));
        pieces.push(Piece::System(whitespace_trim(before, after)));
        rest = after.trim_start_matches(AFTER);
    }
    pieces.extend(text(rest));
    pieces
}
