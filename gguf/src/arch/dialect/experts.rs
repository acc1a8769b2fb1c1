//! Settings of experts that several families share.

use super::translation::Translation;
use crate::arch::keys::DENSE_LAYERS;
use crate::error::Result;

impl Translation<'_> {
    /// States how many layers at the start are dense. A list of the layers' kinds overrules the count.
    pub fn describe_dense_layers(&mut self) -> Result<()> {
        let mut dense = self.natural("first_k_dense_replace")?;
        if self.config.get("mlp_layer_types").is_some() {
            let are_dense = self.kinds("mlp_layer_types", &[("dense", true), ("sparse", false)])?;
            dense = are_dense.iter().take_while(|&&is_dense| is_dense).count() as u32;
            if are_dense[dense as usize..].contains(&true) {
                return Err(self.refuse("mlp_layer_types has a dense layer after one with experts"));
            }
        }
        self.set(DENSE_LAYERS, dense);
        Ok(())
    }

    /// States the groups from which experts are chosen. llama.cpp aborts if all of several are used.
    pub fn describe_groups(&mut self) -> Result<()> {
        let config = self.config;
        let method = config.text("topk_method")?;
        let stated = config.count("n_group")?.zip(config.count("topk_group")?);
        let Some((groups, used)) = stated else { return Ok(()) };
        let is_limited = used < groups && method != Some("greedy");
        self.set("expert_group_count", if is_limited { groups } else { 1 });
        self.set("expert_group_used_count", if is_limited { used } else { 1 });
        if is_limited && method == Some("group_limited_greedy") {
            self.warn(
                "config.json ranks a group of experts by its best one, and GGUF runtimes by its best two: \
                 results differ slightly",
            );
        }
        Ok(())
    }
}
