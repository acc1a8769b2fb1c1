//! Where models run.

use std::num::NonZeroUsize;
use std::sync::Arc;

use ggufkit_quant::{Isa, Precision};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result};

/// A pool of CPU threads, an instruction set and a precision. Models may share one.
#[derive(Clone, Debug)]
pub struct Device {
    pool: Arc<ThreadPool>,
    pub(crate) isa: Isa,
    pub(crate) precision: Precision,
}

impl Device {
    /// The CPU, with `threads` threads or one for each available core.
    pub fn cpu(threads: Option<NonZeroUsize>, isa: Isa) -> Result<Self> {
        let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|cause| Error::Threads { threads, cause: cause.to_string() })?;
        Ok(Self { pool: Arc::new(pool), isa, precision: Precision::default() })
    }

    /// The same threads at another precision. [`Precision::Exact`] also keeps the cache in f32.
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// The backend's name in reports.
    pub fn backend(&self) -> &'static str {
        "cpu"
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Runs `work` with the device's threads as the current rayon pool.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }
}
