//! Embedding models, rerankers and T5 in llama.cpp, beside transformers.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::common::encoders::{Expected, encoder, encoders};
use crate::common::number;
use crate::models::{f16, scratch};
use crate::tools::{ggufkit, json, llama, run, run_whole};

const MINILM: &str = "hf://sentence-transformers/all-MiniLM-L6-v2";

#[derive(Deserialize)]
struct Embedded {
    tokens: Vec<Vec<u32>>,
    embeddings: Vec<Vec<f64>>,
}

/// What llama-embedding gives for each text. It prints a reranker's score only as text, to three places.
fn llama_embedding(model: &Path, expected: &Expected) -> Vec<Vec<f64>> {
    let embed = |text: &String| {
        let mut command = llama("embedding -dev none -fa off --embd-normalize -1 -c 1024 -m");
        command.arg(model).arg("-p");
        let Some(query) = &expected.query else {
            let [vectors, _] = run_whole(command.args([text, "--embd-output-format", "array"]), "]]");
            return serde_json::from_str::<Vec<Vec<f64>>>(&vectors).unwrap().remove(0);
        };
        let [scores, _] = run_whole(command.arg(format!("{query}\t{text}")), "rerank score");
        let scores = scores.lines().filter_map(|line| line.strip_prefix("rerank score 0:"));
        scores.map(|rest| rest.split_whitespace().next().unwrap().parse().unwrap()).take(1).collect()
    };
    expected.texts.iter().map(embed).collect()
}

fn least_cosine(found: &[Vec<f64>], expected: &[Vec<f64>]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosines = found.iter().zip(expected).map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt());
    cosines.inspect(|cosine| assert!(cosine.is_finite())).fold(1.0, f64::min)
}

#[test]
fn llama_cpp_gives_transformers_results_for_each_tiny_encoder() {
    let folder = scratch();
    let model = folder.path().join("m.gguf");
    let mut failures = Vec::new();
    // llama-embedding takes no model that has both stacks.
    for (name, mut expected) in encoders().into_iter().filter(|(name, _)| name != "t5") {
        run(ggufkit("convert --outtype F32").arg(encoder(&name)).arg("-o").arg(&model));
        let found = llama_embedding(&model, &expected);
        if expected.query.is_some() {
            expected.results.iter_mut().for_each(|scores| scores.truncate(1));
        }
        let distance = expected.distance(&found);
        println!("{name}: {distance:.5}");
        failures.extend((distance > 5e-3).then(|| format!("{name} is off by {distance}")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn real_encoders_match_transformers_here_and_in_llama_cpp() {
    let recorded: BTreeMap<String, Expected> = serde_json::from_str(include_str!("encoders.json")).unwrap();
    assert_eq!(recorded.len(), 3);
    for (name, expected) in recorded {
        let model = f16(&format!("hf://{name}"));
        let ours: Embedded = json(ggufkit("embed --json -m").arg(&model).args(expected.arguments()));
        assert_eq!(ours.tokens, expected.tokens, "{name}");
        let theirs = llama_embedding(&model, &expected);
        let cosines = [ours.embeddings, theirs].map(|found| least_cosine(&found, &expected.results));
        println!("{name}: least cosines here and in llama-embedding {cosines:?}");
        assert!(cosines.iter().all(|&cosine| cosine >= 0.9995), "{name}: {cosines:?}");
    }
}

#[test]
fn flan_t5_translates_in_llama_cpp() {
    let model = f16("hf://google/flan-t5-small");
    let prompt = "translate English to German: The house is wonderful.";
    let [text, _] = run_whole(
        llama("completion -dev none -no-cnv --temp 0 -n 20 -m").arg(&model).args(["-p", prompt]),
        "[end of text]",
    );
    // What transformers generates.
    assert!(text.contains("Das Haus ist schön."), "{text}");
}

#[test]
fn a_calibrated_encoder_is_nearer_than_llama_quantizes() {
    let folder = scratch();
    let source = f16(MINILM);
    let [ours, theirs] = ["ours.gguf", "theirs.gguf"].map(|name| folder.path().join(name));
    run(ggufkit("quantize --calibrate --calibration-chunks 16").args([&source, &ours]).arg("Q4_0"));
    run(llama("quantize").args([&source, &theirs]).arg("Q4_0"));
    let report: Json = json(ggufkit("verify --json").args([&ours, &theirs]).arg("--against").arg(&source));
    let [ours, theirs] = [0, 1].map(|row| 1.0 - number(&report["models"][row]["cosine_mean"]));
    println!("cosine distances: {ours:.5} against {theirs:.5}");
    assert!(ours <= 0.7 * theirs, "{ours} against {theirs}");
}
