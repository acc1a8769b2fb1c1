//! DeepSeek V4, under the names of DeepSeek's own code.

use safetensors::Dtype;

use super::{Layout, NUMBERED, Values};

/// Layers that pool this many tokens overlap their windows, and have an indexer.
const INDEXED_RATIO: usize = 4;

pub(super) fn deepseek4(layout: &mut Layout) {
    let layers = layout.size("num_hidden_layers");
    let width = layout.width;
    ["embed", "head"].iter().for_each(|end| layout.plain(end, &[layout.size("vocab_size"), width]));
    layout.norm("norm", width);
    connection(layout, "hc_head", layout.size("hc_mult"), 1);
    (0..layers).for_each(|index| block(layout, &format!("layers.{index}"), index));

    for index in 0..layout.size("num_nextn_predict_layers") {
        let draft = format!("mtp.{index}");
        block(layout, &draft, layers + index);
        layout.norms(&draft, &["enorm", "hnorm", "norm"]);
        ["e_proj", "h_proj"].iter().for_each(|name| layout.matrix(&format!("{draft}.{name}"), width, width));
        connection(layout, &format!("{draft}.hc_head"), layout.size("hc_mult"), 1);
    }
}

fn block(layout: &mut Layout, layer: &str, index: usize) {
    let streams = layout.size("hc_mult");
    layout.norms(layer, &["attn_norm", "ffn_norm"]);
    for name in ["attn", "ffn"] {
        connection(layout, &format!("{layer}.hc_{name}"), (2 + streams) * streams, 3);
    }
    attention(layout, &format!("{layer}.attn"), layout.text["compress_ratios"][index].as_u64().unwrap() as usize);
    experts(layout, &format!("{layer}.ffn"), index < layout.size("num_hash_layers"));
}

fn connection(layout: &mut Layout, stem: &str, mixes: usize, scales: usize) {
    layout.add(format!("{stem}_fn"), Values::F32, &[mixes, layout.size("hc_mult") * layout.width]);
    layout.add(format!("{stem}_base"), Values::F32, &[mixes]);
    layout.add(format!("{stem}_scale"), Values::F32, &[scales]);
}

fn attention(layout: &mut Layout, module: &str, ratio: usize) {
    let heads = layout.heads();
    let query_rank = layout.size("q_lora_rank");
    let groups = layout.size("o_groups");
    let output_rank = groups * layout.size("o_lora_rank");
    for (name, rows, columns) in [
        ("wq_a", query_rank, layout.width),
        ("wq_b", heads.queries * heads.size, query_rank),
        ("wkv", heads.size, layout.width),
        ("wo_a", output_rank, heads.queries * heads.size / groups),
        ("wo_b", layout.width, output_rank),
    ] {
        layout.matrix(&format!("{module}.{name}"), rows, columns);
    }
    layout.norm(&format!("{module}.q_norm"), query_rank);
    layout.norm(&format!("{module}.kv_norm"), heads.size);
    layout.add(format!("{module}.attn_sink"), Values::F32, &[heads.queries]);
    if ratio > 0 {
        compressor(layout, module, ratio, heads.size);
    }
    if ratio == INDEXED_RATIO {
        let indexer = format!("{module}.indexer");
        let count = layout.size("index_n_heads");
        let size = layout.size("index_head_dim");
        layout.matrix(&format!("{indexer}.wq_b"), count * size, query_rank);
        layout.plain(&format!("{indexer}.weights_proj"), &[count, layout.width]);
        compressor(layout, &indexer, ratio, size);
    }
}

fn compressor(layout: &mut Layout, parent: &str, ratio: usize, size: usize) {
    let rows = if ratio == INDEXED_RATIO { 2 * size } else { size };
    for name in ["wkv", "wgate"] {
        layout.plain(&format!("{parent}.compressor.{name}"), &[rows, layout.width]);
    }
    layout.add(format!("{parent}.compressor.ape"), Values::F32, &[ratio, rows]);
    layout.norm(&format!("{parent}.compressor.norm"), size);
}

fn experts(layout: &mut Layout, module: &str, has_table: bool) {
    let experts = layout.size("n_routed_experts");
    let inner = layout.size("moe_intermediate_size");
    let width = layout.width;
    if has_table {
        let shape = [layout.size("vocab_size"), layout.size("num_experts_per_tok")];
        layout.add(format!("{module}.gate.tid2eid"), Values::Indices { below: experts }, &shape);
    } else {
        layout.add(format!("{module}.gate.bias"), Values::F32, &[experts]);
    }
    layout.gated(&format!("{module}.shared_experts"), NUMBERED, inner);
    if layout.text["expert_dtype"] != "fp4" {
        return layout.experts(module, NUMBERED, experts, inner);
    }
    layout.plain(&format!("{module}.gate"), &[experts, width]);
    for expert in 0..experts {
        for (name, rows, columns) in [("w1", inner, width), ("w3", inner, width), ("w2", width, inner)] {
            let matrix = format!("{module}.experts.{expert}.{name}");
            layout.add(format!("{matrix}.weight"), Values::Fp4Pairs(Dtype::I8), &[rows, columns / 2]);
            layout.add(format!("{matrix}.scale"), Values::Exponents(Dtype::F8_E8M0), &[rows, columns / 32]);
        }
    }
}
