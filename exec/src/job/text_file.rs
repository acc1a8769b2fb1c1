//! Reading text files as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::watch::Watch;
use super::{Note, Observer, Refusal};

/// A text, and what had to be done to it; or why the bytes are no text.
type Decoded = Result<(String, Vec<String>), &'static str>;

/// The limit of a file that may be as long as memory allows.
pub const ANY_LENGTH: u64 = u64::MAX;

/// The contents of a text file of at most `limit` bytes, as UTF-8 without a byte order mark and otherwise as they are.
pub fn read_text_file(path: &Path, limit: u64, observer: &(impl Observer + Clone + 'static)) -> super::Result<String> {
    Watch::run(observer.clone(), |watch| watch.read_verbatim(path, limit))
}

/// Refuses a file that is known to have more than `limit` bytes. It need not exist.
pub(super) fn check_length(path: &Path, limit: u64) -> Result<()> {
    let len = path.metadata().map_or(0, |about| about.len());
    ensure!(len <= limit, "{} has {len} bytes, above the limit of {limit}", path.display());
    Ok(())
}

impl Watch {
    pub fn read_bytes(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        self.protect([path]);
        check_length(path, limit)?;
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {}", path.display()))?;
        // A pipe tells no length beforehand.
        ensure!(bytes.len() as u64 <= limit, "{} goes on above the limit of {limit} bytes", path.display());
        Ok(bytes)
    }

    /// As [`read_text_file`].
    pub fn read_verbatim(&self, path: &Path, limit: u64) -> Result<String> {
        self.read_as(path, limit, decode, false)
    }

    /// The contents of a text file as clean UTF-8, with LF line ends and without a final one.
    pub fn read_normalised(&self, path: &Path, limit: u64, is_scored: bool) -> Result<String> {
        self.read_as(path, limit, normalise, is_scored)
    }

    fn read_as(&self, path: &Path, limit: u64, convert: fn(&[u8]) -> Decoded, is_scored: bool) -> Result<String> {
        let refuse = |problem| Refusal::NotText { path: path.into(), problem, is_scored };
        let (text, changes) = convert(&self.read_bytes(path, limit)?).map_err(refuse)?;
        if !changes.is_empty() {
            self.note(Note::TextChanged { path: path.into(), changes, is_scored });
        }
        Ok(text)
    }
}

fn normalise(bytes: &[u8]) -> Decoded {
    let (mut text, mut changes) = decode(bytes)?;
    if text.contains('\0') {
        return Err("this is not a text file, since it holds zero bytes");
    }
    if text.contains('\r') {
        changes.push(format!("changed {} line ends to LF", if text.contains("\r\n") { "CRLF" } else { "CR" }));
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    if text.ends_with('\n') {
        text.pop();
    }
    Ok((text, changes))
}

fn decode(bytes: &[u8]) -> Decoded {
    let (text, encoding, is_damaged) = likely_encoding(bytes).decode(bytes);
    let mut changes = Vec::new();
    match encoding.name() {
        "UTF-16LE" | "UTF-16BE" if is_damaged => {
            return Err("this looks like UTF-16 but is not valid; save it as UTF-8");
        }
        "UTF-8" => changes.extend(is_damaged.then(|| "replaced invalid UTF-8".into())),
        name => changes.push(format!("read as {name}")),
    }
    changes.extend(Encoding::for_bom(bytes).map(|_| "removed the byte order mark".into()));
    Ok((text.into_owned(), changes))
}

/// The encoding of text without a byte order mark. chardetng knows neither UTF-16 nor UTF-8 that was cut short, and
/// version 0.1.0 read both, so those two are told apart first.
fn likely_encoding(bytes: &[u8]) -> &'static Encoding {
    let zeros = |first: usize| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let has_zeros_at = |first: usize| bytes.contains(&0) && zeros(first) > (bytes.len() / 32).max(4 * zeros(1 - first));
    let bad = || bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    let good = || bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|c| !c.is_ascii()).count();
    if has_zeros_at(1) {
        UTF_16LE
    } else if has_zeros_at(0) {
        UTF_16BE
    } else if str::from_utf8(bytes).is_ok() || good() >= bad() {
        UTF_8
    } else {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(bytes, true);
        // The hint of a western domain settles doubtful cases for Windows-1252.
        detector.guess(Some(b"fr"), Utf8Detection::Deny)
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
