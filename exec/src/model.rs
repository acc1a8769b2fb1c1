//! A model that has been checked and can be run.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use ggufkit_gguf::arch::Hyperparameters;
use ggufkit_gguf::{Error as SourceError, Metadata, TensorInfo, TensorSource};
use ggufkit_quant::Codec;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::forward::Program;
use crate::plan::Location;
use crate::schedule::Header;
use crate::session::Session;

/// Tokens that go through a layer together, unless a session asks otherwise.
pub const DEFAULT_BATCH: usize = 512;

/// A model that is ready to run. Each job plans its memory and then loads the weights; on the CPU
/// they stay in the source's mapping where they can.
pub struct Model<'a> {
    source: &'a dyn TensorSource,
    device: Device,
    settings: Hyperparameters,
    /// Whether the latest job had no step on a GPU.
    on_host: AtomicBool,
}

impl<'a> Model<'a> {
    /// Checks that `source` holds exactly its family's tensors, in types that can run on `device`.
    pub fn load(source: &'a dyn TensorSource, device: &Device) -> Result<Self> {
        let settings = runnable(source.path(), source.metadata(), source.tensors())?;
        Ok(Self { source, device: device.clone(), settings, on_host: AtomicBool::new(false) })
    }

    /// What the model was loaded from.
    pub fn source(&self) -> &'a dyn TensorSource {
        self.source
    }

    /// The model's dimensions.
    pub fn hyperparameters(&self) -> &Hyperparameters {
        &self.settings
    }

    /// The name of the backend that its latest job ran on. That is the device's, unless all of the
    /// job went to the CPU.
    pub fn backend(&self) -> &'static str {
        if self.on_host.load(Ordering::Relaxed) { "cpu" } else { self.device.backend() }
    }

    pub(crate) fn record_placement(&self, program: &Program) {
        self.on_host.store(program.steps().all(|(step, _)| step.location == Location::Host), Ordering::Relaxed);
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn header(&self) -> Header<'_> {
        Header { path: self.source.path(), model: &self.settings, tensors: self.source.tensors() }
    }

    /// The longest context that can run. Only learned positions set a hard limit.
    pub fn max_context(&self) -> Option<usize> {
        self.source.find("position_embd.weight").map(|_| self.settings.trained_context)
    }

    /// Checks that a sequence of `context` tokens can run.
    pub fn check_context(&self, context: usize) -> Result<()> {
        self.check_fits(context, self.max_context().unwrap_or(usize::MAX))
    }

    /// Starts a sequence of up to `context` tokens, fed at most `batch` at a time.
    pub fn session(&self, context: usize, batch: usize) -> Result<Session<'_, 'a>> {
        Session::new(self, context, batch)
    }

    pub(crate) fn check_fits(&self, asked: usize, limit: usize) -> Result<()> {
        if asked <= limit { Ok(()) } else { Err(Error::Context { path: self.source.path().into(), asked, limit }) }
    }
}

/// The settings of a model whose header shows that it can run.
pub(crate) fn runnable(path: &Path, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Hyperparameters> {
    let refuse = |problem: String| Error::from(SourceError::model(path, problem));
    let settings = Hyperparameters::read(metadata).map_err(|error| refuse(error.to_string()))?;
    if let Some(mismatch) = settings.mismatches(tensors).first() {
        return Err(refuse(mismatch.to_string()));
    }
    if let Some(tensor) = tensors.iter().find(|tensor| Codec::of(tensor.ty()).is_none()) {
        return Err(refuse(format!("tensor {} has the type {}, which cannot be run", tensor.name(), tensor.ty())));
    }
    Ok(settings)
}
