//! Which device holds each layer and tensor, by the rules of llama.cpp build 9222.

use std::fmt;
use std::str::FromStr;

use fancy_regex::Regex;
use ggufkit_gguf::TensorInfo;
use ggufkit_gguf::internal::FeedForwardPart;

/// What goes to the GPUs: llama.cpp's `-ngl`, `-ot`, `-ncmoe` and `-ncffn`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Offload {
    /// How many layers, counted from the end; the output head counts as the last. `None` is all.
    pub gpu_layers: Option<usize>,
    /// Tensors placed by name. The first match wins.
    pub overrides: Vec<Override>,
    /// The experts of this many layers, counted from the start, stay on the host.
    pub cpu_experts: usize,
    /// The dense feed-forward matrices of this many layers, counted from the start, stay on the host.
    pub cpu_feed_forward: usize,
}

/// A device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Location {
    /// The computer's own memory.
    Host,
    /// The GPU with this index.
    Gpu(usize),
}

/// A rule `REGEX=DEVICE`, which places every tensor in whose name the pattern occurs.
#[derive(Clone, Debug)]
pub struct Override {
    pattern: Regex,
    device: String,
    location: Location,
}

/// A rule that cannot be read or followed.
#[derive(Debug, thiserror::Error)]
#[error("tensor override {rule:?}: {problem}")]
pub struct PlacementError {
    rule: String,
    problem: String,
}

impl Override {
    /// Reads rules separated by commas, as `-ot` takes them.
    pub fn parse_list(rules: &str) -> Result<Vec<Self>, PlacementError> {
        rules.split(',').map(str::parse).collect()
    }

    fn error(&self, problem: String) -> PlacementError {
        PlacementError { rule: self.to_string(), problem }
    }
}

impl FromStr for Override {
    type Err = PlacementError;

    fn from_str(rule: &str) -> Result<Self, PlacementError> {
        let error = |problem: String| PlacementError { rule: rule.into(), problem };
        let (pattern, device) = rule.rsplit_once('=').ok_or_else(|| error("expected REGEX=DEVICE".into()))?;
        let location = location_named(device)
            .ok_or_else(|| error("the device must be CPU, or a GPU such as Vulkan0 or CUDA1".into()))?;
        let pattern = Regex::new(pattern).map_err(|cause| error(cause.to_string()))?;
        Ok(Self { pattern, device: device.into(), location })
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.pattern.as_str(), self.device)
    }
}

fn location_named(device: &str) -> Option<Location> {
    const BACKENDS: [&str; 8] = ["vulkan", "cuda", "rocm", "sycl", "musa", "metal", "mtl", "gpu"];
    let device = device.to_ascii_lowercase();
    if device == "cpu" {
        return Some(Location::Host);
    }
    match BACKENDS.iter().find_map(|backend| device.strip_prefix(backend))? {
        "" => Some(Location::Gpu(0)),
        index => index.parse().ok().map(Location::Gpu),
    }
}

/// The device of every layer and tensor.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    layers: Layers,
    tensors: Vec<Location>,
    head: Location,
}

impl Placement {
    /// Places a model of `layers` layers. GPUs get runs of layers in proportion to `shares`, which are
    /// usually their free bytes; with no shares, everything is on the host.
    pub fn new(
        tensors: &[TensorInfo],
        layers: usize,
        offload: &Offload,
        shares: &[u64],
    ) -> Result<Self, PlacementError> {
        for rule in &offload.overrides {
            if matches!(rule.location, Location::Gpu(index) if index >= shares.len()) {
                return Err(rule.error(format!("no such device: there are {} GPUs, numbered from 0", shares.len())));
            }
        }
        let layers = Layers::new(layers, offload.gpu_layers, shares);
        let place = |tensor: &TensorInfo, usual| Ok(offload.exception(tensor)?.unwrap_or(usual));
        let named = |name| tensors.iter().find(|tensor| tensor.name() == name);
        let head = named("output.weight").or_else(|| named("token_embd.weight"));
        Ok(Self {
            tensors: tensors.iter().map(|tensor| place(tensor, layers.holder(tensor))).collect::<Result<_, _>>()?,
            head: head.map_or(Ok(layers.output()), |head| place(head, layers.output()))?,
            layers,
        })
    }

    /// Where `layer` runs and keeps its cache.
    pub fn of_layer(&self, layer: usize) -> Location {
        self.layers.at(layer)
    }

    /// Where the final norm and the output head run.
    pub fn of_output(&self) -> Location {
        self.layers.output()
    }

    /// Where the output head's matrix is: at [`Self::of_output`] unless a rule moves it. For a model
    /// whose embedding serves as the head, this is a second copy if the embedding is elsewhere.
    pub fn of_head(&self) -> Location {
        self.head
    }

    /// Where the tensor with this index is. Embeddings stay on the host unless a rule moves them.
    pub fn of_tensor(&self, index: usize) -> Location {
        self.tensors[index]
    }
}

impl Offload {
    fn exception(&self, tensor: &TensorInfo) -> Result<Option<Location>, PlacementError> {
        for rule in &self.overrides {
            if rule.pattern.is_match(tensor.name()).map_err(|cause| rule.error(cause.to_string()))? {
                return Ok(Some(rule.location));
            }
        }
        let layers_on_host = match FeedForwardPart::of(tensor) {
            Some(FeedForwardPart::Routed) => self.cpu_experts,
            Some(FeedForwardPart::Dense) => self.cpu_feed_forward,
            None => 0,
        };
        let stays = tensor.layer().is_some_and(|layer| layer < layers_on_host);
        Ok(stays.then_some(Location::Host))
    }
}

