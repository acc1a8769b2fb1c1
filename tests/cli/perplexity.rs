//! `perplexity`.

use crate::common::{assert_near, number};
use crate::support::{Sandbox, assert_contains};

#[test]
fn a_checkpoint_scores_as_in_transformers() {
    for family in ["llama", "gpt2"] {
        let (sandbox, expected) = Sandbox::with_checkpoint(family);
        let score = sandbox.run("perplexity -m checkpoint -f text -c 64 --json").json();
        let (ppl, error) = (number(&score["ppl"]), number(&score["ppl_error"]));
        assert_near(family, ppl, number(&expected["perplexity"]), 2e-5);
        assert_eq!(score["chunks"], expected["chunks"]);
        assert_eq!(score["backend"], "cpu");
        let text = sandbox.run("perplexity -m checkpoint -f text -c 64").ok();
        assert_contains(&text, &format!("]{ppl:.4},\nFinal estimate: PPL = {ppl:.4} +/- {error:.5}\n"));

        let two = sandbox.run("perplexity -m checkpoint -f text -c 64 --chunks 2 --json").json();
        assert_eq!(number(&two["ppl"]), number(&score["running"][1]));
    }
}

#[test]
fn activations_are_rounded_only_on_request() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("quantize checkpoint m.gguf Q8_0").ok();
    sandbox.run("quantize m.gguf decoded.gguf F32 --allow-requantize").ok();
    let ppl = |model: &str| number(&sandbox.run(&format!("perplexity -m {model} -f text -c 64 --json")).json()["ppl"]);
    assert_near("default", ppl("m.gguf"), ppl("decoded.gguf"), 1e-5);
    assert_near("--fast", ppl("m.gguf --fast"), ppl("m.gguf"), 1e-2);
    assert_ne!(ppl("m.gguf --fast"), ppl("m.gguf"));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let (sandbox, expected) = Sandbox::with_checkpoint("llama");
    sandbox.write("windows", format!("\u{feff}{}\r\n", expected["text"].as_str().unwrap().replace('\n', "\r\n")));
    let ppl = |text: &str| number(&sandbox.run(&format!("perplexity -m checkpoint {text} -c 64 --json")).json()["ppl"]);
    assert_eq!(ppl("-f windows"), ppl("-f text"));
    assert_ne!(ppl("-bf windows"), ppl("-f text"));
}

#[test]
fn what_cannot_be_scored_is_an_error() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    sandbox.run("perplexity -m checkpoint -f text").fails_with("needs at least 1024");
    sandbox.run("perplexity -m checkpoint -c 513").fails_with("beyond the 512");
    sandbox.run("perplexity -m checkpoint --chunks 0").fails_with("--chunks");
    sandbox.run("perplexity -m checkpoint -f absent.txt").fails_with("absent.txt");
}

#[test]
fn other_encodings_and_escapes_give_the_clean_result() {
    let (sandbox, expected) = Sandbox::with_checkpoint("llama");
    let ascii = expected["text"].as_str().unwrap().replace(|c: char| !c.is_ascii() || c == '\\', "");
    let text = format!("café\n{}", ascii.trim_end());
    sandbox.write("clean", &text);
    sandbox.write("utf16", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    sandbox.write("latin", text.chars().map(|c| c as u8).collect::<Vec<_>>());
    sandbox.write("escaped", text.replace('\n', "\\n"));
    let run = |text: &str| sandbox.run(&format!("perplexity -m checkpoint -c 32 --chunks 2 --json -f {text}"));
    let clean = run("clean").json()["ppl"].clone();
    for (text, note) in [("utf16", "UTF-16"), ("latin", "windows-1252"), ("escaped -e", "")] {
        let run = run(text);
        assert_eq!(run.json()["ppl"], clean, "{text}");
        assert_contains(&run.stderr(), note);
    }
    assert_ne!(run("escaped").json()["ppl"], clean);
}

#[test]
fn chat_markers_are_parsed_on_request_and_the_report_says_so() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    sandbox.write("chat", "<|endoftext|>".repeat(32));
    let run = |flag: &str| sandbox.run(&format!("perplexity -m checkpoint -f chat -c 16 {flag}")).ok();
    assert_contains(&run("--parse-special"), " 2 chunks of 16 tokens, 14 scored, chat markers parsed as special");
    assert_contains(&run(""), "chat markers read as plain text");
    assert!(!run("").contains(" 2 chunks"));
}

#[test]
fn llama_cpp_flags_are_noted_or_refused_by_name() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let run = |flags: &str| sandbox.run(&format!("perplexity -m checkpoint -f text -c 64 --chunks 1 {flags}"));
    let noted = run("-ngl 99 -fa -b 64 -ub 8 -tb 1 -ot exps=CPU -ncmoe 2 -ctk f16 --no-mmap -s -1 -v -fa off");
    assert_eq!(noted.ok(), run("").ok());
    for flag in ["(-ngl)", "(-b)", "(-ot)", "(-ncmoe)", "--no-mmap", "(-s)", "off (-fa)"] {
        assert_contains(&noted.stderr(), flag);
    }
    for flag in ["--ppl-stride 8", "--lora-scaled x", "--rope-scale 2"] {
        run(flag).fails_with(&format!("error: {flag} "));
    }
}
