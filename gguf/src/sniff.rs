//! Naming what a file is when it is not GGUF.

use crate::error::Defect;

/// Bytes of a file that [`identify`] can use.
pub(crate) const PROBE_BYTES: usize = 64;
/// The start of what a clone without Git LFS holds in place of a large file.
pub(crate) const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Says what a file that starts with `start` most likely is.
pub(crate) fn identify(start: &[u8]) -> Defect {
    const DOWNLOAD: &str = "the download failed; check the address and any access token, then try again";
    const RECONVERT: &str = "convert the model from its safetensors checkpoint with `ggufkit convert`";
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let begins = |magics: &[&[u8]]| magics.iter().any(|magic| start.starts_with(magic));
    let (kind, remedy) = if start.is_empty() {
        ("an empty file", DOWNLOAD)
    } else if b"GGUF".starts_with(start) {
        ("a truncated file of a few bytes", DOWNLOAD)
    } else if text.starts_with(LFS_POINTER) {
        ("a Git LFS pointer", "fetch the real file with `git lfs pull`")
    } else if start.get(8) == Some(&b'{') && start[4..8] == [0; 4] {
        ("a safetensors file", "give the checkpoint folder that holds it and its config.json")
    } else if text.starts_with(b"<") {
        ("an HTML or XML page", DOWNLOAD)
    } else if text.starts_with(b"{") {
        ("a JSON document", "give a GGUF file, or the folder of a checkpoint")
    } else if begins(&[b"lmgg", b"fmgg", b"tjgg", b"algg"]) {
        ("a GGML file from before GGUF", RECONVERT)
    } else if begins(&[b"PK\x03\x04", b"\x80\x02", b"\x80\x04"]) {
        ("a zip archive or PyTorch pickle", RECONVERT)
    } else if begins(&[b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"]) {
        ("a compressed file", "decompress it first")
    } else {
        ("a file of unknown kind", "a GGUF file starts with the bytes `GGUF`")
    };
    Defect::NotGguf { kind, remedy }
}

/// The number of pieces, if `name` ends like `.part1of2`.
pub(crate) fn raw_piece_count(name: &str) -> Option<u64> {
    let (index, count) = name.rsplit_once(".part")?.1.split_once("of")?;
    index.parse::<u64>().ok().and(count.parse().ok())
}
