//! tekken.json and tiktoken's files of ranks.

use std::fs;

use ggufkit_gguf::{Array, Checkpoint, CheckpointOptions, TensorSource};
use serde_json::{Value as Json, json};

use crate::sample::{Sample, assert_warns};
use crate::tokenizers::assert_key;

/// `a`, `b`, `ab` and ` a`.
const RANKS: &str = "YQ== 0\nYg== 1\r\n\nYWI= 2\nIGE= 3\n";

fn with_only(name: &str, contents: impl ToString) -> Sample {
    let sample = Sample::llama();
    fs::remove_file(sample.save().path("tokenizer.json")).unwrap();
    sample.write(name, contents);
    sample
}

fn with_ranks(contents: &str, class: &str) -> Sample {
    let sample = with_only("a.tiktoken", contents);
    sample.write("tokenizer_config.json", json!({"tokenizer_class": class}));
    sample
}

/// Four special tokens, of which three are listed, then `a`, `b` and `ab`, and a token that is not used.
fn tekken() -> Json {
    let published = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tokenizers/tekken/tekken.json")).unwrap();
    let pattern = serde_json::from_slice::<Json>(&published).unwrap()["config"]["pattern"].take();
    let listed = |key: &str, texts: &[&str]| -> Json {
        texts.iter().zip(0..).map(|(text, rank)| json!({"rank": rank, key: text})).collect()
    };
    json!({
        "config": {"pattern": pattern, "default_vocab_size": 7, "default_num_special_tokens": 4, "version": "v13"},
        "special_tokens": listed("token_str", &["<unk>", "<s>", "</s>"]),
        "vocab": listed("token_bytes", &["YQ==", "Yg==", "YWI=", "IGE="]),
    })
}

#[test]
fn tekken_json_alone_gives_tokens_merges_and_roles() {
    let sample = with_only("tekken.json", tekken());
    let model = sample.open();
    assert_key(&model, "pre", "tekken");
    assert_key(&model, "tokens", Array::of_strings(["<unk>", "<s>", "</s>", "<SPECIAL_3>", "a", "b", "ab", "[PAD7]"]));
    assert_key(&model, "token_type", Array::from(&[3i32, 3, 3, 3, 1, 1, 1, 5][..]));
    assert_key(&model, "merges", Array::of_strings(["a b"]));
    for (role, id) in [("unknown", 0u32), ("bos", 1), ("eos", 2)] {
        assert_key(&model, &format!("{role}_token_id"), id);
    }
    assert_key(&model, "add_bos_token", true);
    assert_key(&model, "add_eos_token", false);
    assert_eq!(model.metadata().get("tokenizer.chat_template"), None);
    assert_warns(&model, "no chat template");
    assert_warns(&model, "2 of the 256 byte tokens");

    sample.write("chat_template.jinja", "text");
    assert!(!sample.open().warnings().iter().any(|warning| warning.contains("no chat template")));
}

#[test]
fn a_damaged_tekken_json_is_refused() {
    for (pointer, value, expected) in [
        ("/config", json!({}), "tekken.json: this is not a whole Tekken tokenizer: missing field `pattern`"),
        ("/config/pattern", json!(r"\w+"), "--tokenizer-pre"),
        ("/config/default_vocab_size", json!(u32::MAX), "the embedding has only 8 rows"),
        ("/config/default_num_special_tokens", json!(u32::MAX), "above the default_vocab_size of 7"),
        ("/config/default_num_special_tokens", json!(1), "there are 1 special and 4 other tokens"),
        ("/special_tokens", json!(null), "special_tokens is missing"),
        ("/special_tokens/1/rank", json!(2), "token 1 of special_tokens has the rank 2"),
        ("/special_tokens/2/token_str", json!("<s>"), r#""<s>" has two ids"#),
        ("/vocab/1/rank", json!(5), "token 1 of vocab has the rank 5"),
        ("/vocab/1/token_bytes", json!("YQ=="), "the token of rank 1 repeats the one of rank 0"),
        ("/vocab/1/token_bytes", json!("?"), "the token of rank 1 is not base64"),
        ("/vocab/1/token_bytes", json!(""), "the token of rank 1 is empty"),
    ] {
        let mut file = tekken();
        *file.pointer_mut(pointer).unwrap() = value;
        with_only("tekken.json", file).assert_refused(expected);
    }
}

#[test]
fn the_class_gives_the_split_and_the_special_tokens() {
    let model = with_ranks(RANKS, "TikTokenTokenizer").open();
    assert_key(&model, "pre", "kimi-k2");
    let reserved = (4..8).map(|id| format!("<|reserved_token_{id}|>"));
    assert_key(
        &model,
        "tokens",
        Array::of_strings(["a", "b", "ab", "Ġa"].map(String::from).into_iter().chain(reserved)),
    );
    assert_key(&model, "add_bos_token", false);

    // Hunyuan's config holds ids that are ordinary tokens.
    let mut sample = with_ranks(RANKS, "HYTokenizer");
    sample.config["bos_token_id"] = json!(1);
    sample.config["eos_token_id"] = json!(2);
    sample.write("config.json", &sample.config);
    let model = sample.open();
    assert_key(&model, "pre", "qwen2");
    assert_key(&model, "bos_token_id", 5u32);
    assert_key(&model, "eos_token_id", 7u32);
    assert_eq!(model.metadata().get("tokenizer.ggml.eot_token_id"), None);
}

#[test]
fn an_unknown_class_needs_its_split_named() {
    let sample = with_ranks(RANKS, "NovelTokenizer");
    sample.assert_refused("NovelTokenizer");
    let mut options = CheckpointOptions::default();
    options.tokenizer_pre = Some("gpt-4o".into());
    assert_key(&Checkpoint::open(sample.folder(), &options).unwrap(), "pre", "gpt-4o");
}

#[test]
fn a_token_that_no_merge_makes_is_reported() {
    let model = with_ranks("YQ== 0\nYWFh 1", "TikTokenTokenizer").open();
    assert_warns(&model, "rare words may get other ids");
}

#[test]
fn damaged_ranks_are_refused() {
    let too_long = "YWFh".repeat(1366) + " 0";
    let too_many: String = ('A'..='I').zip(0..).map(|(letter, rank)| format!("{letter}A== {rank}\n")).collect();
    for (contents, expected) in [
        ("", "a.tiktoken: it has no tokens"),
        ("YQ== 0\nYg==", "line 2 is not a token in base64, a space and a rank"),
        ("YQ== -1", "line 1 is not"),
        ("Y 0", "the token on line 1 is not base64"),
        ("YQ== 0\nYQ== 1", "the token on line 2 repeats the one of rank 0"),
        ("YQ== 0\nYg== 0", "share the id 0"),
        ("YQ== 4294967295", "have no row in the embedding"),
        (&too_long, "has 4098 bytes, above the limit of 4096"),
        (&too_many, "more tokens than the embedding has rows"),
    ] {
        with_ranks(contents, "TikTokenTokenizer").assert_refused(expected);
    }
    let sample = with_ranks(RANKS, "TikTokenTokenizer");
    sample.write("tiktoken.model", RANKS);
    sample.assert_refused("several files of ranks (a.tiktoken, tiktoken.model)");
}
