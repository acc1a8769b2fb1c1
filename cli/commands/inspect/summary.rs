//! The text of the first screen.

use ggufkit_exec::job::report::{AdapterSummary, Dimensions, SpecialToken, Summary, TokenizerSummary, TowerSummary};

use crate::output::Table;
use crate::output::value::shorten;
use crate::size;

pub fn table(summary: &Summary) -> Table {
    let files = if summary.files.len() > 1 { format!(", {} files", summary.files.len()) } else { String::new() };
    let guessed = if summary.file_type_guessed { " (guessed from the tensors)" } else { "" };
    let tokenizer = summary.tokenizer.as_ref();
    let tower = |modality| summary.towers.iter().find(|tower| tower.modality == modality).and_then(describe_tower);
    let rows = [
        ("Model", Some(summary.path.clone())),
        ("Format", Some(format!("{}{files}", summary.format))),
        ("Name", summary.name.as_deref().map(shorten)),
        ("Architecture", summary.architecture.as_deref().map(shorten)),
        ("Adapter", summary.adapter.as_ref().and_then(describe_adapter)),
        ("Adapts", summary.adapter.as_ref().and_then(|adapter| list(adapter.targets.iter().map(|name| shorten(name))))),
        ("Base model", summary.adapter.as_ref().and_then(|adapter| adapter.base_model.as_deref().map(shorten))),
        ("Dimensions", describe_dimensions(&summary.dimensions)),
        ("Vision", tower("vision")),
        ("Audio", tower("audio")),
        ("Context", summary.context_length.map(|tokens| format!("{tokens} tokens"))),
        (
            "Parameters",
            Some(format!(
                "{} in {}",
                size::human_count(summary.parameters),
                crate::output::counted(summary.tensor_count, "tensor")
            )),
        ),
        ("Size", Some(size::human(summary.size_bytes))),
        ("File type", summary.file_type.map(|name| format!("{name}{guessed}"))),
        ("Bits per weight", summary.bpw.map(|bpw| format!("{bpw:.2}"))),
        ("Tokenizer", tokenizer.map(describe_tokenizer)),
        ("Special tokens", tokenizer.and_then(|t| list(t.special_tokens.iter().map(describe_token)))),
        ("Chat template", tokenizer.map(|t| if t.chat_template { "yes" } else { "no" }.into())),
    ];
    let mut table = Table::default();
    rows.into_iter().filter_map(|(label, value)| Some([label.into(), value?])).for_each(|row| table.row(row));
    table
}

pub fn type_table(summary: &Summary) -> Option<Table> {
    let mut table = Table::new(&["Type", ">Tensors", ">Parameters", ">Share", ">Size"]);
    for share in &summary.types {
        table.row([
            share.r#type.to_string(),
            share.tensors.to_string(),
            size::human_count(share.parameters),
            format!("{:.1}%", share.share * 100.0),
            share.size_bytes.map_or("?".into(), size::human),
        ]);
    }
    (!summary.types.is_empty()).then_some(table)
}

fn describe_dimensions(dimensions: &Dimensions) -> Option<String> {
    let parts = [
        (dimensions.layers, "layers"),
        (dimensions.width, "wide"),
        (dimensions.heads, "heads"),
        (dimensions.kv_heads, "KV heads"),
        (dimensions.experts, "experts"),
        (dimensions.experts_used, "used per token"),
    ];
    list(parts.into_iter().filter_map(|(count, what)| Some(format!("{} {what}", count.filter(|&n| n > 0)?))))
}

fn describe_tower(tower: &TowerSummary) -> Option<String> {
    let parts = [
        tower.projector_type.as_deref().map(shorten),
        tower.layers.map(|layers| format!("{layers} layers")),
        tower.width.map(|width| format!("{width} wide")),
        tower.heads.map(|heads| format!("{heads} heads")),
        tower.patch_size.map(|side| format!("patches of {side} pixels")),
        tower.text_width.map(|width| format!("for a text model {width} wide")),
    ];
    list(parts.into_iter().flatten())
}

fn describe_adapter(adapter: &AdapterSummary) -> Option<String> {
    let ranks = adapter.ranks.first().zip(adapter.ranks.last());
    let parts = [
        adapter.r#type.as_deref().map(shorten),
        ranks.map(|(low, high)| if low == high { format!("rank {low}") } else { format!("ranks {low} to {high}") }),
        adapter.alpha.map(|alpha| format!("alpha {}", alpha as f32)),
        Some(format!("{} pairs", adapter.pairs)),
    ];
    list(parts.into_iter().flatten())
}

fn describe_tokenizer(tokenizer: &TokenizerSummary) -> String {
    let pre = tokenizer.pre.as_deref().map_or(String::new(), |pre| format!(", pre-tokenizer {}", shorten(pre)));
    format!("{}{pre}, {} tokens", shorten(&tokenizer.model), tokenizer.tokens)
}

fn describe_token(token: &SpecialToken) -> String {
    format!("{} {} {}", token.role, token.id, token.text.as_deref().map_or("(no such token)".into(), shorten))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|list, item| format!("{list}, {item}"))
}
