//! Rewriting a card around the text that its user has added.
//!
//! A card ends in a comment with a checksum of each line that was written for it. Any other line is the user's.

use std::collections::BTreeSet;

const START: &str = "<!-- ggufkit rewrites the lines with these checksums, and keeps all others:";
const END: &str = "-->";
const RULE: &str = "---";

/// The two parts of a card.
#[derive(Default)]
pub(super) struct Card {
    /// The entries of its front matter. Each is a key at the margin, and whatever lines follow it.
    pub fields: Vec<String>,
    pub body: String,
}

/// What the user has put into a card.
#[derive(Default, PartialEq)]
struct Additions {
    fields: Vec<String>,
    /// The lines above all that was written for the card, and the rest.
    above: Vec<String>,
    below: Vec<String>,
}

fn checksum(line: &str) -> String {
    format!("{:06x}", xxhash_rust::xxh3::xxh3_64(line.trim_end().as_bytes()) & 0xff_ffff)
}

fn key(field: &str) -> &str {
    field.split(':').next().unwrap_or_default().trim()
}

/// The checksums that `text` records, and the card without that comment.
fn parse(text: &str) -> (Vec<&str>, Card) {
    let (comments, lines): (Vec<_>, Vec<_>) = text.trim_start().lines().partition(|line| line.starts_with(START));
    let checksums = comments.iter().flat_map(|line| line[START.len()..].trim_end_matches(END).split_whitespace());

    let is_rule = |line: &&str| line.trim_end() == RULE;
    let end = lines.iter().skip(1).position(is_rule).filter(|_| lines.first().is_some_and(is_rule));
    let (front, body) = end.map_or((&[][..], &lines[..]), |end| (&lines[1..=end], &lines[end + 2..]));
    let mut fields: Vec<String> = Vec::new();
    for line in front.iter().filter(|line| !line.trim().is_empty()) {
        match fields.last_mut().filter(|_| line.starts_with([' ', '\t', '-'])) {
            Some(field) => *field += &format!("\n{line}"),
            None => fields.push(line.to_string()),
        }
    }
    (checksums.collect(), Card { fields, body: body.join("\n") })
}

impl Card {
    fn checksums(&self) -> Vec<String> {
        let lines = self.body.lines().filter(|line| !line.trim().is_empty());
        self.fields.iter().map(String::as_str).chain(lines).map(checksum).collect()
    }
}

fn additions(text: &str) -> Additions {
    let (checksums, card) = parse(text);
    let places: BTreeSet<(&str, usize)> = checksums.into_iter().zip(0..).collect();
    let find = |text: &str, from: usize| {
        let sum = checksum(text);
        places.range((sum.as_str(), from)..).next().filter(|(other, _)| *other == sum).map(|&(_, place)| place)
    };
    let fields = card.fields.into_iter().filter(|field| find(field, 0).is_none()).collect();
    let mut additions = Additions { fields, ..Additions::default() };

    let mut next = 0;
    let mut is_in_own_code = false;
    for line in card.body.lines() {
        // A line without words, such as a code fence, could be anyone's unless it is the next that was written.
        let has_words = line.trim_start_matches('`').chars().filter(|c| c.is_alphanumeric()).count() > 4;
        if let Some(at) = find(line, next).filter(|&at| !is_in_own_code && (at == next || has_words)) {
            next = at + 1;
            continue;
        }
        is_in_own_code ^= line.starts_with("```");
        let own = if next == 0 { &mut additions.above } else { &mut additions.below };
        let follows_text = own.last().is_some_and(|last| !last.trim().is_empty());
        if !line.trim().is_empty() || follows_text || is_in_own_code {
            own.push(line.into());
        }
    }
    for own in [&mut additions.above, &mut additions.below] {
        own.pop_if(|last| last.trim().is_empty());
    }
    additions
}

/// Whether the user has added anything to the card in `text`.
pub(super) fn has_additions(text: &str) -> bool {
    additions(text) != Additions::default()
}

/// Whether `first` has all that the user has added to `second`.
pub(super) fn has_additions_of(first: &str, second: &str) -> bool {
    let Additions { fields, above, below } = additions(second);
    fields.iter().chain(&above).chain(&below).all(|line| first.contains(line.as_str()))
}

/// The text of `card`, with what the user has added to the `earlier` one. That stays whole if `card` is no different.
pub(super) fn merge(card: &Card, earlier: &str) -> String {
    let checksums = card.checksums();
    if parse(earlier).0 == checksums {
        return earlier.into();
    }
    let own = additions(earlier);
    let is_free = |field: &&String| own.fields.iter().all(|other| key(other) != key(field));
    let fields: Vec<_> = card.fields.iter().filter(is_free).chain(&own.fields).map(String::as_str).collect();
    let blocks = [
        format!("{RULE}\n{}\n{RULE}", fields.join("\n")),
        own.above.join("\n"),
        card.body.trim_end().into(),
        own.below.join("\n"),
        format!("{START} {} {END}", checksums.join(" ")),
    ];
    blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

/// For fuzzing: `earlier`, rewritten as a card with this body.
pub fn rewrite_card(body: &str, earlier: &str) -> String {
    merge(&Card { fields: vec!["tags: [\"gguf\"]".into()], body: body.into() }, earlier)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(row: &str) -> Card {
        let fields = vec!["license: \"mit\"".into(), format!("tags: [\"{row}\"]")];
        Card { fields, body: format!("# The title\n\n| Quant | {row} |\n\n```sh\nllama-server {row}\n```\n") }
    }

    #[test]
    fn lines_added_anywhere_survive_and_nothing_else_does() {
        let code = "```sh\nmine\n\n\nllama-server old\n```";
        let edited = merge(&card("old"), "")
            .replace("license: \"mit\"", "license: other\nlanguage:\n- en")
            .replace("# The title\n", &format!("A banner.\n# The title\n\nA remark.\n\n{code}\n"))
            + "The end.\n";
        assert!(has_additions(&edited) && !has_additions(&merge(&card("old"), "")));
        assert_eq!(merge(&card("old"), &edited), edited);

        let merged = merge(&card("new"), &edited);
        let expected = format!(
            "---\ntags: [\"new\"]\nlicense: other\nlanguage:\n- en\n---\n\nA banner.\n\n{}\nA remark.\n\n{code}\n\nThe end.\n\n",
            card("new").body
        );
        assert_eq!(merged.split(START).next().unwrap(), expected);
        assert_eq!(merge(&card("new"), &merge(&card("third"), &merged)), merged);
    }
}
