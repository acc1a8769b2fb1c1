//! SentencePiece vocabularies, and the split patterns of published tokenizers.

use std::fs;

use ggufkit_gguf::{Array, Checkpoint, TensorSource, Value};
use serde_json::{Value as Json, json};

use crate::sample::{Sample, assert_warns};

const TOKENS: [&str; 8] = ["<unk>", "<s>", "<0x0A>", "▁", "a", "▁a", "[X]", "[PAD7]"];

#[track_caller]
pub fn assert_key(model: &Checkpoint, key: &str, expected: impl Into<Value>) {
    assert_eq!(model.metadata().get(&format!("tokenizer.ggml.{key}")), Some(&expected.into()), "{key}");
}

/// The first seven of [`TOKENS`] as a tokenizer.model, each scored minus its id.
fn model_file(algorithm: u8, adds_space: bool) -> Vec<u8> {
    let nested = |number: u8, body: &[u8]| [&[number << 3 | 2, body.len() as u8], body].concat();
    let mut file = Vec::new();
    for ((text, kind), id) in TOKENS.iter().zip([2, 3, 6, 1, 1, 1, 1]).zip(0i8..) {
        let score = f32::from(-id).to_le_bytes();
        file.extend(nested(1, &[&nested(1, text.as_bytes())[..], &[0x15], &score, &[0x18, kind]].concat()));
    }
    // Field 35 has a two-byte tag.
    file.extend(nested(2, &[0x18, algorithm, 0x98, 0x02, 1]));
    file.extend(nested(3, &[0x18, adds_space.into(), 0x20, 0]));
    file
}

fn with_model_file(file: &[u8]) -> Sample {
    let sample = Sample::llama();
    fs::remove_file(sample.save().path("tokenizer.json")).unwrap();
    fs::write(sample.path("tokenizer.model"), file).unwrap();
    sample
}

/// The same tokens in tokenizer.json, where `[X]` is special.
fn with_json(normalizers: Json, pre_tokenizer: Json) -> Sample {
    let mut sample = Sample::llama();
    let vocab: Json = TOKENS[..7].iter().copied().zip(0..).collect();
    sample.tokenizer = json!({
        "added_tokens": [{"id": 1, "content": "<s>", "special": true}, {"id": 6, "content": "[X]", "special": true}],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": pre_tokenizer,
        "model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>", "vocab": vocab, "merges": ["▁ a"]},
    });
    sample
}

fn replace() -> Json {
    json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
}

#[test]
fn a_lone_model_file_gives_tokens_scores_and_types() {
    for adds_space in [true, false] {
        let mut sample = with_model_file(&model_file(2, adds_space));
        sample.config["bos_token_id"] = json!(1);
        sample.write("config.json", &sample.config);
        let model = sample.open();
        assert_key(&model, "model", "llama");
        assert_key(&model, "tokens", Array::of_strings(TOKENS));
        assert_key(&model, "token_type", Array::from(&[2i32, 3, 6, 1, 1, 1, 1, 5][..]));
        assert_key(&model, "scores", Array::from(&[0f32, -1., -2., -3., -4., -5., -6., 0.][..]));
        assert_key(&model, "add_space_prefix", adds_space);
        assert_key(&model, "add_bos_token", true);
        assert_warns(&model, "1 of the 256 byte tokens");
    }
}

