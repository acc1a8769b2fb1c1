//! Every rule, under llama.cpp's names for it.

use super::published::{self, Cut};
use super::steps::*;
use super::{Bos, Scheme, Spelling};

/// The names that llama.cpp gained between build 9222 and August 2026. `whitespace` has no rule here: it belongs to a
/// kind of tokenizer of its own.
#[rustfmt::skip]
pub const LATER_NAMES: &[&str] = &[
    "cohere2moe", "granite-embed-multi-311m", "granite-embed-multi-97m", "laguna", "mellum2", "minicpm5", "talkie",
    "whitespace",
];

/// Every supported rule.
#[rustfmt::skip]
pub static SCHEMES: &[Scheme] = &[
    // GPT-2's pattern, alone or after other cuts.
    rule(
        &[
            "gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "trillion", "granite-docling", "exaone4",
            "a.x-4.0", "modern-bert", "roberta-bpe", "jina-de", "jina-es", "jina-v1-en", "jina-v2-code", "jina-v2-de",
            "jina-v2-es",
        ],
        &[GPT2],
    ).published_as(&[published::GPT2]),
    rule(
        &["smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"],
        &[DIGIT, GPT2],
    ).published_as(&[Cut::Digits, published::GPT2]),
    rule(&["default"], &[DEFAULT_PUNCTUATION, GPT2, NUMBER, THREE_DIGITS]),
    rule(&["falcon"], &[FALCON_PUNCTUATION, GPT2, THREE_DIGITS]),
    rule(&["chameleon"], CHAMELEON).with_bos(Bos::ByDefault),

    // GPT-4's pattern and its variants.
    rule(
        &["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "lfm2", "midm-2.0", "jina-v5-nano"],
        &[LLAMA3],
    ).with_whole_words().with_bos(Bos::ByDefault).published_as(&[published::LLAMA3]),
    rule(&["dbrx", "smaug-bpe", "glm4", "chatglm-bpe"], &[LLAMA3]).published_as(&[published::LLAMA3]),
    rule(&["jais-2"], &[LLAMA3, Step::SpacesInPowersOfTwo]),
    rule(&["minicpm5"], &[UP_TO_THREE_DIGITS, LLAMA3]).with_whole_words(),
    rule(
        &[
            "qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "kormo", "f2llmv2", "solar-open", "grok-2",
            "bailingmoe", "bailingmoe2", "llada-moe",
        ],
        &[QWEN2],
    ).published_as(&[published::QWEN2]),
    rule(&["qwen35"], &[QWEN35]).published_as(&[published::QWEN35]),
    rule(&["laguna"], &[LINE_FEEDS, QWEN2]).published_as(&[published::LAGUNA_LINES, published::QWEN2]),
    rule(&["seed-coder"], &[SEED]).published_as(&[published::SEED]),
    rule(&["exaone-moe"], &[EXAONE_MOE]),

    // GPT-4o's pattern and its variants.
    rule(&["gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"], &[GPT4O]).published_as(&[published::GPT4O]),
    rule(&["granite-embed-multi-97m"], &[GPT4O_WITH_MARKS]).with_whole_words(),
    rule(&["tekken"], &[TEKKEN]).with_whole_words().with_bos(Bos::ByDefault).published_as(&[published::TEKKEN]),
    rule(&["kimi-k2"], &[KIMI]).published_as(&[Cut::Pattern(published::KIMI_PATTERN)]),
    rule(&["tiny_aya", "cohere2moe"], &[AFTER_THOUSANDS, TINY_AYA])
        .published_as(&[published::THOUSANDS, published::GPT4O]),
    rule(&["youtu"], &[YOUTU_SCRIPTS, YOUTU]).with_whole_words(),

    // DeepSeek's.
    rule(
        &["deepseek-llm"],
        &[LINE_END, DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, TRAILING_SPACES, DEEPSEEK_SCRIPTS, NUMBER],
    ).published_as(published::DEEPSEEK_LLM),
    rule(&["deepseek-coder"], &[LINE_END, CODER_LETTERS, CODER_PUNCTUATION, DEEPSEEK_SCRIPTS, DIGIT])
        .published_as(published::DEEPSEEK_CODER),
    rule(&["deepseek-v3", "hunyuan-dense", "joyai-llm"], &[UP_TO_THREE_DIGITS, HAN_AND_KANA, DEEPSEEK3])
        .published_as(published::DEEPSEEK3),
    rule(&["afmoe"], &[AFTER_THOUSANDS, AFMOE_SCRIPTS, DEEPSEEK3]),

    // Few cuts, or none within a line.
    rule(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM]),
    rule(&["viking"], &[BLOOM, DIGIT]),
    rule(&["superbpe"], &[NUMBER, BEFORE_THOUSANDS]),
    rule(&["sarvam-moe"], &[LINE_FEEDS]).in_characters(),
    rule(&["gemma4", "granite-embed-multi-311m"], &[LINE_FEEDS])
        .in_characters().with_whole_line_feeds().with_bos(Bos::Always),
];

const fn rule(names: &'static [&'static str], steps: &'static [Step]) -> Scheme {
    Scheme {
        names,
        steps,
        published: &[],
        whole_words: false,
        whole_line_feeds: false,
        bos: Bos::OnRequest,
        spelling: Spelling::Bytes,
    }
}

impl Scheme {
    const fn published_as(self, published: &'static [Cut]) -> Self {
        Self { published, ..self }
    }

    const fn with_whole_words(self) -> Self {
        Self { whole_words: true, ..self }
    }

    const fn with_whole_line_feeds(self) -> Self {
        Self { whole_line_feeds: true, ..self }
    }

    const fn with_bos(self, bos: Bos) -> Self {
        Self { bos, ..self }
    }

    const fn in_characters(self) -> Self {
        Self { spelling: Spelling::Characters, ..self }
    }
}
