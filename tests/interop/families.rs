//! Every family's conversion, run by llama.cpp.

use std::path::Path;

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{GRANITE, f16, scratch, transformers_perplexity};
use crate::tools::{ggufkit, json, llama, number_after, perplexities, run, run_whole, shared, wikitext};

/// The expected values are those of transformers, stored beside each tiny checkpoint.
#[test]
fn tiny_models_have_the_perplexity_of_transformers() {
    let (folder, mut tested) = (scratch(), 0);
    let (model, text) = (folder.path().join("model.gguf"), folder.path().join("text"));
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap() {
        let checkpoint = entry.unwrap().path();
        if !checkpoint.is_dir() {
            continue;
        }
        let expected = std::fs::read(checkpoint.join("expected.json")).unwrap();
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        std::fs::write(&text, expected["text"].as_str().unwrap()).unwrap();
        run(ggufkit("convert").arg(&checkpoint).arg("-o").arg(&model));
        run(ggufkit("validate").arg(&model));

        let mut command = llama(&format!("perplexity -dev none -c {0} -b {0} -m", expected["context"]));
        let found = number_after(
            &run_whole(command.arg(&model).arg("-f").arg(&text), "Final estimate"),
            "Final estimate: PPL =",
        );
        assert_near(&checkpoint.file_name().unwrap().to_string_lossy(), found, number(&expected["perplexity"]), 0.003);
        tested += 1;
    }
    assert!(tested >= ggufkit_gguf::arch::FAMILIES.len());
}

#[test]
#[ignore = "conda-forge's llama.cpp takes six minutes on these experts; run with --ignored"]
fn both_executors_agree_on_a_real_mixture_of_experts() {
    let ([ours, theirs], expected) = (perplexities(&f16(GRANITE), 512, 8), transformers_perplexity(GRANITE, 8));
    assert_near("granite in ggufkit", ours, expected, 0.002);
    assert_near("granite in llama.cpp", theirs, expected, 0.002);
}

#[test]
fn a_real_mixture_of_experts_converts_quantizes_and_verifies() {
    let (folder, model) = (scratch(), f16(GRANITE));
    let [imatrix, quantized] = ["imatrix", "Q4_K_M"].map(|name| folder.path().join(format!("{name}.gguf")));
    let score: Value = json(ggufkit("perplexity --json --chunks 1 -f").arg(wikitext()).arg("-m").arg(&model));
    assert_near("granite in ggufkit", number(&score["ppl"]), transformers_perplexity(GRANITE, 1), 0.002);

    let mut collect = ggufkit("imatrix --chunks 1 --no-ppl -f");
    run(collect.arg(shared("text/wikitext2-valid.txt")).arg("-m").arg(&model).arg("-o").arg(&imatrix));
    let mut quantize = ggufkit("quantize --verify -c 128 --chunks 1 --json --imatrix");
    let report: Value = json(quantize.args([&imatrix, &model, &quantized]).arg("Q4_K_M"));
    let kld = number(&report["verify"]["models"][0]["kld_mean"]);
    assert!(kld > 0.0 && kld < 0.15, "the divergence is {kld}");
}
