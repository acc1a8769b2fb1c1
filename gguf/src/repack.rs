//! Splitting and merging: the same tensors in other files.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use xxhash_rust::xxh3::Xxh3;

use crate::error::Result;
use crate::keys;
use crate::reader::Gguf;
use crate::source::TensorSource;
use crate::validate::{Faults, misalignment, raise_alignment};
use crate::write::{Layout, Sharding, Writer};

/// Bytes in one call. Progress is reported this often.
const COPY_WINDOW: u64 = 16 << 20;
const HASH_WINDOW: u64 = 256 << 10;

/// A model to be written with its metadata and tensors unchanged, but for an alignment under which llama.cpp
/// would abort.
#[derive(Debug)]
pub struct Repack<'a> {
    source: &'a Gguf,
    layout: Layout,
    faults: Faults,
    warnings: Vec<String>,
}

impl<'a> Repack<'a> {
    /// Plans `source` at `path`. Nothing is created yet.
    pub fn new(source: &'a Gguf, path: &Path, sharding: &Sharding) -> Result<Self> {
        let tensors = source.tensors();
        let mut original = source.metadata().clone();
        let unsplit = original.remove(crate::split_keys::UNSPLIT_ALIGNMENT);
        // An alignment that was edited since the split stays as it is.
        if let Some(alignment) = unsplit.filter(|_| original.get(keys::ALIGNMENT) == Some(&32u32.into())) {
            original.set(keys::ALIGNMENT, alignment);
        }
        let mut layout = Layout::plan(path, &original, tensors.into(), sharding, source)?;
        let faults = Faults::of(source, &original, tensors).accept(path)?;
        let mut warnings = faults.warnings("the model");

        let is_set = layout.files()[0].path != path;
        if is_set || misalignment(&original, tensors).is_some() {
            let mut raised = original;
            if let Some((old, warning)) = raise_alignment(&mut raised) {
                if is_set {
                    raised.set(crate::split_keys::UNSPLIT_ALIGNMENT, old);
                }
                layout = Layout::plan(path, &raised, tensors.into(), sharding, source)?;
                warnings.push(warning);
            }
        }
        Ok(Self { source, layout, faults, warnings })
    }

    /// What `validate` will find in the output. All of it comes from the source.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// The [`faults`](Self::faults) in words, and any change of the alignment.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The files that will be written.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Writes the files, calling `progress` with each count of bytes done.
    ///
    /// The kernel copies the data where it can. For a set, a second thread hashes the same data
    /// meanwhile, so that the set id tells apart models that differ in a single weight.
    pub fn write(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        self.try_write(&|bytes| {
            progress(bytes);
            Ok(())
        })
    }

    /// As [`write`](Self::write), and an error from `progress` ends it with nothing written.
    pub fn try_write(&self, progress: &(dyn Fn(u64) -> Result<()> + Sync)) -> Result<()> {
        let writer = Writer::create(&self.layout)?;
        let failed = AtomicBool::new(false);
        let copy = || {
            let copied = self.for_each_window(COPY_WINDOW, &failed, |tensor, offset, len| {
                let (shard, position) = self.source.set().locate(tensor);
                let file = self.source.local_file(shard)?;
                writer.copy(tensor, offset, file, position + offset, len).and_then(|()| progress(len))
            });
            copied.inspect_err(|_| failed.store(true, Ordering::Relaxed))
        };
        let hash = || {
            let mut content = Xxh3::new();
            let mut buffer = Vec::new();
            self.for_each_window(HASH_WINDOW, &failed, |tensor, offset, len| {
                buffer.resize(len as usize, 0);
                self.source.read(tensor, offset, &mut buffer).map(|()| content.update(&buffer))
            })?;
            writer.refine_set_id(content.digest128())
        };
        let (copied, hashed) = rayon::join(copy, || if self.layout.files().len() > 1 { hash() } else { Ok(()) });
        copied.and(hashed)?;
        self.source.check_unchanged()?;
        writer.finish()
    }

    /// Calls `work` with the tensor, offset and length of each window, until told to `stop`.
    fn for_each_window(
        &self,
        size: u64,
        stop: &AtomicBool,
        mut work: impl FnMut(usize, u64, u64) -> Result<()>,
    ) -> Result<()> {
        for (tensor, info) in self.source.tensors().iter().enumerate() {
            for offset in (0..info.byte_len()).step_by(size as usize).take_while(|_| !stop.load(Ordering::Relaxed)) {
                work(tensor, offset, size.min(info.byte_len() - offset))?;
            }
        }
        Ok(())
    }
}
