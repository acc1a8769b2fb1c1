//! Reading text files, whatever their encoding.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::output;

#[derive(Debug, clap::Args)]
#[group(id = "text", multiple = false)]
pub struct TextArgs {
    /// Text file; its encoding and line ends are normalised, and one final newline is removed
    #[arg(short = 'f', long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Text file, taken byte for byte (also -bf)
    #[arg(long, value_name = "FILE")]
    binary_file: Option<PathBuf>,
}

impl TextArgs {
    /// The file that was named, if any.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().or(self.binary_file.as_deref())
    }

    /// The text, or `None` if no file was named. What was normalised is noted on stderr.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        let Some(path) = self.path() else { return Ok(None) };
        Ok(Some(if self.binary_file.is_some() {
            read_bytes(path)?
        } else {
            read_normalised(path, " (-bf takes the bytes as they are)")?.into()
        }))
    }
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The contents of a text file as clean UTF-8. What was normalised is noted on stderr, with `advice`.
pub fn read_normalised(path: &Path, advice: &str) -> Result<String> {
    let (text, changes) =
        normalise(&read_bytes(path)?).map_err(|error| anyhow!("{}: {error}{advice}", path.display()))?;
    if !changes.is_empty() {
        output::note(format!("{}: {}{advice}", path.display(), changes.join(", ")));
    }
    Ok(text)
}

/// The contents of a text file as UTF-8 without a byte order mark, and otherwise as they are.
pub fn read_verbatim(path: &Path) -> Result<String> {
    let (text, recoded) = decode(&read_bytes(path)?).with_context(|| path.display().to_string())?;
    let bare = text.strip_prefix('\u{feff}');
    if let Some(change) = recoded.or(bare.and(Some("removed the byte order mark"))) {
        output::note(format!("{}: {change}", path.display()));
    }
    Ok(bare.unwrap_or(&text).into())
}

/// The text as clean UTF-8, and what had to be done to it.
fn normalise(bytes: &[u8]) -> Result<(String, Vec<&'static str>)> {
    let (mut text, recoded) = decode(bytes)?;
    ensure!(!text.contains('\0'), "this is not a text file, since it holds zero bytes");
    let mut changes = Vec::from_iter(recoded);
    if text.starts_with('\u{feff}') {
        text.remove(0);
        changes.push("removed the byte order mark");
    }
    if text.contains('\r') {
        changes.push(if text.contains("\r\n") { "changed CRLF line ends to LF" } else { "changed CR line ends to LF" });
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    if text.ends_with('\n') {
        text.pop();
    }
    Ok((text, changes))
}

/// The text with any byte order mark, and a note unless it was clean UTF-8.
fn decode(bytes: &[u8]) -> Result<(String, Option<&'static str>)> {
    let encoding = encoding_of(bytes);
    let (text, is_damaged) = encoding.decode_without_bom_handling(bytes);
    let note = match encoding.name() {
        "UTF-8" => is_damaged.then_some("replaced invalid UTF-8"),
        "windows-1252" => Some("read as Windows-1252"),
        _ => {
            ensure!(!is_damaged, "this looks like UTF-16 but is not valid; save it as UTF-8");
            Some("read as UTF-16")
        }
    };
    Ok((text.into_owned(), note))
}

/// UTF-16 shows by its byte order mark, or by where the zero bytes fall.
fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    let zeros = |first: usize| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let mostly_at = |first: usize| bytes.contains(&0) && zeros(first) > (bytes.len() / 32).max(4 * zeros(1 - first));
    // A few bad bytes, as left by `head -c`, must not turn every good character into mojibake.
    let bad = || bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    let good = || bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|c| !c.is_ascii()).count();
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) if encoding != UTF_8 => encoding,
        _ if mostly_at(1) => UTF_16LE,
        _ if mostly_at(0) => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() || good() >= bad() => UTF_8,
        _ => WINDOWS_1252,
    }
}

#[cfg(test)]
mod tests {
    use super::normalise;

    #[test]
    fn every_encoding_gives_the_clean_text() {
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for (bytes, changes) in [
            ("“café” €5\nŸ\n\n".into(), 0),
            ("\u{feff}“café” €5\r\nŸ\r\n\r\n".into(), 2),
            ("“café” €5\rŸ\r\r".into(), 1),
            ("“café” €5\rŸ\r\n\n".into(), 1),
            (b"\x93caf\xe9\x94 \x805\n\x9f\n\n".to_vec(), 1),
            (utf16("\u{feff}“café” €5\r\nŸ\r\n\r\n", u16::to_le_bytes), 3),
            (utf16("“café” €5\nŸ\n\n", u16::to_be_bytes), 1),
        ] {
            let (text, noted) = normalise(&bytes).unwrap();
            assert_eq!((text.as_str(), noted.len()), ("“café” €5\nŸ\n", changes));
        }
    }

    #[test]
    fn utf8_cut_inside_a_character_stays_utf8() {
        assert_eq!(normalise(&"日本語".as_bytes()[..8]).unwrap().0, "日本\u{fffd}");
    }

    #[test]
    fn binary_data_and_broken_utf16_are_refused() {
        assert!(normalise(b"GGUF\x03\0\0\0\0\0\0\0").is_err());
        assert!(normalise(b"\xff\xfea\0b").is_err());
    }
}
