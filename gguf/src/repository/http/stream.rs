//! A remote file as a stream, which goes on from where it was after a fault.

use std::io::{self, Read};
use std::ops::Range;

use super::file::Body;
use super::{Attempt, Failure, HttpFile, RETRIES};

/// Holds the header of a safetensors file with two thousand tensors.
const FIRST_HEADER_RANGE: u64 = 256 << 10;
/// A GGUF header with a vocabulary takes megabytes.
const LARGEST_HEADER_RANGE: u64 = 4 << 20;
/// The hub's storage refuses to send a file of hundreds of gigabytes in one response.
const DOWNLOAD_RANGE: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Reading stops at a place that is not known yet.
    Header,
    /// Reading stops at this position.
    Part(u64),
    Download,
}

pub struct Stream<'a> {
    file: &'a HttpFile,
    /// The file's name, for notices.
    subject: String,
    purpose: Purpose,
    position: u64,
    /// The response that goes on at `position`.
    body: Option<Body>,
}

impl<'a> Stream<'a> {
    fn new(file: &'a HttpFile, purpose: Purpose, position: u64) -> Self {
        let subject = file.path().file_name().unwrap_or_default().display().to_string();
        Self { file, subject, purpose, position, body: None }
    }

    /// The start of `file`. Its length is known afterwards, if the server tells it.
    pub fn header(file: &'a HttpFile) -> io::Result<Self> {
        let mut stream = Self::new(file, Purpose::Header, 0);
        let subject = stream.subject.clone();
        stream.body = Some(file.client.persist(&subject, RETRIES, |attempt| stream.request(attempt))?);
        Ok(stream)
    }

    /// All of `file` from `position` on.
    pub fn download(file: &'a HttpFile, position: u64) -> Self {
        Self::new(file, Purpose::Download, position)
    }

    pub fn part(file: &HttpFile, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        Stream::new(file, Purpose::Part(range.end), range.start).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn request(&self, attempt: Attempt) -> Result<Body, Failure> {
        let end = match self.purpose {
            Purpose::Header => self.position + (2 * self.position).clamp(FIRST_HEADER_RANGE, LARGEST_HEADER_RANGE),
            Purpose::Part(end) => end,
            Purpose::Download => self.position + DOWNLOAD_RANGE,
        };
        let end = self.file.len().map_or(end, |len| end.min(len.max(1)));
        let mut body = self.file.request(attempt, self.position..end)?;
        let unwanted = self.position - body.start;
        if unwanted > 0 && matches!(self.purpose, Purpose::Part(_)) {
            return Err(Failure::lasting("the server does not serve parts of files; download the model first"));
        }
        match io::copy(&mut body.response.by_ref().take(unwanted), &mut io::sink()) {
            Ok(skipped) if skipped == unwanted => Ok(body),
            Ok(_) => Err(Failure::dropped()),
            Err(error) => Err(Failure::of_body(error)),
        }
    }

    fn read_once(&mut self, attempt: Attempt, out: &mut [u8]) -> Result<usize, Failure> {
        if out.is_empty() || self.file.len() == Some(self.position) {
            return Ok(0);
        }
        let mut body = match self.body.take().filter(|body| body.end != Some(self.position)) {
            Some(body) => body,
            None => self.request(attempt)?,
        };
        let left = body.end.map_or(u64::MAX, |end| end.saturating_sub(self.position));
        let count = body.response.by_ref().take(left).read(out).map_err(Failure::of_body)?;
        if count == 0 && body.end.is_some() {
            return Err(Failure::dropped());
        }
        self.position += count as u64;
        self.body = Some(body);
        Ok(count)
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let subject = self.subject.clone();
        self.file.client.persist(&subject, RETRIES, |attempt| self.read_once(attempt, out))
    }
}
