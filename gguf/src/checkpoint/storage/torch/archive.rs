//! The zip archive that PyTorch has written since 1.6: `NAME/data.pkl`, and `NAME/data/KEY` for each storage.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::ops::Range;

use rawzip::{CompressionMethod, RangeReader, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use super::{Contents, pickle};
use crate::limits;
use crate::repository::DataFile;

struct Bytes<'a> {
    file: &'a DataFile,
    len: u64,
}

impl ReaderAt for Bytes<'_> {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.len.saturating_sub(offset).min(out.len() as u64) as usize;
        if count > 0 {
            self.file.read_at(offset, &mut out[..count]).map_err(io::Error::other)?;
        }
        Ok(count)
    }
}

fn damaged(error: impl ToString) -> String {
    format!("its zip archive is damaged or truncated ({}); download or copy the file again", error.to_string())
}

struct Entry {
    /// The position of its own header, which tells where its data starts.
    header: u64,
    wayfinder: ZipArchiveEntryWayfinder,
}

fn open<'a>(bytes: &'a Bytes<'a>, buffer: &mut [u8]) -> Result<ZipArchive<&'a Bytes<'a>>, String> {
    ZipLocator::new().locate_in_reader(bytes, buffer, bytes.len).map_err(|(_, error)| damaged(error))
}

pub(super) fn read(file: &mut DataFile, len: u64) -> Result<Contents, String> {
    const HEADER_BYTES: u64 = 30;
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let entries = list(&open(&Bytes { file, len }, &mut buffer)?, &mut buffer)?;
    // Of a remote file, each header is then fetched without the data behind it.
    file.set_boundaries(entries.values().flat_map(|entry| [entry.header, entry.header.saturating_add(HEADER_BYTES)]));
    let bytes = Bytes { file, len };
    let archive = open(&bytes, &mut buffer)?;
    let locate = |name: &str| -> Result<Range<u64>, String> {
        let entry = entries.get(name).ok_or_else(|| format!("its zip archive lacks {name:?}"))?;
        let (start, end) = archive.get_entry(entry.wayfinder).map_err(damaged)?.compressed_data_range();
        if start <= end && end <= len { Ok(start..end) } else { Err(damaged("an entry lies outside the file")) }
    };

    if entries.contains_key("byteorder") {
        let mut order = Vec::new();
        RangeReader::new(&bytes, locate("byteorder")?).take(16).read_to_end(&mut order).map_err(damaged)?;
        if order != b"little" {
            return Err(super::BIG_ENDIAN.into());
        }
    }
    let (objects, root) = pickle::read(&mut BufReader::new(RangeReader::new(&bytes, locate("data.pkl")?)))?;
    let mut places = HashMap::new();
    for storage in objects.storages() {
        if !places.contains_key(&storage.key) {
            places.insert(storage.key.clone(), locate(&format!("data/{}", storage.key))?);
        }
    }
    Ok(Contents { objects, root, places })
}

/// The entries, by their names below the archive's one folder.
fn list(archive: &ZipArchive<&Bytes>, buffer: &mut [u8]) -> Result<HashMap<String, Entry>, String> {
    let mut found = HashMap::new();
    let mut entries = archive.entries(buffer);
    for _ in 0..=limits::ARCHIVE_ENTRIES {
        let Some(entry) = entries.next_entry().map_err(damaged)? else { return Ok(found) };
        let path = entry.file_path();
        let path = String::from_utf8_lossy(path.as_bytes());
        let name = path.split_once('/').map_or(&*path, |(_, name)| name);
        if name.len() as u64 > limits::ARCHIVE_NAME_BYTES {
            return Err(format!(
                "a name in its zip archive is above the limit of {} bytes",
                limits::ARCHIVE_NAME_BYTES
            ));
        }
        if entry.compression_method() != CompressionMethod::STORE {
            return Err(format!(
                "{name:?} is compressed, which torch.save never does; load the file and save it again"
            ));
        }
        if found
            .insert(name.to_owned(), Entry { header: entry.local_header_offset(), wayfinder: entry.wayfinder() })
            .is_some()
        {
            return Err(format!("its zip archive holds {name:?} twice"));
        }
    }
    Err(format!("its zip archive is above the limit of {} entries", limits::ARCHIVE_ENTRIES))
}
