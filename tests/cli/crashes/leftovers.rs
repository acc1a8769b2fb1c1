//! What a kill leaves at moments too brief for chance to find, laid out by hand.

use std::fs;

use super::jobs;
use super::trial::snapshot;
use crate::support::{Sandbox, assert_contains};

const SHARDS: [&str; 3] = ["m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"];

fn sandbox(inputs: fn(&Sandbox)) -> Sandbox {
    let sandbox = Sandbox::new();
    inputs(&sandbox);
    sandbox
}

#[test]
fn a_set_that_was_half_replaced_is_refused_until_the_next_run() {
    let (sandbox, first) = (sandbox(jobs::model), "out-00001-of-00003.gguf");
    let quantize = |ty: &str| sandbox.run(&format!("quantize m.gguf out.gguf {ty} --split-max-tensors 4")).ok();
    quantize("Q4_0");
    let old = sandbox.read(first);
    quantize("Q8_0");
    let finished = snapshot(&sandbox);
    fs::rename(sandbox.path(first), sandbox.path(&format!(".{first}.partial"))).unwrap();
    sandbox.write(first, old);

    assert_contains(&sandbox.run(&format!("validate {first}")).exits(1), "[foreign-shard]");
    quantize("Q8_0");
    assert!(snapshot(&sandbox) == finished);
}

#[test]
fn a_run_with_other_shards_clears_the_leftovers_of_its_own_name_only() {
    let sandbox = sandbox(jobs::model);
    let kept = [".other.gguf.partial", ".out-00002-of-00009.gguf.partial", ".out-Q4_0.gguf.partial"];
    for name in kept.iter().chain(&[".out.gguf.partial", ".out-00001-of-00007.gguf.partial"]) {
        sandbox.write(name, "unfinished");
    }
    let still_running = fs::File::open(sandbox.path(kept[1])).unwrap();
    still_running.lock().unwrap();
    sandbox.run("split m.gguf out --split-max-tensors 4").ok();
    assert_eq!(Vec::from_iter(sandbox.names().into_iter().filter(|name| name.starts_with('.'))), kept);
}

/// The journal, as docs/files.md lays it out, of a change from `old` to `new`.
fn journal(old: &[u8], new: &[u8]) -> Vec<u8> {
    [b"ggufkit journal 1\n", &0u64.to_le_bytes()[..], old, new].concat()
}

#[test]
fn an_edit_of_several_shards_is_undone_unless_all_have_changed() {
    let sandbox = sandbox(jobs::shards);
    let old = snapshot(&sandbox);
    sandbox.run(&format!("edit {} --delete-tensor output.weight", SHARDS[0])).ok();
    let new = snapshot(&sandbox);
    // The first shard loses the tensor and is renamed last; the others get a new count in place.
    for (changed, expected) in [(&SHARDS[1..2], &old), (&SHARDS[1..], &old), (&SHARDS[..], &new)] {
        for name in SHARDS {
            sandbox.write(name, if changed.contains(&name) { &new[name] } else { &old[name] });
        }
        for &name in &SHARDS[1..] {
            sandbox.write(&format!(".{name}.journal"), journal(&old[name], &new[name]));
        }
        if !changed.contains(&SHARDS[0]) {
            sandbox.write(&format!(".{}.partial", SHARDS[0]), &new[SHARDS[0]]);
        }
        sandbox.run(&format!("edit {} --set llama.context_length=512", SHARDS[2])).ok();
        assert!(snapshot(&sandbox) == *expected, "{changed:?}: {:?}", sandbox.names());
    }
}

#[test]
fn any_edit_clears_what_another_kind_left() {
    let sandbox = sandbox(jobs::model);
    let before = snapshot(&sandbox);
    for name in [".m.gguf.partial", ".m.gguf.journal", "..m.gguf.journal.partial"] {
        sandbox.write(name, "unfinished");
    }
    sandbox.run("edit m.gguf --set llama.context_length=512").ok();
    assert!(snapshot(&sandbox) == before, "{:?}", sandbox.names());
}
