//! The two executors on the same files.

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{GPT2, SMOLLM2, f16, quantize_with_both, scratch};
use crate::tools::{ggufkit, json, llama_perplexity, number_after, perplexities, run, run_whole, wikitext};

/// The expected values are those of transformers in f32, on 8 chunks of 512 tokens.
#[test]
fn f16_files_have_the_perplexity_of_transformers() {
    for (model, expected) in [(GPT2, 27.6736), (SMOLLM2, 19.3285)] {
        let [ours, theirs] = perplexities(&f16(model), 512, 8);
        assert_near(&format!("{model} in ggufkit"), ours, expected, 0.001);
        assert_near(&format!("{model} in llama.cpp"), theirs, expected, 0.001);
    }
}

#[test]
fn perplexity_and_divergence_agree_on_quantized_files() {
    let (context, chunks) = (256, 3);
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
