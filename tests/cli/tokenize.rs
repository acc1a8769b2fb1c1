use ggufkit_gguf::keys;
use serde_json::json;

use crate::support::{Run, Sandbox, small_model};

#[test]
fn the_output_has_llama_tokenizes_form() {
    let sandbox = Sandbox::with(&small_model());
    sandbox.write("text", "ab ab\n");
    assert_eq!(
        sandbox.run("tokenize -m m.gguf -f text --show-count --log-disable").ok(),
        "     0 -> '<s>'\n     5 -> 'ab'\n     6 -> ' ab'\n     4 -> '\n'\nTotal number of tokens: 4\n"
    );
    let mut piped = sandbox.command("tokenize -m m.gguf --stdin --ids");
    assert_eq!(Run::of(piped.stdin(std::fs::File::open(sandbox.path("text")).unwrap())).ok(), "[0, 5, 6, 4]\n");
    let report = sandbox.run("tokenize -m m.gguf -p ab --json").json();
    assert_eq!(report, json!({"count": 2, "ids": [0, 5], "pieces": ["<s>", "ab"]}));
}

#[test]
fn flags_turn_off_bos_escapes_and_control_tokens() {
    let sandbox = Sandbox::with(&small_model());
    let ids = |flags: &str| sandbox.run(&format!("tokenize -m m.gguf --ids --no-bos {flags}")).ok();
    assert_eq!(ids(r"-p \x61\n\\\b"), "[1, 4, 7, 7, 2]\n");
    assert_eq!(ids(r"-p \\ --no-escape"), "[7, 7]\n");
    assert_eq!(ids("-p a<s>"), "[1, 0]\n");
    assert_eq!(ids("-p a<s> --no-parse-special"), "[1]\n");
}

#[test]
fn bad_input_is_refused() {
    let mut model = small_model();
    let sandbox = Sandbox::with(&model);
    sandbox.run("tokenize -m m.gguf").fails_with("--prompt");
    sandbox.run("tokenize -m m.gguf -f absent.txt").fails_with("cannot read absent.txt");
    model.metadata.set(keys::TOKENIZER_MODEL, "rwkv");
    Sandbox::with(&model).run("tokenize -m m.gguf -p a").fails_with("m.gguf: tokenizer.ggml.model is \"rwkv\"");
}
