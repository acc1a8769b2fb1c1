//! Telling a report as ggufkit wrote it, which a later one may replace, from text of the user's.
//!
//! Each file of a report ends in a comment with a checksum of all that stands before it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::job::Refusal;

const START: &str = "<!-- ggufkit report ";
/// No report is larger.
const MOST_BYTES: u64 = 64 << 20;

/// `text`, which ends in a newline, with its checksum.
pub fn sealed(text: &str) -> String {
    format!("{text}{START}{} -->\n", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

/// Checks that `path` is absent, empty, or an unchanged file of a report.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // Git and editors change line ends, and add byte order marks.
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let is_ours = match text.rfind(START) {
        Some(at) => sealed(&text[..at]).trim_end() == text.trim_end(),
        None => is_unsealed_markdown(&text) || is_unsealed_page(&text) || is_unsealed_chart(&text),
    };
    ensure!(is_ours || text.trim().is_empty(), Refusal::NotAReport(path.into()));
    Ok(())
}

// Version 0.1.0 wrote no checksum, so its files are known by their form.

fn is_unsealed_markdown(text: &str) -> bool {
    const LINES: [(&str, &str); 9] = [
        ("KL divergence (KLD) is how far", "one standard error."),
        ("![Size against KL divergence](", ".svg)"),
        ("Speeds are tokens a second in ggufkit", "."),
        ("What no divergence can show", "token ids."),
        ("Each tensor's type", "a lower divergence."),
        ("| ", " |"),
        ("<details>", "<details>"),
        ("<summary>", "</summary>"),
        ("</details>", "</details>"),
    ];
    let is_known = |line: &str| LINES.iter().any(|(start, end)| line.starts_with(start) && line.ends_with(end));
    let mut body = text.lines().skip(1).filter(|line| !line.is_empty());
    text.starts_with("## Quants of ") && text.ends_with("</details>\n") && body.all(is_known)
}

fn is_unsealed_page(text: &str) -> bool {
    let has_our_parts = [("<title>Quants of ", 1), ("<h2>", 3), ("<p>", 4), ("<table>", 3)]
        .into_iter()
        .all(|(tag, count)| text.matches(tag).count() == count);
    text.starts_with("<!DOCTYPE html>\n") && text.ends_with("</table>\n</div>\n</body>\n</html>\n") && has_our_parts
}

fn is_unsealed_chart(text: &str) -> bool {
    text.starts_with("<svg width=\"820\" height=\"480\"") && text.contains("Mean KL divergence (lower is better)")
}
