//! A conversation of text, and what a format may know of each turn.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

/// A conversation as Ollama hands it to a template: no two neighbours have the same role.
#[derive(Clone, Debug)]
pub struct Dialogue {
    /// The system message that opens it.
    pub system: Option<String>,
    /// The other messages.
    pub turns: Vec<(Role, String)>,
    pub time: Timestamp,
}

/// How near a turn is to the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A user's turn follows, at once or later.
    Earlier,
    /// Turns follow, but none of the user's.
    LastRound,
    Last,
}

/// All that the text before a turn may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Situation {
    pub has_system: bool,
    /// None before the first turn.
    pub previous: Option<Role>,
    /// None after the last turn.
    pub next: Option<(Role, Place)>,
}

impl Dialogue {
    /// The situation before turn `index`, or at the end if there is no such turn.
    pub fn situation(&self, index: usize) -> Situation {
        let (before, rest) = self.turns.split_at(index);
        let next = rest.split_first().map(|((role, _), later)| match later {
            [] => (*role, Place::Last),
            _ if later.iter().any(|(role, _)| *role == Role::User) => (*role, Place::Earlier),
            _ => (*role, Place::LastRound),
        });
        Situation { has_system: self.system.is_some(), previous: before.last().map(|(role, _)| *role), next }
    }
}
