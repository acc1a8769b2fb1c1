//! What validation would find in an edited model.

use super::Edit;
use crate::validate::{Faults, MAPPED_ALIGNMENT, misalignment};

impl Edit {
    /// What `validate` would find in the edited header. An edit is never refused for it, since it may be
    /// one step of a repair.
    pub fn faults(&self) -> Faults {
        let tensors: Vec<_> = self.tensors().cloned().collect();
        let mut faults = Faults::of(self.source(), self.metadata(), &tensors);
        if let [shard] = self.source().set().shards()
            && let Some(fault) = misalignment(self.metadata(), &tensors)
        {
            let was_aligned = shard.header.data_start.is_multiple_of(MAPPED_ALIGNMENT);
            if was_aligned { faults.introduced.push(fault) } else { faults.inherited.push(fault) }
        }
        faults
    }
}
