//! Reading text files, whatever their encoding.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::output;

/// What bytes 0x80 to 0x9F mean in Windows-1252. Every other byte is its own code point.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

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
    if text.contains("\r\n") {
        text = text.replace("\r\n", "\n");
        changes.push("changed CRLF line ends to LF");
    }
    if text.ends_with('\n') {
        text.pop();
    }
    Ok((text, changes))
}

fn decode(bytes: &[u8]) -> Result<(String, Option<&'static str>)> {
    if let Some(unit) = utf16_order(bytes) {
        let (pairs, odd_byte) = bytes.as_chunks();
        return match String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()) {
            Ok(text) if odd_byte.is_empty() => Ok((text, Some("read as UTF-16"))),
            _ => bail!("this looks like UTF-16 but is not valid; save it as UTF-8"),
        };
    }
    if let Ok(text) = str::from_utf8(bytes) {
        return Ok((text.into(), None));
    }
    // A few bad bytes, as left by `head -c`, must not turn every good character into mojibake.
    let (good, bad) = bytes.utf8_chunks().fold((0, 0), |(good, bad), chunk| {
        (good + chunk.valid().chars().filter(|c| !c.is_ascii()).count(), bad + usize::from(!chunk.invalid().is_empty()))
    });
    if good >= bad {
        return Ok((String::from_utf8_lossy(bytes).into(), Some("replaced invalid UTF-8")));
    }
    let letter = |&byte: &u8| byte.checked_sub(0x80).and_then(|at| WINDOWS_1252.chars().nth(at.into()));
    Ok((bytes.iter().map(|byte| letter(byte).unwrap_or((*byte).into())).collect(), Some("read as Windows-1252")))
}

/// How to read UTF-16 units, known from the byte order mark or from where the zero bytes fall.
fn utf16_order(bytes: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    let zeros = |first: usize| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let mostly_at = |first: usize| zeros(first) > (bytes.len() / 32).max(4 * zeros(1 - first));
    match bytes {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ if mostly_at(1) => Some(u16::from_le_bytes),
        _ if mostly_at(0) => Some(u16::from_be_bytes),
        _ => None,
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
