//! The keys of config.json that conversion did not use.

use serde_json::Value as Json;

use crate::arch::Family;
use crate::arch::family::Stacks;
use crate::checkpoint::folder::Folder;
use crate::document::Document;

/// Keys that leave the maths of inference alone, or that the tensors themselves settle. A `*` at
/// either end stands for any text.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    // Bookkeeping
    "_*", "architectures", "model_type", "auto_map", "transformers*", "*dtype", "*_version", "unsloth_*", "is_llama_config",
    "name_or_path", "id2label", "label2id", "problem_type", "finetuning_task", "task_specific_params", "tokenizer_class",
    "*_token_id", "*_token_index", "mtp_*", "initial_context_length",
    // The parts for images and sound
    "vision_config", "audio_config", "*_token_ids",
    // Training
    "*dropout", "*dropout_prob", "*pdrop", "initializer_range", "init_method", "router_aux_loss_coef", "router_jitter_noise",
    "gradient_checkpointing", "pretraining_tp", "summary_*", "aux_loss_alpha", "seq_aux", "rescale_prenorm_residual",
    "time_step_min", "time_step_max", "time_step_floor", "mamba_dt_min", "mamba_dt_max", "mamba_dt_init_floor",
    "qa_dropout", "seq_classif_dropout", "dropout_rate", "initializer_factor", "initializer_cutoff_factor", "tie_weights_",
    "sinusoidal_pos_embds", "sparse_pred*", "decoder_bias", "num_labels", "sbert_ce_*", "sentence_transformers",
    // How results are computed and returned
    "use_cache", "cache_implementation", "attn_implementation", "reorder_and_upcast_attn", "chunk_size_feed_forward",
    "output_attentions", "output_hidden_states", "output_router_logits", "output_scores", "output_logits", "output_past",
    "return_dict*", "torchscript", "use_bfloat16", "tf_legacy_loss", "is_decoder", "ep_size", "chunk_size", "mamba_chunk_size",
    "use_mamba_kernels", "num_logits_to_keep", "residual_in_fp32", "moe_shared_expert_overlap",
    // Sampling
    "do_sample", "temperature", "top_k", "top_p", "typical_p", "max_length", "min_length", "*_penalty", "num_beam*",
    "num_return_sequences", "early_stopping", "*ngram_size", "remove_invalid_values", "*suppress_tokens",
    // Settled by the tensors
    "attention_bias", "mlp_bias", "qkv_bias", "lm_head_bias", "use_conv_bias", "mamba_conv_bias",
    "vocab_size_per_layer_input", "norm_bias", "classifier_bias", "is_gated_act", "dense_act_fn",
];

/// Flags that older versions of transformers saved in every config. They are false for a decoder.
const ENCODER_FLAGS: &[&str] = &["add_cross_attention", "is_encoder_decoder", "tie_encoder_decoder"];

/// Keys that change the maths of every class in transformers 5.27, and that GGUF cannot follow. The keys that
/// only some class reads are all in the dialect table, so transformers ignores any other.
const HONOURED: &[&str] = &["is_causal", "per_layer_config"];

/// Warns of every unused key, and returns those that transformers would have followed.
pub(super) fn report(config: &Document, family: &Family, folder: &mut Folder) -> Vec<String> {
    let (honoured, ignored): (Vec<_>, Vec<_>) =
        unused_keys(config, family).into_iter().partition(|key| HONOURED.contains(&key.as_str()));
    if !honoured.is_empty() {
        let keys = honoured.join(", ");
        folder.warn(format!("config.json sets keys that transformers follows and GGUF cannot; results differ: {keys}"));
    }
    if !ignored.is_empty() {
        let keys = ignored.join(", ");
        folder.warn(format!("config.json sets keys that went unused, as they do in transformers' own class: {keys}"));
    }
    honoured
}

/// The keys that nothing has looked at, and that are not known to be harmless. Rope settings count one by one.
fn unused_keys(config: &Document, family: &Family) -> Vec<String> {
    let matches = |key: &str, pattern: &str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => key.ends_with(end),
        (_, Some(start)) => key.starts_with(start),
        _ => key == pattern,
    };
    let entries = |prefix: &str, value: &'_ Json| -> Vec<(String, Json)> {
        value.as_object().into_iter().flatten().map(|(key, value)| (format!("{prefix}{key}"), value.clone())).collect()
    };
    let mut pending = entries("", &config.root);
    let mut unused = Vec::new();
    while let Some((key, value)) = pending.pop() {
        // A feature that is switched off changes nothing, and no layer of a uniform family slides.
        let is_switch = key.starts_with("use_") || ENCODER_FLAGS.contains(&key.as_str());
        let is_off = value.is_null() || (value == false && is_switch);
        let is_usual = (key == "is_causal" && value == true) || value.as_object().is_some_and(|keys| keys.is_empty());
        let is_moot = family.pattern.sliding.is_none() && key.ends_with(".sliding_attention");
        let is_inherent =
            family.stacks != Stacks::Decoder && ["is_encoder_decoder", "num_decoder_layers"].contains(&key.as_str());
        if is_off || is_inherent || is_usual || is_moot || HARMLESS.iter().any(|pattern| matches(&key, pattern)) {
            continue;
        }
        if value.is_object() && key.starts_with("rope_") {
            pending.extend(entries(&format!("{key}."), &value));
        } else if !config.was_read(&key) {
            unused.push(key);
        }
    }
    unused.sort();
    unused
}
