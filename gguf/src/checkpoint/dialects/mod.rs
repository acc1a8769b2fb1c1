//! How transformers spells each family: its classes, tensor names and config keys.

mod families;
mod names;
pub(super) mod settings;

pub(super) use self::families::DIALECTS;
pub(super) use self::names::{Name, Step};
use self::settings::{Fixed, Setting};

/// The checkpoints of one family.
pub(crate) struct Dialect {
    /// The family's name in the architecture table.
    pub family: &'static str,
    /// Values of `architectures` in config.json.
    pub classes: &'static [&'static str],
    /// Values of `model_type`, for a config that names no class.
    pub model_types: &'static [&'static str],
    /// What precedes a layer's number.
    pub layers: &'static str,
    /// The modules outside the layers.
    pub global_names: &'static [Name],
    /// A layer's modules, in groups that families share.
    pub layer_names: &'static [&'static [Name]],
    /// Whether norms, apart from a recurrent layer's, are stored less one.
    pub centred_norms: bool,
    /// What transformers assumes for keys that a config leaves out, as a JSON object.
    pub defaults: &'static str,
    /// GGUF keys, in groups that families share. A row may refer to those before it.
    pub settings: &'static [&'static [Setting]],
    pub fixed: &'static [Fixed],
    /// The kinds of rope scaling that convert; empty for a family without rope.
    pub ropes: &'static [&'static str],
    /// Whether rope may cover only a part of each head.
    pub partial_rope: bool,
    pub pattern: Pattern,
}

/// Which layers differ from full attention: all but the last of every so many, by default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pattern {
    Uniform,
    Sliding(u32),
    Recurrent(u32),
}

/// The wrappers that may precede the decoder's tensors, in any number: each round of loading and saving with some
/// versions of transformers adds one. `_orig_mod` is from `torch.compile`.
const ROOTS: &[&str] = &["model.", "language_model.", "transformer.", "gpt_neox.", "_orig_mod."];

/// A tensor's name within the decoder.
pub(super) fn without_root(mut name: &str) -> &str {
    while let Some(rest) = ROOTS.iter().find_map(|root| name.strip_prefix(root)) {
        name = rest;
    }
    name
}

/// Where a stored tensor goes.
pub(crate) struct Destination {
    pub layer: Option<u32>,
    /// Its place in a stack, for the matrix of a single expert.
    pub expert: Option<u32>,
    pub name: String,
    pub steps: &'static [Step],
}

impl Dialect {
    /// The full name of one of the family's keys.
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.family)
    }

    /// The GGUF tensors that take values from the one called `path` within the decoder.
    pub fn destinations(&self, path: &str) -> Vec<Destination> {
        fn numbered(path: &str) -> Option<(u32, &str)> {
            path.split_once('.').and_then(|(number, rest)| Some((number.parse().ok()?, rest)))
        }
        let global_names = [self.global_names];
        let (layer, path, names) = match path.strip_prefix(self.layers).and_then(numbered) {
            Some((layer, rest)) => (Some(layer), rest, self.layer_names),
            None => (None, path, &global_names[..]),
        };
        let (expert, path) = match path.split_once("experts.").and_then(|(head, rest)| Some((head, numbered(rest)?))) {
            Some((head, (expert, rest))) => (Some(expert), format!("{head}experts.*.{rest}")),
            None => (None, path.to_owned()),
        };
        let prefix = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
        let destination = |&(module, name, steps): &Name| {
            let suffix = match path.strip_prefix(module)? {
                "" if name == names::DECAY => "",
                "" | ".weight" => ".weight",
                ".bias" | "_bias" => ".bias",
                _ => return None,
            };
            Some(Destination { layer, expert, name: format!("{prefix}{name}{suffix}"), steps })
        };
        names.iter().copied().flatten().filter_map(destination).collect()
    }

    /// The stored names of the token embedding and the output head, with any aliases.
    pub fn ends(&self) -> [Vec<String>; 2] {
        ["token_embd", "output"].map(|end| {
            self.global_names.iter().filter(|row| row.1 == end).map(|row| format!("{}.weight", row.0)).collect()
        })
    }
}
