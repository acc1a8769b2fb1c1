//! What the hub answers in the steps of an upload.
//!
//! The fields are those that `huggingface_hub` 2.8 reads, and those of Git LFS's batch API.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

/// The answer of `preupload`: how each file is to be sent.
#[derive(Deserialize)]
pub struct Modes {
    pub files: Vec<FileMode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileMode {
    pub path: String,
    pub upload_mode: Mode,
    /// Whether the repository's `.gitignore` excludes it.
    #[serde(default)]
    pub should_ignore: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Inside the commit.
    Regular,
    /// Before the commit, which then names it by its hash.
    Lfs,
}

/// The answer of `objects/batch`, when asked about one file.
#[derive(Deserialize)]
pub struct Batch {
    pub transfer: Option<String>,
    #[serde(default)]
    pub objects: Vec<Object>,
}

#[derive(Deserialize)]
pub struct Object {
    /// There are none if the server has the content.
    pub actions: Option<Actions>,
    pub error: Option<ObjectError>,
}

#[derive(Deserialize)]
pub struct ObjectError {
    pub message: String,
}

#[derive(Deserialize)]
pub struct Actions {
    pub upload: Option<Action>,
    pub verify: Option<Action>,
}

#[derive(Deserialize)]
pub struct Action {
    pub href: String,
    header: Option<BTreeMap<String, Value>>,
}

/// One piece of a multipart transfer.
pub struct Part<'a> {
    pub href: &'a str,
    pub range: Range<u64>,
}

impl Action {
    /// The header fields to send. A multipart transfer keeps its parts here instead.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.header.iter().flatten().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
    }

    fn chunk_size(&self) -> Option<&Value> {
        self.header.as_ref()?.get("chunk_size")
    }

    pub fn is_multipart(&self) -> bool {
        self.chunk_size().is_some()
    }

    /// The parts in order, if they cover exactly `len` bytes.
    pub fn parts(&self, len: u64) -> Option<Vec<Part<'_>>> {
        let size = self.chunk_size()?;
        let size = size.as_u64().or_else(|| size.as_str()?.parse().ok()).filter(|&size| size > 0)?;
        let numbered = self.fields().filter_map(|(name, href)| Some((name.parse::<u64>().ok()?, href)));
        let hrefs: BTreeMap<u64, &str> = numbered.collect();
        if hrefs.len() as u64 != len.div_ceil(size) {
            return None;
        }
        let parts = hrefs.into_values().enumerate().map(|(index, href)| {
            let start = index as u64 * size;
            Part { href, range: start..start + size.min(len - start) }
        });
        Some(parts.collect())
    }
}

/// The answer of `xet-write-token`.
#[cfg(feature = "xet")]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct XetToken {
    pub access_token: String,
    /// When it expires, in seconds since 1970.
    pub exp: u64,
    /// The address of the chunk store.
    pub cas_url: String,
}

/// The answer of `commit`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Committed {
    pub commit_oid: String,
}

/// Whether `input` is one of these answers. Parts must cover their file without a gap.
pub fn parse_for_fuzzing(input: &[u8]) -> bool {
    let batch = serde_json::from_slice::<Batch>(input).ok().filter(|batch| !batch.objects.is_empty());
    let objects = batch.iter().flat_map(|batch| &batch.objects);
    for action in objects.filter_map(|object| object.actions.as_ref()?.upload.as_ref()) {
        for len in [1, 1000, u64::MAX] {
            let Some(parts) = action.parts(len) else { continue };
            let end = parts.iter().try_fold(0, |end, part| (part.range.start == end).then_some(part.range.end));
            assert_eq!(end, Some(len), "the parts do not cover the file");
        }
    }
    batch.is_some() || serde_json::from_slice::<Modes>(input).is_ok()
}
