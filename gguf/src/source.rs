//! The one view of a model that every consumer takes.

use std::borrow::Cow;
use std::path::Path;

use crate::error::Result;
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;

/// Ordered metadata, and tensors whose data can be read on demand.
///
/// A GGUF file, a shard set and a checkpoint all present this. Tensors are addressed by their
/// index in [`tensors`](Self::tensors).
pub trait TensorSource: Send + Sync {
    /// The path that names the model in messages.
    fn path(&self) -> &Path;

    /// Every file that the model is read from. A writer refuses to replace them.
    fn files(&self) -> Vec<&Path>;

    /// The metadata, without split keys.
    fn metadata(&self) -> &Metadata;

    /// The tensors, in order.
    fn tensors(&self) -> &[TensorInfo];

    /// Fills `out` with the bytes of `tensor` from `offset` on. The range must lie in the tensor.
    fn read(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<()>;

    /// The whole of `tensor`, if it lies in a mapped file exactly as [`read`](Self::read) gives it.
    fn mapped(&self, tensor: usize) -> Option<&[u8]>;

    /// The GGUF version that a copy should keep.
    fn version(&self) -> u32 {
        crate::header::VERSION
    }

    /// A value that fixes every byte of tensor data, if one is known without reading the data: on the hub, from the
    /// hashes of the model's files.
    fn fingerprint(&self) -> Option<String> {
        None
    }

    /// Checks that the model's files have not been written to since they were opened. Writers call this before they
    /// publish, since what they read may otherwise be of two models.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// The whole of `tensor`: borrowed from the mapping where possible, else read into memory.
    fn load(&self, tensor: usize) -> Result<Cow<'_, [u8]>> {
        if let Some(bytes) = self.mapped(tensor) {
            return Ok(bytes.into());
        }
        let mut bytes = vec![0; self.tensors()[tensor].byte_len() as usize];
        self.read(tensor, 0, &mut bytes)?;
        Ok(bytes.into())
    }

    /// The index of the tensor called `name`.
    fn find(&self, name: &str) -> Option<usize> {
        self.tensors().iter().position(|tensor| tensor.name() == name)
    }
}
