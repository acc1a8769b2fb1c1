//! The binary under the names of llama.cpp's tools.

use std::process::Command;

use crate::support::{Run, Sandbox, assert_contains};

#[test]
fn links_keep_the_habits_of_their_tools() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    assert_eq!(sandbox.run("links bin").ok(), sandbox.run("links bin").ok());
    let tool = |name: &str, arguments: &str| {
        let program = sandbox.path("bin").join(format!("llama-{name}"));
        Run::of(Command::new(program).current_dir(sandbox.path("")).args(arguments.split(' ')))
    };
    tool("quantize", "checkpoint q.gguf q8_0 1").ok();
    tool("gguf-split", "--split-max-tensors 20 q.gguf s.gguf").ok();
    tool("gguf-split", "--merge s.gguf-00001-of-00002.gguf m.gguf").ok();
    let perplexity = tool("perplexity", "-m m.gguf -f text -c 512 -c 64 --chunks 1");
    assert_contains(&perplexity.ok(), "\n[1]");
    assert_contains(&perplexity.stderr(), "Final estimate: PPL = ");
    assert_contains(&tool("bench", "-m m.gguf -p 4 -n 0 -r 1").ok(), " pp4 |");
    assert_contains(&tool("imatrix", "--version").ok(), "ggufkit");
}

#[test]
fn another_program_is_never_replaced() {
    let (sandbox, name) = (Sandbox::new(), format!("llama-bench{}", std::env::consts::EXE_SUFFIX));
    sandbox.write(&name, "the real one");
    sandbox.run("links .").fails_with("is not this program");
    assert_eq!(sandbox.read(&name), b"the real one");
    assert_eq!(sandbox.names(), [name]);
}

#[test]
fn another_script_stays_and_an_earlier_launcher_is_renewed() {
    let sandbox = Sandbox::new();
    sandbox.run("links .").ok();
    let launcher = String::from_utf8(sandbox.read("convert_lora_to_gguf.py")).unwrap();
    let modified = || sandbox.path("convert_lora_to_gguf.py").metadata().unwrap().modified().unwrap();
    let first = modified();
    sandbox.run("links .").ok();
    assert_eq!(modified(), first);

    sandbox.write("convert_lora_to_gguf.py", launcher.replace("fsdecode(b\"", "fsdecode(b\"/moved"));
    sandbox.write("convert_hf_to_gguf.py", "the real one");
    let run = sandbox.run("links .");
    assert!(!run.ok().contains("convert_hf_to_gguf.py"));
    assert_contains(&run.stderr(), "is not ggufkit's");
    assert_eq!(sandbox.read("convert_hf_to_gguf.py"), b"the real one");
    assert_eq!(sandbox.read("convert_lora_to_gguf.py"), launcher.as_bytes());
}

#[test]
fn the_flags_of_later_builds_change_no_result() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("quantize checkpoint m.gguf Q8_0").ok();
    let limited = sandbox.run("quantize --max-buffer-size 1 checkpoint limited.gguf Q8_0");
    limited.ok();
    assert_contains(&limited.stderr(), "--max-buffer-size 1: no effect");
    assert_eq!(sandbox.read("limited.gguf"), sandbox.read("m.gguf"));
    sandbox.run("quantize --max-buffer-size 0 checkpoint none.gguf Q8_0").fails_with("--max-buffer-size");

    let flags = "-lm mmap+mlock -lzm off --repack --n-cpu-ffn 1";
    let text = "-m m.gguf -f text -c 64 --chunks 1";
    let scored = sandbox.run(&format!("perplexity {text} --json {flags}"));
    assert_eq!(scored.json()["ppl"], sandbox.run(&format!("perplexity {text} --json")).json()["ppl"]);
    for note in ["--load-mode mmap+mlock (-lm)", "--lazy-mode off (-lzm)", "--repack", "--n-cpu-ffn 1 (-ncffn)"] {
        assert_contains(&scored.stderr(), note);
    }
    sandbox.run(&format!("imatrix {text} -o plain.gguf")).ok();
    sandbox.run(&format!("imatrix {text} -o flagged.gguf {flags}")).ok();
    assert_eq!(sandbox.read("flagged.gguf"), sandbox.read("plain.gguf"));
}
