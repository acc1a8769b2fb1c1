//! The names of the splits that today's families publish.

use serde_json::{Value as Json, json};

use crate::sample::{Sample, assert_warns};
use crate::tokenizers::assert_key;

const CONTRACTION: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

fn split(pattern: &str) -> Json {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn gpt4(digits: &str) -> Json {
    split(&format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"))
}

fn gpt4o() -> Json {
    let upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
    let lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
    let words = format!("{LEAD}{upper}*{lower}+{CONTRACTION}?|{LEAD}{upper}+{lower}*{CONTRACTION}?");
    split(&[&words, r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*", SPACES].join("|"))
}

fn gpt2() -> Json {
    json!({"type": "ByteLevel", "add_prefix_space": false})
}

fn digits() -> Json {
    json!({"type": "Digits", "individual_digits": true})
}

fn with_steps(mut steps: Vec<Json>, token: &str) -> Sample {
    steps.push(json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}));
    let mut sample = Sample::llama();
    sample.tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    sample.tokenizer["added_tokens"][2]["content"] = token.into();
    sample
}

#[test]
fn each_family_gets_its_name() {
    // DeepSeek's and Seed's files hold the line ends themselves, and not their escapes.
    let deepseek3 = vec![
        split(r"\p{N}{1,3}"),
        split("[一-龥\u{3040}-ゟ゠-ヿ]+"),
        split(
            "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| \
             ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
        ),
    ];
    let coder = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\u{d7ff}]+"].map(split);
    let seed = split(
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\r\n]+|\
         \\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    );
    let possessive = split(
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s",
    );
    let mut lines = split(r"(?:\r?\n)+(?!\r?\n)");
    lines["behavior"] = json!("MergedWithNext");
    for (steps, token, expected) in [
        (deepseek3.clone(), "<tool>", "deepseek-v3"),
        (deepseek3, "<｜hy_begin▁of▁sentence｜>", "hunyuan-dense"),
        ([&coder[..], &[digits()]].concat(), "<tool>", "deepseek-coder"),
        (vec![seed], "<tool>", "seed-coder"),
        (vec![possessive], "<tool>", "qwen2"),
        (vec![lines, gpt4(r"\p{N}")], "<tool>", "laguna"),
        (vec![gpt4(r"\p{N}{1,3}")], "[gMASK]", "glm4"),
        (vec![gpt4o()], "<|header_start|>", "llama4"),
        (vec![gpt4o()], "]~b]", "minimax-m2"),
        (vec![split(r"\d{1,3}(?=(?:\d{3})*\b)"), gpt4o()], "<|START_OF_TURN_TOKEN|>", "tiny_aya"),
        (vec![digits(), gpt2()], "<|START_OF_TURN_TOKEN|>", "command-r"),
        (vec![digits(), gpt2()], "<repo_name>", "starcoder"),
        (vec![gpt2()], "[|endofturn|]", "exaone4"),
    ] {
        assert_key(&with_steps(steps, token).save().open(), "pre", expected);
    }
}

#[test]
fn a_customary_name_never_changes_the_ids() {
    let mut sample = with_steps(vec![gpt4(r"\p{N}{1,3}")], "[gMASK]");
    sample.tokenizer["model"]["ignore_merges"] = json!(true);
    assert_key(&sample.save().open(), "pre", "llama-bpe");
}

#[test]
fn a_known_pattern_in_an_unknown_step_is_refused() {
    let lines = split(r"(?:\r?\n)+(?!\r?\n)");
    with_steps(vec![lines, gpt4(r"\p{N}")], "<tool>").save().assert_refused("--tokenizer-pre");
}

#[test]
fn what_may_give_other_ids_is_reported() {
    let mut sample = with_steps(vec![gpt4(r"\p{N}{1,3}")], "<tool>");
    sample.tokenizer["normalizer"] = json!({"type": "NFKC"});
    sample.write("tekken.json", "{}");
    let model = sample.save().open();
    assert_warns(&model, "NFKC");
    assert_warns(&model, "--tokenizer-pre tekken");
}
