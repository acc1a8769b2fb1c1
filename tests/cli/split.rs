//! `split` and `merge`.

use ggufkit_gguf::keys;

use crate::common::defects::{SMALL, bytes_of};
use crate::support::{Sandbox, assert_contains, small_model};

const SHARDS: [&str; 3] = ["s-00001-of-00003.gguf", "s-00002-of-00003.gguf", "s-00003-of-00003.gguf"];

fn split() -> Sandbox {
    let sandbox = Sandbox::with(&SMALL.build());
    sandbox.run("split m.gguf s --split-max-tensors 4").ok();
    sandbox
}

#[test]
fn split_then_merge_gives_the_original_bytes() {
    for (version, alignment) in [(3, None), (2, None), (3, Some(1)), (3, Some(16)), (2, Some(64)), (3, Some(4096u32))] {
        let (sandbox, mut model) = (Sandbox::new(), small_model());
        alignment.into_iter().for_each(|alignment| model.metadata.set(keys::ALIGNMENT, alignment));
        let mut original = bytes_of(&model);
        original[4] = version;
        sandbox.write("m.gguf", &original);
        for flags in ["", "--split --split-max-tensors 1", "--no-tensor-first-split", "--split-max-size 900"] {
            let report = sandbox.run(&format!("split m.gguf s --json {flags}")).json();
            sandbox.run(&format!("merge {} out.gguf --force", report["files"][0]["path"].as_str().unwrap())).ok();
            let data_start = |name| sandbox.open(name).set().shards()[0].header.data_start;
            if data_start("m.gguf") % 32 == 0 {
                assert!(sandbox.read("out.gguf") == original, "version {version}, {alignment:?}, {flags}");
            } else {
                // llama.cpp aborts on the original.
                assert_eq!(data_start("out.gguf") % 32, 0);
                let digest = |name| sandbox.run(&format!("hash {name} --no-layer")).ok().replace(name, "");
                assert_eq!(digest("out.gguf"), digest("m.gguf"));
            }
        }
    }
}

#[test]
fn any_shard_re_splits_the_whole_set() {
    let sandbox = split();
    sandbox.run(&format!("split {} r --split-max-tensors 6", SHARDS[1])).ok();
    sandbox.run("split --merge r-00002-of-00002.gguf out.gguf").ok();
    assert!(sandbox.read("out.gguf") == sandbox.read("m.gguf"));
    sandbox.run(&format!("split {} s --split-max-tensors 5", SHARDS[0])).fails_with("same file as an input");
}

#[test]
fn an_expanded_pattern_is_accepted_and_no_member_is_written() {
    let (sandbox, all) = (split(), SHARDS.join(" "));
    sandbox.run(&format!("merge {all} --force")).fails_with("is a shard of the set");
    sandbox.run(&format!("merge {all} m.gguf out.gguf")).fails_with("m.gguf is not a shard of the same set");
    sandbox.run(&format!("merge {all} m.gguf")).fails_with("m.gguf exists");
    std::fs::hard_link(sandbox.path(SHARDS[1]), sandbox.path("link")).unwrap();
    sandbox.run(&format!("merge {all} link --force")).fails_with("same file as an input");
    sandbox.run(&format!("merge {all} out.gguf")).ok();
    assert!(sandbox.read("out.gguf") == sandbox.read("m.gguf"));
}

#[test]
fn a_truncated_or_foreign_shard_is_refused() {
    let sandbox = split();
    // One bit of one weight, away from the start, middle and end of its tensor.
    let mut other = sandbox.read("m.gguf");
    other[sandbox.open("m.gguf").set().locate(5).1 as usize + 10_000] ^= 1;
    sandbox.write("other.gguf", other);
    sandbox.run("split other.gguf o --split-max-tensors 4").ok();
    let own = sandbox.read(SHARDS[1]);
    for (bytes, expected) in [(&own[..own.len() - 64], "truncated"), (&sandbox.read("o-00002-of-00003.gguf"), "set id")]
    {
        sandbox.write(SHARDS[1], bytes);
        let run = sandbox.run(&format!("merge {} out.gguf", SHARDS[0]));
        run.fails_with(expected);
        run.fails_with(SHARDS[1]);
        assert!(!sandbox.path("out.gguf").exists());
    }
}

#[test]
fn the_size_limit_covers_the_whole_file() {
    let mut model = SMALL.build();
    model.metadata.set("general.description", "d".repeat(160_000).as_str());
    let sandbox = Sandbox::with(&model);
    let run = sandbox.run("split m.gguf s --split-max-size 190K --json");
    assert_contains(&run.stderr(), "tensor token_embd.weight alone is above the size limit");
    let report = run.json();
    let files = report["files"].as_array().unwrap().iter();
    let oversized = files.filter(|file| sandbox.read(file["path"].as_str().unwrap()).len() > 190_000);
    assert_eq!(oversized.map(|file| &file["tensors"]).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn nothing_is_written_by_a_dry_run_or_a_refusal() {
    let sandbox = Sandbox::with(&small_model());
    assert_contains(&sandbox.run("split m.gguf s --dry-run").ok(), "s-00001-of-00001.gguf");
    sandbox.run("split m.gguf absent/s").fails_with("the folder absent does not exist");
    sandbox.run("split m.gguf s --split-max-tensors 0").exits(2);
    sandbox.run("merge m.gguf out.gguf").fails_with("nothing to merge");
    assert_eq!(sandbox.names(), ["m.gguf"]);
}

#[test]
fn a_tensor_of_unknown_type_is_shown_and_carried() {
    let (sandbox, mut bytes) = (Sandbox::new(), bytes_of(&small_model()));
    let type_id = crate::common::defects::after(&bytes, "token_embd.weight") + 20;
    bytes[type_id] = 139;
    sandbox.write("m.gguf", &bytes);
    assert_contains(&sandbox.run("inspect m.gguf --tensors").ok(), "139");
    sandbox.run("split m.gguf s --split-max-tensors 1").ok();
    sandbox.run(&format!("merge {} out.gguf", SHARDS[0])).ok();
    assert!(sandbox.read("out.gguf") == bytes);
}
