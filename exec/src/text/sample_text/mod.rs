//! The text that models are compared on when the user gives none.

/// About 22 kB of prose, dialogue, code and mathematics, in seven languages.
///
/// A language model wrote it for this crate, so it carries the crate's licence and its news items
/// are fiction. Passages are short and interleaved, so a few chunks already cover every kind.
/// Changing it changes every figure measured on it.
pub fn sample_text() -> &'static str {
    include_str!("passages.txt")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_text_is_long_and_no_checkout_has_changed_its_line_ends() {
        let text = super::sample_text();
        assert!(text.len() > 20_000 && !text.contains('\r'));
    }
}
