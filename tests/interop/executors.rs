//! The two executors on the same files.

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{GPT2, SMOLLM2, f16, quantize_with_both, scratch, transformers_perplexity};
use crate::tools::{ggufkit, json, llama_perplexity, number_after, perplexities, run, run_whole, wikitext};

#[test]
fn f16_files_have_the_perplexity_of_transformers() {
    assert_f16_perplexities(2);
}

#[test]
#[ignore = "slow; run with --ignored"]
fn f16_files_have_the_perplexity_of_transformers_on_more_text() {
    assert_f16_perplexities(8);
}

fn assert_f16_perplexities(chunks: usize) {
    for model in [GPT2, SMOLLM2] {
        let ([ours, theirs], expected) =
            (perplexities(&f16(model), 512, chunks), transformers_perplexity(model, chunks));
        assert_near(&format!("{model} in ggufkit"), ours, expected, 0.001);
        assert_near(&format!("{model} in llama.cpp"), theirs, expected, 0.001);
    }
}

#[cfg(feature = "gpu")]
#[test]
fn a_vulkan_device_has_the_perplexity_of_the_cpu() {
    let [gpu, cpu] = ["vulkan", "cpu"].map(|backend| {
        let mut command = ggufkit(&format!("perplexity --json -c 64 --chunks 1 --backend {backend} -m"));
        let report: Value = json(command.arg(f16(SMOLLM2)).arg("-f").arg(wikitext()));
        assert_eq!(report["backend"], backend);
        number(&report["ppl"])
    });
    assert_near("SmolLM2 on Vulkan", gpu, cpu, 0.003);
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_larger_than_the_budget_is_scored_within_it() {
    const BUDGET: u64 = 200_000_000;
    let model = f16(SMOLLM2);
    assert!(model.metadata().unwrap().len() > BUDGET);
    let score = |mut command: std::process::Command, flags: String| {
        let flags = format!("perplexity --json -c 128 --chunks 2 --backend cpu {flags} -m");
        number(&json::<Value>(command.args(flags.split_whitespace()).arg(&model).arg("-f").arg(wikitext()))["ppl"])
    };
    let (folder, mut timed) = (scratch(), std::process::Command::new("time"));
    let peak = folder.path().join("peak");
    timed.args(["-f", "%M", "-o"]).arg(&peak).arg(env!("CARGO_BIN_EXE_ggufkit"));
    assert_eq!(score(timed, format!("--memory {BUDGET}")), score(ggufkit(""), String::new()));
    let kibibytes: u64 = std::fs::read_to_string(peak).unwrap().trim().parse().unwrap();
    assert!(kibibytes * 1024 < BUDGET, "{kibibytes} KiB");
}

#[test]
fn perplexity_and_divergence_agree_on_quantized_files() {
    let (context, chunks) = (256, 2);
    for (model, preset) in [(GPT2, "Q4_K_M"), (SMOLLM2, "Q4_0")] {
        let (folder, reference) = (scratch(), f16(model));
        let logits = folder.path().join("logits");
        run(llama_perplexity(&reference, context, chunks).arg("--kl-divergence-base").arg(&logits));

        for file in quantize_with_both(&reference, preset, None, folder.path()) {
            let name = format!("{model}, {}", file.file_name().unwrap().display());
            let mut theirs = llama_perplexity(&file, context, chunks);
            let theirs =
                run_whole(theirs.args(["--kl-divergence", "--kl-divergence-base"]).arg(&logits), "Mean    KLD:");
            let report = |mut command: std::process::Command| -> Value {
                let flags = format!("--json -c {context} --chunks {chunks} -f");
                json(command.arg(&file).args(flags.split(' ')).arg(wikitext()))
            };
            let ppl = number(&report(ggufkit("perplexity -m"))["ppl"]);
            assert_near(
                &format!("{name}, perplexity"),
                ppl,
                number_after(&theirs, "Mean PPL(Q)                   :"),
                0.01,
            );
            let mut verify = ggufkit("verify --against");
            verify.arg(&reference);
            let kld = number(&report(verify)["models"][0]["kld_mean"]);
            assert_near(&format!("{name}, KLD"), kld, number_after(&theirs, "Mean    KLD:"), 0.1);
        }
    }
}
