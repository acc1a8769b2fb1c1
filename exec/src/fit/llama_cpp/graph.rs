//! The sizes, devices and lifetimes of the tensors in one pass. Nothing is computed.

use std::collections::{BTreeMap, HashMap};

use super::arena::Arena;
use crate::fit::{Location, product};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(usize);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Filled in by the host before the pass.
    Input,
    Fresh,
    /// May overwrite a source of its own size that nothing else will read.
    InPlace,
    /// Allocated before the pass and never given back.
    Pinned,
}

struct Node {
    bytes: u64,
    at: Location,
    kind: Kind,
    sources: Vec<Id>,
}

/// Steps are added in the order that they run, each on the current device.
pub(super) struct Graph {
    nodes: Vec<Node>,
    order: Vec<Id>,
    device: Location,
    /// Where in `order` the current run of steps on one device starts. All that it needs from elsewhere arrives there.
    arrivals: usize,
    copies: HashMap<(Id, Location), Id>,
    /// Batches in flight. With several, whatever crosses between devices is held once for each.
    pipeline: u64,
}

impl Graph {
    pub fn new(pipeline: u64) -> Self {
        Self {
            nodes: Vec::new(),
            order: Vec::new(),
            device: Location::Host,
            arrivals: 0,
            copies: HashMap::new(),
            pipeline,
        }
    }

    pub fn device(&self) -> Location {
        self.device
    }

    pub fn bytes(&self, id: Id) -> u64 {
        self.nodes[id.0].bytes
    }

    pub fn run_on(&mut self, device: Location) {
        if device != self.device {
            (self.device, self.arrivals) = (device, self.order.len());
        }
    }

    pub fn input(&mut self, bytes: u64) -> Id {
        self.add(Node { bytes, at: Location::Host, kind: Kind::Input, sources: Vec::new() })
    }

    pub fn step(&mut self, bytes: u64, sources: &[Id]) -> Id {
        self.push(bytes, Kind::Fresh, sources)
    }

    /// A step that makes no tensor, such as a write to the cache. Its sources must be here, and last until now.
    pub fn read(&mut self, sources: &[Id]) {
        self.push(0, Kind::Fresh, sources);
    }

    /// A step with the size of its first source, such as a norm or a sum.
    pub fn in_place(&mut self, sources: &[Id]) -> Id {
        self.push(self.bytes(sources[0]), Kind::InPlace, sources)
    }

    /// The copy that the current device needs of a weight or cache, unless it is at home there.
    pub fn borrow(&mut self, bytes: u64, home: Location) -> Option<Id> {
        (home != self.device).then(|| {
            self.arrivals = self.order.len();
            self.arrive(bytes, Vec::new())
        })
    }

    /// Makes `id` outlive the pass.
    pub fn keep(&mut self, id: Id) {
        self.add(Node { bytes: 0, at: self.device, kind: Kind::Fresh, sources: vec![id] });
    }

    fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() - 1)
    }

    fn push(&mut self, bytes: u64, kind: Kind, sources: &[Id]) -> Id {
        let sources = sources.iter().map(|&source| self.here(source)).collect();
        let id = self.add(Node { bytes, at: self.device, kind, sources });
        self.order.push(id);
        id
    }

    fn here(&mut self, source: Id) -> Id {
        let Node { bytes, at, kind, .. } = self.nodes[source.0];
        if at == self.device {
            return source;
        }
        if let Some(&copy) = self.copies.get(&(source, self.device)) {
            return copy;
        }
        if self.pipeline > 1 && kind == Kind::Input {
            self.pin(product([bytes, self.pipeline - 1]), at);
            self.nodes[source.0].kind = Kind::Pinned;
        }
        let copy = self.arrive(bytes, vec![source]);
        if self.pipeline > 1 {
            self.pin(product([bytes, self.pipeline - 1]), self.device);
            self.nodes[copy.0].kind = Kind::Pinned;
        }
        self.copies.insert((source, self.device), copy);
        copy
    }

    fn pin(&mut self, bytes: u64, at: Location) {
        self.add(Node { bytes, at, kind: Kind::Pinned, sources: Vec::new() });
    }

    fn arrive(&mut self, bytes: u64, sources: Vec<Id>) -> Id {
        let id = self.add(Node { bytes, at: self.device, kind: Kind::Fresh, sources });
        self.order.insert(self.arrivals, id);
        self.arrivals += 1;
        id
    }

    /// The largest tensor on any GPU.
    pub fn largest_on_gpu(&self) -> u64 {
        self.nodes.iter().filter(|node| node.at != Location::Host).map(|node| node.bytes).max().unwrap_or(0)
    }

    /// Gives each tensor a place from its step until its last reader. GPUs allocate in blocks of `block_size`.
    pub fn allocate(&self, block_size: Option<u64>) -> BTreeMap<Location, Arena> {
        let mut arenas = BTreeMap::new();
        let mut readers = vec![0usize; self.nodes.len()];
        let mut slots = vec![None; self.nodes.len()];
        for (node, slot) in self.nodes.iter().zip(&mut slots) {
            let arena =
                arenas.entry(node.at).or_insert_with(|| Arena::new(block_size.filter(|_| node.at != Location::Host)));
            node.sources.iter().for_each(|source| readers[source.0] += 1);
            match node.kind {
                Kind::Input => *slot = Some(arena.take(node.bytes)),
                Kind::Pinned => _ = arena.take(node.bytes),
                Kind::Fresh | Kind::InPlace => {}
            }
        }
        for &Id(index) in &self.order {
            let node = &self.nodes[index];
            if node.kind == Kind::InPlace {
                let mut spent = node.sources.iter().filter(|&&id| readers[id.0] == 1 && self.bytes(id) == node.bytes);
                slots[index] = spent.find_map(|source| slots[source.0].take());
            }
            if slots[index].is_none() && node.kind != Kind::Pinned && node.bytes > 0 {
                slots[index] = arenas.get_mut(&node.at).map(|arena| arena.take(node.bytes));
            }
            for &Id(source) in &node.sources {
                readers[source] -= 1;
                if let Some(slot) = slots[source].take_if(|_| readers[source] == 0) {
                    arenas.entry(self.nodes[source].at).and_modify(|arena| arena.release(slot));
                }
            }
        }
        arenas
    }
}
