use ggufkit_gguf::{Sharding, keys};
use serde_json::json;

use crate::support::{Run, Sandbox, assert_contains, fixture, small_model};

#[test]
fn the_summary_adds_up_the_tensors() {
    let sandbox = Sandbox::with(&small_model());
    let report = sandbox.run("inspect m.gguf --json").json();
    // 8 blocks of 34 bytes, 32 floats, and 32 blocks of 18 bytes.
    assert_eq!(report["parameters"], 256 + 32 + 1024);
    assert!((report["bpw"].as_f64().unwrap() - (272.0 + 128.0 + 576.0) * 8.0 / 1312.0).abs() < 1e-9);
    assert_eq!(report["size_bytes"], sandbox.read("m.gguf").len());
    assert_eq!(report["context_length"], 128);
    assert_eq!(report["tokenizer"]["special_tokens"], json!([{"role": "bos", "id": 0, "text": "<s>"}]));
    assert_contains(&sandbox.run("inspect m.gguf").ok(), "Bits per weight  5.95\n");
}

#[test]
fn a_missing_file_type_is_guessed_and_said_to_be() {
    let mut model = small_model();
    assert_contains(&Sandbox::with(&model).run("inspect m.gguf").ok(), "Q4_0 (guessed");
    model.metadata.set(keys::FILE_TYPE, 15u32);
    assert_contains(&Sandbox::with(&model).run("inspect m.gguf").ok(), "Q4_K_M\n");
}

#[test]
fn any_shard_shows_the_whole_set_and_tensors_can_be_filtered() {
    let sandbox = Sandbox::new();
    small_model().save(&sandbox.path("m.gguf"), &Sharding { max_tensors: Some(1), ..Sharding::default() }).unwrap();
    let report = sandbox.run("inspect m-00002-of-00003.gguf --tensors attn_q --json").json();
    assert_eq!([&report["name"], &report["tensor_count"]], [&json!("Small"), &json!(3)]);
    let [tensor] = &report["tensors"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&tensor["shape"], &tensor["size_bytes"], &tensor["file"]], [&json!([32, 32]), &json!(576), &json!(2)]);
    assert_contains(
        &sandbox.run("inspect m-00001-of-00003.gguf --tensors atn").stderr(),
        "no tensor name contains atn",
    );
}

#[test]
fn one_key_is_printed_raw() {
    let mut model = small_model();
    model.metadata.set(keys::CHAT_TEMPLATE, "{{ a }}\n\t{{ b }}");
    model.metadata.set("odd", f32::NAN);
    let sandbox = Sandbox::with(&model);
    assert_eq!(sandbox.run("inspect m.gguf --key tokenizer.chat_template").ok(), "{{ a }}\n\t{{ b }}");
    assert_eq!(sandbox.run("inspect m.gguf --key llama.context_length").ok(), "128\n");
    assert_eq!(sandbox.run("inspect m.gguf --key tokenizer.ggml.merges").ok(), "a b\nĠ ab\n");
    assert_eq!(sandbox.run("inspect m.gguf --key odd --json").json(), "NaN");
    sandbox.run("inspect m.gguf --key absent").fails_with("m.gguf has no key absent");
}

#[test]
fn strings_from_the_file_stay_text() {
    let name = "\x1b[2J\u{9b}\u{202e}|<b>\n";
    let mut model = small_model();
    model.metadata.set(keys::NAME, name);
    model.metadata.set(name, 1u8);
    let sandbox = Sandbox::with(&model);
    for format in ["", "--json", "--markdown"] {
        let shown = sandbox.run(&format!("inspect m.gguf --metadata {format}")).ok();
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
    assert_contains(&sandbox.run("inspect m.gguf --markdown").ok(), r"\|\<b\>");
    let report = sandbox.run("inspect m.gguf --metadata --json").json();
    assert_eq!(report["metadata"][keys::NAME], json!({"type": "string", "value": name}));
}

#[test]
fn a_file_without_its_data_is_shown_with_a_warning() {
    let sandbox = Sandbox::with(&small_model());
    let bytes = sandbox.read("m.gguf");
    sandbox.write("cut.gguf", &bytes[..bytes.len() - 100]);
    let run = sandbox.run("inspect cut.gguf");
    assert_contains(&run.ok(), "Small");
    assert_contains(&run.stderr(), "warning: cut.gguf: the file is truncated: 100 B of");
}

#[test]
fn other_inputs_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("page.gguf", "<!DOCTYPE html><title>Not found</title>");
    sandbox.run("inspect page.gguf").fails_with("page.gguf: this is an HTML");
    sandbox.run("inspect absent.gguf").fails_with("absent.gguf");
    sandbox.run("inspect .").fails_with("config.json");
}

#[test]
fn a_checkpoint_is_shown_under_gguf_names() {
    let report = Run::of(Sandbox::new().command("inspect --tensors token_embd --json").arg(fixture("gpt2"))).json();
    assert_eq!([&report["format"], &report["architecture"]], ["checkpoint", "gpt2"]);
    assert_eq!(report["tensors"][0]["name"], "token_embd.weight");
}
