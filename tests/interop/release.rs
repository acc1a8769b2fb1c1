//! A release, as llama.cpp and huggingface_hub see it.

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use crate::models::scratch;
use crate::tools::{ggufkit, json, llama, run, run_whole, variable};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const READ_CARD: &str = "import json, sys, huggingface_hub
print(json.dumps(huggingface_hub.ModelCard.load(sys.argv[1]).data.to_dict()))";

fn quants(report: &Json) -> impl Iterator<Item = (&str, &str)> {
    let quants = report["parts"].as_array().unwrap().iter().filter(|part| part["kind"] == "quant");
    quants.map(|part| (part["tag"].as_str().unwrap(), part["files"][0]["path"].as_str().unwrap()))
}

#[test]
fn each_tag_gives_llama_cpp_its_own_file() {
    let cache = scratch();
    let repository = cache.path().join("models--me--tiny-GGUF");
    std::fs::create_dir_all(repository.join("refs")).unwrap();
    std::fs::write(repository.join("refs/main"), COMMIT).unwrap();
    let checkpoint = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llama");
    let ladder = "Q3_K_M,IQ4_XS,Q4_K_M,Q4_K_L,Q5_K_M,Q6_K,Q6_K_L,Q8_0,F16,90K";
    let flags = format!("release --json --quants {ladder} --calibration-chunks 4 --max-kld 20 --split-max-size 150K");
    let report: Json = json(ggufkit(&flags).arg(checkpoint).arg(repository.join("snapshots").join(COMMIT)));

    assert_eq!(quants(&report).count(), 10);
    for (tag, path) in quants(&report).chain([("", "llama-Q4_K_M.gguf")]) {
        let name = format!("me/tiny-GGUF:{tag}");
        let mut command = llama("completion -dev none -no-cnv --offline -v -n 2 -p a -hf");
        command.arg(name.trim_end_matches(':')).env("LLAMA_CACHE", cache.path());
        let log = run_whole(&mut command, "total time").concat();
        assert!(log.contains(&format!("{COMMIT}/{path}")), "{tag}:\n{log}");
    }
}

#[test]
fn a_real_embedding_model_is_released_from_the_hub_and_pinned() {
    let folder = scratch();
    let mut command = ggufkit("release hf://sentence-transformers/all-MiniLM-L6-v2 --json --calibration-chunks 8");
    command.args(["--quants", "Q4_K_M,Q8_0"]).arg(folder.path());
    let report: Json = json(&mut command);
    assert_eq!(report["source"]["commit"].as_str().unwrap().len(), 40);
    for (_, path) in quants(&report) {
        let mut embed = llama("embedding -dev none --embd-output-format array -p hello -m");
        let [vectors, _] = run_whole(embed.arg(folder.path().join(path)), "]]");
        assert_eq!(serde_json::from_str::<Vec<Vec<f64>>>(&vectors).unwrap()[0].len(), 384);
    }
    run(Command::new("sha256sum").args(["--check", "--strict", "SHA256SUMS"]).current_dir(folder.path()));

    let card = folder.path().join("README.md");
    assert!(card.metadata().unwrap().len() < 12_000);
    let fields: Json = json(Command::new(variable("GGUFKIT_PYTHON")).args(["-c", READ_CARD]).arg(card));
    assert_eq!(fields["base_model"], "sentence-transformers/all-MiniLM-L6-v2");
    assert_eq!(fields["license"], "apache-2.0");
    assert_eq!(fields["pipeline_tag"], "sentence-similarity");

    let again: Json = json(&mut command);
    assert!(again["parts"].as_array().unwrap().iter().all(|part| part["kept"] == true));
    assert_eq!(again["documents"], report["documents"]);
}
