//! Every family's conversion, run by llama.cpp.

use std::path::Path;

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{Fixture, GRANITE, f16, fixtures, scratch, transformers_perplexity};
use crate::tools::{ggufkit, json, llama, number_after, perplexities, run, run_whole, shared, wikitext};

/// The expected values are those of transformers, stored beside each tiny checkpoint.
fn assert_llama_cpp_agrees(fixture: &Fixture, model: &Path) {
    let folder = scratch();
    let text = folder.path().join("text");
    let expected = std::fs::read(fixture.checkpoint.join("expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    std::fs::write(&text, expected["text"].as_str().unwrap()).unwrap();

    let mut command = llama(&format!("perplexity -dev none -t 1 -c {0} -b {0} -m", expected["context"]));
    let output = run_whole(command.arg(model).arg("-f").arg(&text), "Final estimate");
    assert_near(&fixture.name, number_after(&output, "Final estimate: PPL ="), number(&expected["perplexity"]), 0.003);
}

#[test]
fn tiny_models_have_the_perplexity_of_transformers() {
    for fixture in fixtures() {
        assert_llama_cpp_agrees(fixture, &fixture.model);
    }
}

#[test]
fn fused_experts_have_it_too() {
    let folder = scratch();
    let model = folder.path().join("fused.gguf");
    let mut fused = Vec::new();
    for fixture in fixtures() {
        run(ggufkit("convert --fuse-gate-up-exps").arg(&fixture.checkpoint).arg("-o").arg(&model));
        if std::fs::read(&model).unwrap() != std::fs::read(&fixture.model).unwrap() {
            assert_llama_cpp_agrees(fixture, &model);
            fused.push(&fixture.name);
        }
    }
    fused.sort();
    assert_eq!(fused, ["deepseek2", "deepseek3", "qwen35moe", "qwen3next"]);
}

#[test]
fn llama_cpp_tokenizes_with_a_vocabulary_as_with_its_model() {
    let folder = scratch();
    let vocabulary = folder.path().join("vocabulary.gguf");
    let ids = |model: &Path| run(llama("tokenize --ids -m").arg(model).args(["-p", "The 12 cats' naïve way"]));
    for fixture in fixtures() {
        run(ggufkit("convert --vocab-only").arg(&fixture.checkpoint).arg("-o").arg(&vocabulary));
        let ([found, _], [expected, _]) = (ids(&vocabulary), ids(&fixture.model));
        assert!(found.contains(',') && found == expected, "{}: {found} against {expected}", fixture.name);
    }
}

/// llama.cpp logs each cache, and the recurrent state, to a hundredth of a MiB.
#[test]
fn fit_gives_the_cache_and_the_state_that_llama_cpp_allocates() {
    for fixture in fixtures() {
        for flags in ["-c 30000 -fa off", "-c 30000 -np 100", "-c 9000 -np 7 -kvu"] {
            let ours: Value = json(ggufkit(&format!("fit --json {flags}")).arg(&fixture.model));
            let mut theirs = llama(&format!("batched-bench -v -t 1 -npp 1 -ntg 1 {flags} -npl"));
            let sequences = flags.split_once("-np ").map_or("1", |(_, rest)| rest.split(' ').next().unwrap());
            let log = run_whole(theirs.args([sequences, "-m"]).arg(&fixture.model), "compute buffer size").concat();

            let size = |line: &str| -> Option<f64> {
                line.split_once(": size =")?.1.split_once("MiB (")?.0.trim().parse().ok()
            };
            let logged: f64 = log.lines().filter_map(size).sum();
            let predicted = number(&ours["kv_bytes"]) / f64::from(1 << 20);
            assert!((predicted - logged).abs() <= 0.011, "{} {flags}: {predicted} MiB against {logged}", fixture.name);
        }
    }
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
