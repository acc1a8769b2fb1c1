use ggufkit_gguf::{Sharding, keys};

use crate::mock_hub::MockHub;
use crate::support::{Run, Sandbox, assert_contains, fixture, small_model};

const SHARDS: [&str; 2] = ["q4/m-00001-of-00002.gguf", "q4/m-00002-of-00002.gguf"];

/// A repository with one whole model and one set of shards.
fn gguf_hub() -> MockHub {
    let files = Sandbox::with(&small_model());
    std::fs::create_dir(files.path("q4")).unwrap();
    small_model().save(&files.path("q4/m.gguf"), &Sharding { max_tensors: Some(2), ..Sharding::default() }).unwrap();
    MockHub::serve(["m.gguf", SHARDS[0], SHARDS[1]].map(|name| (name, files.read(name))))
}

/// Runs a command that needs the whole model. On success, its stdout is the name in that model.
fn name_of(sandbox: &Sandbox, hub: &MockHub, address: &str, offline: &str) -> Run {
    let mut command = sandbox.command(&format!("quantize hf://{address} copy.gguf COPY"));
    let mut run = Run::of(command.env("HF_ENDPOINT", &hub.endpoint).env("HF_HUB_OFFLINE", offline));
    if run.0.status.success() {
        run.0.stdout = sandbox.run("inspect copy.gguf --key general.name").ok().into();
    }
    run
}

fn online(sandbox: &Sandbox, hub: &MockHub, address: &str) -> Run {
    name_of(sandbox, hub, address, "0")
}

#[test]
fn one_shard_brings_its_set_and_nothing_else_once() {
    let (sandbox, hub) = (Sandbox::new(), gguf_hub());
    for shard in SHARDS.iter().rev() {
        assert_eq!(online(&sandbox, &hub, &format!("owner/repo/{shard}")).ok(), "Small");
    }
    assert_eq!(hub.state().downloaded, SHARDS);
}

#[test]
fn a_checkpoint_brings_only_the_files_that_conversion_reads() {
    let index = "model.safetensors.index.json";
    let wanted = ["a.safetensors", "config.json", index, "tokenizer.json"];
    let unwanted = ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "m.gguf"];
    let hub = MockHub::serve(wanted.iter().chain(&unwanted).map(|&name| (name, name.into())));
    hub.state().files.insert(index.into(), br#"{"weight_map": {"w": "a.safetensors"}}"#.into());
    online(&Sandbox::new(), &hub, "owner/repo").fails_with("config.json");
    let mut downloaded = hub.state().downloaded.clone();
    downloaded.sort();
    assert_eq!(downloaded, wanted);
}

#[test]
fn a_new_commit_replaces_the_cached_one() {
    let (sandbox, hub) = (Sandbox::new(), gguf_hub());
    online(&sandbox, &hub, "owner/repo/m.gguf").ok();
    let mut model = small_model();
    model.metadata.set(keys::NAME, "Newer");
    hub.state().files.insert("m.gguf".into(), Sandbox::with(&model).read("m.gguf"));
    assert_eq!(online(&sandbox, &hub, "owner/repo/m.gguf").ok(), "Newer");
    assert_eq!(name_of(&sandbox, &hub, "owner/repo/m.gguf", "1").ok(), "Newer");
}

#[test]
fn offline_mode_makes_no_request() {
    let (sandbox, hub) = (Sandbox::new(), gguf_hub());
    name_of(&sandbox, &hub, "owner/repo/m.gguf", "1").fails_with("HF_HUB_OFFLINE is set");
    assert_eq!(hub.state().requests, 0);
}

#[test]
fn the_cache_stands_in_for_an_unreachable_hub() {
    let (sandbox, hub) = (Sandbox::new(), gguf_hub());
    online(&sandbox, &hub, "owner/repo/m.gguf").ok();
    hub.state().down = true;
    let run = online(&sandbox, &hub, "owner/repo/m.gguf");
    assert_eq!(run.ok(), "Small");
    assert_contains(&run.stderr(), "using the cached copy");
    online(&sandbox, &hub, &format!("owner/repo/{}", SHARDS[0])).fails_with("the hub cannot be reached");
}

#[test]
fn a_dropped_download_is_not_taken_for_the_file() {
    let (sandbox, hub) = (Sandbox::new(), gguf_hub());
    hub.state().cut_downloads = true;
    online(&sandbox, &hub, "owner/repo/m.gguf").fails_with("cannot download m.gguf");
    hub.state().cut_downloads = false;
    let run = online(&sandbox, &hub, "owner/repo/m.gguf");
    assert_eq!([run.ok(), run.stderr()], ["Small", ""]);
}

#[test]
fn errors_say_what_to_do() {
    let (sandbox, hub) = (Sandbox::new(), gguf_hub());
    let run = |address| online(&sandbox, &hub, address);
    run("owner/repo").fails_with("after the repository: m.gguf, q4/m-00001-of-00002.gguf\n");
    run("owner/repo/absent.gguf").fails_with("no such file");
    run("owner/absent").fails_with("hf://owner/absent: there is no such repository");
    run("owner/repo@absent").fails_with("or revision");
    run("repo").fails_with("expected hf://owner/repo");
    hub.state().files.remove(SHARDS[1]);
    run("owner/repo/q4/m-00001-of-00002.gguf").fails_with("needs q4/m-00002-of-00002.gguf");
    hub.state().refusal = Some((403, "GatedRepo"));
    run("owner/repo").fails_with("gated: accept its terms");
    hub.state().refusal = Some((401, ""));
    run("owner/repo").fails_with("HF_TOKEN");
}

#[test]
fn a_checkpoint_is_named_after_its_repository_online_and_offline() {
    let files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
    let hub = MockHub::serve(files.map(|name| (name, std::fs::read(fixture("gpt2").join(name)).unwrap())));
    let sandbox = Sandbox::new();
    for offline in ["0", "1"] {
        assert_eq!(name_of(&sandbox, &hub, "owner/repo", offline).ok(), "repo");
    }
}
