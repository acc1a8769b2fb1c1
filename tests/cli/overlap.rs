//! Two writers at once. What is left must be what the runs that succeeded leave when they take turns.

use std::collections::{BTreeMap, HashMap};
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::common::defects::{SMALL, bytes_of};
use crate::support::{Run, Sandbox};

const ROUNDS: usize = 200;

/// Each writes `m.gguf` or `out.gguf`, from that file itself or from one that nothing changes.
const WRITERS: [&str; 9] = [
    "edit m.gguf --set llama.context_length=300",
    "edit m.gguf --set llama.attention.layer_norm_rms_epsilon=0.001",
    "edit m.gguf --set general.description=Longer_than_the_padding_of_the_header",
    "edit m.gguf --delete-tensor output.weight",
    "quantize source.gguf m.gguf Q8_0",
    "edit source.gguf -o m.gguf --set general.name=Copy",
    "quantize source.gguf out.gguf Q4_0",
    "quantize source.gguf out.gguf Q8_0",
    "split source.gguf out --split-max-tensors 6",
];

type Files = BTreeMap<String, Vec<u8>>;

fn folder_with(model: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", model);
    sandbox.write("source.gguf", model);
    sandbox
}

fn files(sandbox: &Sandbox) -> Files {
    sandbox.names().into_iter().map(|name| (name.clone(), sandbox.read(&name))).collect()
}

/// The folder after `writers` have run in turn, unless one of them is refused.
fn in_turn(model: &[u8], writers: &[&str]) -> Option<Files> {
    let sandbox = folder_with(model);
    writers.iter().all(|writer| sandbox.run(writer).0.status.success()).then(|| files(&sandbox))
}

#[test]
fn overlapping_writers_lose_nothing() {
    let model = bytes_of(&SMALL.build());
    let mut random = fastrand::Rng::with_seed(16);
    let mut outcomes = HashMap::new();
    let mut refusals = 0;
    for round in 0..ROUNDS {
        let pair = [(); 2].map(|()| random.choice(WRITERS).unwrap());
        let sandbox = folder_with(&model);
        let start = |writer| sandbox.command(writer).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let first = start(pair[0]);
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        let runs = [first, start(pair[1])].map(|child: Child| Run(child.wait_with_output().unwrap()));

        let mut succeeded = Vec::new();
        for (writer, run) in pair.into_iter().zip(&runs) {
            if run.0.status.success() {
                succeeded.push(writer);
            } else if !run.stderr().contains("there is no tensor") {
                run.fails_with("another process");
                refusals += 1;
            }
        }
        let found = Some(files(&sandbox));
        let reversed = succeeded.iter().rev().copied().collect();
        let is_explained = [succeeded.clone(), reversed]
            .into_iter()
            .any(|order| *outcomes.entry(order).or_insert_with_key(|order| in_turn(&model, order)) == found);
        assert!(is_explained, "round {round}: of {pair:?}, {succeeded:?} succeeded and left {:?}", sandbox.names());
    }
    println!("{refusals} of {} runs were refused", 2 * ROUNDS);
    assert!(refusals > 0, "no two runs overlapped");
}

/// As where a lock does not hold between machines: another writer takes the partial file's name, and is killed.
#[cfg(unix)]
#[test]
fn a_writer_never_publishes_anothers_partial_file() {
    let sandbox = Sandbox::new();
    sandbox.write("out", "earlier");
    let staged = ggufkit_gguf::internal::StagedFile::create(&sandbox.path("out")).unwrap();
    staged.write_at(0, b"whole").unwrap();
    std::fs::remove_file(sandbox.path(".out.partial")).unwrap();
    sandbox.write(".out.partial", "half");

    let error = ggufkit_gguf::internal::StagedFile::publish(vec![staged]).unwrap_err();
    crate::support::assert_contains(&format!("{:#}", anyhow::Error::from(error)), "another process");
    assert_eq!([sandbox.read("out"), sandbox.read(".out.partial")], [&b"earlier"[..], b"half"]);
}

#[test]
fn an_edit_is_refused_if_its_file_changed_after_it_was_read() {
    for other in &WRITERS[..3] {
        for value in ["a", "a value that is longer than the padding of the header"] {
            let sandbox = Sandbox::with(&SMALL.build());
            let mut edit = ggufkit_gguf::Edit::open(&sandbox.path("m.gguf")).unwrap();
            edit.set("tokenizer.ggml.pre", &value.into()).unwrap();
            let plan = edit.plan(None).unwrap();
            sandbox.run(other).ok();
            let edited = sandbox.read("m.gguf");
            crate::support::assert_contains(&plan.write(&|_| ()).unwrap_err().to_string(), "another process");
            assert!(sandbox.read("m.gguf") == edited && sandbox.names() == ["m.gguf"]);
        }
    }
}
