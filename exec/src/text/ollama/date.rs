//! Dates in a prompt. Ollama gives a template today's and yesterday's, as `2031-03-07`, and nothing else of the time.

use jiff::{SignedDuration, Timestamp};

/// 2031-03-07 04:05:06 and 2042-01-01 17:28:39. Every part of a date differs between them, and each in its own way.
pub const PROBE_TIMES: [Timestamp; 2] = [Timestamp::constant(1_930_622_706, 0), Timestamp::constant(2_272_210_119, 0)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Year,
    Month,
    MonthUnpadded,
    MonthName,
    MonthAbbreviated,
    Day,
    DayUnpadded,
}

impl Field {
    const FORMATS: [(Self, &str); 7] = [
        (Self::Year, "%Y"),
        (Self::Month, "%m"),
        (Self::MonthUnpadded, "%-m"),
        (Self::MonthName, "%B"),
        (Self::MonthAbbreviated, "%b"),
        (Self::Day, "%d"),
        (Self::DayUnpadded, "%-d"),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatePart {
    pub field: Field,
    pub of_yesterday: bool,
    format: &'static str,
}

impl DatePart {
    /// The part that has these texts at the two [`PROBE_TIMES`].
    pub fn matching(texts: [&str; 2]) -> Option<Self> {
        let parts = |of_yesterday| Field::FORMATS.map(|(field, format)| Self { field, of_yesterday, format });
        [false, true].into_iter().flat_map(parts).find(|part| PROBE_TIMES.map(|time| part.text(time)) == texts)
    }

    pub fn text(self, now: Timestamp) -> String {
        let time = if self.of_yesterday { now - SignedDuration::from_hours(24) } else { now };
        time.strftime(self.format).to_string()
    }
}

/// Cuts a text into numbers, English words and what lies between, so that each part of a date stands alone.
pub fn words(mut text: &str) -> Vec<&str> {
    let class = |character: char| (character.is_ascii_digit(), character.is_ascii_alphabetic());
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let (word, rest) = text.split_at(text.find(|next| class(next) != class(first)).unwrap_or(text.len()));
        words.push(word);
        text = rest;
    }
    words
}
