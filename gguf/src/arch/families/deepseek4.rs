//! DeepSeek V4: compressed attention, hyper-connections, and tables in place of the first routers.

use super::deepseek::INDEXER_SIZES;
use super::llama::{LLAMA, UNPAIRED_DIALECT};
use super::terms::*;
use crate::arch::description::{Compression, HyperConnections};
use crate::arch::rope::{Rope, RopeScaling};
use crate::value::Array;

pub(super) const FAMILIES: &[Family] = &[DEEPSEEK4];

const RATIOS: &str = "attention.compress_ratios";
const COMPRESSED_BASE: &str = "attention.compress_rope_freq_base";
const TABLE_LAYERS: &str = "hash_layer_count";
const LIMITS: [&str; 2] = ["swiglu_clamp_exp", "swiglu_clamp_shexp"];
const LONG_RATIO: usize = 128;

const DEEPSEEK4: Family = Family {
    name: "deepseek4",
    dialects: &[DEEPSEEK4_DIALECT],
    router: Router { gating: Gating::RootOfSoftplus, ..Router::SOFTMAX },
    router_keys: &[keys::RENORMALISES],
    pattern: Pattern::sliding(Sliding::every(0)),
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::LAST_CONNECTION,
        &parts::HYPER_CONNECTIONS,
        &parts::LOW_RANK_QUERIES,
        &parts::COMPRESSED_ATTENTION,
        &parts::SINKS,
        &parts::COMPRESSOR,
        &parts::BLOCK_INDEXER,
        &parts::experts(Absent),
        &parts::selection_bias(Required),
        &parts::EXPERT_TABLE,
        &parts::REQUIRED_SHARED_EXPERT,
    ],
    demands: Demands {
        keys: &[keys::GATING, keys::RENORMALISES, "expert_weights_scale", TABLE_LAYERS, LIMITS[0]],
        whole_rope: false,
        uneven: true,
        is_newer: true,
        ..Demands::EXPERTS
    },
    adjust,
    ..LLAMA
};

fn adjust(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    let streams = keys.positive("hyper_connection.count")?;
    keys.check("hyper_connection.count", streams == 4, "must be 4")?;
    let iterations = keys.positive("hyper_connection.sinkhorn_iterations")?;
    keys.check("hyper_connection.sinkhorn_iterations", iterations <= 1000, "must be at most 1000")?;
    let epsilon = keys.factor("hyper_connection.epsilon", 0.0)?;
    model.hyper_connections = Some(HyperConnections { streams, iterations, epsilon });
    model.activation = activation(keys)?;
    model.layers.iter_mut().take(keys.count_or(TABLE_LAYERS, 0)?).for_each(|layer| layer.has_expert_table = true);

    keys.positive(keys::WINDOW)?;
    keys.positive(keys::QUERY_RANK)?;
    keys.positive("attention.output_lora_rank")?;
    let groups = keys.positive("attention.output_group_count")?;
    let base = keys.factor(COMPRESSED_BASE, 0.0)?;
    keys.check(COMPRESSED_BASE, base > 0.0, "must be above zero")?;
    for attention in model.attentions_mut() {
        let ratio = attention.compression.ok_or_else(|| keys.error(RATIOS, "is missing"))?.ratio;
        keys.check(
            RATIOS,
            [0, Compression::INDEXED_RATIO, LONG_RATIO].contains(&ratio),
            "must hold only 0, 4 and 128",
        )?;
        keys.check(
            "attention.output_group_count",
            attention.heads.is_multiple_of(groups),
            "must divide the head count",
        )?;
        let Some(rope) = &mut attention.rope else { continue };
        // Only the layers that pool are stretched, and YaRN's magnitude applies to none.
        let plain = Rope { magnitude: 1.0, ..*rope };
        *rope = if ratio > 0 { Rope { base, ..plain } } else { Rope { scaling: RopeScaling::Linear(1.0), ..plain } };
        if let Some(indexer) = attention.indexer {
            keys.check_positive("attention.indexer.head_count", indexer.heads)?;
            keys.check_positive("attention.indexer.top_k", indexer.top_k)?;
            keys.check(
                "attention.indexer.key_length",
                indexer.size >= rope.dims,
                "is below the rope's dimension count",
            )?;
        }
    }
    Ok(())
}

/// A header has a limit for each layer's experts, and one for its shared expert. Ours is one for all.
fn activation(keys: &Keys) -> Result<Activation, KeyError> {
    let mut limits = Vec::new();
    for value in LIMITS.into_iter().filter_map(|name| keys.value(name)) {
        match value.as_array() {
            Some(list) => limits.extend(list.iter().map(|limit| limit.as_f64())),
            None => limits.push(value.as_f64()),
        }
    }
    limits.dedup();
    match limits[..] {
        [Some(limit)] if limit > 1e-6 => Ok(Activation::LimitedSilu(limit as f32)),
        [Some(_)] | [] => Ok(Activation::Silu),
        _ => Err(keys.error(LIMITS[0], "must be one number for all layers, and for shared experts too")),
    }
}

