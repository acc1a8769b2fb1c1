//! `perplexity` with logits files.

use crate::common::{assert_near, number};
use crate::support::{Sandbox, assert_contains};

const SAVE: &str = "perplexity -m checkpoint -f text -c 64 --chunks 2 --save-all-logits base";
const COMPARE: &str = "perplexity --kl-divergence --kl-divergence-base";

fn with_reference() -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run(SAVE).ok();
    sandbox
}

#[test]
fn a_logits_file_gives_the_figures_of_a_direct_comparison() {
    let sandbox = with_reference();
    sandbox.run("quantize checkpoint q.gguf Q4_0").ok();
    let direct = sandbox.run("verify q.gguf --against checkpoint -f text -c 64 --chunks 2 --json").json();
    let found = sandbox.run(&format!("{COMPARE} base -m q.gguf -f text --json")).json();
    for field in ["kld_mean", "kld_error", "same_top", "ppl", "ppl_ratio"] {
        assert_near(field, number(&found[field]), number(&direct["models"][0][field]), 2e-3);
    }
    let text = sandbox.run(&format!("{COMPARE} base -m q.gguf")).ok();
    assert_contains(&text, &format!("\nMean    KLD: {:10.6} ± ", number(&found["kld_mean"])));

    let itself = sandbox.run(&format!("{COMPARE} base -m checkpoint --chunks 1 --json")).json();
    assert!(number(&itself["kld_mean"]).abs() < 1e-5 && (number(&itself["ppl_ratio"]) - 1.0).abs() < 1e-4);
    assert_eq!(itself["scored_tokens"], 31);
}

#[test]
fn an_existing_file_is_replaced_only_on_request() {
    let sandbox = with_reference();
    let (before, again) = (sandbox.read("base"), SAVE.replace("--chunks 2", "--chunks 1"));
    sandbox.run(&again).fails_with("add --kl-divergence");
    assert_eq!(sandbox.read("base"), before);
    sandbox.run(&format!("{} --force", SAVE.replace("base", "checkpoint/model.safetensors"))).fails_with("input");
    sandbox.write("checkpoint/notes", "mine");
    sandbox.run(&format!("{} --force", SAVE.replace("base", "checkpoint/notes"))).fails_with("not a logits file");
    sandbox.run(&format!("{again} --force")).ok();
    assert!(sandbox.read("base").len() < before.len());
    assert_eq!(sandbox.names(), ["base", "checkpoint", "text"]);
}

#[test]
fn a_missing_damaged_or_foreign_reference_is_an_error() {
    let sandbox = with_reference();
    let good = sandbox.read("base");
    let patched = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let one_token_vocabulary = [&b"_logits_\x04\0\0\0\x01\0\0\0\x01\0\0\0"[..], &[0; 16 + 12]].concat();
    for (bytes, message) in [
        (b"GGUF".to_vec(), "not a logits file"),
        (good[..13].to_vec(), "truncated"),
        (good[..good.len() - 1].to_vec(), "truncated"),
        (patched(8, [i32::MAX.to_le_bytes(); 3].as_flattened()), "truncated"),
        (patched(8, &[0xff; 4]), "damaged"),
        (patched(20, &[0xff; 4]), "outside its vocabulary"),
        (patched(20 + 4 * 128, &[0; 8]), "chunk 1 does not hold probabilities"),
        (one_token_vocabulary, "the reference's has 1"),
    ] {
        sandbox.write("bad", bytes);
        sandbox.run(&format!("{COMPARE} bad -m checkpoint")).fails_with(message);
    }
    sandbox.run(&format!("{COMPARE} absent -m checkpoint")).fails_with("absent");
    sandbox.run("perplexity -m checkpoint --kl-divergence").fails_with("--kl-divergence-base");
    sandbox.write("other", "another text");
    sandbox.run(&format!("{COMPARE} base -m checkpoint -f other")).fails_with("another text");
}
