//! Every family's conversion, run by llama.cpp.

use std::path::Path;

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{f16, scratch};
use crate::tools::{ggufkit, json, llama, number_after, perplexities, run, run_whole, shared, wikitext};

/// The expected values are those of transformers, stored beside each tiny checkpoint.
#[test]
fn tiny_models_have_the_perplexity_of_transformers() {
    let (folder, mut tested) = (scratch(), 0);
    let (model, text) = (folder.path().join("model.gguf"), folder.path().join("text"));
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap() {
        let checkpoint = entry.unwrap().path();
        let Ok(expected) = std::fs::read(checkpoint.join("expected.json")) else { continue };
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

const GRANITE: &str = "hf://ibm-granite/granite-3.1-1b-a400m-instruct";
/// That of transformers in f32, on 8 chunks of 512 tokens.
const GRANITE_PERPLEXITY: f64 = 8.9635;

#[test]
#[ignore = "conda-forge's llama.cpp takes six minutes on these experts; run with --ignored"]
fn llama_cpp_agrees_on_a_real_mixture_of_experts() {
    assert_near("granite in llama.cpp", perplexities(&f16(GRANITE), 512, 8)[1], GRANITE_PERPLEXITY, 0.002);
}

#[test]
fn a_real_mixture_of_experts_converts_quantizes_and_verifies() {
    let (folder, model) = (scratch(), f16(GRANITE));
    let [imatrix, quantized] = ["imatrix", "Q4_K_M"].map(|name| folder.path().join(format!("{name}.gguf")));
    let score: Value = json(ggufkit("perplexity --json --chunks 8 -f").arg(wikitext()).arg("-m").arg(&model));
    assert_near("granite in ggufkit", number(&score["ppl"]), GRANITE_PERPLEXITY, 0.002);

    let mut collect = ggufkit("imatrix --chunks 2 --no-ppl -f");
    run(collect.arg(shared("text/wikitext2-valid.txt")).arg("-m").arg(&model).arg("-o").arg(&imatrix));
    let mut quantize = ggufkit("quantize --verify --chunks 1 --json --imatrix");
    let report: Value = json(quantize.args([&imatrix, &model, &quantized]).arg("Q4_K_M"));
    let kld = number(&report["verify"]["models"][0]["kld_mean"]);
    assert!(kld > 0.0 && kld < 0.15, "the divergence is {kld}");
}
