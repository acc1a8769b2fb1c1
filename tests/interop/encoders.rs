//! Embedding models, rerankers and T5 in llama.cpp, beside transformers.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::common::encoders::{Expected, encoder, encoders};
use crate::common::number;
use crate::models::{f16, scratch};
use crate::tools::{ggufkit, json, llama, run};

const MINILM: &str = "hf://sentence-transformers/all-MiniLM-L6-v2";
const BETWEEN: &str = "<#next#>";

#[derive(Deserialize)]
struct Embedded {
    tokens: Vec<Vec<u32>>,
    embeddings: Vec<Vec<f64>>,
}

fn llama_embedding(model: &Path, expected: &Expected) -> Command {
    let prompt = |text: &String| expected.query.as_ref().map_or(text.clone(), |query| format!("{query}\t{text}"));
    let prompts: Vec<_> = expected.texts.iter().map(prompt).collect();
    let mut command = llama("embedding -dev none -fa off --embd-normalize -1 --embd-output-format array -c 1024 -m");
    command.arg(model).args(["--embd-separator", BETWEEN, "-p", &prompts.join(BETWEEN)]);
    command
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
    for (name, expected) in encoders().into_iter().filter(|(name, _)| name != "t5") {
        run(ggufkit("convert --outtype F32").arg(encoder(&name)).arg("-o").arg(&model));
        let mut found: Vec<Vec<f64>> = json(&mut llama_embedding(&model, &expected));
        // Its rows are as long as a hidden state, however few scores there are.
        found.iter_mut().for_each(|row| row.truncate(expected.results[0].len()));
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
        let theirs: Vec<Vec<f64>> = json(&mut llama_embedding(&model, &expected));
        let cosines = [ours.embeddings, theirs].map(|found| least_cosine(&found, &expected.results));
        println!("{name}: least cosines here and in llama-embedding {cosines:?}");
        assert!(cosines.iter().all(|&cosine| cosine >= 0.9995), "{name}: {cosines:?}");
    }
}

#[test]
fn flan_t5_translates_in_llama_cpp() {
    let model = f16("hf://google/flan-t5-small");
    let prompt = "translate English to German: The house is wonderful.";
    let [text, _] = run(llama("completion -dev none -no-cnv --temp 0 -n 20 -m").arg(&model).args(["-p", prompt]));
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
