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
