//! Commands that are given `*.gguf`.

use ggufkit_gguf::{TensorSource, keys};
use serde_json::Value as Json;

use crate::common::Llama;
use crate::support::{Sandbox, assert_contains};

const QUANTS: &str = "m-Q4_0.gguf m-Q8_0-00001-of-00002.gguf m-Q8_0-00002-of-00002.gguf";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&Llama::default().build());
    sandbox.run("quantize m.gguf m-Q4_0.gguf Q4_0").ok();
    sandbox.run("quantize m.gguf m-Q8_0.gguf Q8_0 --split-max-tensors 12").ok();
    sandbox
}

fn column<'j>(list: &'j Json, field: &str) -> Vec<&'j Json> {
    list.as_array().unwrap().iter().map(|entry| &entry[field]).collect()
}

#[test]
fn verify_scores_a_set_once_and_passes_over_what_is_no_model() {
    let sandbox = sandbox();
    sandbox.run("imatrix -m m.gguf -c 64 --chunks 1 -o i.gguf").ok();
    sandbox.run("edit m.gguf -o mmproj.gguf --set general.architecture=clip").ok();
    let command = format!("verify i.gguf {QUANTS} mmproj.gguf --against m.gguf -c 64 --chunks 1");
    let run = sandbox.run(&format!("{command} --json --report page.md"));
    assert_eq!(column(&run.json()["models"], "path"), ["m-Q4_0.gguf", "m-Q8_0-00001-of-00002.gguf"]);
    assert_contains(&run.stderr(), "passed over i.gguf, which is an importance matrix");
    assert_contains(&run.stderr(), "passed over mmproj.gguf, which is a projector");
    let [page, chart] = ["page.md", "page.svg"].map(|name| String::from_utf8(sandbox.read(name)).unwrap());
    for text in [sandbox.run(&command).ok(), page.replace('\\', ""), chart] {
        assert!(text.contains("Q8_0") && !text.contains("-of-"), "{text}");
    }
    sandbox.run("verify i.gguf mmproj.gguf --against m.gguf").fails_with("no model to verify");
}

#[test]
fn validate_goes_on_after_a_bad_file_and_exits_with_the_worst_status() {
    let sandbox = sandbox();
    assert_eq!(sandbox.run(&format!("validate {QUANTS}")).ok().matches(": valid").count(), 2);
    sandbox.write("cut.gguf", &sandbox.read("m.gguf")[..100_000]);
    assert_contains(&sandbox.run("validate cut.gguf m.gguf").exits(1), "m.gguf: valid");
    let list: Json =
        serde_json::from_str(&sandbox.run("validate absent.gguf cut.gguf m.gguf --json").exits(2)).unwrap();
    assert_eq!(column(&list, "model"), ["absent.gguf", "cut.gguf", "m.gguf"]);
    assert!(list[0]["error"]["kind"] == "io" && list[1]["valid"] == false && list[2]["valid"] == true, "{list}");
}

#[test]
fn the_hashes_of_several_models_are_a_manifest_for_them() {
    let sandbox = sandbox();
    let apart = ["m-Q4_0.gguf", "m-Q8_0-00001-of-00002.gguf"].map(|name| sandbox.run(&format!("hash {name}")).ok());
    sandbox.write("lines", sandbox.run(&format!("hash {QUANTS}")).ok());
    assert!(sandbox.read("lines") == apart.concat().as_bytes());
    sandbox.write("json", sandbox.run(&format!("hash {QUANTS} --json")).ok());
    let check = |manifest: &str| sandbox.run(&format!("hash {QUANTS} --check {manifest}"));
    assert_eq!(["lines", "json"].map(|manifest| check(manifest).ok().matches(": OK").count()), [2, 2]);
    sandbox.run("quantize m.gguf m-Q4_0.gguf Q4_1").ok();
    assert_contains(&check("json").exits(1), "m-Q4_0.gguf: FAILED");
}

#[test]
fn an_edit_reaches_each_model_once_or_none() {
    let sandbox = sandbox();
    let before = sandbox.read("m-Q4_0.gguf");
    sandbox.run(&format!("edit {QUANTS} absent.gguf --set general.name=New")).fails_with("no file was changed");
    sandbox.run(&format!("edit {QUANTS} --set general.name=New -o out.gguf")).fails_with("-o names the copy of one");
    assert!(sandbox.read("m-Q4_0.gguf") == before);

    sandbox.run(&format!("edit {QUANTS} --set old=text")).ok();
    // A second turn would not find the key.
    let list = sandbox.run(&format!("edit {QUANTS} --rename old=general.author --json")).json();
    assert_eq!(list.as_array().unwrap().len(), 2);
    for name in QUANTS.split(' ') {
        let model = sandbox.open(name);
        assert_eq!(model.metadata().text("general.author").as_deref(), Some("text"));
        assert_ne!(model.metadata().text(keys::NAME).as_deref(), Some("New"));
    }
}
