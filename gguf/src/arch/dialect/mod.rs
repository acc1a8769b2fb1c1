//! How transformers spells each family: its classes, tensor names and config keys.

pub(crate) mod experts;
pub(crate) mod names;
pub(crate) mod settings;
pub(crate) mod translation;

pub(crate) use self::names::{Name, Rearrangement};
use self::settings::{Fixed, Setting};
use self::translation::Translation;
use super::family::Stacks;
use crate::document::Document;
use crate::error::Result;
use crate::tensor::split_layer;

/// The checkpoints of one family that share their names.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    /// Values of `architectures` in config.json.
    pub classes: &'static [&'static str],
    /// Values of `model_type`, for a config that names no class.
    pub model_types: &'static [&'static str],
    /// Whether it is for this text config. Of the dialects that share a class, exactly one is.
    pub applies: fn(&Document) -> bool,
    /// What precedes a layer's number.
    pub layers: &'static str,
    /// The modules outside the layers.
    pub global_names: &'static [Name],
    /// A layer's modules, in groups that families share.
    pub layer_names: &'static [&'static [Name]],
    /// Those of a layer of a decoder that follows an encoder.
    pub decoder_names: &'static [&'static [Name]],
    /// How the names of tensors start that are left out, such as the head with which an encoder was trained.
    pub skipped: &'static [&'static str],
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
    /// Whether its layers slide where the family's pattern says. If not, the header gets no window.
    pub slides: bool,
    /// Whether `prepare` or `finish` reads the kinds of the layers, since they follow no period.
    pub lists_layers: bool,
    /// Whether the header must state a window, with zero for none, although llama.cpp applies none.
    pub states_window: bool,
    /// The class of a tokenizer that comes as vocab.json and merges.txt.
    pub tokenizer_class: TokenizerClass,
    /// Sets what follows from the table of settings, before rope and the layers' kinds are translated.
    pub prepare: fn(&mut Translation) -> Result<()>,
    /// Checks or sets what is the family's own, when all else has been translated.
    pub finish: fn(&mut Translation) -> Result<()>,
}

/// How transformers finds a tokenizer's class.
#[derive(Clone, Copy)]
pub(crate) enum TokenizerClass {
    /// In tokenizer_config.json.
    Stated,
    /// The same, and it is this one if none is stated.
    Usually(&'static str),
    /// It ignores the stated class, which published files have wrong.
    Always(&'static str),
}

/// The wrappers that may precede the decoder's tensors, in any number: each round of loading and saving with some
/// versions of transformers adds one. `_orig_mod` is from `torch.compile`.
#[rustfmt::skip]
const ROOTS: &[&str] = &[
    "model.", "language_model.", "transformer.", "gpt_neox.", "backbone.", "bert.", "roberta.", "distilbert.",
    "text_model.", "_orig_mod.",
];
/// What precedes a layer's number in a decoder that follows an encoder, and in that encoder.
const DECODER_LAYERS: &str = "decoder.block.";
pub(crate) const ENCODER_LAYERS: &str = "encoder.block.";

/// A tensor's name within the decoder.
pub(crate) fn without_root(mut name: &str) -> &str {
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
    pub rearrangements: &'static [Rearrangement],
}

impl Dialect {
    /// The GGUF tensors that take values from the one called `path` within the decoder.
    pub fn destinations(&self, path: &str) -> Vec<Destination> {
        fn numbered(path: &str) -> Option<(u32, &str)> {
            path.split_once('.').and_then(|(number, rest)| Some((number.parse().ok()?, rest)))
        }
        let global_names = [self.global_names];
        let stacks = if self.layers == ENCODER_LAYERS { Stacks::FirstOfTwo } else { Stacks::Decoder };
        let within = |layers: &str| path.strip_prefix(layers).and_then(numbered);
        let (prefix, path, names) = match (within(self.layers), within(DECODER_LAYERS)) {
            (Some((layer, rest)), _) => (format!("{}{layer}.", stacks.blocks()), rest, self.layer_names),
            (_, Some((layer, rest))) => (format!("{}{layer}.", Stacks::SECOND_BLOCKS), rest, self.decoder_names),
            (None, None) => (String::new(), path, &global_names[..]),
        };
        let layer = split_layer(&prefix).map(|(layer, _)| layer as u32);
        let (expert, path) = match path.split_once("experts.").and_then(|(head, rest)| Some((head, numbered(rest)?))) {
            Some((head, (expert, rest))) => (Some(expert), format!("{head}experts.*.{rest}")),
            None => (None, path.to_owned()),
        };
        let destination = |&(module, name, rearrangements): &Name| {
            let suffix = match path.strip_prefix(module)? {
                "" if names::is_whole(name) => "",
                "" | ".weight" | ".gamma" => ".weight",
                ".bias" | "_bias" | ".beta" => ".bias",
                _ => return None,
            };
            Some(Destination { layer, expert, name: format!("{prefix}{name}{suffix}"), rearrangements })
        };
        names.iter().copied().flatten().filter_map(destination).collect()
    }

    /// The stored names of the token embedding and the output head: those that a model `has`, or else the usual ones.
    /// That of the head is empty in a family without one.
    pub fn ends(&self, has: impl Fn(&str) -> bool) -> [String; 2] {
        ["token_embd", "output"].map(|end| {
            let rows = self.global_names.iter().filter(|(_, name, _)| *name == end);
            let aliases: Vec<_> = rows.map(|(module, ..)| format!("{module}.weight")).collect();
            aliases.iter().find(|name| has(name)).or(aliases.first()).cloned().unwrap_or_default()
        })
    }
}
