//! The mix of types in each of llama-quantize's presets, as of llama.cpp build 9222. Q2_0 came later.

use ggufkit_gguf::internal::Role;
use ggufkit_gguf::{FileType as P, Metadata, TensorInfo, TensorType as T, Value, keys};

/// A tensor's place among those of its kind.
#[derive(Clone, Copy)]
struct Place {
    index: usize,
    count: usize,
}

impl Place {
    fn in_first(self, parts: usize) -> bool {
        self.index < self.count / parts
    }

    /// Within the first eighth.
    fn is_early(self) -> bool {
        self.in_first(8)
    }

    fn is_outer(self) -> bool {
        self.is_early() || self.index >= 7 * self.count / 8
    }

    /// The first and last eighth, and every third between them.
    fn is_favoured(self) -> bool {
        self.is_outer() || (self.index - self.count / 8) % 3 == 2
    }
}

/// Assigns types to a model's tensors, which it must be shown in layer order.
pub(super) struct Mix {
    preset: P,
    has_imatrix: bool,
    layers: usize,
    experts: u64,
    /// At least four query heads share each key/value head.
    grouped: bool,
    is_70b: bool,
    is_falcon: bool,
    tied: bool,
    value_count: usize,
    /// How many tensors of each role have been seen.
    seen: [usize; Role::Other as usize + 1],
}

impl Mix {
    pub fn new(preset: P, has_imatrix: bool, tied: bool, metadata: &Metadata, tensors: &[&TensorInfo]) -> Self {
        let architecture = metadata.text(keys::ARCHITECTURE).unwrap_or_default();
        // Head counts may be given layer by layer; the first layer decides.
        let number = |name: &str| match metadata.get(&format!("{architecture}.{name}"))? {
            Value::Array(array) => array.iter().next()?.as_u64(),
            value => value.as_u64(),
        };
        let named_layers =
            || Some((tensors.iter().filter_map(|tensor| tensor.layer()).max()? as u64).saturating_add(1));
        let layers = number("block_count").or_else(named_layers).unwrap_or(0).min(u32::MAX.into()) as usize;
        let heads = number("attention.head_count").unwrap_or(0);
        let kv_heads = number("attention.head_count_kv").unwrap_or(heads);
        let experts = number("expert_count").unwrap_or(0);
        Self {
            preset,
            has_imatrix,
            layers,
            experts,
            grouped: heads.checked_div(kv_heads).is_some_and(|ratio| ratio >= 4),
            is_70b: layers == 80
                && match &*architecture {
                    "llama" => heads != kv_heads && experts != 8,
                    other => ["qwen2", "qwen2vl", "deci", "olmo"].contains(&other),
                },
            is_falcon: architecture == "falcon",
            tied,
            value_count: tensors.iter().filter(|tensor| Role::of(tensor) == Some(Role::Value)).count(),
            seen: Default::default(),
        }
    }

    pub fn base(&self) -> T {
        self.preset.base_type()
    }

    /// The type that the preset wants for the next tensor.
    pub fn next(&mut self, tensor: &TensorInfo, role: Role) -> T {
        let seen = self.seen[role as usize];
        self.seen[role as usize] += 1;
        let place = match role {
            Role::Value => Place { index: seen, count: self.value_count },
            // A layer with experts has several tensors of one role, so counting would not do.
            _ => Place { index: tensor.layer().filter(|_| self.experts > 1).unwrap_or(seen), count: self.layers },
        };
        let lifted = match role {
            _ if !self.base().is_quantized() => None,
            Role::Output => Some(self.output(tensor)),
            Role::Embedding if self.tied => Some(self.output(tensor)),
            _ if self.preset == P::MXFP4_MOE => (tensor.trimmed_shape().len() < 3).then_some(T::Q8_0),
            Role::Embedding => self.embedding(),
            _ if self.is_tiny() => self.tiny(role, Place { index: seen, ..place }),
            Role::Value => Some(self.value(place)),
            Role::Key if self.experts == 8 => Some(T::Q8_0),
            Role::Key | Role::Query => match self.preset {
                P::IQ3_XS => Some(T::IQ3_XXS),
                P::IQ3_XXS => Some(T::IQ2_S),
                _ => None,
            },
            Role::Down => self.down(place),
            Role::AttentionOutput => self.attention_output(),
            Role::Gate | Role::Up => (self.preset == P::IQ3_XS && !place.is_outer()).then_some(T::IQ3_XXS),
            Role::MixerInput | Role::Other => None,
        };
        lifted.unwrap_or(self.base())
    }

    /// The IQ1 and IQ2 presets, which have rules of their own.
    fn is_tiny(&self) -> bool {
        matches!(self.preset, P::IQ1_S | P::IQ1_M | P::IQ2_XXS | P::IQ2_XS | P::IQ2_S | P::IQ2_M)
    }