/// Its checkpoints keep DeepSeek's own names, and its rope pairs neighbours.
const DEEPSEEK4_DIALECT: Dialect = Dialect {
    classes: &["DeepseekV4ForCausalLM"],
    model_types: &["deepseek_v4"],
    global_names: &[
        ("embed", "token_embd", &[]),
        ("embed_tokens", "token_embd", &[]),
        ("norm", "output_norm", &[]),
        ("head", "output", &[]),
        ("lm_head", "output", &[]),
        ("hc_head_fn", "output_hc_fn", &[]),
        ("hc_head_base", "output_hc_base", &[]),
        ("hc_head_scale", "output_hc_scale", &[]),
        ("hc_head.hc_fn", "output_hc_fn", &[]),
        ("hc_head.hc_base", "output_hc_base", &[]),
        ("hc_head.hc_scale", "output_hc_scale", &[]),
    ],
    layer_names: &[LAYER],
    defaults: r#"{
        "head_dim": 512, "num_key_value_heads": 1, "n_shared_experts": 1, "routed_scaling_factor": 1.5, "hc_mult": 4,
        "hc_sinkhorn_iters": 20, "sliding_window": 128, "swiglu_limit": 10, "num_hash_layers": 3, "qk_rope_head_dim": 64
    }"#,
    settings: &[
        settings::SIZES,
        settings::RMS_NORM,
        settings::ROUTING,
        settings::DEEPSEEK_EXPERTS,
        INDEXER_SIZES,
        SETTINGS,
    ],
    fixed: &[
        settings::SILU,
        settings::NO_ATTENTION_BIAS,
        settings::NO_FEED_FORWARD_BIAS,
        ("scoring_func", &[r#""sqrtsoftplus""#]),
        ("compress_rates.compressed_sparse_attention", &["4"]),
        ("compress_rates.heavily_compressed_attention", &["128"]),
    ],
    ropes: &[],
    lists_layers: true,
    finish: |translation| describe_layers(translation).and_then(|()| describe_rope(translation)),
    ..UNPAIRED_DIALECT
};

const SETTINGS: &[Setting] = &[
    (keys::GATING, Source::Number(Gating::RootOfSoftplus.number())),
    (keys::WINDOW, Source::Count(&["sliding_window"], Fallback::Required)),
    (keys::QUERY_RANK, Source::Count(&["q_lora_rank"], Fallback::Required)),
    (keys::ROPE_DIMS, Source::Count(&["qk_rope_head_dim"], Fallback::Required)),
    ("attention.output_group_count", Source::Count(&["o_groups"], Fallback::Required)),
    ("attention.output_lora_rank", Source::Count(&["o_lora_rank"], Fallback::Required)),
    ("hyper_connection.count", Source::Count(&["hc_mult"], Fallback::Required)),
    ("hyper_connection.sinkhorn_iterations", Source::Count(&["hc_sinkhorn_iters"], Fallback::Required)),
    ("hyper_connection.epsilon", Source::Float("hc_eps", Some(1e-6))),
    ("embedding_length_out", Source::Product("hc_mult", keys::WIDTH)),
];

const LAYER: &[Name] = &[
    ("attn_norm", "attn_norm", &[]),
    ("ffn_norm", "ffn_norm", &[]),
    ("hc_attn_fn", "hc_attn_fn", &[]),
    ("hc_attn_base", "hc_attn_base", &[]),
    ("hc_attn_scale", "hc_attn_scale", &[]),
    ("hc_ffn_fn", "hc_ffn_fn", &[]),
    ("hc_ffn_base", "hc_ffn_base", &[]),
    ("hc_ffn_scale", "hc_ffn_scale", &[]),
    ("attn.attn_sink", "attn_sinks", &[]),
    ("attn.wq_a", "attn_q_a", &[]),
    ("attn.q_norm", "attn_q_a_norm", &[]),
    ("attn.wq_b", "attn_q_b", &[]),
    ("attn.wkv", "attn_kv", &[]),
    ("attn.kv_norm", "attn_kv_a_norm", &[]),
    // As transformers saves it.
    ("attn.norm", "attn_kv_a_norm", &[]),
    ("attn.wo_a", "attn_output_a", &[]),
    ("attn.wo_b", "attn_output_b", &[]),
    ("attn.compressor.wkv", "attn_compressor_kv", &[]),
    ("attn.compressor.wgate", "attn_compressor_gate", &[]),
    ("attn.compressor.ape", "attn_compressor_ape", &[]),
    ("attn.compressor.norm", "attn_compressor_norm", &[]),
    ("attn.indexer.wq_b", "indexer.attn_q_b", &[]),
    ("attn.indexer.weights_proj", "indexer.proj", &[]),
    ("attn.indexer.compressor.wkv", "indexer_compressor_kv", &[]),
    ("attn.indexer.compressor.wgate", "indexer_compressor_gate", &[]),
    ("attn.indexer.compressor.ape", "indexer_compressor_ape", &[]),
    ("attn.indexer.compressor.norm", "indexer_compressor_norm", &[]),
    ("ffn.gate.weight", "ffn_gate_inp", &[]),
    ("ffn.gate.bias", "exp_probs_b.bias", &[]),
    ("ffn.gate.tid2eid", "ffn_gate_tid2eid", &[]),
    ("ffn.experts.*.w1", "ffn_gate_exps", &[]),
    ("ffn.experts.*.w3", "ffn_up_exps", &[]),
    ("ffn.experts.*.w2", "ffn_down_exps", &[]),
    ("ffn.shared_experts.w1", "ffn_gate_shexp", &[]),
    ("ffn.shared_experts.w3", "ffn_up_shexp", &[]),
    ("ffn.shared_experts.w2", "ffn_down_shexp", &[]),
];

/// DeepSeek states ratios and a count; transformers saves two lists of words.
fn describe_layers(translation: &mut Translation) -> Result<()> {
    const KINDS: &[(&str, u64)] = &[
        ("sliding_attention", 0),
        ("compressed_sparse_attention", Compression::INDEXED_RATIO as u64),
        ("heavily_compressed_attention", LONG_RATIO as u64),
    ];
    let config = translation.config;
    let layers = translation.layers()?;
    let stated: Option<Vec<_>> =
        config.list("compress_ratios").iter().take(layers).map(|ratio| ratio.as_u64()).collect();
    let ratios = match stated.filter(|ratios| ratios.len() == layers) {
        Some(ratios) if config.get("layer_types").is_none() => ratios,
        _ => translation.kinds("layer_types", KINDS)?,
    };
    translation.set_each(RATIOS, ratios)?;

    let mut table_layers = translation.natural("num_hash_layers")?;
    if config.get("mlp_layer_types").is_some() {
        // If a later layer has a table, the tensors will not match.
        let have_tables = translation.kinds("mlp_layer_types", &[("hash_moe", true), ("moe", false)])?;
        table_layers = have_tables.into_iter().take_while(|&has_table| has_table).count() as u32;
    }
    translation.set(TABLE_LAYERS, table_layers);

    let limits = vec![translation.number("swiglu_limit")?; layers];
    LIMITS.into_iter().for_each(|name| translation.set(name, Array::from(limits.as_slice())));
    config.ignore(&["compress_rates", "topk_method", "expert_dtype"]);
    Ok(())
}

fn describe_rope(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let base =
        |section: &str, key| config.float(config.first_of(&[&format!("rope_parameters.{section}.rope_theta"), key]));
    translation.set("rope.freq_base", base("main", "rope_theta")?.unwrap_or(10_000.0));
    translation.set(COMPRESSED_BASE, base("compress", "compress_rope_theta")?.unwrap_or(160_000.0));
    config.ignore(&[
        "partial_rotary_factor",
        "rope_parameters.main.partial_rotary_factor",
        "rope_parameters.main.rope_type",
    ]);

    let section = config.first_of(&["rope_parameters.compress", "rope_scaling", "rope_parameters"]);
    let key = |name: &str| format!("{section}.{name}");
    config.ignore(&[&key("partial_rotary_factor")]);
    match config.text(config.first_of(&[&key("rope_type"), &key("type")]))? {
        None | Some("default") => return Ok(()),
        Some("yarn") => {}
        Some(other) => return Err(translation.refuse(format!("it asks for {other} rope scaling"))),
    }
    for (name, assumed) in [("attention_factor", 1.0), ("beta_fast", 32.0), ("beta_slow", 1.0)] {
        if let Some(stated) = config.float(&key(name))?.filter(|&stated| stated != assumed) {
            return Err(translation.refuse(format!("YaRN's {name} is {stated}")));
        }
    }
    let missing = |name| config.error(format!("the rope scaling's {name} is missing"));
    let original = "original_max_position_embeddings";
    translation.set("rope.scaling.type", "yarn");
    translation.set("rope.scaling.factor", config.float(&key("factor"))?.ok_or_else(|| missing("factor"))?);
    translation
        .set("rope.scaling.original_context_length", config.count(&key(original))?.ok_or_else(|| missing(original))?);
    Ok(())
}
