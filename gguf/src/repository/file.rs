//! An open file of tensors, wherever its bytes are.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::RemoteFile;
#[cfg(feature = "hub")]
use super::http::RangedFile;
use crate::error::{Error, Result};
use crate::file::InputFile;

#[derive(Debug)]
pub(crate) enum DataFile {
    Local(InputFile),
    /// A local header, with the data from a program's own transport.
    StandIn(InputFile, Arc<dyn RemoteFile>),
    #[cfg(feature = "hub")]
    Ranged(RangedFile),
}

impl DataFile {
    /// Its path, or its web address.
    pub fn path(&self) -> &Path {
        match self {
            Self::Local(file) | Self::StandIn(file, _) => &file.path,
            #[cfg(feature = "hub")]
            Self::Ranged(file) => file.path(),
        }
    }

    /// The file, if all of it is on this machine.
    pub fn local(&self) -> Option<&InputFile> {
        match self {
            Self::Local(file) => Some(file),
            _ => None,
        }
    }

    /// Its length. A web server tells that once the file has been [started](Self::start), if at all.
    pub fn len(&self) -> Option<u64> {
        match self {
            Self::Local(file) | Self::StandIn(file, _) => Some(file.len()),
            #[cfg(feature = "hub")]
            Self::Ranged(file) => file.len(),
        }
    }

    /// A reader of the file's header.
    pub fn start(&self) -> Result<Box<dyn Read + '_>> {
        match self {
            Self::Local(file) | Self::StandIn(file, _) => Ok(Box::new(LocalReader { file, position: 0 })),
            #[cfg(feature = "hub")]
            Self::Ranged(file) => Ok(Box::new(file.start().map_err(Error::io("read", file.path()))?)),
        }
    }

    /// Says where tensors start and end, so that a remote file is fetched a tensor at a time.
    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    pub fn set_boundaries(&mut self, positions: impl Iterator<Item = u64>) {
        #[cfg(feature = "hub")]
        if let Self::Ranged(file) = self {
            file.set_boundaries(positions);
        }
    }

    pub fn read_at(&self, position: u64, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Local(file) => file.read_at(position, out),
            Self::StandIn(file, remote) => remote.read_at(position, out).map_err(Error::io("read", &file.path)),
            #[cfg(feature = "hub")]
            Self::Ranged(file) => file.read_at(position, out).map_err(Error::io("read", file.path())),
        }
    }

    /// The mapping of `len` bytes of tensor data.
    pub fn mapped(&self, position: u64, len: u64) -> Option<&[u8]> {
        self.local()?.bytes().get(position as usize..(position + len) as usize)
    }

    /// Checks that nothing has written to the file since it was opened. A remote file is checked at every request.
    pub fn check_unchanged(&self) -> Result<()> {
        self.local().map_or(Ok(()), InputFile::check_unchanged)
    }
}

struct LocalReader<'a> {
    file: &'a InputFile,
    position: u64,
}

impl Read for LocalReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = (self.file.len() - self.position).min(out.len() as u64) as usize;
        crate::file::read_exact_at(&self.file.file, self.position, &mut out[..count])?;
        self.position += count as u64;
        Ok(count)
    }
}