    fn tiny(&self, role: Role, place: Place) -> Option<T> {
        let upper = matches!(self.preset, P::IQ2_S | P::IQ2_M);
        let lifted = if upper { T::IQ3_S } else { T::Q2_K };
        match role {
            Role::Value => Some(if self.grouped || self.experts >= 4 { T::Q4_K } else { lifted }),
            Role::Key if self.experts == 8 => Some(T::Q4_K),
            Role::Down if place.is_early() => Some(lifted),
            Role::AttentionOutput if self.experts == 8 => Some(T::Q5_K),
            Role::AttentionOutput if upper => Some(T::IQ3_S),
            Role::AttentionOutput if matches!(self.preset, P::IQ1_S | P::IQ1_M) => Some(T::IQ2_XXS),
            _ => None,
        }
    }

    fn output(&self, tensor: &TensorInfo) -> T {
        let misfit = !tensor.row_len().is_multiple_of(self.base().block_len() as u64);
        match self.preset {
            _ if misfit || self.is_falcon => T::Q8_0,
            P::Q8_0 | P::MXFP4_MOE => T::Q8_0,
            _ if self.is_tiny() || self.preset == P::IQ3_XXS => T::Q5_K,
            _ => T::Q6_K,
        }
    }

    fn embedding(&self) -> Option<T> {
        match self.preset {
            P::IQ1_S | P::IQ1_M | P::IQ2_XXS | P::IQ2_XS => Some(T::Q2_K),
            P::IQ2_S | P::IQ2_M | P::IQ3_XXS => Some(T::IQ3_S),
            P::TQ1_0 | P::TQ2_0 | P::Q2_0 => Some(T::Q4_K),
            _ => None,
        }
    }

    fn value(&self, place: Place) -> T {
        let ty = match self.preset {
            _ if self.experts == 8 => T::Q8_0,
            P::Q2_K | P::Q2_K_S | P::IQ3_XXS | P::IQ3_XS | P::IQ3_S if self.grouped => T::Q4_K,
            P::Q2_K => T::Q3_K,
            P::IQ3_XXS if !self.has_imatrix => T::IQ3_S,
            P::Q3_K_M if place.index < 2 => T::Q5_K,
            P::Q3_K_M | P::IQ3_M => T::Q4_K,
            P::Q3_K_L => T::Q5_K,
            P::IQ4_NL | P::IQ4_XS if self.grouped => T::Q5_K,
            P::Q4_K_S if place.index < 4 => T::Q5_K,
            P::Q4_K_M | P::Q5_K_M if place.is_favoured() => T::Q6_K,
            _ => self.base(),
        };
        if self.is_70b && matches!(ty, T::Q3_K | T::Q4_K) { T::Q5_K } else { ty }
    }

    fn down(&self, place: Place) -> Option<T> {
        let early = place.is_early();
        match self.preset {
            P::Q3_K_M if place.in_first(16) => Some(T::Q5_K),
            P::Q3_K_M => (!self.is_falcon || place.is_favoured()).then_some(T::Q4_K),
            P::Q3_K_L => Some(if self.is_falcon { T::Q4_K } else { T::Q5_K }),
            P::Q4_K_M if self.is_falcon && place.in_first(16) => Some(T::Q6_K),
            P::Q4_K_M if self.is_falcon => place.is_favoured().then_some(T::Q5_K),
            P::Q4_K_M | P::Q5_K_M => place.is_favoured().then_some(T::Q6_K),
            P::Q4_K_S => (early && !self.is_falcon).then_some(T::Q5_K),
            P::Q2_K => Some(T::Q3_K),
            P::Q2_K_S => early.then_some(T::Q4_K),
            P::IQ3_XXS if !self.has_imatrix => Some(if early { T::Q4_K } else { T::Q3_K }),
            P::IQ3_M => (early || (self.experts == 8 && place.is_favoured())).then_some(T::Q4_K),
            P::IQ4_NL | P::IQ4_XS => (early && !self.has_imatrix).then_some(T::Q5_K),
            P::Q4_0 => (early && self.has_imatrix).then_some(T::Q4_1),
            P::Q5_0 => (early && self.has_imatrix).then_some(T::Q5_1),
            _ => None,
        }
    }

    fn attention_output(&self) -> Option<T> {
        match self.preset {
            _ if self.is_falcon => (self.preset == P::Q3_K_L).then_some(T::Q4_K),
            P::Q2_K | P::Q3_K_S | P::Q3_K_M | P::Q4_K_S | P::Q4_K_M if self.experts == 8 => Some(T::Q5_K),
            P::IQ3_XXS | P::IQ3_XS | P::IQ3_S | P::IQ3_M | P::IQ4_NL | P::IQ4_XS if self.experts == 8 => Some(T::Q5_K),
            _ if self.experts == 8 => None,
            P::Q2_K => Some(T::Q3_K),
            P::IQ3_XXS => Some(T::IQ3_S),
            P::Q3_K_M | P::IQ3_M => Some(T::Q4_K),
            P::Q3_K_L => Some(T::Q5_K),
            _ => None,
        }
    }
}
