//! Embedding models and rerankers: converting, running, verifying and calibrating them.

use serde_json::{Value as Json, json};

use crate::common::encoders::{encoder, encoders};
use crate::common::number;
use crate::support::{Run, Sandbox, assert_contains};

/// A sandbox with one of the tiny models as `checkpoint`.
fn sandbox(name: &str) -> Sandbox {
    fn copy(from: &std::path::Path, to: &std::path::Path) {
        std::fs::create_dir(to).unwrap();
        for entry in from.read_dir().unwrap().map(Result::unwrap) {
            if entry.path().is_dir() {
                copy(&entry.path(), &to.join(entry.file_name()));
            } else {
                std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
            }
        }
    }
    let sandbox = Sandbox::new();
    copy(&encoder(name), &sandbox.path("checkpoint"));
    sandbox
}

fn change(sandbox: &Sandbox, file: &str, key: &str, value: Json) {
    let name = format!("checkpoint/{file}");
    let mut config: Json = serde_json::from_slice(&sandbox.read(&name)).unwrap();
    config[key] = value;
    sandbox.write(&name, config.to_string());
}

fn pooling_of(sandbox: &Sandbox, model: &str) -> Option<u64> {
    let model = sandbox.open(model);
    let mut keys = ggufkit_gguf::TensorSource::metadata(&model).iter();
    keys.find(|(key, _)| key.ends_with(".pooling_type")).and_then(|(_, value)| value.as_u64())
}

