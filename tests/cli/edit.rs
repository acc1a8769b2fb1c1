use ggufkit_gguf::{Sharding, TensorSource, keys};
use serde_json::{Value, json};

use crate::common::defects::{SMALL, after, bytes_of};
use crate::support::{Sandbox, assert_contains};

fn sandbox() -> Sandbox {
    let mut model = SMALL.build();
    model.metadata.set(keys::NAME, "Small");
    Sandbox::with(&model)
}

fn entry(sandbox: &Sandbox, key: &str) -> Value {
    sandbox.run("inspect m.gguf --metadata --json").json()["metadata"][key].clone()
}

#[test]
fn every_type_can_be_set() {
    let sandbox = sandbox();
    for (assignment, ty, value) in [
        ("k:u8=255", "u8", json!(255)),
        ("k=7", "u8", json!(7)),
        ("k:i8=-128", "i8", json!(-128)),
        ("k:u16=65535", "u16", json!(65535)),
        ("k:i16=-2", "i16", json!(-2)),
        ("k:u32=4294967295", "u32", json!(u32::MAX)),
        ("k:i32=-3", "i32", json!(-3)),
        ("k:u64=18446744073709551615", "u64", json!(u64::MAX)),
        ("k:i64=-9223372036854775808", "i64", json!(i64::MIN)),
        ("k:f32=0.5", "f32", json!(0.5)),
        ("k:f64=1e300", "f64", json!(1e300)),
        ("k:bool=True", "bool", json!(true)),
        ("k:string=a=b:é", "string", json!("a=b:é")),
        ("k=", "string", json!("")),
        ("k:string[]=[\"a\",\"b\"]", "string[]", json!(["a", "b"])),
        ("k[1]=long", "string[]", json!(["a", "long"])),
        ("k:u16[]=[]", "u16[]", json!([])),
        ("k=[1,2]", "u16[]", json!([1, 2])),
        ("k=-1 --delete k", "i32", json!(-1)),
        ("k=1.2.3 --delete k", "string", json!("1.2.3")),
    ] {
        sandbox.run(&format!("edit m.gguf --set {assignment}")).ok();
        let found = entry(&sandbox, "k");
        assert_eq!(found["value"], value, "{assignment}");
        assert!(found["type"].as_str().unwrap().starts_with(ty.trim_end_matches(']')), "{assignment}: {found}");
    }
    sandbox.run("edit m.gguf --set llama.rope.freq_base=500000 --set general.version=2").ok();
    assert_eq!(
        [&entry(&sandbox, "llama.rope.freq_base")["type"], &entry(&sandbox, "general.version")["type"]],
        ["f32", "string"]
    );
}

#[test]
fn a_refused_edit_changes_nothing() {
    let sandbox = sandbox();
    let original = sandbox.read("m.gguf");
    for (arguments, expected) in [
        ("--set k:u8=256", "is not a u8"),
        ("--set k:f32=1e39", "beyond the range"),
        ("--set k:word=1", "is not a type"),
        ("--set k:u8[]=1,2", "JSON"),
        ("--set tokenizer.ggml.tokens[384]=a", "no element 384"),
        ("--set general.alignment=48", "general.alignment"),
        ("--set split.count=2", "describes the shards"),
        ("--set-file k=absent", "absent"),
        ("--delete absent", "no key absent"),
        ("--rename general.name=general.architecture", "exists"),
        ("--rename-tensor output.weight=token_embd.weight", "taken"),
        ("--delete-tensor absent", "no tensor absent"),
        ("-o m.gguf", "same file"),
        ("-o absent/m.gguf", "does not exist"),
    ] {
        sandbox.run(&format!("edit m.gguf --set a=1 {arguments}")).fails_with(expected);
    }
    assert_contains(&sandbox.run("edit m.gguf --set a=1 --dry-run").ok(), "Would");
    assert!(sandbox.read("m.gguf") == original && sandbox.names() == ["m.gguf"]);
}

#[test]
fn a_value_comes_from_a_file_in_any_encoding() {
    let (sandbox, text) = (sandbox(), "{{ é }}\r\n\n");
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16] {
        sandbox.write("t", bytes);
        sandbox.run("edit m.gguf --set tokenizer.chat_template=old --set-file tokenizer.chat_template=t").ok();
        assert_eq!(sandbox.run("inspect m.gguf --key tokenizer.chat_template").ok(), text);
    }
}

#[test]
fn strings_of_any_length_leave_the_rest_as_it_was() {
    let (sandbox, mut model) = (sandbox(), SMALL.build());
    for (name, action) in
        [("Large", "in_place"), (&"n".repeat(200), "rewritten"), ("s", "rewritten"), ("s", "unchanged")]
    {
        // An open handle sees a change in place, and does not see a new file.
        let mut handle = std::fs::File::open(sandbox.path("m.gguf")).unwrap();
        let report = sandbox.run(&format!("edit m.gguf --json --set general.name={name}")).json();
        assert_eq!(report["files"][0]["action"], action);
        model.metadata.set(keys::NAME, name);
        assert!(sandbox.read("m.gguf") == bytes_of(&model));
        let mut seen = Vec::new();
        std::io::Read::read_to_end(&mut handle, &mut seen).unwrap();
        assert_eq!(seen == sandbox.read("m.gguf"), action != "rewritten");
    }
    assert_eq!(sandbox.names(), ["m.gguf"]);
}

