//! Local files whose tensor data a program supplies itself.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// The bytes of a file that is not on this machine.
pub trait RemoteFile: Debug + Send + Sync {
    /// Fills `out` from `position` on. Several threads may call this at once.
    fn read_at(&self, position: u64, out: &mut [u8]) -> io::Result<()>;
}

/// Local files that have only the length and the header of a remote one, which supplies the rest on demand.
///
/// This is for a program with a transport of its own. For the hub, use a [`Repository`](super::Repository).
pub type StandIns = HashMap<PathBuf, Arc<dyn RemoteFile>>;
