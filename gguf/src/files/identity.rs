//! Which file a name or a handle stands for.

use std::fs::File;
use std::io;
use std::path::Path;

/// The same for every name and handle of a file. The system may give it to another file once this one is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    volume: u64,
    number: u64,
}

impl Identity {
    /// Whether `path` is a name of `file`.
    pub fn is_named(file: &File, path: &Path) -> bool {
        Self::of(file).is_ok_and(|identity| Self::at(path) == Some(identity))
    }
}

#[cfg(unix)]
mod system {
    use std::fs::Metadata;
    use std::os::unix::fs::MetadataExt;

    use super::{File, Identity, Path, io};

    fn identity(status: Metadata) -> Identity {
        Identity { volume: status.dev(), number: status.ino() }
    }

    impl Identity {
        pub fn of(file: &File) -> io::Result<Self> {
            file.metadata().map(identity)
        }

        /// That of the regular file that `path` leads to, if there is one.
        pub fn at(path: &Path) -> Option<Self> {
            path.metadata().ok().filter(Metadata::is_file).map(identity)
        }
    }

    /// How many hard links `file` has.
    pub(crate) fn link_count(file: &File) -> io::Result<u64> {
        Ok(file.metadata()?.nlink())
    }
}

#[cfg(windows)]
mod system {
    use winapi_util::file::information;

    use super::{File, Identity, Path, io};

    impl Identity {
        pub fn of(file: &File) -> io::Result<Self> {
            let status = information(file)?;
            Ok(Self { volume: status.volume_serial_number(), number: status.file_index() })
        }

        /// That of the regular file that `path` leads to, if there is one.
        pub fn at(path: &Path) -> Option<Self> {
            if !path.is_file() {
                return None;
            }
            Self::of(&File::open(path).ok()?).ok()
        }
    }

    /// How many hard links `file` has.
    pub(crate) fn link_count(file: &File) -> io::Result<u64> {
        Ok(information(file)?.number_of_links())
    }
}

pub(crate) use system::link_count;
