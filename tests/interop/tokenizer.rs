//! Token ids against llama.cpp's.

use crate::models::{GPT2, SMOLLM2, f16, scratch};
use crate::tools::{ggufkit, json, llama, shared, wikitext};

#[test]
fn the_gpt2_test_set_gives_its_ids() {
    let read =
        |suffix: &str| std::fs::read_to_string(shared(&format!("vocab/ggml-vocab-gpt-2.gguf.{suffix}"))).unwrap();
    let (inputs, outputs, folder) = (read("inp"), read("out"), scratch());
    let inputs: Vec<_> = inputs.split_terminator("\n__ggml_vocab_test__\n").collect();
    assert!(inputs.len() > 40 && inputs.len() == outputs.lines().count());

    let text = folder.path().join("text");
    for (input, ids) in inputs.into_iter().zip(outputs.lines()) {
        std::fs::write(&text, input).unwrap();
        let mut command = ggufkit("tokenize --ids --no-bos --no-escape --no-parse-special -m");
        let found: Vec<u32> = json(command.arg(shared("vocab/ggml-vocab-gpt-2.gguf")).arg("-f").arg(&text));
        let expected: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
        assert_eq!(found, expected, "{input:?}");
    }
}

#[test]
fn wikitext_gives_the_ids_of_llama_tokenize() {
    for model in [GPT2, SMOLLM2] {
        let [ours, theirs]: [Vec<u32>; 2] = [ggufkit("tokenize"), llama("tokenize")].map(|mut command| {
            json(command.args(["--ids", "--log-disable", "-m"]).arg(f16(model)).arg("-f").arg(wikitext()))
        });
        let difference = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, ours.len()), (None, theirs.len()), "{model}");
        assert!(ours.len() > 200_000);
    }
}
