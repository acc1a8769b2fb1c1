//! Getting written bytes to their disk or server, and hearing of it if that fails.

use std::fs::File;
use std::io;
use std::path::Path;

use super::names::folder_of;

/// Waits until `file` would survive a power cut.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    let synced = file.sync_all();
    // On macOS that is `F_FULLFSYNC`, which SMB and other network volumes lack. They do have `fsync`.
    #[cfg(unix)]
    if let Err(error) = &synced {
        use rustix::io::Errno;
        let unsupported = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
        if Errno::from_io_error(error).is_some_and(|errno| unsupported.contains(&errno)) {
            return Ok(rustix::fs::fsync(file)?);
        }
    }
    synced
}

/// Makes the name of `path` durable, on systems where a folder can be synced.
pub(crate) fn sync_folder_of(path: &Path) {
    let _ = File::open(folder_of(path)).and_then(|folder| sync(&folder));
}

/// Closes a writable `file`. NFS sends its data to the server then, and only then tells of a full disk or quota.
#[cfg(unix)]
#[allow(unsafe_code, reason = "dropping a `File` discards the error")]
pub(super) fn close(file: File) -> io::Result<()> {
    let descriptor = std::os::fd::IntoRawFd::into_raw_fd(file);
    // SAFETY: the descriptor is open, and nothing else owns it.
    if unsafe { libc::close(descriptor) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(unix))]
pub(super) fn close(_file: File) -> io::Result<()> {
    Ok(())
}
