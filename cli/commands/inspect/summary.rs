//! The first screen. It takes any GGUF file, so every fact that comes from metadata is optional.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ggufkit_gguf::{FileType, Metadata, TensorInfo, TensorType, Totals, Value, keys};
use serde::Serialize;

use super::listing::is_known;
use crate::headers::{File, Headers};
use crate::output::Table;
use crate::output::value::shorten;
use crate::size;

/// The bit of `general.file_type` that llama.cpp sets on a guess.
const GUESSED: u64 = 1024;
const TOKEN_ROLES: [&str; 8] = ["bos", "eos", "eot", "eom", "unknown", "seperator", "padding", "mask"];

#[derive(Serialize)]
pub struct Summary<'a> {
    path: String,
    format: String,
    files: &'a [File],
    size_bytes: u64,
    name: Option<String>,
    architecture: Option<String>,
    file_type: Option<&'static str>,
    file_type_guessed: bool,
    tensor_count: usize,
    parameters: u64,
    /// Bits of tensor data per parameter; `None` without tensors, or if a type is unknown.
    bpw: Option<f64>,
    context_length: Option<u64>,
    dimensions: Dimensions,
    tokenizer: Option<Tokenizer>,
    types: Vec<TypeShare>,
}

#[derive(Serialize)]
struct Dimensions {
    layers: Option<u64>,
    width: Option<u64>,
    heads: Option<u64>,
    kv_heads: Option<u64>,
    experts: Option<u64>,
    experts_used: Option<u64>,
}

#[derive(Serialize)]
struct Tokenizer {
    model: String,
    pre: Option<String>,
    tokens: usize,
    special_tokens: Vec<SpecialToken>,
    chat_template: bool,
}

#[derive(Serialize)]
struct SpecialToken {
    role: &'static str,
    id: u64,
    text: Option<String>,
}

#[derive(Serialize)]
struct TypeShare {
    r#type: TensorType,
    tensors: usize,
    parameters: u64,
    /// Of all parameters, from 0 to 1.
    share: f64,
    size_bytes: Option<u64>,
}

impl<'a> Summary<'a> {
    pub(super) fn new(path: String, headers: &'a Headers) -> Self {
        let Headers { metadata, tensors, files, set } = headers;
        let architecture = metadata.text(keys::ARCHITECTURE).map(String::from);
        let setting = |name: &str| metadata.get(&format!("{}.{name}", architecture.as_ref()?))?.as_u64();
        let (totals, types) = (Totals::of(tensors), type_shares(tensors));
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
            files,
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
            tokenizer: Tokenizer::read(metadata),
            types,
            architecture,
        }
    }

    pub fn table(&self) -> Table {
        let files = if self.files.len() > 1 { format!(", {} files", self.files.len()) } else { String::new() };
        let guessed = if self.file_type_guessed { " (guessed from the tensors)" } else { "" };
        let tokenizer = self.tokenizer.as_ref();
        let rows = [
            ("Model", Some(self.path.clone())),
            ("Format", Some(format!("{}{files}", self.format))),
            ("Name", self.name.as_deref().map(shorten)),
            ("Architecture", self.architecture.as_deref().map(shorten)),
            ("Dimensions", self.dimensions.describe()),
            ("Context", self.context_length.map(|tokens| format!("{tokens} tokens"))),
            ("Parameters", Some(format!("{} in {} tensors", size::human_count(self.parameters), self.tensor_count))),
            ("Size", Some(size::human(self.size_bytes))),
            ("File type", self.file_type.map(|name| format!("{name}{guessed}"))),
            ("Bits per weight", self.bpw.map(|bpw| format!("{bpw:.2}"))),
            ("Tokenizer", tokenizer.map(Tokenizer::describe)),
            ("Special tokens", tokenizer.and_then(|t| list(t.special_tokens.iter().map(SpecialToken::describe)))),
            ("Chat template", tokenizer.map(|t| if t.chat_template { "yes" } else { "no" }.into())),
        ];
        let mut table = Table::default();
        rows.into_iter().filter_map(|(label, value)| Some([label.into(), value?])).for_each(|row| table.row(row));
        table
    }

    pub fn type_table(&self) -> Option<Table> {
        let mut table = Table::new(&["Type", ">Tensors", ">Parameters", ">Share", ">Size"]);
        for share in &self.types {
            table.row([
                share.r#type.to_string(),
                share.tensors.to_string(),
                size::human_count(share.parameters),
                format!("{:.1}%", share.share * 100.0),
                share.size_bytes.map_or("?".into(), size::human),
            ]);
        }
        (!self.types.is_empty()).then_some(table)
    }
}

impl Dimensions {
    fn describe(&self) -> Option<String> {
        let parts = [
            (self.layers, "layers"),
            (self.width, "wide"),
            (self.heads, "heads"),
            (self.kv_heads, "KV heads"),
            (self.experts, "experts"),
            (self.experts_used, "used per token"),
        ];
        list(parts.into_iter().filter_map(|(count, what)| Some(format!("{} {what}", count.filter(|&n| n > 0)?))))
    }
}

impl Tokenizer {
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

    fn describe(&self) -> String {
        let pre = self.pre.as_deref().map_or(String::new(), |pre| format!(", pre-tokenizer {}", shorten(pre)));
        format!("{}{pre}, {} tokens", shorten(&self.model), self.tokens)
    }
}

impl SpecialToken {
    fn describe(&self) -> String {
        format!("{} {} {}", self.role, self.id, self.text.as_deref().map_or("(no such token)".into(), shorten))
    }
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list}, {item}"))
}

/// The types in use, the one with the most parameters first.
fn type_shares(tensors: &[TensorInfo]) -> Vec<TypeShare> {
    let mut groups: BTreeMap<u32, Vec<&TensorInfo>> = BTreeMap::new();
    tensors.iter().for_each(|tensor| groups.entry(tensor.ty().id()).or_default().push(tensor));
    let all = Totals::of(tensors).parameters.max(1) as f64;
    let share = |group: Vec<&TensorInfo>| {
        let (ty, tensors, Totals { parameters, bytes }) = (group[0].ty(), group.len(), Totals::of(group));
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