pub fn assert_all_match_transformers(flags: &str, tolerance: f64) {
    let mut failures = Vec::new();
    for (name, expected) in encoders() {
        let sandbox = sandbox(&name);
        let conversion = sandbox.run("convert checkpoint --outtype F32 -o m.gguf");
        conversion.ok();
        assert!(!conversion.stderr().contains("went unused"), "{name}: {}", conversion.stderr());
        sandbox.run("validate m.gguf").ok();
        let mut command = sandbox.command(&format!("embed -m m.gguf --no-normalize --json {flags}"));
        let report = Run::of(command.args(expected.arguments())).json();
        failures.extend((report["tokens"] != json!(expected.tokens)).then(|| format!("{name} has other ids")));
        let distance = expected.distance(&serde_json::from_value::<Vec<_>>(report["embeddings"].clone()).unwrap());
        failures.extend((distance > tolerance).then(|| format!("{name} is off by {distance}")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn vectors_and_scores_match_transformers() {
    assert_all_match_transformers("", 1e-4);
}

#[test]
fn each_can_be_calibrated_and_verified() {
    for (name, expected) in encoders() {
        let sandbox = sandbox(&name);
        let flags = "--calibrate --calibration-chunks 2 --verify --chunks 2 --json";
        let report = sandbox.run(&format!("quantize checkpoint q.gguf Q8_0 {flags}")).json();
        let row = &report["verify"]["models"][0];
        assert!(number(&row["same_order"]) > 0.7 && number(&row["score_difference"]) < 0.05, "{name}: {row}");
        assert_eq!(row["cosine_mean"].is_null(), expected.query.is_some(), "{name}");
        assert_eq!(row.get("kld_mean").is_some(), name.starts_with("qwen3"), "{name}");
    }
}

#[test]
fn verify_tells_a_worse_quant_from_a_better_one() {
    let sandbox = sandbox("bert");
    sandbox.write("text", include_str!("../../exec/src/text/sample_text/passages.txt"));
    assert!(sandbox.run("imatrix -m checkpoint -f text --chunks 2 -o i.gguf --json").json()["ppl"].is_null());
    sandbox.run("quantize checkpoint --imatrix i.gguf low.gguf Q4_0").ok();
    sandbox.run("quantize checkpoint high.gguf Q8_0").ok();
    sandbox.run("quantize checkpoint sized.gguf --target-bpw 24 --calibration-chunks 2 --calibrate").ok();
    let report = sandbox.run("verify low.gguf high.gguf checkpoint --against checkpoint --report r.md --json").json();
    let [low, high, same] = [0, 1, 2].map(|row| 1.0 - number(&report["models"][row]["cosine_mean"]));
    assert!(low > 10.0 * high && high > 1e-8 && same.abs() < 1e-9, "{low} {high} {same}");
    assert_contains(&String::from_utf8(sandbox.read("r.svg")).unwrap(), "cosine distance");

    let limit = 1.0 - (low * high).sqrt();
    sandbox.run(&format!("verify high.gguf --against checkpoint --min-cosine {limit}")).ok();
    assert_contains(
        &sandbox.run(&format!("verify low.gguf --against checkpoint --min-cosine {limit}")).exits(1),
        "below",
    );

    sandbox.run("convert checkpoint --pooling cls -o first.gguf").ok();
    assert_contains(&sandbox.run("verify first.gguf --against checkpoint").exits(1), "pooling_type");
    sandbox.run("verify first.gguf --against checkpoint --pooling cls").ok();
}

#[test]
fn what_needs_logits_or_a_query_says_so() {
    let sandbox = sandbox("bert");
    for command in ["run -m checkpoint -p a", "perplexity -m checkpoint", "bench -m checkpoint -p 8 -n 0"] {
        sandbox.run(command).fails_with("is an encoder");
    }
    sandbox.run("verify checkpoint --against checkpoint --max-kld 1").fails_with("--min-cosine");
    sandbox.run("embed -m checkpoint -p a --query b").fails_with("only a reranker");
    sandbox.run("embed -m checkpoint -p a --query b --pooling rank").fails_with("no head to rank with");
    sandbox.write("long", format!("a\n{}", "a ".repeat(600)));
    sandbox.run("embed -m checkpoint -f long").fails_with("text 2 is too long");
    self::sandbox("bert-reranker").run("embed -m checkpoint -p a").fails_with("--query");
}

#[test]
fn a_qwen3_model_that_embeds_or_ranks_is_never_plain_in_silence() {
    let cases = [
        ("---\npipeline_tag: text-ranking\n---\n", Some(4)),
        ("# Qwen3-Reranker-0.6B\n", Some(4)),
        ("---\npipeline_tag: feature-extraction\n---\n", Some(3)),
        ("# Chatty\n\nIt has tied embeddings.\n", None),
    ];
    for (card, pooling) in cases {
        let sandbox = sandbox("qwen3-reranker");
        sandbox.write("checkpoint/README.md", card);
        let run = sandbox.run("convert checkpoint -o m.gguf");
        run.ok();
        assert_eq!(run.stderr().contains("--pooling"), pooling.is_some(), "{card}");
        assert_eq!(pooling_of(&sandbox, "m.gguf"), pooling, "{card}");
        sandbox.run("convert checkpoint --pooling none -o plain.gguf").ok();
        assert_eq!(pooling_of(&sandbox, "plain.gguf"), None);
    }
}

#[test]
fn modules_that_gguf_cannot_express_are_refused() {
    let cases = [
        ("bert", "1_Pooling/config.json", "pooling_mode_max_tokens", json!(true), "exactly one of"),
        ("gemma-embedding", "2_Dense/config.json", "bias", json!(true), "no bias or activation"),
    ];
    for (name, file, key, value, problem) in cases {
        let sandbox = sandbox(name);
        change(&sandbox, file, key, value);
        sandbox.run("convert checkpoint -o m.gguf").fails_with(problem);
        sandbox.run("convert checkpoint --pooling mean -o m.gguf").ok();
    }
    let sandbox = sandbox("bert");
    for (module, problem) in [("2_Dense", "does not apply"), ("../elsewhere", "not a folder beside it")] {
        sandbox.write("checkpoint/modules.json", json!([{"path": module, "type": "models.Dense"}]).to_string());
        sandbox.run("convert checkpoint -o m.gguf").fails_with(problem);
    }
    let sandbox = self::sandbox("modern-reranker");
    change(&sandbox, "config.json", "classifier_pooling", json!("cls"));
    sandbox.run("convert checkpoint -o m.gguf").fails_with("classifier_pooling");
}
