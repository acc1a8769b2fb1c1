//! How much of a remote model is fetched, and who hears of it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// How much of a model's tensor data will be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// All of it. Files are downloaded into the cache, and held to their published hashes.
    #[default]
    Whole,
    /// Some tensors. Those that are not in the cache are read by range requests, and not cached.
    Parts,
    /// As good as none. A file in the cache is taken on its length alone.
    Headers,
}

/// How to get at a remote model. The hub's address, token and cache come from the variables that Python's client reads.
#[derive(Clone)]
#[non_exhaustive]
pub struct Access {
    /// How much will be read.
    pub reach: Reach,
    /// Hears of downloads, uploads and waits.
    pub listener: Arc<dyn Listener>,
}

impl Access {
    /// Access that nobody listens to.
    pub fn new(reach: Reach) -> Self {
        Self { reach, listener: Arc::new(()) }
    }
}

impl Default for Access {
    fn default() -> Self {
        Self::new(Reach::Whole)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("reach", &self.reach).finish_non_exhaustive()
    }
}

/// Hears what a repository is doing. Several threads may call it at once; `()` ignores everything.
pub trait Listener: Send + Sync {
    /// `done` of the `total` bytes of `file` have been downloaded, or checked in the cache.
    fn progress(&self, _file: &str, _done: u64, _total: u64) {}

    /// `done` of the `total` bytes of a large `file` have been uploaded. After a fault, `done` can go back.
    fn upload_progress(&self, _file: &str, _done: u64, _total: u64) {}

    /// Something happened that explains a delay, or that bears on the result.
    fn notice(&self, _notice: &Notice) {}

    /// Whether to give up. What has been downloaded stays in the cache, for a later run to go on from.
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Listener for () {}

/// Something that a user waiting for a remote model should be told.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum Notice {
    #[error("{subject}: {cause}; trying again in {:.1} s", pause.as_secs_f64())]
    Retrying { subject: String, cause: String, pause: Duration },
    #[error("{subject}: the server's rate limit is reached; waiting {} s", pause.as_secs())]
    RateLimited { subject: String, pause: Duration },
    #[error("waiting for another process, which is downloading {file}")]
    WaitingForLock { file: String },
    #[error("the cached copy of {file} does not match its hash, and is not used")]
    SpoiledCache { file: String },
    #[error("the hub cannot be reached; using the cached copy of {repository}")]
    UsingCache { repository: String },
    #[error("the model will not be found offline: {cause}")]
    NotRemembered { cause: String },
}
