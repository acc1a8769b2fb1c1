//! A format in the language of Go's `text/template`.
//!
//! Every text of the model's is a string literal in ASCII, and every line is an action that swallows the whitespace
//! before it. So nothing that a model says can end an action or a Modelfile's quotes, and line ends do not matter.

use std::collections::BTreeMap;

use super::choice::{Choice, Condition};
use super::date::{DatePart, Field};
use super::dialogue::Role;
use super::format::{Format, LaterSystem, Piece, Strip, Trim};

const HEADING: &str = "\
{{- /* Derived by ggufkit from the model's Jinja template, and checked against it on conversations of text. */}}
{{- /* It leaves out tools and thinking. */}}
";
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];

pub fn template(format: &Format) -> String {
    let (system, is_turn) = match format.later_system {
        LaterSystem::InPlace => (
            concat!(
                r#"$system := "" }}{{ with index .Messages 0 }}"#,
                r#"{{ if eq .Role "system" }}{{ $system = .Content }}{{ end }}{{ end"#
            ),
            r#"if or $i (ne .Role "system")"#,
        ),
        LaterSystem::Joined => ("$system := .System", r#"if ne .Role "system""#),
    };
    let mut go = Writer::default();
    go.line(system);
    go.line("$last := -1 }}{{ $lastUser := -1");
    go.block("range $i, $_ := .Messages", |go| {
        go.line(&format!("{is_turn} }}}}{{{{ $last = $i }}}}{{{{ end"));
        go.line(r#"if not (eq .Role "system" "assistant") }}{{ $lastUser = $i }}{{ end"#);
    });
    go.line(r#"$previous := """#);
    go.block("range $i, $_ := .Messages", |go| {
        go.block(is_turn, |go| {
            // A tool's result counts as the user's. Only so, or beside a system message that moved, does a role repeat.
            go.line(r#"$role := "user" }}{{ if eq .Role "system" "assistant" }}{{ $role = .Role }}{{ end"#);
            go.block("if eq $role $previous", |go| {
                go.line(r#""\n\n" }}{{ .Content"#);
                go.otherwise(&format.turn);
            });
            go.line("$previous = $role");
        });
    });
    go.choice(&format.ending);
    go.finish()
}

#[derive(Default)]
struct Writer {
    text: String,
    depth: usize,
    /// The definitions of the templates that are called, by name.
    helpers: BTreeMap<String, String>,
}

impl Writer {
    fn line(&mut self, action: &str) {
        self.text += &format!("{}{{{{- {action} }}}}\n", "  ".repeat(self.depth));
    }

    fn block(&mut self, opening: &str, body: impl FnOnce(&mut Self)) {
        self.line(opening);
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("end");
    }

    /// Starts another branch of the block that is open.
    fn branch(&mut self, opening: &str) {
        self.depth -= 1;
        self.line(opening);
        self.depth += 1;
    }

    fn choice(&mut self, choice: &Choice<Vec<Piece>>) {
        match choice {
            Choice::Always(pieces) => pieces.iter().for_each(|piece| self.piece(piece)),
            Choice::If(condition, yes, no) => self.block(&format!("if {}", test(*condition)), |go| {
                go.choice(yes);
                go.otherwise(no);
            }),
        }
    }

    fn otherwise(&mut self, choice: &Choice<Vec<Piece>>) {
        match choice {
            Choice::Always(pieces) if pieces.is_empty() => {}
            Choice::Always(_) => {
                self.branch("else");
                self.choice(choice);
            }
            Choice::If(condition, yes, no) => {
                self.branch(&format!("else if {}", test(*condition)));
                self.choice(yes);
                self.otherwise(no);
            }
        }
    }

    fn piece(&mut self, piece: &Piece) {
        match piece {
            Piece::Text(text) => self.line(&literal(text)),
            Piece::Date(part) => self.date(*part),
            Piece::System(trim) => self.trimmed("$system", *trim),
            Piece::Content(trim) => self.trimmed(".Content", *trim),
        }
    }

    /// Calls the template `name`, which `body` defines.
    fn call(&mut self, name: &str, argument: &str, body: impl FnOnce(&mut Self)) {
        let mut helper = Self::default();
        helper.block(&format!("define {}", literal(name)), body);
        self.helpers.insert(name.into(), helper.text);
        self.line(&format!("template {} {argument}", literal(name)));
    }

    fn date(&mut self, part: DatePart) {
        let date = if part.of_yesterday { "yesterdayDate" } else { "currentDate" };
        let digits = match part.field {
            Field::Year => format!("(slice {date} 0 4)"),
            Field::Day | Field::DayUnpadded => format!("(slice {date} 8 10)"),
            _ => format!("(slice {date} 5 7)"),
        };
        let months = |go: &mut Self, letters: usize| {
            for (number, name) in (1..).zip(MONTHS) {
                go.line(&format!(r#"if eq . "{number:02}" }}}}{name:.letters$}{{{{ end"#));
            }
        };
        match part.field {
            Field::Year | Field::Month | Field::Day => self.line(&digits),
            Field::MonthName => self.call("month", &digits, |go| months(go, "September".len())),
            Field::MonthAbbreviated => self.call("short month", &digits, |go| months(go, 3)),
            Field::MonthUnpadded | Field::DayUnpadded => self.call("unpadded", &digits, |go| {
                go.line(r#"if lt . "10" }}{{ slice . 1 }}{{ else }}{{ . }}{{ end"#);
            }),
        }
    }

    /// Ollama has no function that trims, so a loop takes off one character at a time.
    fn trimmed(&mut self, value: &str, trim: Trim) {
        if trim == Trim::default() {
            return self.line(value);
        }
        let name = format!("without {:?} before and {:?} after", trim.start, trim.end).to_lowercase();
        self.call(&name, value, |go| {
            go.line("$text := .");
            go.strip(trim.start, |bytes| [format!("slice $text 0 {bytes}"), format!("slice $text {bytes}")]);
            go.strip(trim.end, |bytes| {
                // There is no subtraction either.
                let kept = format!("(len (slice $text {bytes}))");
                [format!("slice $text {kept}"), format!("slice $text 0 {kept}")]
            });
            go.line("$text");
        });
    }

    /// `cut` gives expressions for so many bytes at one end of `$text`, and for the rest.
    fn strip(&mut self, strip: Strip, cut: impl Fn(usize) -> [String; 2]) {
        if strip == Strip::Nothing {
            return;
        }
        let mut by_length: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for character in ('\0'..='\u{3000}').filter(|&character| strip.removes(character)) {
            by_length.entry(character.len_utf8()).or_default().push(literal(&character.to_string()));
        }
        self.block("range len $text", |go| {
            for (bytes, characters) in by_length {
                let [end, rest] = cut(bytes);
                go.block(&format!("if and (ge (len $text) {bytes}) (eq ({end}) {})", characters.join(" ")), |go| {
                    go.line(&format!("$text = {rest} }}}}{{{{ continue"));
                });
            }
            go.line("break");
        });
    }

    fn finish(self) -> String {
        let text = [HEADING.into(), self.text].into_iter().chain(self.helpers.into_values()).collect::<String>();
        // The last action swallows the final newline.
        format!("{}-}}}}\n", text.strip_suffix("}}\n").unwrap_or(&text))
    }
}

fn test(condition: Condition) -> String {
    match condition {
        Condition::Role(role) => format!("eq $role {}", literal(role.name())),
        Condition::Previous(role) => format!("eq $previous {}", literal(role.map_or("", Role::name))),
        Condition::HasSystem => "$system".into(),
        Condition::Last => "eq $i $last".into(),
        Condition::UserFollows => "lt $i $lastUser".into(),
    }
}

fn literal(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' | '\n' | '\r' | '\t' => character.escape_default().to_string(),
        ' '..='~' => character.to_string(),
        '\0'..='\u{ffff}' => format!("\\u{:04x}", u32::from(character)),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
