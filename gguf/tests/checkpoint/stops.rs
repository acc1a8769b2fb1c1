//! The tokens at which a converted model stops.

use ggufkit_gguf::{Array, TensorSource};
use serde_json::{Value as Json, json};

use crate::sample::{Sample, assert_warns};
use crate::tokenizers::assert_key;

/// With special `texts` from id 3 on.
fn with_tokens(texts: &[&str], eos: Json) -> Sample {
    let mut sample = Sample::llama();
    let tokens = texts.iter().zip(3..).map(|(text, id)| json!({"id": id, "content": text, "special": true}));
    sample.tokenizer["added_tokens"] = tokens.collect();
    sample.config["eos_token_id"] = eos;
    sample
}

#[test]
fn glm_stops_where_the_next_speaker_starts() {
    for eos in [json!([3, 5, 6]), json!(3)] {
        let model = with_tokens(&["<|endoftext|>", "[gMASK]", "<|user|>", "<|observation|>"], eos).save().open();
        for (role, id) in [("eos", 3u32), ("bos", 4), ("eot", 5), ("eom", 6)] {
            assert_key(&model, &format!("{role}_token_id"), id);
        }
        assert_key(&model, "add_bos_token", false);
        assert_eq!(model.warnings(), [""; 0]);
    }
    let model = with_tokens(&["<|endoftext|>", "<|user|>"], json!(3)).save().open();
    assert_eq!(model.metadata().get("tokenizer.ggml.eot_token_id"), None);
}

#[test]
fn the_last_key_goes_to_a_token_that_llama_cpp_does_not_know_by_its_text() {
    let texts = ["<a>", "<b>", "<|end_of_text|>", "<c>", "<d>"];
    let model = with_tokens(&texts, json!([3, 4, 5, 6, 7])).save().open();
    assert_key(&model, "eot_token_id", 4u32);
    assert_key(&model, "eom_token_id", 6u32);
    assert_warns(&model, "no key left for the stop token <d>");
}

#[test]
fn hunyuans_end_of_document_stops_and_its_negative_id_names_no_token() {
    let mut sample = with_tokens(&["<a>", "<b>"], json!(3));
    sample.config["eod_token_id"] = json!(4);
    sample.config["pad_token_id"] = json!(-1);
    let model = sample.save().open();
    assert_key(&model, "eot_token_id", 4u32);
    assert_eq!(model.metadata().get("tokenizer.ggml.padding_token_id"), None);
    assert_eq!(model.warnings(), [""; 0]);
}

#[test]
fn a_stop_token_that_is_not_special_is_kept_out_of_answers() {
    let mut sample = with_tokens(&["<a>", "</assistant>", "<think>"], json!([3, 4]));
    sample.tokenizer["added_tokens"][1]["special"] = json!(false);
    sample.tokenizer["added_tokens"][2]["special"] = json!(false);
    let model = sample.save().open();
    assert_key(&model, "eot_token_id", 4u32);
    assert_key(&model, "token_type", Array::from(&[1i32, 1, 1, 3, 3, 4, 5, 5][..]));
}
