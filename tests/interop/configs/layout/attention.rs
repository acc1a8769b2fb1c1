//! Grouped-query attention, as most families store it.

use super::{Layout, Values};

#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub queries: usize,
    pub kv: usize,
    pub size: usize,
}

impl Layout {
    pub(super) fn heads(&self) -> Heads {
        let queries = self.size("num_attention_heads");
        let size = self.stated("head_dim").or(self.stated("attention_head_dim")).unwrap_or(self.width / queries);
        Heads { queries, kv: self.size("num_key_value_heads"), size }
    }

    /// The four matrices.
    pub(super) fn attention(&mut self, module: &str) {
        self.projections(module, self.heads(), &["q", "k", "v", "o"]);
    }

    pub(super) fn projections(&mut self, module: &str, heads: Heads, letters: &[&str]) {
        for letter in letters {
            let [rows, columns] = self.projection_shape(heads, letter);
            self.matrix(&format!("{module}.{letter}_proj"), rows, columns);
        }
    }

    pub(super) fn biases(&mut self, module: &str, letters: &[&str]) {
        for letter in letters {
            let [rows, _] = self.projection_shape(self.heads(), letter);
            self.add(format!("{module}.{letter}_proj.bias"), Values::Bf16, &[rows]);
        }
    }

    pub(super) fn qk_norms(&mut self, module: &str, size: usize) {
        ["q", "k"].iter().for_each(|letter| self.norm(&format!("{module}.{letter}_norm"), size));
    }

    fn projection_shape(&self, heads: Heads, letter: &str) -> [usize; 2] {
        match letter {
            "q" => [heads.queries * heads.size, self.width],
            "o" => [self.width, heads.queries * heads.size],
            _ => [heads.kv * heads.size, self.width],
        }
    }
}