#[test]
fn tokens_added_beside_a_model_file_need_rows() {
    let sample = with_model_file(&model_file(2, true));
    sample.write("added_tokens.json", json!({"▁▁": 7, "<image_soft_token>": 8}));
    assert_key(&sample.open(), "tokens", Array::of_strings(TOKENS[..7].iter().chain(&["  "])));
    sample.write("added_tokens.json", json!({"<|a|>": 8, "<|b|>": 9}));
    sample.assert_refused(r#"ids 8 ("<|a|>") to 9 have no row"#);
}

#[test]
fn a_damaged_or_unigram_model_file_is_refused() {
    with_model_file(&model_file(1, true)).assert_refused("not of the BPE kind");
    let whole = model_file(2, true);
    let huge_length = [0x0a, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    for file in [&whole[..whole.len() - 1], &whole[..5], &huge_length, &[0x80; 20], &[]] {
        with_model_file(file).assert_refused("tokenizer.model: this is not a whole SentencePiece model");
    }
}

#[test]
fn tokenizer_json_alone_is_enough_in_each_published_layout() {
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    let gemma = json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"});
    for (normalizers, pre_tokenizer, adds_space) in [
        (json!([{"type": "Prepend", "prepend": "▁"}, replace()]), json!(null), true),
        (json!([]), metaspace, true),
        (json!([replace()]), gemma, false),
    ] {
        let model = with_json(normalizers, pre_tokenizer).save().open();
        assert_key(&model, "model", "llama");
        assert_key(&model, "tokens", Array::of_strings(TOKENS));
        assert_key(&model, "token_type", Array::from(&[2i32, 3, 6, 1, 1, 1, 3, 5][..]));
        assert_key(&model, "add_space_prefix", adds_space);
    }
    with_json(json!([{"type": "Lowercase"}, replace()]), json!(null)).save().assert_refused("Lowercase");
}

#[test]
fn tokenizer_json_makes_a_piece_special_and_outranks_a_stale_model_file() {
    let mut sample = with_json(json!([replace()]), json!(null));
    fs::write(sample.save().path("tokenizer.model"), model_file(2, true)).unwrap();
    let model = sample.open();
    assert_key(&model, "token_type", Array::from(&[2i32, 3, 6, 1, 1, 1, 3, 5][..]));
    assert_key(&model, "scores", Array::from(&[0f32, -1., -2., -3., -4., -5., -6., 0.][..]));

    sample.tokenizer["model"]["vocab"]["aa"] = json!(7);
    assert_key(&sample.save().open(), "tokens", Array::of_strings(TOKENS[..7].iter().chain(&["aa"])));
}

#[test]
fn stripping_tokens_are_reported() {
    let mut sample = Sample::llama();
    sample.tokenizer["added_tokens"][1]["rstrip"] = json!(true);
    assert_warns(&sample.save().open(), "swallow the whitespace");
}

#[test]
fn published_splits_get_their_names() {
    let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": use_regex});
    let split = |pattern: &str| json!([{"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}, bytes(false)]);
    let (contraction, lead) = ("(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?");
    let (upper, lower) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
    let spaces = r"\s*[\r\n]+|\s+(?!\S)|\s+";
    let cased = |suffix: &str, digits: &str| {
        let words = format!("{lead}{upper}*{lower}+{suffix}|{lead}{upper}+{lower}*{suffix}");
        split(&[&words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", spaces].join("|"))
    };
    let qwen = |rest: &str| split(&format!("{contraction}|{lead}{rest}|{spaces}"));
    for (steps, normalizes, expected) in [
        (qwen(r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"), true, "qwen2"),
        (qwen(r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"), true, "qwen35"),
        (cased("", r"\p{N}"), false, "tekken"),
        (cased(&format!("{contraction}?"), r"\p{N}{1,3}"), false, "gpt-4o"),
        (json!([bytes(true)]), true, "olmo"),
        (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), false, "refact"),
    ] {
        let mut sample = Sample::llama();
        sample.tokenizer["added_tokens"][2]["content"] = json!("<fim_prefix>");
        sample.tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
        sample.tokenizer["normalizer"] = if normalizes { json!({"type": "NFC"}) } else { json!(null) };
        assert_key(&sample.save().open(), "pre", expected);
    }
}

/// The stages are as release 1.0 of `tokenizers` writes them.
#[test]
fn the_second_layout_of_tokenizer_json() {
    let pattern = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
    let mut sample = Sample::llama();
    sample.tokenizer["version"] = json!("2.0");
    sample.tokenizer["model"]["byte_level"] = json!(true);
    sample.tokenizer["pre_tokenizer"] =
        json!({"type": "Split", "pattern": {"Regex": {"pattern": pattern, "syntax": "fancy_regex"}}});
    sample.tokenizer["post_processor"] = json!({"type": "TemplateProcessing", "single": [{"ids": [3]}, {"seq": "A"}]});
    let model = sample.save().open();
    assert_key(&model, "pre", "gpt-2");
    assert_key(&model, "bos_token_id", 3u32);
    assert_key(&model, "add_bos_token", true);
    sample.tokenizer["piece_normalizer"] = json!({"type": "PrefixSpace"});
    sample.save().assert_refused("PrefixSpace");

    let mut sample = with_json(json!([]), json!(null));
    sample.tokenizer["version"] = json!("2.0");
    sample.tokenizer["piece_normalizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend": "first", "whitespace_match": "only_space"});
    assert_key(&sample.save().open(), "add_space_prefix", true);
}

#[test]
fn vocab_json_and_merges_txt_are_enough() {
    let sample = Sample::fixture("gpt2");
    let expected = sample.save().open();
    let model = &sample.tokenizer["model"];
    let merge = |pair: &Json| format!("{} {}\r\n", pair[0].as_str().unwrap(), pair[1].as_str().unwrap());
    let merges: String = model["merges"].as_array().unwrap().iter().map(merge).collect();
    sample.write("vocab.json", &model["vocab"]);
    sample.write("merges.txt", format!("#version: 0.2\r\n{merges}"));
    std::fs::remove_file(sample.path("tokenizer.json")).unwrap();
    let found = sample.open();
    for key in ["tokens", "merges", "pre"] {
        assert_key(&found, key, expected.metadata().get(&format!("tokenizer.ggml.{key}")).unwrap().clone());
    }
}

#[test]
fn the_latest_of_mistrals_model_files_gives_the_tokens_and_their_roles() {
    let sample = with_model_file(&model_file(2, true));
    fs::rename(sample.path("tokenizer.model"), sample.path("tokenizer.model.v11")).unwrap();
    fs::write(sample.path("tokenizer.model.v7m1"), model_file(2, false)).unwrap();
    let model = sample.open();
    assert_key(&model, "add_space_prefix", true);
    assert_key(&model, "bos_token_id", 1u32);
    assert_key(&model, "add_bos_token", true);
    assert_warns(&model, "no chat template");
    sample.write("tokenizer.model.v11", "\n");
    sample.assert_refused("tokenizer.model.v11: this is not a whole SentencePiece model");
}

#[test]
fn gemma4_is_known_by_its_structure_and_its_tokens_together() {
    let mut sample = with_json(json!([replace()]), json!(null));
    let added = ["<bos>", "<|turn>", "<turn|>", "<|\"|>"].into_iter().zip(0..);
    let mut added: Vec<Json> = added.map(|(text, id)| json!({"id": id, "content": text, "special": true})).collect();
    added.push(json!({"id": 6, "content": "▁▁", "special": false}));
    sample.tokenizer["added_tokens"] = added.into();
    sample.tokenizer["model"]["vocab"] = json!({"<0x0A>": 4, "▁": 5, "▁▁": 6});
    sample.tokenizer["model"]["merges"] = json!([["▁", "▁"]]);
    let model = sample.save().open();
    assert_key(&model, "model", "gemma4");
    assert_key(&model, "merges", Array::of_strings(["▁ ▁"]));
    assert_key(&model, "token_type", Array::from(&[3i32, 3, 3, 4, 6, 1, 1, 5][..]));
    assert_key(&model, "add_bos_token", true);

    sample.tokenizer["added_tokens"][1]["content"] = json!("<start_of_turn>");
    assert_key(&sample.save().open(), "model", "llama");
    sample.tokenizer["added_tokens"][1]["content"] = json!("<|turn>");
    sample.tokenizer["normalizer"] = json!(null);
    sample.tokenizer["pre_tokenizer"] = json!({"type": "ByteLevel"});
    assert_key(&sample.save().open(), "model", "gpt2");
}
