//! llama-bench's flags about what goes on the GPUs. Each takes a list, and every combination is tested.

use anyhow::Result;

use super::sweep::{MAX_VALUES, Sweep, check_test_count};
use crate::gpus::OffloadArgs;

#[derive(Debug, clap::Args)]
pub struct PlacementArgs {
    /// Layers on the GPU (also -ngl) [default: all]
    #[arg(long, value_name = "N", value_delimiter = ',', allow_negative_numbers = true)]
    n_gpu_layers: Vec<String>,

    /// Layers whose experts stay on the CPU (also -ncmoe)
    #[arg(long, value_name = "N")]
    n_cpu_moe: Vec<Sweep>,

    /// Layers whose dense feed-forward matrices stay on the CPU (also -ncffn)
    #[arg(long, value_name = "N")]
    n_cpu_ffn: Vec<Sweep>,

    /// Rules such as 'exps=CPU', with semicolons between those of one test (also -ot)
    #[arg(long, value_name = "RULES", value_delimiter = ',')]
    override_tensor: Vec<String>,

    /// GPUs, as in Vulkan0/Vulkan1 (also -dev)
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    device: Vec<String>,

    /// Each GPU's share of the layers, as in 3/1 (also -ts)
    #[arg(long, value_name = "SHARES", value_delimiter = ',')]
    tensor_split: Vec<String>,

    #[arg(long, hide = true, value_delimiter = ',')]
    split_mode: Vec<String>,

    #[arg(long, hide = true)]
    main_gpu: Vec<Sweep>,
}

/// Repeats every placement for each of `values`, if there are any.
fn vary<T: Clone>(all: &mut Vec<OffloadArgs>, values: impl IntoIterator<Item = T>, set: fn(&mut OffloadArgs, T)) {
    let values: Vec<_> = values.into_iter().collect();
    if !values.is_empty() {
        let pairs = all.iter().flat_map(|placement| values.iter().map(move |value| (placement.clone(), value.clone())));
        let varied = pairs.take(MAX_VALUES + 1).map(|(mut placement, value)| {
            set(&mut placement, value);
            placement
        });
        *all = varied.collect();
    }
}

impl PlacementArgs {
    pub fn all(&self) -> Result<Vec<OffloadArgs>> {
        let layers = self.n_gpu_layers.iter().flat_map(|text| match text.parse::<Sweep>() {
            Ok(sweep) => Sweep::values(&[sweep]).map(|count| count.to_string()).collect(),
            Err(_) => vec![text.clone()],
        });
        let mut all = vec![OffloadArgs::default()];
        vary(&mut all, layers, |flags, count| flags.n_gpu_layers = Some(count));
        vary(&mut all, Sweep::values(&self.n_cpu_moe), |flags, count| flags.n_cpu_moe = Some(count));
        vary(&mut all, Sweep::values(&self.n_cpu_ffn), |flags, count| flags.n_cpu_ffn = Some(count));
        vary(&mut all, self.split_mode.clone(), |flags, mode| flags.split_mode = Some(mode));
        vary(&mut all, Sweep::values(&self.main_gpu), |flags, index| flags.main_gpu = Some(index));
        vary(&mut all, self.device.clone(), |flags, names| flags.device = Some(names));
        vary(&mut all, self.tensor_split.clone(), |flags, shares| flags.tensor_split = Some(shares));
        vary(&mut all, self.override_tensor.clone(), |flags, rules| flags.override_tensor = vec![rules]);
        check_test_count(all.len())?;
        Ok(all)
    }
}
