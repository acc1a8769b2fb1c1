//! The card, and the other files that a user may change.

use super::{llama, part, release, text};
use crate::common::encoders::encoder;
use crate::common::number;
use crate::support::{Run, Sandbox, assert_contains};

#[test]
fn it_takes_the_sources_licence_and_names_the_repository() {
    let sandbox = llama();
    let front =
        "license: other\nlicense_name: own\nlicense_link: LICENSE\nlanguage: [en, \"no\"]\ntags: [safetensors, chat]";
    sandbox.write("checkpoint/README.md", format!("---\n{front}\n---\n"));
    sandbox.run(&release("out", "--quants Q8_0 --repo me/tiny-GGUF").replace("name tiny", "name maker/tiny")).ok();
    let card = text(&sandbox, "out/README.md");
    let expected = r#"---
base_model: "maker/tiny"
base_model_relation: "quantized"
quantized_by: "me"
license: "other"
license_name: "own"
license_link: "https://huggingface.co/maker/tiny/blob/main/LICENSE"
pipeline_tag: "text-generation"
language: ["en","no"]
tags: ["gguf","chat"]
---
"#;
    assert!(card.starts_with(expected), "{card}");
    assert_contains(&card, "llama-server -hf me/tiny-GGUF:Q8_0\nollama run hf.co/me/tiny-GGUF:Q8_0\n");
    assert_contains(&card, "[Q8\\_0](https://huggingface.co/me/tiny-GGUF/blob/main/tiny-Q8_0.gguf)");
    assert_contains(&card, "{prompt}");
}

#[test]
fn a_quant_that_is_larger_and_worse_than_another_is_marked() {
    let sandbox = llama();
    sandbox
        .run("release checkpoint out --model-name tiny --quants BF16,Q4_1 --quick -c 128 --chunks 2 --max-kld 20")
        .ok();
    let report = sandbox.run(&release("out", "--quants Q4_0,IQ4_NL --json")).json();
    let parts = ["Q4_0", "IQ4_NL", "Q4_1", "BF16"].map(|tag| part(&report, tag));
    let place =
        |part: &serde_json::Value| [&part["files"][0]["size_bytes"], &part["judgement"]["distance"]].map(number);
    for part in parts {
        let is_beaten = parts.iter().any(|other| place(other)[0] < place(part)[0] && place(other)[1] < place(part)[1]);
        assert_eq!(part["beaten_by"].is_string(), is_beaten, "{part}");
    }
    assert!(parts[2]["beaten_by"].is_string(), "{report}");
    assert_contains(&text(&sandbox, "out/README.md"), "is smaller and better");
}

#[test]
fn a_repository_is_remembered_only_if_it_is_one() {
    let sandbox = llama();
    sandbox.run(&release("out", "--quants Q8_0 --repo me/tiny-GGUF")).ok();
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    assert_contains(&text(&sandbox, "out/README.md"), "llama-server -hf me/tiny-GGUF:Q8_0\n");

    let manifest = text(&sandbox, "out/ggufkit-release.json");
    sandbox.write("out/ggufkit-release.json", manifest.replace("me/tiny-GGUF", "me/tiny; echo <b>mine</b>"));
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    let card = text(&sandbox, "out/README.md");
    assert_contains(&card, "llama-server -m tiny-Q8_0.gguf\n");
    assert!(!card.contains("echo"), "{card}");
}

#[test]
fn a_users_text_survives_and_the_table_follows_the_files() {
    let sandbox = llama();
    std::fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.write("out/README.md", "---\nlicense: mit\n---\nWritten before any quant.\n");
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    let edited = text(&sandbox, "out/README.md").replace("## Quants\n", "## Quants\n\nMy advice.\n") + "\nMy thanks.\n";
    let as_saved = format!("\u{feff}{}", edited.replace('\n', "\r\n"));
    sandbox.write("out/README.md", &as_saved);
    sandbox.write("out/params", "{\"temperature\": 0.1}");
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    assert_eq!(text(&sandbox, "out/README.md"), as_saved);

    sandbox.run(&release("out", "--quants Q4_0")).ok();
    let card = text(&sandbox, "out/README.md");
    for once in ["license: mit", "Written before any quant.", "My advice.", "My thanks.", "## Quants", "| [Q4", "| [Q8"]
    {
        assert_eq!(card.matches(once).count(), 1, "{once} in {card}");
    }
    assert_eq!(text(&sandbox, "out/params"), "{\"temperature\": 0.1}");
}

