//! Reading headers and tensors by range requests.

use serde_json::{Map, Value as Json, json};

use super::mock::{Commit, Fault, MockHub, Request, Stored, commit_id};
use super::{WEIGHTS, cached, checkpoint_files, retrained};
use crate::common::Llama;
use crate::common::defects::SMALL;
use crate::support::{Sandbox, assert_contains};

fn files_of(sandbox: &Sandbox) -> Commit {
    sandbox.names().into_iter().map(|name| (name.clone(), Stored::new(&name, sandbox.read(&name)))).collect()
}

fn bytes_sent(hub: &MockHub) -> usize {
    hub.state().log.iter().map(|request| request.sent).sum()
}

/// A megabyte of data, behind a header that takes two ranges.
fn with_long_header(filler: &str) -> Sandbox {
    let mut model = SMALL.build();
    model.metadata.set("general.description", filler.repeat(300_000).as_str());
    Sandbox::with(&model)
}

#[test]
fn headers_arrive_despite_passing_faults() {
    use Fault::*;
    let files = with_long_header("d");
    let hub = MockHub::serve(files_of(&files));
    let job = format!("diff --no-data m.gguf {}/m.gguf", hub.web);
    let busy = |status| Status(status, "Retry-After: 0\r\n");
    for faults in [vec![IgnoreRange], vec![Cut], vec![Cut, IgnoreRange], vec![busy(429), busy(503)], vec![]] {
        hub.inject(move |request| faults.get(request.number).cloned());
        assert_contains(&files.run(&job).ok(), "identical");
    }
    assert!(bytes_sent(&hub) < 800_000);
}

#[test]
fn lasting_faults_are_named() {
    let files = with_long_header("d");
    let hub = MockHub::serve(files_of(&files));
    for (status, requests) in [(401, 1), (404, 1), (429, 6)] {
        hub.inject(move |_| Some(Fault::Status(status, "Retry-After: 0\r\n")));
        let run = files.run(&format!("inspect {}/m.gguf?key=secret", hub.web));
        run.fails_with(&format!("answered {status}"));
        assert!(!run.stderr().contains("secret"));
        assert_eq!(hub.state().log.len(), requests);
    }
}

#[test]
fn a_file_that_changes_between_two_ranges_is_an_error() {
    let hub = MockHub::serve(files_of(&with_long_header("a")));
    hub.state().commits.push(files_of(&with_long_header("b")));
    for address in [format!("{}/m.gguf", hub.web), "hf://owner/repo/m.gguf".into()] {
        hub.inject(|request| request.range.as_ref().filter(|range| range.start > 0).map(|_| Fault::Swapped));
        hub.run(&Sandbox::new(), &format!("inspect {address}")).fails_with("the file changed");
    }
    hub.inject(|_| Some(Fault::Swapped));
    hub.run(&Sandbox::new(), "inspect hf://owner/repo/m.gguf").fails_with("the file changed");
}

#[test]
fn a_remote_set_is_checked_as_one_model() {
    let files = with_long_header("d");
    files.run("split m.gguf s --split-max-tensors 6").ok();
    let hub = MockHub::serve(files_of(&files));
    let validate = format!("validate --no-data {}/s-00001-of-00002.gguf", hub.web);
    let second = "s-00002-of-00002.gguf";
    assert_eq!(files.run(&format!("inspect --json {}/{second}", hub.web)).json()["tensor_count"], 12);
    files.run(&validate).ok();
    files.run(&validate.replace("--no-data", "")).fails_with("pass --no-data");
    files.write(second, &files.read(second)[..100_000]);
    hub.push(files_of(&files));
    assert_contains(&files.run(&validate).exits(1), "[truncated]");
    std::fs::remove_file(files.path(second)).unwrap();
    hub.push(files_of(&files));
    assert_contains(&files.run(&validate).exits(1), "[missing-shard]");
}

#[test]
fn a_checkpoint_on_the_hub_is_read_without_its_weights() {
    let (files, _) = Sandbox::with_checkpoint("llama");
    let hub = MockHub::serve(checkpoint_files("llama"));
    let remote = hub.run(&files, "inspect --json --tensors hf://owner/repo").json();
    assert_eq!(remote["tensors"], files.run("inspect --json --tensors checkpoint").json()["tensors"]);
    let snapshot = cached(&files, "snapshots").join(commit_id(0));
    assert!(snapshot.join("config.json").exists() && !snapshot.join(WEIGHTS).exists());
}

/// Writes each shard of `job` in a process of its own, and gives the most bytes that one of them was sent.
fn by_shards(files: Commit, job: &str) -> usize {
    let (parts, whole, hub) = (Sandbox::new(), Sandbox::new(), MockHub::serve(files));
    let count = hub.run(&parts, &format!("{job} --dry-run --json")).json()["file_count"].as_u64().unwrap();
    let mut most = 0;
    for shard in 1..=count {
        hub.inject(|request| match request.number {
            5 => Some(Fault::Cut),
            7 => Some(Fault::Expire),
            _ => None,
        });
        hub.run(&parts, &format!("{job} --only-shard {shard}")).ok();
        most = most.max(bytes_sent(&hub));
    }
    let resumed = hub.run(&parts, &format!("{job} --only-shard 2 --resume --json")).json();
    assert_eq!(resumed["files"][0]["kept"], true);
    hub.run(&whole, job).ok();
    let shards: Vec<_> = whole.names().into_iter().filter(|name| name.ends_with(".gguf")).collect();
    assert!(count > 3 && shards.len() as u64 == count, "{shards:?}");
    shards.iter().for_each(|name| assert!(parts.read(name) == whole.read(name), "{name}"));
    most
}

