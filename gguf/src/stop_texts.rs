//! The tokens at which llama.cpp stops generating, whether or not a key names them. The list is its own.

/// Always control tokens, and they end generation.
#[rustfmt::skip]
pub const STOP_TEXTS: &[&str] = &[
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>",
    "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "</s>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]",
    "<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>",
];
