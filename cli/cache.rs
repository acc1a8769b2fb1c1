//! llama.cpp's flags for the types of the key/value cache.

use ggufkit_exec::CacheTypes;
use ggufkit_gguf::TensorType;

/// llama.cpp leaves out the rotation if this is a number other than zero.
const NO_ROTATION: &str = "LLAMA_ATTN_ROT_DISABLE";

#[derive(Debug, clap::Args)]
pub struct CacheArgs {
    /// Round cached keys to this type, as llama.cpp does: q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl or bf16 (also -ctk)
    #[arg(long, value_name = "TYPE", value_parser = cache_type, overrides_with = "cache_type_k")]
    cache_type_k: Option<TensorType>,

    /// The same for cached values; neither saves memory here (also -ctv)
    #[arg(long, value_name = "TYPE", value_parser = cache_type, overrides_with = "cache_type_v")]
    cache_type_v: Option<TensorType>,
}

impl CacheArgs {
    /// Whether either flag was given.
    pub fn is_given(&self) -> bool {
        self.cache_type_k.is_some() || self.cache_type_v.is_some()
    }

    pub fn types(&self) -> CacheTypes {
        let mut types = CacheTypes::default();
        types.keys = self.cache_type_k.unwrap_or(types.keys);
        types.values = self.cache_type_v.unwrap_or(types.values);
        types.rotates = !std::env::var(NO_ROTATION).is_ok_and(|text| text.trim().parse().is_ok_and(|n: i64| n != 0));
        types
    }
}

pub fn cache_type(name: &str) -> Result<TensorType, String> {
    TensorType::from_name(name).filter(|ty| CacheTypes::TYPES.contains(ty)).ok_or_else(|| {
        let names = CacheTypes::TYPES.map(|ty| ty.to_string().to_lowercase());
        format!("expected one of {}", names.join(", "))
    })
}