/// The layers, followed by the output head as one more.
#[derive(Clone, Debug)]
struct Layers {
    count: usize,
    offloaded: usize,
    /// The fraction of the offloaded layers at which each GPU's run ends. Ties fall as in f32.
    ends: Vec<f32>,
}

impl Layers {
    fn new(count: usize, gpu_layers: Option<usize>, shares: &[u64]) -> Self {
        let least = u64::from(shares.iter().all(|&share| share == 0));
        let sums = shares.iter().scan(0.0, |sum, &share| {
            *sum += share.max(least) as f32;
            Some(*sum)
        });
        let sums: Vec<f32> = sums.collect();
        let ends = sums.iter().map(|sum| sum / sums[sums.len() - 1]).collect();
        let most = if shares.is_empty() { 0 } else { count.saturating_add(1) };
        Self { count, offloaded: gpu_layers.map_or(most, |asked| asked.min(most)), ends }
    }

    fn at(&self, layer: usize) -> Location {
        let after = self.count.saturating_sub(layer);
        if after >= self.offloaded {
            return Location::Host;
        }
        let progress = (self.offloaded - 1 - after) as f32 / self.offloaded as f32;
        Location::Gpu(self.ends.iter().position(|&end| progress < end).unwrap_or(self.ends.len() - 1))
    }

    fn output(&self) -> Location {
        self.at(self.count)
    }

    fn holder(&self, tensor: &TensorInfo) -> Location {
        match (tensor.layer(), tensor.name().split('.').next().unwrap_or_default()) {
            (Some(layer), _) => self.at(layer),
            (_, "token_embd" | "position_embd" | "token_types" | "per_layer_token_embd") => Location::Host,
            _ => self.output(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ggufkit_gguf::TensorType;

    use super::Location::{Gpu, Host};
    use super::*;

    fn place(names: &[&str], offload: &Offload, shares: &[u64]) -> Result<Placement, PlacementError> {
        let tensors: Vec<_> = names.iter().map(|&name| TensorInfo::new(name, &[1], TensorType::F32).unwrap()).collect();
        Placement::new(&tensors, 4, offload, shares)
    }

    #[test]
    fn layers_are_offloaded_from_the_head_backwards_and_split_by_share() {
        let devices = |gpu_layers, shares: &[u64]| {
            let placement = place(&[], &Offload { gpu_layers, ..Offload::default() }, shares).unwrap();
            ([0, 1, 2, 3].map(|layer| placement.of_layer(layer)), placement.of_output())
        };
        assert_eq!(devices(None, &[]), ([Host; 4], Host));
        assert_eq!(devices(Some(0), &[1]), ([Host; 4], Host));
        assert_eq!(devices(Some(1), &[1]), ([Host; 4], Gpu(0)));
        assert_eq!(devices(Some(4), &[1]), ([Host, Gpu(0), Gpu(0), Gpu(0)], Gpu(0)));
        assert_eq!(devices(Some(99), &[1, 1]), ([Gpu(0), Gpu(0), Gpu(0), Gpu(1)], Gpu(1)));
        assert_eq!(devices(None, &[0, 5]), ([Gpu(1); 4], Gpu(1)));
        assert_eq!(devices(Some(4), &[1, 3]), ([Host, Gpu(0), Gpu(1), Gpu(1)], Gpu(1)));
    }

    #[test]
    fn the_first_matching_rule_wins_and_experts_stay_behind() {
        let names = [
            "token_embd.weight",
            "blk.0.ffn_up_exps.weight",
            "blk.0.ffn_down_exps.bias",
            "blk.0.ffn_up_shexp.weight",
            "blk.1.ffn_down_exps.weight",
        ];
        let overrides = Override::parse_list("up_exps=CUDA1,0.ffn_up_e=CPU").unwrap();
        let placement = place(&names, &Offload { overrides, cpu_experts: 1, ..Offload::default() }, &[1, 1]).unwrap();
        assert_eq!([0, 1, 2, 3, 4].map(|index| placement.of_tensor(index)), [Host, Gpu(1), Host, Gpu(0), Gpu(0)]);
        assert_eq!(placement.of_head(), Gpu(1));
    }

    #[test]
    fn dense_feed_forward_matrices_stay_behind_as_under_llama_cpps_rule() {
        let parts =
            ["ffn_up", "ffn_down", "ffn_gate", "ffn_gate_inp", "ffn_up_exps", "ffn_up_shexp", "ffn_norm", "attn_q"];
        let names: Vec<_> = (0..4).flat_map(|layer| parts.map(|part| format!("blk.{layer}.{part}.weight"))).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let by_count = Offload { cpu_feed_forward: 2, ..Offload::default() };
        let overrides = Override::parse_list(r"blk\.[01]\.ffn_(up|down|gate)\.=CPU").unwrap();
        let by_rule = Offload { overrides, ..Offload::default() };
        assert_eq!(place(&names, &by_count, &[1]).unwrap().tensors, place(&names, &by_rule, &[1]).unwrap().tensors);
    }

    #[test]
    fn bad_rules_are_refused() {
        for (rule, problem) in [("exps", "REGEX=DEVICE"), ("exps=disk", "must be CPU"), ("(=CPU", "parenthesis")] {
            assert!(rule.parse::<Override>().unwrap_err().to_string().contains(problem), "{rule}");
        }
        let offload = Offload { overrides: Override::parse_list("exps=Vulkan1").unwrap(), ..Offload::default() };
        assert!(place(&[], &offload, &[1]).unwrap_err().to_string().contains("no such device"));
    }
}