#[test]
fn one_shard_of_a_file_on_the_hub_takes_only_its_own_bytes() {
    let files = Sandbox::with(&Llama::default().build());
    let most = by_shards(files_of(&files), "quantize hf://owner/repo/m.gguf out.gguf Q4_K_M --split-max-tensors 3");
    assert!(most < files.read("m.gguf").len() / 2, "{most}");
}

#[test]
fn shards_of_a_checkpoint_on_the_hub_equal_those_of_one_run() {
    for family in ["llama", "gpt2"] {
        by_shards(checkpoint_files(family), "convert hf://owner/repo -o out.gguf --outtype Q8_0 --split-max-tensors 6");
    }
}

#[test]
fn shards_are_not_resumed_after_main_has_moved() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(checkpoint_files("llama")));
    let job = "convert hf://owner/repo -o out.gguf --split-max-tensors 8 --resume";
    hub.run(&sandbox, job).ok();
    hub.push(retrained(checkpoint_files("llama")));
    for part in ["", "--only-shard 1"] {
        hub.run(&sandbox, &format!("{job} {part}")).fails_with("from another source");
    }
}

#[test]
fn a_server_without_ranges_is_named() {
    let hub = MockHub::serve(files_of(&with_long_header("d")));
    hub.inject(|_| Some(Fault::IgnoreRange));
    let job = "quantize hf://owner/repo/m.gguf out.gguf Q8_0 --split-max-tensors 3 --only-shard 1";
    hub.run(&Sandbox::new(), job).fails_with("does not serve parts of files");
}

const WEIGHTS_FILES: usize = 118;

/// The tensors of Qwen3-235B-A22B, 94 layers of 128 experts in 118 files, at the widths of the qwen3moe fixture.
fn large_mixture() -> Commit {
    let mut tensors = vec![("lm_head".into(), vec![384, 64]), ("model.embed_tokens".into(), vec![384, 64])];
    for layer in 0..94 {
        let mut add =
            |name: &str, shape: &[usize]| tensors.push((format!("model.layers.{layer}.{name}"), shape.to_vec()));
        ["input_layernorm", "post_attention_layernorm"].iter().for_each(|name| add(name, &[64]));
        ["self_attn.q_norm", "self_attn.k_norm"].iter().for_each(|name| add(name, &[16]));
        for (name, rows) in [("q", 64), ("k", 32), ("v", 32), ("o", 64)] {
            add(&format!("self_attn.{name}_proj"), &[rows, 64]);
        }
        add("mlp.gate", &[128, 64]);
        for expert in 0..128 {
            for (name, shape) in [("gate", [32, 64]), ("up", [32, 64]), ("down", [64, 32])] {
                add(&format!("mlp.experts.{expert}.{name}_proj"), &shape);
            }
        }
    }
    tensors.push(("model.norm".into(), vec![64]));

    let mut files = checkpoint_files("qwen3moe");
    files.remove(WEIGHTS);
    let mut homes = Map::new();
    for (number, group) in tensors.chunks(tensors.len().div_ceil(WEIGHTS_FILES)).enumerate() {
        let file = format!("model-{:05}-of-{WEIGHTS_FILES:05}.safetensors", number + 1);
        let (mut header, mut end) = (Map::new(), 0);
        for (name, shape) in group {
            let start = end;
            end += 2 * shape.iter().product::<usize>();
            header.insert(
                format!("{name}.weight"),
                json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}),
            );
            homes.insert(format!("{name}.weight"), file.clone().into());
        }
        let header = Json::from(header).to_string();
        let mut stored = Stored::new(&file, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
        stored.len += end;
        files.insert(file, stored);
    }
    let mut config: Json = serde_json::from_slice(&files["config.json"].bytes).unwrap();
    config["num_hidden_layers"] = 94.into();
    config["num_local_experts"] = 128.into();
    for (name, json) in [("config.json", config), ("model.safetensors.index.json", json!({"weight_map": homes}))] {
        files.insert(name.into(), Stored::new(name, json.to_string().into()));
    }
    files
}

#[test]
fn one_shard_of_a_large_mixture_takes_few_requests_beyond_its_own_data() {
    let files = large_mixture();
    assert_eq!(files.keys().filter(|name| name.ends_with(".safetensors")).count(), WEIGHTS_FILES);
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(files));
    hub.run(&sandbox, "quantize hf://owner/repo out.gguf Q4_0 --split-max-tensors 12 --only-shard 40").ok();

    // Any twelve tensors in a row hold one of each kind in a layer: nine as they are stored, and three stacks.
    let own_data = 9 + 3 * 128;
    let log = hub.state().log.clone();
    let (storage, to_hub): (Vec<Request>, _) = log.into_iter().partition(|request| request.is_for_storage);
    let beyond = (to_hub.len() - WEIGHTS_FILES) + (storage.len() - WEIGHTS_FILES - own_data);
    println!("{} requests to the hub and {} to its storage: {beyond} beyond the least", to_hub.len(), storage.len());
    assert!(beyond <= 50, "{beyond}");
}
