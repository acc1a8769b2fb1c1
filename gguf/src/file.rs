//! An open file that many threads read at once, by position or through a mapping.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;

use crate::error::{Error, Result};
use crate::remote::{RemoteFile, StandIns};

#[derive(Debug)]
pub(crate) struct InputFile {
    pub path: PathBuf,
    pub file: File,
    map: Mmap,
    /// Where the data is, if the file only stands in for it.
    remote: Option<Arc<dyn RemoteFile>>,
}

impl InputFile {
    #[allow(unsafe_code, reason = "memory mapping")]
    pub fn open(path: &Path) -> Result<Self> {
        // Checked before opening, because opening a pipe would wait for a writer.
        if !path.metadata().map_err(Error::io("open", path))?.is_file() {
            return Err(Error::model(path, "this is a folder, pipe or device, not a regular file"));
        }
        let file = File::open(path).map_err(Error::io("open", path))?;
        // SAFETY: the mapping is read-only, and our writers replace files by renaming rather than
        // truncating them. As with any mapped file, another process must not change it meanwhile.
        let map = unsafe { Mmap::map(&file) }.map_err(Error::io("map", path))?;
        Ok(Self { path: path.into(), file, map, remote: None })
    }

    /// Takes later reads from the remote file that this one stands in for, if there is one.
    pub fn connect(&mut self, stand_ins: &StandIns) {
        self.remote = stand_ins.get(&self.path).cloned();
    }

    /// The mapping of `len` bytes of tensor data.
    pub fn mapped(&self, position: u64, len: u64) -> Option<&[u8]> {
        self.map.get(position as usize..(position + len) as usize).filter(|_| self.remote.is_none())
    }

    #[cfg(target_os = "linux")]
    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Copies bytes without touching the mapping. Streaming this way keeps resident memory flat,
    /// and a file that shrinks gives an error where a mapping would give a signal.
    pub fn read_at(&self, position: u64, out: &mut [u8]) -> Result<()> {
        match &self.remote {
            Some(remote) => remote.read_at(position, out),
            None => read_exact_at(&self.file, position, out),
        }
        .map_err(Error::io("read", &self.path))
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, position: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, position)
}

#[cfg(unix)]
pub(crate) fn write_all_at(file: &File, position: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, position)
}

#[cfg(windows)]
fn read_exact_at(file: &File, position: u64, out: &mut [u8]) -> io::Result<()> {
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
