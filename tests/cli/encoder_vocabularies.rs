//! WordPiece, Unigram and RoBERTa's tokenizers, converted and run. `tests/tokenizers/encoder_vocabularies.py` made them.

use ggufkit_exec::{EncodeOptions, Tokenizer};
use ggufkit_gguf::{Array, Metadata, TensorSource, Value, keys};
use serde_json::{Value as Json, json};

use crate::checks::complaints;
use crate::support::{Sandbox, assert_contains};
use crate::vocabularies::checkpoint;

const FORMS: [&str; 6] = ["bert", "bert_cased", "roberta", "t5", "xlmr", "xlmr_model"];
const FRAMED: EncodeOptions = EncodeOptions { add_special: true, parse_special: true };

fn expected() -> Json {
    serde_json::from_str(include_str!("../tokenizers/encoders.json")).unwrap()
}

fn converted(sandbox: &Sandbox) -> Metadata {
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox.open("m.gguf").metadata().clone()
}

fn change_tokenizer(sandbox: &Sandbox, change: impl FnOnce(&mut Json)) {
    let mut tokenizer = serde_json::from_slice(&sandbox.read("checkpoint/tokenizer.json")).unwrap();
    change(&mut tokenizer);
    sandbox.write("checkpoint/tokenizer.json", tokenizer.to_string());
}

#[test]
fn each_form_gives_the_ids_of_the_tokenizers_library() {
    let expected = expected();
    for form in FORMS {
        let sandbox = checkpoint(form);
        let tokenizer = Tokenizer::from_metadata(&converted(&sandbox)).unwrap();
        sandbox.run("validate m.gguf").ok();
        for (index, text) in expected["texts"].as_array().unwrap().iter().enumerate() {
            let ids = tokenizer.encode(text.as_str().unwrap().as_bytes(), FRAMED).unwrap();
            assert_eq!(json!(ids), expected["forms"][form]["ids"][index], "{form} on {text}");
        }
        let [query, document] = [0, 1].map(|index| expected["pair"][index].as_str().unwrap());
        assert_eq!(json!(tokenizer.encode_pair(query, document).unwrap()), expected["forms"][form]["pair"], "{form}");
    }
}

#[test]
fn special_tokens_are_found_though_no_config_names_them() {
    let expected = expected();
    let bert = ["[CLS]", "[SEP]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"];
    let roberta = ["<s>", "</s>", "</s>", "<unk>", "<pad>", "<mask>"];
    let t5 = ["", "</s>", "", "<unk>", "<pad>", ""];
    for (form, texts) in FORMS.into_iter().zip([bert, bert, roberta, t5, roberta, roberta]) {
        let metadata = converted(&checkpoint(form));
        for (role, text) in ["bos", "eos", "seperator", "unknown", "padding", "mask"].into_iter().zip(texts) {
            let id = metadata.get(&keys::token_id(role)).and_then(Value::as_u64);
            assert_eq!(id, expected["forms"][form]["special"][text].as_u64(), "{role} of {form}");
        }
    }
}

#[test]
fn verify_only_warns_of_what_gguf_lacks() {
    let unchecked = ["source_ids warning", "special_tokens warning"];
    for (form, expected) in [
        ("bert", &unchecked[..1]),
        ("bert_cased", &[]),
        ("roberta", &[]),
        ("t5", &unchecked),
        ("xlmr", &unchecked[..1]),
    ] {
        assert_eq!(complaints(&checkpoint(form), "convert checkpoint -o m.gguf --verify", 0), expected, "{form}");
    }
}

#[test]
fn a_cased_vocabulary_is_said_to_need_a_later_llama_cpp() {
    let sandbox = checkpoint("bert_cased");
    assert_contains(&sandbox.run("convert checkpoint -o m.gguf").stderr(), "keeps capitals or accents");
    assert_contains(&sandbox.run("validate --json m.gguf").ok(), "needs-newer-llama-cpp");
}

#[test]
fn tokenizers_that_gguf_cannot_hold_are_refused() {
    for (form, pointer, value, expected) in [
        ("bert", "/pre_tokenizer", json!({"type": "Whitespace"}), "splits as BertPreTokenizer does"),
        ("bert", "/normalizer", json!({"type": "NFKD"}), "nothing like its step"),
        ("bert", "/model/continuing_subword_prefix", json!(""), "continuing_subword_prefix is empty"),
        ("xlmr", "/model/unk_id", json!(9999), "unk_id names no token"),
        ("xlmr", "/model/vocab/5", json!(["a"]), "not a list of tokens with their scores"),
        ("xlmr", "/normalizer/normalizers/1", json!({"type": "Lowercase"}), "nothing like its step"),
        ("xlmr", "/normalizer/normalizers/0/precompiled_charsmap", json!("AAEAAAAA"), "charsmap is cut short"),
    ] {
        let sandbox = checkpoint(form);
        change_tokenizer(&sandbox, |tokenizer| *tokenizer.pointer_mut(pointer).unwrap() = value);
        sandbox.run("convert checkpoint -o m.gguf").fails_with(expected);
    }
    for (form, class, expected) in [
        ("bert_cased", "BertJapaneseTokenizer", "does not split text as BERT does"),
        ("xlmr_model", "CamembertTokenizer", "known only for T5 and XLM-R"),
        ("t5", "AlbertTokenizer", "known only for T5 and XLM-R"),
    ] {
        let sandbox = checkpoint(form);
        sandbox.write("checkpoint/tokenizer_config.json", json!({"tokenizer_class": class}).to_string());
        sandbox.run("convert checkpoint -o m.gguf").fails_with(expected);
    }
}

#[test]
fn a_damaged_character_map_gives_an_error_or_ids() {
    let mut metadata = converted(&checkpoint("t5"));
    let whole = metadata.required::<&Array>(keys::CHARSMAP).unwrap();
    let whole: Vec<u8> = whole.iter().map(|byte| byte.as_u64().unwrap() as u8).collect();
    let text = expected()["texts"].to_string();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..500 {
        let mut map = whole.clone();
        for _ in 0..random.usize(1..40) {
            map[random.usize(..whole.len())] = random.u8(..);
        }
        metadata.set(keys::CHARSMAP, Array::from(map.as_slice()));
        match Tokenizer::from_metadata(&metadata) {
            Ok(tokenizer) => drop(tokenizer.encode(&[text.as_bytes(), &map].concat(), FRAMED).unwrap()),
            Err(error) => {
                assert_contains(&error.to_string(), keys::CHARSMAP);
                refused += 1;
            }
        }
    }
    assert!((1..500).contains(&refused), "{refused}");
}
