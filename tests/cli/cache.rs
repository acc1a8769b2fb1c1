//! `-ctk` and `-ctv`.

use serde_json::json;

use crate::common::{Llama, number};
use crate::support::{Run, Sandbox, assert_contains};

#[test]
fn only_the_judged_models_round_their_cache_and_fewer_bits_diverge_more() {
    let sandbox = Sandbox::with(&Llama::default().build());
    let verify = |flags: &str| sandbox.run(&format!("verify m.gguf --against m.gguf -c 64 --chunks 2 {flags}"));
    let types = ["f16", "bf16", "q8_0", "q5_1", "q4_0"];
    let reports = types.map(|ty| verify(&format!("-ctk {ty} -ctv {ty} --json")).json());
    let divergences = reports.each_ref().map(|report| number(&report["models"][0]["kld_mean"]));
    assert!(divergences[0] == 0.0 && divergences.is_sorted_by(|a, b| a < b), "{divergences:?}");
    assert!(reports.iter().all(|report| report["reference"] == reports[0]["reference"]));
    assert_eq!(reports[4]["cache"], json!({"keys": "q4_0", "values": "q4_0", "rotates": true}));
    assert_contains(&verify("-ctv q8_0").ok(), "Cache: keys in F16, values in Q8_0");

    let scored = sandbox.run("perplexity -m m.gguf -c 64 --chunks 2 --cache-type-k q4_0 -ctv q4_0 --json").json();
    crate::common::assert_near("perplexity", number(&scored["ppl"]), number(&reports[4]["models"][0]["ppl"]), 1e-6);
}

#[test]
fn the_rotation_is_for_heads_of_64_and_can_be_turned_off() {
    for (heads, rotates) in [(4u32, true), (8, false)] {
        let mut model = Llama::default().build();
        model.metadata.set("llama.attention.head_count", heads);
        model.metadata.set("llama.attention.head_count_kv", heads / 2);
        let sandbox = Sandbox::with(&model);
        for flag in ["-ctk", "-ctv"] {
            let [on, off] = ["0", "1"].map(|value| {
                let mut command = sandbox.command(&format!("perplexity -m m.gguf -c 32 --chunks 1 {flag} q4_0 --json"));
                number(&Run::of(command.env("LLAMA_ATTN_ROT_DISABLE", value)).json()["ppl"])
            });
            assert_eq!(on != off, rotates, "{flag}, {heads} heads");
        }
    }
}

#[test]
fn a_type_that_the_cache_cannot_have_is_refused() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("perplexity -m checkpoint -ctk q4_k").fails_with("expected one of f32, f16, bf16, q8_0");
    for command in ["perplexity -m checkpoint", "run -p a -m checkpoint", "quantize checkpoint q.gguf Q8_0 --verify"] {
        sandbox.run(&format!("{command} -ctv q8_0")).fails_with("its blocks of 32 do not divide heads of 16");
    }
    assert_eq!(sandbox.names(), ["checkpoint", "text"]);
}
