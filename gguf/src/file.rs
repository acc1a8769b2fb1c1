//! An open file that many threads read at once, by position or through a mapping.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memmap2::Mmap;

use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct InputFile {
    pub path: PathBuf,
    pub file: File,
    map: Mmap,
    /// When it was last written to before it was opened.
    modified: Option<SystemTime>,
}

impl InputFile {
    #[allow(unsafe_code, reason = "memory mapping")]
    pub fn open(path: &Path) -> Result<Self> {
        // Checked before opening, because opening a pipe would wait for a writer.
        if !path.metadata().map_err(Error::io("open", path))?.is_file() {
            return Err(Error::model(path, "this is a folder, pipe or device, not a regular file"));
        }
        let file = File::open(path).map_err(Error::io("open", path))?;
        let modified = file.metadata().and_then(|file| file.modified()).ok();
        // SAFETY: the mapping is read-only, and our writers replace files by renaming rather than
        // truncating them. As with any mapped file, another process must not change it meanwhile.
        let map = unsafe { Mmap::map(&file) }.map_err(Error::io("map", path))?;
        Ok(Self { path: path.into(), file, map, modified })
    }

    pub fn len(&self) -> u64 {
        self.map.len() as u64
    }

    /// Checks that nothing has written to the file since it was opened. A file that was renamed over it is no harm.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = self.file.metadata().map_err(Error::io("read", &self.path))?;
        if now.len() != self.len() || now.modified().ok() != self.modified {
            return Err(Error::model(&self.path, "it was written to while it was being read; run the command again"));
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Copies bytes without touching the mapping. Streaming this way keeps resident memory flat,
    /// and a file that shrinks gives an error where a mapping would give a signal.
    pub fn read_at(&self, position: u64, out: &mut [u8]) -> Result<()> {
        read_exact_at(&self.file, position, out).map_err(Error::io("read", &self.path))
    }
}

#[cfg(unix)]
pub(crate) fn read_exact_at(file: &File, position: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, position)
}

#[cfg(unix)]
pub(crate) fn write_all_at(file: &File, position: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, position)
}

#[cfg(windows)]
pub(crate) fn read_exact_at(file: &File, position: u64, out: &mut [u8]) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    repeat_until_done(out.len(), |done| file.seek_read(&mut out[done..], position + done as u64))
}

#[cfg(windows)]
pub(crate) fn write_all_at(file: &File, position: u64, bytes: &[u8]) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    repeat_until_done(bytes.len(), |done| file.seek_write(&bytes[done..], position + done as u64))
}

#[cfg(windows)]
fn repeat_until_done(len: usize, mut transfer: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match transfer(done)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved => done += moved,
        }
    }
    Ok(())
}
