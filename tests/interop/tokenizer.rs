//! Token ids against llama.cpp's.

use std::path::PathBuf;

use crate::models::{GPT2, SMOLLM2, f16, scratch};
use crate::tools::{ggufkit, json, llama, shared, wikitext};

/// Texts in many scripts, with marks, emoji, control characters and runs of whitespace.
const MULTILINGUAL: &str = "Größe e\u{301}te\u{301} l'été ΟΔΌΣ Привет, 世界！こんにちは 안녕 مرحبا שלום हिन्दी ภาษาไทย \
    👩‍👩‍👧 🇫🇷 ①²½ ١٢٣ 𝕏\u{a0}\u{3000}\u{200b}\u{7f}\r\n\t\t                     x <s> a</s>\n b<|user|>\n c<|endoftext|> d ▁e";

fn vocabulary(name: &str) -> PathBuf {
    shared(&format!("vocab/ggml-vocab-{name}.gguf"))
}

#[test]
fn the_test_sets_give_their_ids() {
    ["gpt-2", "llama-spm", "phi-3"].into_iter().for_each(check_test_set);
}

fn check_test_set(name: &str) {
    let read = |suffix: &str| std::fs::read_to_string(vocabulary(name).with_added_extension(suffix)).unwrap();
    let (inputs, outputs, folder) = (read("inp"), read("out"), scratch());
    let inputs: Vec<_> = inputs.split_terminator("\n__ggml_vocab_test__\n").collect();
    assert!(inputs.len() > 40 && inputs.len() == outputs.lines().count());

    let text = folder.path().join("text");
    for (input, ids) in inputs.into_iter().zip(outputs.lines()) {
        std::fs::write(&text, input).unwrap();
        let mut command = ggufkit("tokenize --ids --no-bos --no-escape --no-parse-special -m");
        let found: Vec<u32> = json(command.arg(vocabulary(name)).arg("-f").arg(&text));
        let expected: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
        assert_eq!(found, expected, "{name}: {input:?}");
    }
}

#[test]
fn long_and_multilingual_texts_give_the_ids_of_llama_tokenize() {
    let folder = scratch();
    let multilingual = folder.path().join("multilingual");
    std::fs::write(&multilingual, [ggufkit_exec::sample_text(), MULTILINGUAL].concat()).unwrap();
    for model in [f16(GPT2), f16(SMOLLM2), vocabulary("llama-spm"), vocabulary("phi-3")] {
        for (text, least) in [(&wikitext(), 200_000), (&multilingual, 4000)] {
            let [ours, theirs]: [Vec<u32>; 2] = [ggufkit("tokenize"), llama("tokenize")].map(|mut command| {
                json(command.args(["--ids", "--log-disable", "-m"]).arg(&model).arg("-f").arg(text))
            });
            let difference = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs);
            assert_eq!((difference, ours.len()), (None, theirs.len()), "{model:?} on {text:?}");
            assert!(ours.len() > least);
        }
    }
}

#[test]
fn real_checkpoints_pass_every_check() {
    for model in [GPT2, SMOLLM2] {
        let mut command = ggufkit("verify --json -c 16 --chunks 1 --against");
        let report: serde_json::Value = json(command.arg(model).arg(f16(model)));
        let checks = report["checks"].as_array().unwrap();
        assert!(checks.len() >= 6 && checks.iter().all(|check| check["status"] == "passed"), "{report}");
    }
}

#[test]
fn a_chat_model_answers_and_stops() {
    let mut command = ggufkit("run --chat --json -m");
    let report: serde_json::Value = json(command.arg(f16(SMOLLM2)).args(["-p", "What is the capital of France?"]));
    assert!(report["stopped"] == true && report["text"].as_str().unwrap().contains("Paris"), "{report}");
}