#[test]
fn an_edit_and_its_inverse_give_the_original() {
    let sandbox = sandbox();
    let (original, hash) = (sandbox.read("m.gguf"), sandbox.run("hash m.gguf --no-layer").ok());
    for (edit, inverse) in [
        ("--rename llama.block_count=n", "--rename n=llama.block_count"),
        ("--rename-tensor output.weight=o", "--rename-tensor o=output.weight"),
        ("--set general.alignment=16", "--delete general.alignment"),
        ("--set general.alignment=64", "--delete general.alignment"),
        ("--set general.alignment=4096", "--delete general.alignment"),
    ] {
        sandbox.run(&format!("edit m.gguf {edit}")).ok();
        assert!(sandbox.read("m.gguf") != original);
        assert_eq!(sandbox.run("hash m.gguf --no-layer").ok(), hash);
        sandbox.run(&format!("edit m.gguf {inverse}")).ok();
        assert!(sandbox.read("m.gguf") == original, "{edit}");
    }
}

#[test]
fn a_dropped_tensor_is_the_only_difference() {
    let sandbox = sandbox();
    let run = sandbox.run("edit m.gguf -o new.gguf --delete-tensor output_norm.weight");
    assert_contains(&run.stderr(), "the edited model is not valid");
    assert_contains(&sandbox.run("diff m.gguf new.gguf").exits(1), "differ: 0. Tensors that differ: 1; the same: 11");
}

#[test]
fn in_a_set_only_the_shard_concerned_changes() {
    let sandbox = Sandbox::new();
    SMALL.build().save(&sandbox.path("m.gguf"), &Sharding { max_tensors: Some(8), ..Sharding::default() }).unwrap();
    let shards = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    for (edit, expected) in [
        ("--set general.name=Set", [true, false]),
        ("--rename-tensor blk.0.ffn_down.weight=d", [false, true]),
        ("--delete-tensor d", [true, true]),
        ("--set general.alignment=64", [true, true]),
        ("--set general.name=Copy -o copy.gguf", [false, false]),
    ] {
        let before = shards.map(|name| sandbox.read(name));
        sandbox.run(&format!("edit {} {edit}", shards[1])).ok();
        assert_eq!([0, 1].map(|index| sandbox.read(shards[index]) != before[index]), expected, "{edit}");
    }
    let copy = sandbox.open("copy-00001-of-00002.gguf");
    assert_eq!((copy.metadata().text(keys::NAME).as_deref(), copy.tensors().len()), (Some("Copy"), 11));
}

#[test]
fn a_torn_header_is_refused_and_then_rolled_back() {
    let sandbox = sandbox();
    let original = sandbox.read("m.gguf");
    let (at, mut torn) = (after(&original, "Small") - 5, original.clone());
    torn[at..at + 2].copy_from_slice(b"Gr");
    sandbox.write("m.gguf", &torn);
    sandbox.write(".m.gguf.journal", [&b"ggufkit journal 1\n"[..], &(at as u64).to_le_bytes(), b"SmallGreat"].concat());

    assert_contains(&sandbox.run("validate m.gguf").exits(1), "[interrupted-edit]");
    for command in ["inspect m.gguf", "edit m.gguf --set a=1 --dry-run", "edit m.gguf --set a=1 -o new.gguf"] {
        sandbox.run(command).fails_with("a crash interrupted");
    }
    assert!(sandbox.read("m.gguf") == torn);
    let run = sandbox.run("edit m.gguf");
    run.ok();
    assert_contains(&run.stderr(), "restored");
    assert!(sandbox.read("m.gguf") == original && sandbox.names() == ["m.gguf"]);
}

#[test]
fn a_changed_template_is_shown_where_it_differs() {
    let sandbox = sandbox();
    let start = "{{a}}".repeat(40);
    sandbox.run(&format!("edit m.gguf --set tokenizer.chat_template={start}old")).ok();
    let text = sandbox.run(&format!("edit m.gguf --set tokenizer.chat_template={start}newer")).ok();
    assert_contains(&text, "205 characters (was 203); from number 201: …}}{{a}}{{a}}newer (was …}}{{a}}{{a}}old)");
}

#[test]
fn a_likely_slip_is_remarked_on() {
    let sandbox = sandbox();
    sandbox.write("chat", "{{ a }}");
    let remarks = |change: &str| {
        let run = sandbox.run(&format!("edit m.gguf --dry-run {change}"));
        run.ok();
        run.stderr()
    };
    for (change, expected) in [
        ("--set general.nmae=a", "meant to be general.name?"),
        ("--set general.licence=mit", "meant to be general.license?"),
        ("--set-file chat_template=chat", "meant to be tokenizer.chat_template?"),
        ("--set qwen2.context_length=8", "meant to be llama.context_length?"),
        ("--set tokenizer.chat_template=chat", "--set-file"),
        ("--set tokenizer.chat_template=absent.jinja", "--set-file"),
    ] {
        assert_contains(&remarks(change), expected);
    }
    let meant = "--set general.author=a --set my.own=1 --set my.list.0=a --set my.list.1=b --set-file tokenizer.chat_template=chat";
    assert_eq!(remarks(meant), "");
}
