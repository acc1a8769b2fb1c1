//! Keeping text from files from acting on a terminal or a page.

/// Control characters, line separators, and the marks that reorder bidirectional text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with unsafe characters spelled out as `\n` or `\u{1b}`.
pub fn escape(text: &str) -> String {
    spell_out(text, is_unsafe, |c| c.escape_default().to_string())
}

/// As [`escape`], but newlines and tabs stay.
pub fn escape_lines(text: &str) -> String {
    spell_out(text, |c| is_unsafe(c) && !matches!(c, '\n' | '\t'), |c| c.escape_default().to_string())
}

/// `text` as the literal content of a Markdown paragraph or table cell.
pub fn escape_markdown(text: &str) -> String {
    spell_out(text, |c| r"\`*_[]<>|&~$!#".contains(c), |c| format!("\\{c}"))
}

/// `text` as the literal content of an HTML element or quoted attribute.
pub fn escape_html(text: &str) -> String {
    spell_out(text, |c| "&<>\"'".contains(c), |c| format!("&#{};", u32::from(c)))
}

/// Equal JSON without the unsafe characters that JSON allows in strings.
pub fn escape_json(json: &str) -> String {
    spell_out(json, |c| is_unsafe(c) && c != '\n', |c| format!("\\u{:04x}", u32::from(c)))
}

fn spell_out(text: &str, chosen: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if chosen(c) { out += &spell(c) } else { out.push(c) }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unsafe_characters_are_spelled_out() {
        assert_eq!(escape("é日\\\n\x1b[2J\u{9b}\u{202e}"), r"é日\\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(escape_lines("a\n\tb\r"), "a\n\tb\\r");
        assert_eq!(escape_json("\"\u{202e}\x7f\"\n"), "\"\\u202e\\u007f\"\n");
    }
}
