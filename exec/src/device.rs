//! Where models run.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use ggufkit_quant::internal::Cancel;
use ggufkit_quant::{Isa, Precision};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::backend::cpu;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::fit::Offload;
use crate::program::{CacheTypes, DEFAULT_BATCH};

/// CPU threads, any GPUs, and how models are to use them. Models may share one.
#[derive(Clone, Debug)]
pub struct Device {
    pool: Arc<ThreadPool>,
    pub(crate) isa: Isa,
    pub(crate) precision: Precision,
    pub(crate) f32_cache: bool,
    pub(crate) cache: CacheTypes,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) offload: Offload,
    pub(crate) split: Vec<u64>,
    pub(crate) budget: Budget,
    pub(crate) batch: usize,
    notes: Notes,
    pub(crate) cancel: Cancel,
}

/// Takes a sentence when a model runs otherwise than asked.
#[derive(Clone)]
struct Notes(Arc<dyn Fn(&str) + Send + Sync>);

impl fmt::Debug for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notes").finish_non_exhaustive()
    }
}

/// Limits on memory. Where there is none, what is available is used.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Budget {
    /// The bytes of the computer's own memory.
    pub host: Option<u64>,
    /// Whether `host` bounds the whole process, so that what it holds already counts.
    pub whole_process: bool,
    /// The bytes of each GPU. The last figure serves for any further ones.
    pub gpus: Vec<u64>,
    /// The largest allocation on a GPU, if it is below the device's own limit.
    pub max_buffer: Option<u64>,
}

impl Device {
    /// The CPU, with `threads` threads or one for each available core.
    ///
    /// It rounds activations ([`Precision::Fast`]), which suits generating text and adds to a measured divergence. To
    /// score a model, use [`Self::auto`] or [`Self::with_precision`].
    pub fn cpu(threads: Option<NonZeroUsize>, isa: Isa) -> Result<Self> {
        let threads = threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|cause| Error::Threads { threads, cause: cause.to_string() })?;
        Ok(Self {
            pool: Arc::new(pool),
            isa,
            precision: Precision::default(),
            f32_cache: false,
            cache: CacheTypes::default(),
            gpus: Vec::new(),
            offload: Offload::default(),
            split: Vec::new(),
            budget: Budget::default(),
            batch: DEFAULT_BATCH,
            notes: Notes(Arc::new(|_| ())),
            cancel: Cancel::default(),
        })
    }

    /// The same threads, with GPUs that take what `offload` says. They share the layers in
    /// proportion to `split`; if it is empty, the first takes all that fits.
    pub fn with_gpus(&self, gpus: Vec<Gpu>, offload: Offload, split: Vec<u64>) -> Self {
        Self { gpus, offload, split, ..self.clone() }
    }

    /// The same device under limits on memory.
    pub fn with_budget(&self, budget: Budget) -> Self {
        Self { budget, ..self.clone() }
    }

    /// The same device, on which at most `batch` tokens of a scored text pass through a layer together.
    pub fn with_batch(&self, batch: NonZeroUsize) -> Self {
        Self { batch: batch.get(), ..self.clone() }
    }

    /// The same device, which calls `note` with a sentence when a model runs otherwise than asked.
    pub fn with_notes(&self, note: fn(&str)) -> Self {
        Self { notes: Notes(Arc::new(note)), ..self.clone() }
    }

    /// The GPUs.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The same threads at another precision. The CPU's cache is f16 under [`Precision::Fast`], and otherwise f32.
    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// The same device, which keeps keys and values in f32 at any precision, for a model that overflows f16. Attention
    /// then runs on the CPU, and GPUs keep the rest.
    pub fn with_f32_cache(&self) -> Self {
        Self { f32_cache: true, ..self.clone() }
    }

    /// Whether [`Self::with_f32_cache`] made it.
    pub fn has_f32_cache(&self) -> bool {
        self.f32_cache
    }

    /// The same device, on which models round their keys and values to these types.
    pub fn with_cache(&self, cache: CacheTypes) -> Self {
        Self { cache, ..self.clone() }
    }

    pub(crate) fn cpu_options(&self) -> cpu::Options {
        cpu::Options {
            isa: self.isa,
            precision: self.precision,
            threads: self.threads(),
            f32_cache: self.f32_cache,
            cancel: self.cancel.clone(),
        }
    }

    /// The same device, which passes its notes to `note` and fails with [`Error::Cancelled`] once `cancel` is set.
    pub(crate) fn watched(&self, note: impl Fn(&str) + Send + Sync + 'static, cancel: Cancel) -> Self {
        Self { notes: Notes(Arc::new(note)), cancel, ..self.clone() }
    }

    pub(crate) fn note(&self, sentence: &str) {
        (self.notes.0)(sentence);
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.cancel.is_set() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// The name of the backend that it offers. [`Model::backend`](crate::Model::backend) tells what a job used.
    pub fn backend(&self) -> &'static str {
        self.gpus.first().map_or("cpu", |gpu| gpu.info().api.name())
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
