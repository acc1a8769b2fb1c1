//! A model that has been checked and can be run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ggufkit_gguf::arch::Hyperparameters;
use ggufkit_gguf::internal::Description;
use ggufkit_gguf::{Error as SourceError, TensorSource};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::fit::Location;
use crate::program::{Header, Program, keeps_cache, runnable};

/// A model that is ready to run. Each run plans its memory and then loads the weights; on the CPU
/// they stay in the source's mapping where they can.
pub struct Model<'a> {
    source: &'a dyn TensorSource,
    checked: Arc<Checked>,
}

/// A model that owns its source, and so can be stored or sent to another thread. Clones share it.
#[derive(Clone)]
pub struct OwnedModel {
    source: Arc<dyn TensorSource>,
    checked: Arc<Checked>,
}

struct Checked {
    device: Device,
    description: Description,
    hyperparameters: Hyperparameters,
    /// Whether the latest run had no step on a GPU.
    on_host: AtomicBool,
}

impl OwnedModel {
    /// As [`Model::load`].
    pub fn load(source: Arc<dyn TensorSource>, device: &Device) -> Result<Self> {
        let checked = Model::load(&*source, device)?.checked;
        Ok(Self { source, checked })
    }

    /// The model, for all that takes a [`Model`]. This costs nothing.
    pub fn model(&self) -> Model<'_> {
        Model { source: &*self.source, checked: self.checked.clone() }
    }
}

impl<'a> Model<'a> {
    /// Checks that `source` holds exactly its family's tensors, in types that can run on `device`.
    pub fn load(source: &'a dyn TensorSource, device: &Device) -> Result<Self> {
        let description = runnable(source.path(), source.metadata(), source.tensors())?;
        device.cache.check(source.path(), &description)?;
        if !device.cache.is_full() && !description.attentions().any(|attention| keeps_cache(&attention)) {
            device.note("the types of the cache have no effect, since this model keeps no keys and values");
        }
        let hyperparameters =
            Hyperparameters::read(source.metadata()).map_err(|error| SourceError::model(source.path(), error))?;
        let checked = Checked { device: device.clone(), description, hyperparameters, on_host: AtomicBool::new(false) };
        Ok(Self { source, checked: Arc::new(checked) })
    }

    pub(crate) fn description(&self) -> &Description {
        &self.checked.description
    }

    /// What the model was loaded from.
    pub fn source(&self) -> &'a dyn TensorSource {
        self.source
    }

    /// The model's dimensions.
    pub fn hyperparameters(&self) -> &Hyperparameters {
        &self.checked.hyperparameters
    }

    /// The name of the backend that its latest run ran on. That is the device's, unless all of the
    /// run went to the CPU.
    pub fn backend(&self) -> &'static str {
        if self.checked.on_host.load(Ordering::Relaxed) { "cpu" } else { self.device().backend() }
    }

    pub(crate) fn record_placement(&self, program: &Program) {
        self.checked.on_host.store(program.steps().all(|(step, _)| step.location == Location::Host), Ordering::Relaxed);
    }

    pub(crate) fn device(&self) -> &Device {
        &self.checked.device
    }

    pub(crate) fn header(&self) -> Header<'_> {
        Header {
            path: self.source.path(),
            model: self.description(),
            tensors: self.source.tensors(),
            cache: self.device().cache,
        }
    }

    /// The longest context that can run. Only learned positions set a hard limit.
    pub fn max_context(&self) -> Option<usize> {
        self.source.find("position_embd.weight").map(|_| self.description().trained_context)
    }

    /// Checks that a sequence of `context` tokens can run.
    pub fn check_context(&self, context: usize) -> Result<()> {
        self.check_fits(context, self.max_context().unwrap_or(usize::MAX))
    }

    /// Checks that it gives logits.
    pub(crate) fn check_predicts(&self) -> Result<()> {
        if self.description().predicts_tokens() {
            Ok(())
        } else {
            Err(Error::Encoder { path: self.source.path().into() })
        }
    }

    pub(crate) fn check_fits(&self, asked: usize, limit: usize) -> Result<()> {
        if asked <= limit { Ok(()) } else { Err(Error::Context { path: self.source.path().into(), asked, limit }) }
    }
}
