//! The layout of a LoRA file.
//!
//! For a tensor NAME of the base model it holds `NAME.lora_a`, of `[rank, inputs]`, and `NAME.lora_b`, of
//! `[outputs, rank]`. The tensor gains alpha / rank · B × A. A stack of experts has a stack of each. For the token
//! embedding, whose rows are its inputs, A is stored as `[tokens, rank]`.

use std::collections::BTreeMap;

use crate::arch::role::{EMBEDDING, OUTPUT};
use crate::keys;
use crate::metadata::Metadata;
use crate::tensor::{TensorInfo, split_layer};

/// Its `general.type`.
pub const FILE_KIND: &str = "adapter";
/// The key of the kind of adapter, which llama.cpp needs to be `lora`.
pub const KIND: &str = "adapter.type";
/// The key of alpha, an F32. Without it, or with zero, products are not scaled.
pub const ALPHA: &str = "adapter.lora.alpha";
/// The key of the tokens after which an activated LoRA starts to apply.
pub const INVOCATION: &str = "adapter.alora.invocation_tokens";
/// The ends of the names of A and B.
pub const ENDS: [&str; 2] = [".lora_a", ".lora_b"];

/// The two factors for one tensor of the base model.
#[derive(Clone, Debug)]
pub struct Pair {
    /// That tensor's name.
    pub target: String,
    /// The index of A among the file's tensors.
    pub a: usize,
    /// The index of B.
    pub b: usize,
    /// The size that the factors share.
    pub rank: u64,
    /// The length of the target's rows.
    pub columns: u64,
    /// The rows of each of its matrices.
    pub rows: u64,
    /// Its matrices: one, or one for each expert.
    pub matrices: u64,
}

impl Pair {
    fn new(target: &str, a: usize, b: usize, tensors: &[TensorInfo]) -> Result<Self, String> {
        let dimensions = |index: usize| [0, 1, 2, 3].map(|axis| *tensors[index].shape().get(axis).unwrap_or(&1));
        let (rank, a_rank, columns, rows, matrices) = match (target == EMBEDDING, dimensions(a), dimensions(b)) {
            (true, [a_rank, tokens, 1, 1], [rank, width, 1, 1]) => (rank, a_rank, width, tokens, 1),
            (false, [inputs, a_rank, count, 1], [rank, outputs, b_count, 1]) if count == b_count => {
                (rank, a_rank, inputs, outputs, count)
            }
            _ => (0, 0, 0, 0, 0),
        };
        if rank != a_rank || [rank, columns, rows, matrices].contains(&0) {
            let [a, b] = [a, b].map(|index| tensors[index].shape());
            return Err(format!("the factors of {target} have the shapes {a:?} and {b:?}, which make no product"));
        }
        Ok(Self { target: target.into(), a, b, rank, columns, rows, matrices })
    }

    /// The shape of the target, row length first.
    pub fn shape(&self) -> [u64; 3] {
        [self.columns, self.rows, self.matrices]
    }
}

/// Whether a file with this metadata is an adapter of any kind.
pub fn is_adapter(metadata: &Metadata) -> bool {
    metadata.text(keys::TYPE).as_deref() == Some(FILE_KIND)
}

/// Whether llama.cpp passes over a tensor of a LoRA file with this name.
pub fn is_skipped(name: &str) -> bool {
    name.ends_with("_norm.weight")
}

/// The pairs that `tensors` make, or the first fault that llama.cpp would find in them.
pub fn pairs(tensors: &[TensorInfo]) -> Result<Vec<Pair>, String> {
    let mut found: BTreeMap<&str, [Option<usize>; 2]> = BTreeMap::new();
    for (index, name) in tensors.iter().map(TensorInfo::name).enumerate().filter(|(_, name)| !is_skipped(name)) {
        let side = ENDS.iter().enumerate().find_map(|(side, end)| Some((side, name.strip_suffix(end)?)));
        let (side, target) = side.ok_or_else(|| format!("tensor {name} ends in neither .lora_a nor .lora_b"))?;
        found.entry(target).or_default()[side] = Some(index);
    }
    let pair = |(target, sides): (&str, [Option<usize>; 2])| match sides {
        [Some(a), Some(b)] => Pair::new(target, a, b, tensors),
        [a, _] => Err(format!("tensor {target}{} is missing", ENDS[usize::from(a.is_some())])),
    };
    found.into_iter().map(pair).collect()
}

/// Whether llama.cpp 9222 loads a pair for the tensor `target` of this architecture, and then multiplies without it.
pub fn is_ignored(architecture: &str, target: &str) -> bool {
    #[rustfmt::skip]
    const ANYWHERE: &[&str] = &[
        "position_embd.weight", "token_types.weight", "per_layer_token_embd.weight", "cls.weight", "cls.output.weight",
        "ffn_latent_down.weight", "ffn_latent_up.weight",
    ];
    let name = split_layer(target).map_or(target, |(_, name)| name);
    let has_latent_attention = ["deepseek2", "glm-dsa", "mistral4"].contains(&architecture);
    let is_before_attention = name.starts_with("attn_") && name != "attn_output.weight" || name.starts_with("indexer.");
    ANYWHERE.contains(&name) || (has_latent_attention && (is_before_attention || name == OUTPUT))
}
