//! llama.cpp's flags about what goes on the GPUs.

use anyhow::{Context, Result, ensure};
use ggufkit_exec::fit::{Offload, Override};
use ggufkit_exec::{Adapter, Gpu};

use crate::output::{note_once, usage};

/// The values stay text until a GPU is found, since on the CPU they are only noted.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct OffloadArgs {
    /// Layers on the GPU, counted from the end, with the output head as one (also -ngl) [default: all]
    #[arg(
        long,
        alias = "gpu-layers",
        value_name = "N",
        allow_negative_numbers = true,
        overrides_with = "n_gpu_layers"
    )]
    pub n_gpu_layers: Option<String>,

    /// Place the matrices whose names match, as in 'exps=CPU' (also -ot)
    #[arg(long, value_name = "REGEX=DEVICE")]
    pub override_tensor: Vec<String>,

    /// Keep the experts of the first N layers on the CPU (also -ncmoe)
    #[arg(long, value_name = "N", overrides_with = "n_cpu_moe")]
    pub n_cpu_moe: Option<usize>,

    /// Keep all experts on the CPU (also -cmoe)
    #[arg(long)]
    pub cpu_moe: bool,

    /// Keep the dense feed-forward matrices of the first N layers on the CPU (also -ncffn)
    #[arg(long, value_name = "N", overrides_with = "n_cpu_ffn")]
    pub n_cpu_ffn: Option<usize>,

    /// The GPUs to share the layers between, as in Vulkan0,Vulkan1 (also -dev)
    #[arg(long, value_name = "NAMES", overrides_with = "device")]
    pub device: Option<String>,

    /// Each GPU's share of the layers, as in 3,1 (also -ts) [default: by memory]
    #[arg(long, value_name = "SHARES", overrides_with = "tensor_split")]
    pub tensor_split: Option<String>,

    #[arg(long, hide = true, overrides_with = "split_mode")]
    pub split_mode: Option<String>,

    #[arg(long, hide = true, overrides_with = "main_gpu")]
    pub main_gpu: Option<usize>,
}

/// llama-bench separates with slashes where the other tools use commas.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '/'])
}

impl OffloadArgs {
    fn rules(&self) -> impl Iterator<Item = &String> {
        self.override_tensor.iter().filter(|rules| *rules != "none")
    }

    pub(super) fn wants_cpu(&self) -> bool {
        self.device.as_deref() == Some("none")
            || (self.n_gpu_layers.as_deref() == Some("0") && self.rules().all(|rules| rules.ends_with("=CPU")))
    }

    /// The flags that ask for something of a GPU, as a note shows them.
    pub(super) fn given(&self) -> Vec<String> {
        let flags = [
            ("n-gpu-layers", "ngl", self.n_gpu_layers.clone().filter(|count| count != "0")),
            ("device", "dev", self.device.clone().filter(|names| names != "none" && names != "auto")),
            ("override-tensor", "ot", self.rules().next().cloned()),
            ("split-mode", "sm", self.split_mode.clone().filter(|mode| mode != "none")),
            ("tensor-split", "ts", self.tensor_split.clone()),
            ("main-gpu", "mg", self.main_gpu.filter(|&index| index > 0).map(|index| index.to_string())),
            ("n-cpu-moe", "ncmoe", self.n_cpu_moe.filter(|&count| count > 0).map(|count| count.to_string())),
            ("n-cpu-ffn", "ncffn", self.n_cpu_ffn.filter(|&count| count > 0).map(|count| count.to_string())),
        ];
        let shown =
            flags.into_iter().filter_map(|(long, short, value)| Some(format!("--{long} {} (-{short})", value?)));
        shown.chain(self.cpu_moe.then(|| "--cpu-moe (-cmoe)".into())).collect()
    }

    pub fn offload(&self) -> Result<Offload> {
        let gpu_layers = match self.n_gpu_layers.as_deref() {
            None | Some("auto" | "all") => None,
            Some(count) => count
                .parse::<i64>()
                .with_context(|| format!("-ngl is {count}; expected a number, auto or all"))?
                .try_into()
                .ok(),
        };
        let overrides =
            self.rules().map(|rules| Override::parse_list(&rules.replace(';', ","))).collect::<Result<Vec<_>, _>>()?;
        let mut offload = Offload::default();
        (offload.gpu_layers, offload.overrides) = (gpu_layers, overrides.concat());
        offload.cpu_experts = if self.cpu_moe { usize::MAX } else { self.n_cpu_moe.unwrap_or(0) };
        offload.cpu_feed_forward = self.n_cpu_ffn.unwrap_or(0);
        Ok(offload)
    }

    /// The numbers of the adapters to use, out of `usable`.
    pub(super) fn choose(&self, adapters: &[Adapter], usable: Vec<usize>) -> Result<Vec<usize>> {
        let named = |name: &str| {
            let index = name.trim_start_matches(|c: char| c.is_ascii_alphabetic()).parse().ok();
            index
                .filter(|&index: &usize| index < adapters.len())
                .with_context(|| format!("there is no device {name}; `ggufkit devices` lists them"))
        };
        let chosen = match self.device.as_deref() {
            None | Some("auto") => usable,
            Some(names) => items(names).map(named).collect::<Result<_>>()?,
        };
        match self.split_mode.as_deref() {
            Some("none") => {
                Ok(vec![*chosen.get(self.main_gpu.unwrap_or(0)).context("--main-gpu (-mg) is past the last GPU")?])
            }
            None | Some("layer") => Ok(chosen),
            Some(mode) => {
                note_once(&format!("--split-mode {mode} (-sm): no effect, since GPUs always share a model by layers"));
                Ok(chosen)
            }
        }
    }

    /// Each GPU's share of the layers. GPUs that were named are all used.
    pub(super) fn split(&self, gpus: &[Gpu]) -> Result<Vec<u64>> {
        let share = |text: &str| {
            text.parse::<f64>().ok().filter(|share| (0.0..1e9).contains(share)).map(|share| (share * 1e6) as u64)
        };
        let shares = self.tensor_split.iter().flat_map(|shares| items(shares)).map(share).collect::<Option<Vec<_>>>();
        let mut shares = shares.context("--tensor-split (-ts) takes a number for each GPU, as in 3,1")?;
        if shares.iter().any(|&share| share > 0) {
            ensure!(
                shares.len() <= gpus.len(),
                usage!("--tensor-split (-ts) has {} shares for {} GPUs", shares.len(), gpus.len())
            );
            shares.resize(gpus.len(), 0);
            return Ok(shares);
        }
        let is_named = self.device.as_deref().is_some_and(|names| names != "auto");
        Ok(gpus.iter().filter(|_| is_named).map(|gpu| gpu.info().memory.unwrap_or(1)).collect())
    }
}
