//! The first screen. It takes any GGUF file, so every fact that comes from metadata is optional.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ggufkit_gguf::{FileType, Metadata, TensorInfo, TensorType, Totals, Value, keys};
use serde::Serialize;

use super::adapter::AdapterSummary;
use super::is_known;
use super::towers::TowerSummary;
use crate::job::source::{Headers, SourceFile};

/// The bit of `general.file_type` that llama.cpp sets on a guess.
const GUESSED: u64 = 1024;
const TOKEN_ROLES: [&str; 8] = ["bos", "eos", "eot", "eom", "unknown", "seperator", "padding", "mask"];

/// What a model is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    pub path: String,
    pub format: String,
    pub files: Vec<SourceFile>,
    pub size_bytes: u64,
    pub name: Option<String>,
    pub architecture: Option<String>,
    pub file_type: Option<&'static str>,
    pub file_type_guessed: bool,
    pub tensor_count: usize,
    pub parameters: u64,
    /// Bits of tensor data per parameter; `None` without tensors, or if a type is unknown.
    pub bpw: Option<f64>,
    pub context_length: Option<u64>,
    pub dimensions: Dimensions,
    pub tokenizer: Option<TokenizerSummary>,
    /// Of a projector.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub towers: Vec<TowerSummary>,
    pub adapter: Option<AdapterSummary>,
    pub types: Vec<TypeShare>,
}

/// Its main sizes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dimensions {
    pub layers: Option<u64>,
    pub width: Option<u64>,
    pub heads: Option<u64>,
    pub kv_heads: Option<u64>,
    pub experts: Option<u64>,
    pub experts_used: Option<u64>,
}

/// Its tokenizer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TokenizerSummary {
    pub model: String,
    pub pre: Option<String>,
    pub tokens: usize,
    pub special_tokens: Vec<SpecialToken>,
    pub chat_template: bool,
}

/// A token with a role, such as the end of a text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SpecialToken {
    pub role: &'static str,
    pub id: u64,
    pub text: Option<String>,
}

/// The tensors of one type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TypeShare {
    pub r#type: TensorType,
    pub tensors: usize,
    pub parameters: u64,
    /// Of all parameters, from 0 to 1.
    pub share: f64,
    pub size_bytes: Option<u64>,
}

impl Summary {
    pub(super) fn new(path: String, headers: &Headers) -> Self {
        let Headers { metadata, tensors, files, set } = headers;
        let architecture = metadata.text(keys::ARCHITECTURE).map(String::from);
        let setting = |name: &str| metadata.get(&format!("{}.{name}", architecture.as_ref()?))?.as_u64();
        let totals = Totals::of(tensors);
        let types = type_shares(tensors);
        let (file_type, file_type_guessed) = file_type(metadata, &types);
        let measurable = totals.parameters > 0 && types.iter().all(|share| is_known(share.r#type));
        Self {
            path,
            format: match set.as_ref().map(|set| &set.shards()[0].header) {
                Some(header) => {
                    format!("GGUF v{}{}", header.version, if header.big_endian { " big-endian" } else { "" })
                }
                None => "checkpoint".into(),
            },
            files: files.clone(),
            size_bytes: files.iter().map(|file| file.size_bytes).sum(),
            name: metadata.text(keys::NAME).map(String::from),
            file_type: file_type.map(FileType::name),
            file_type_guessed,
            tensor_count: tensors.len(),
            parameters: totals.parameters,
            bpw: measurable.then(|| totals.bits_per_weight()),
            context_length: setting("context_length"),
            dimensions: Dimensions {
                layers: setting("block_count"),
                width: setting("embedding_length"),
                heads: setting("attention.head_count"),
                kv_heads: setting("attention.head_count_kv"),
                experts: setting("expert_count"),
                experts_used: setting("expert_used_count"),
            },
            tokenizer: TokenizerSummary::read(metadata),
            towers: TowerSummary::all_in(metadata),
            adapter: AdapterSummary::read(metadata, tensors),
            types,
            architecture,
        }
    }
}

impl TokenizerSummary {
    fn read(metadata: &Metadata) -> Option<Self> {
        let tokens = metadata.get(keys::TOKENS).and_then(Value::as_array);
        let text = |id: u64| Some(String::from_utf8_lossy(tokens?.strings()?.nth(id.try_into().ok()?)?).into());
        let special =
            |role| metadata.get(&keys::token_id(role))?.as_u64().map(|id| SpecialToken { role, id, text: text(id) });
        Some(Self {
            model: metadata.text(keys::TOKENIZER_MODEL)?.into(),
            pre: metadata.text(keys::TOKENIZER_PRE).map(String::from),
            tokens: tokens.map_or(0, |tokens| tokens.len()),
            special_tokens: TOKEN_ROLES.into_iter().filter_map(special).collect(),
            chat_template: metadata.get(keys::CHAT_TEMPLATE).is_some(),
        })
    }
}

/// The types in use, the one with the most parameters first.
fn type_shares(tensors: &[TensorInfo]) -> Vec<TypeShare> {
    let mut groups: BTreeMap<u32, Vec<&TensorInfo>> = BTreeMap::new();
    tensors.iter().for_each(|tensor| groups.entry(tensor.ty().id()).or_default().push(tensor));
    let all = Totals::of(tensors).parameters.max(1) as f64;
    let share = |group: Vec<&TensorInfo>| {
        let ty = group[0].ty();
        let tensors = group.len();
        let Totals { parameters, bytes } = Totals::of(group);
        let size_bytes = is_known(ty).then_some(bytes);
        TypeShare { r#type: ty, tensors, parameters, share: parameters as f64 / all, size_bytes }
    };
    let mut shares: Vec<_> = groups.into_values().map(share).collect();
    shares.sort_by_key(|share| Reverse(share.parameters));
    shares
}

/// The declared preset, or else the one named after the main type, and whether it is a guess.
fn file_type(metadata: &Metadata, types: &[TypeShare]) -> (Option<FileType>, bool) {
    if let Some(id) = metadata.get(keys::FILE_TYPE).and_then(Value::as_u64)
        && let Some(declared) = u32::try_from(id & !GUESSED).ok().and_then(FileType::from_id)
    {
        return (Some(declared), id & GUESSED != 0);
    }
    let guess = types.first().and_then(|main| {
        let by_base = || FileType::ALL.iter().copied().find(|preset| preset.base_type() == main.r#type);
        FileType::parse(&main.r#type.to_string()).or_else(by_base)
    });
    (guess, guess.is_some())
}
