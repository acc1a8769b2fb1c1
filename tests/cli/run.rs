//! `run`.

use crate::common::number;
use crate::support::{Run, Sandbox, assert_contains};

#[test]
fn the_first_token_is_the_one_that_transformers_ranks_highest() {
    for family in ["llama", "gpt2"] {
        let (sandbox, expected) = Sandbox::with_checkpoint(family);
        // Both vocabularies have this word as one token, and it starts the text.
        assert_eq!(sandbox.run("tokenize -m checkpoint -p The --ids").json()[0], expected["tokens"][0]);
        let logits = expected["logits"][0].as_array().unwrap();
        let top = (0..logits.len()).max_by(|&a, &b| number(&logits[a]).total_cmp(&number(&logits[b]))).unwrap();
        let completion = sandbox.run("run -m checkpoint -p The -n 1 --json").json();
        assert_eq!(completion["tokens"], serde_json::json!([top]), "{family}");
        assert!(sandbox.run("run -m checkpoint -p The -n 4").ok().starts_with("The"));
    }
}

#[test]
fn sampling_follows_its_seed() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let tokens =
        |flags: &str| sandbox.run(&format!("run -m checkpoint -p The -n 12 --json {flags}")).json()["tokens"].take();
    assert_eq!(tokens("--temp 1 -s 1"), tokens("--temp 1 -s 1"));
    assert_ne!(tokens("--temp 1 -s 1"), tokens("--temp 1 -s 2"));
    assert_eq!(tokens("--temp 1 --top-k 1"), tokens("--temp 0"));
}

#[test]
fn the_context_bounds_the_prompt_and_the_completion() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    // No merge has a tilde, so each is a token.
    let run = |tokens: usize| Run::of(sandbox.command("run -m checkpoint --json -p").arg("~".repeat(tokens)));
    let near_the_end = run(510);
    assert_eq!(near_the_end.json()["tokens"].as_array().unwrap().len(), 2);
    assert_contains(&near_the_end.stderr(), "end of the model's context");
    run(513).fails_with("beyond the 512");
    run(0).fails_with("the prompt is empty");
}

#[test]
fn chat_applies_the_template_and_says_whether_the_answer_stopped() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox.run("edit m.gguf --set tokenizer.ggml.add_bos_token=true").ok();
    let command = "run -m m.gguf --chat --system Brief -p Hi -n 1 --json";
    let run = sandbox.run(command);
    let completion = run.json();
    let prompt = "<|im_start|>system\nBrief<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(completion["prompt"], prompt);
    // BOS is <|im_start|>, which the template has written already.
    assert!(completion["prompt_tokens"][0] == 1 && completion["prompt_tokens"][1] != 1, "{completion}");
    assert_eq!(completion["stopped"], false);
    assert_contains(&run.stderr(), "did not stop within 1 tokens");

    sandbox.run(&format!("edit m.gguf --set tokenizer.ggml.eot_token_id={}", completion["tokens"][0])).ok();
    let run = sandbox.run(command);
    assert_eq!(run.json()["stopped"], true);
    assert_contains(&run.stderr(), "ended its answer");
}

#[test]
fn chat_needs_a_template() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    sandbox.run("run -m checkpoint --chat -p Hi").fails_with("no chat template");
    sandbox.run("run -m checkpoint --system Brief -p Hi").fails_with("--chat");
}
