//! Stored tensors by name. A checkpoint can have over 100,000, so all names share one string.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use safetensors::Dtype;

use crate::checkpoint::view::View;
use crate::tensor::TensorType;

/// A tensor as the checkpoint stores it. Its data is known to lie inside its file.
#[derive(Clone, Debug)]
pub(in crate::checkpoint) struct Stored {
    pub file: usize,
    pub position: u64,
    pub dtype: Dtype,
    /// The dimensions, row length last.
    pub shape: Arc<[u64]>,
}

impl Stored {
    /// The data as items of `ty`, which has the size of the stored type.
    pub fn view(&self, ty: TensorType) -> View {
        View::stored(self.shape.clone(), ty, self.file, self.position)
    }
}

#[derive(Debug, Default)]
pub(in crate::checkpoint) struct Table {
    names: String,
    /// Each tensor with its place in `names`, sorted by name and then by file.
    entries: Vec<(Range<usize>, Stored)>,
}

impl Table {
    pub fn get(&self, name: &str) -> Option<&Stored> {
        let found = self.entries.binary_search_by(|(place, _)| self.names[place.clone()].cmp(name));
        found.ok().map(|index| &self.entries[index].1)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The tensors, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Stored)> {
        self.entries.iter().map(|(place, stored)| (&self.names[place.clone()], stored))
    }

    /// A name that two tensors have, with the file of each.
    pub fn duplicate(&self) -> Option<(&str, [usize; 2])> {
        let mut neighbours = self.iter().zip(self.iter().skip(1));
        let ((name, first), (_, second)) = neighbours.find(|(first, second)| first.0 == second.0)?;
        Some((name, [first.file, second.file]))
    }

    pub fn filtered(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let entries = self.entries.iter().filter(|(place, _)| wanted(&self.names[place.clone()]));
        Self { names: self.names.clone(), entries: entries.cloned().collect() }
    }
}

#[derive(Default)]
pub(super) struct TableBuilder {
    unsorted: Table,
    /// One copy of each shape, which thousands of experts may have.
    shapes: BTreeSet<Arc<[u64]>>,
}

impl TableBuilder {
    pub fn add(&mut self, name: &str, mut stored: Stored) {
        match self.shapes.get(&stored.shape) {
            Some(shape) => stored.shape = shape.clone(),
            None => drop(self.shapes.insert(stored.shape.clone())),
        }
        let Table { names, entries } = &mut self.unsorted;
        entries.push((names.len()..names.len() + name.len(), stored));
        names.push_str(name);
    }

    pub fn finish(self) -> Table {
        let Table { names, mut entries } = self.unsorted;
        entries.sort_unstable_by_key(|(place, stored)| (&names[place.clone()], stored.file));
        Table { names, entries }
    }
}