#[test]
fn text_from_the_model_stays_text_and_the_card_short() {
    let sandbox = llama();
    let tags = Vec::from_iter((0..3000).map(|number| format!("tag-{number}"))).join(", ");
    sandbox.write("checkpoint/README.md", format!("---\nlicense: \"a\\n---\\nb: c\"\ntags: [{tags}]\n---\n"));
    sandbox.write("checkpoint/chat_template.jinja", "{% for m in messages %}```\n<b>{{ m.content }}\n{% endfor %}");
    let mut command = sandbox.command(&release("out", "--quants Q8_0").replace("--model-name tiny", ""));
    Run::of(command.args(["--model-name", "<img src=x> [a](b)\n# $(rm) imatrix"])).ok();

    assert!(sandbox.path("out/img-src-x-a-b-rm-IMATRIX-Q8_0.gguf").exists());
    let card = text(&sandbox, "out/README.md");
    assert_contains(&card, "license: \"a\\n---\\nb: c\"\n");
    assert_contains(&card, r"# \<img src=x\> \[a\](b)\\n\# \$(rm) imatrix in GGUF");
    assert_contains(&card, "````text\n```\n<b>{system}");
    assert!(card.len() < 12_000);
}

#[test]
fn a_fine_tune_names_its_base() {
    let sandbox = llama();
    sandbox.write("checkpoint/README.md", "---\nbase_model: maker/base\n---\n");
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    let card = text(&sandbox, "out/README.md");
    assert_contains(&card, "base_model: \"maker/base\"\nbase_model_relation: \"finetune\"\n");
    assert_contains(&card, "Quants of tiny, a fine-tune of [maker/base](https://huggingface.co/maker/base), made");
}

#[test]
fn a_reranker_with_two_token_types_says_that_its_scores_may_differ() {
    for (name, has_two) in [("bert-reranker", true), ("modern-reranker", false)] {
        let (sandbox, source) = (Sandbox::new(), encoder(name));
        let run = Run::of(sandbox.command("release --quick --quants F16 --chunks 1").arg(source).arg("out"));
        run.ok();
        assert_eq!(run.stderr().contains("one token type"), has_two);
        assert_eq!(text(&sandbox, "out/README.md").contains("one token type"), has_two);
    }
}

#[test]
fn an_encoder_with_a_decoder_is_run_by_llama_completion() {
    let sandbox = Sandbox::new();
    Run::of(sandbox.command("release --quick --quants F16 --chunks 1 --model-name t").arg(encoder("t5")).arg("out"))
        .ok();
    let card = text(&sandbox, "out/README.md");
    assert_contains(&card, "llama-completion -m t-F16.gguf -p PROMPT\n```");
    assert_contains(&card, "pipeline_tag: \"text-generation\"");
    let receipt = sandbox.run("quantize out/t-F16.gguf q.gguf Q8_0 --verify --chunks 1").ok();
    assert_contains(&receipt, "llama-completion -m q.gguf -p PROMPT");
}

#[test]
fn it_names_the_quants_whose_rows_have_other_types() {
    let sandbox = llama();
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    assert!(!text(&sandbox, "out/README.md").contains("other types"));
    sandbox.run(&release("out", "--quants Q6_K")).ok();
    sandbox.run(&release("out", "--quants F16")).ok();
    assert_contains(&text(&sandbox, "out/README.md"), "They have other types in Q6\\_K, which");
}
