//! A chat format: the text that stands before each message, and after the last.

use super::choice::Choice;
use super::date::DatePart;
use super::dialogue::Dialogue;

/// What is removed from one end of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strip {
    #[default]
    Nothing,
    Newlines,
    Whitespace,
}

impl Strip {
    /// Whitespace is what Python's `str.strip` removes.
    pub fn removes(self, character: char) -> bool {
        match self {
            Self::Nothing => false,
            Self::Newlines => character == '\n',
            Self::Whitespace => character.is_whitespace() || ('\x1c'..='\x1f').contains(&character),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trim {
    pub start: Strip,
    pub end: Strip,
}

impl Trim {
    fn apply(self, text: &str) -> &str {
        text.trim_start_matches(|character| self.start.removes(character))
            .trim_end_matches(|character| self.end.removes(character))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Date(DatePart),
    /// The system message that opens the conversation.
    System(Trim),
    /// The message of the turn.
    Content(Trim),
}

/// What becomes of a system message that does not open the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaterSystem {
    /// It is a turn like the others.
    InPlace,
    /// It is joined to the first, since the Jinja template refuses, drops or moves it.
    Joined,
}

#[derive(Debug)]
pub struct Format {
    pub later_system: LaterSystem,
    /// What a turn adds to the prompt, up to the end of its message.
    pub turn: Choice<Vec<Piece>>,
    /// What follows the last message.
    pub ending: Choice<Vec<Piece>>,
}

impl Format {
    /// What the Go template writes.
    pub fn prompt(&self, dialogue: &Dialogue) -> String {
        let mut prompt = String::new();
        let mut write = |pieces: &[Piece], content: &str| {
            for piece in pieces {
                match piece {
                    Piece::Text(text) => prompt += text,
                    Piece::Date(part) => prompt += &part.text(dialogue.time),
                    Piece::System(trim) => prompt += trim.apply(dialogue.system.as_deref().unwrap_or_default()),
                    Piece::Content(trim) => prompt += trim.apply(content),
                }
            }
        };
        for (index, (_, content)) in dialogue.turns.iter().enumerate() {
            write(self.turn.get(dialogue.situation(index)), content);
        }
        write(self.ending.get(dialogue.situation(dialogue.turns.len())), "");
        prompt
    }
}
