//! Files that are read whole, just past their limits in docs/limits.md.

use serde_json::{Value as Json, json};

use crate::support::{Sandbox, fixture};

#[test]
fn a_file_past_its_limit_is_refused_before_anything_is_written() {
    let release = "release checkpoint out --quick --quants Q8_0 -c 16 --chunks 1";
    for (command, file, mebibytes) in [
        ("perplexity -m checkpoint --hellaswag -f out/big", "big", 128),
        ("perplexity -m checkpoint --multiple-choice --binary-file out/big", "big", 128),
        ("verify checkpoint --against checkpoint --chats out/big", "big", 128),
        ("embed -m checkpoint -f out/big", "big", 128),
        ("convert checkpoint -o out/m.gguf --metadata out/big", "big", 1),
        ("convert checkpoint -o out/m.gguf --chat-template-file out/big", "big", 1),
        (release, "README.md", 32),
        (release, "Modelfile", 32),
        (release, "ggufkit-release.json", 32),
    ] {
        let (sandbox, _) = Sandbox::with_checkpoint("llama");
        let limit = mebibytes << 20;
        std::fs::create_dir(sandbox.path("out")).unwrap();
        std::fs::File::create(sandbox.path("out").join(file)).unwrap().set_len(limit + 1).unwrap();
        sandbox.run(command).fails_with(&format!("{file} has {} bytes, above the limit of {limit}", limit + 1));
        assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 1, "{command}");
    }
}

#[cfg(unix)]
#[test]
fn an_endless_stream_is_refused() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o m.gguf --metadata /dev/zero").fails_with("above the limit of 1048576 bytes");
}

#[test]
fn too_many_lines_of_tasks_are_refused() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.write("tasks", "a\n".repeat((1 << 20) + 1));
    sandbox.run("perplexity -m checkpoint --winogrande -f tasks").fails_with("above the limit of 1048576 lines");
}

#[test]
fn too_many_patterns_of_an_adapter_are_refused() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let read = |name: &str| std::fs::read(fixture("../adapters/patterns").join(name)).unwrap();
    let mut config: Json = serde_json::from_slice(&read("adapter_config.json")).unwrap();
    config["rank_pattern"] = (0..4097).map(|number| (format!("module{number}"), json!(4))).collect();
    sandbox.write("adapter_config.json", config.to_string());
    sandbox.write("adapter_model.safetensors", read("adapter_model.safetensors"));
    sandbox.run("convert checkpoint --lora . -o m.gguf").fails_with("4097 entries, above the limit of 4096");
}
