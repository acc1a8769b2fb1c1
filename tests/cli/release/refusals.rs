//! What is refused before any work.

use super::{contents, llama, release};

#[test]
fn bad_requests_leave_no_folder() {
    let sandbox = llama();
    for (flags, expected) in [
        ("--quants Q4_Z", "a tier (Q2_K_L"),
        ("--quants 15", "or a size such as"),
        ("--quants Q8_0,q8_0", "Q8_0 is given twice"),
        ("--quants 1K", "the smallest that its types"),
        ("--quants F16,BF16", "for the tag F16, llama.cpp's -hf could take tiny-BF16.gguf"),
        ("--quants Q4_0,IQ4_NL --names q4_0-{tag}", "for the tag Q4_0"),
        ("--names {model}", "has no {tag}"),
        ("--names ../{tag}", "may hold only"),
        ("--names mtp-{tag}", "would not take the files for models"),
        ("--repo tiny", "not of the form owner/repo"),
        ("--public", "--upload"),
        ("--report page.html", "its card"),
    ] {
        sandbox.run(&release("out", flags)).fails_with(expected);
        assert_eq!(sandbox.names(), ["checkpoint", "text"], "{flags}");
    }
    sandbox.run(&release("text", "")).fails_with("needs a folder");
    let before = contents(&sandbox.path("checkpoint"));
    sandbox.run(&release("checkpoint/.", "")).fails_with("holds the source");
    assert!(contents(&sandbox.path("checkpoint")) == before);
}

#[test]
fn a_conversion_that_would_fail_every_quant_stops_the_run() {
    let sandbox = llama();
    let config = String::from_utf8(sandbox.read("checkpoint/config.json")).unwrap();
    sandbox.write("checkpoint/config.json", config.replacen('{', "{\"is_causal\": false,", 1));
    sandbox.run(&release("out", "--quants Q8_0")).fails_with("config_keys: may affect the maths");
    assert_eq!(super::models(&sandbox, "out"), [""; 0]);
    sandbox.run(&release("out", "--quants Q8_0 --accept config_keys")).ok();
}

#[test]
fn a_manifest_that_cannot_be_trusted_changes_nothing() {
    let sandbox = llama();
    sandbox.run(&release("out", "--quants Q8_0")).ok();
    let manifest = super::text(&sandbox, "out/ggufkit-release.json");
    for (text, expected) in [
        (manifest.replace("\"version\": 1", "\"version\": 2"), "its version is 2"),
        (manifest.replace("tiny-Q8_0.gguf", "../mine.gguf"), "is not the name of a release's file"),
        (manifest.replace("\"tag\": \"Q8_0\"", "\"tag\": \"..\""), "is not a tag"),
        (manifest.replace("\"size_bytes\": ", "\"size_bytes\": 1000000000000"), "bytes is above the limit"),
        (manifest[..100].into(), "is no manifest"),
    ] {
        sandbox.write("out/ggufkit-release.json", text);
        let before = contents(&sandbox.path("out"));
        sandbox.run(&release("out", "--quants Q4_0")).fails_with(expected);
        assert!(contents(&sandbox.path("out")) == before);
    }
}
