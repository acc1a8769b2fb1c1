//! The commands that write, each with its inputs.

use ggufkit_gguf::Sharding;

use crate::common::Llama;
use crate::support::{Sandbox, fixture};

#[derive(Clone, Copy)]
pub struct Job {
    pub arguments: &'static str,
    pub inputs: fn(&Sandbox),
}

const fn job(inputs: fn(&Sandbox), arguments: &'static str) -> Job {
    Job { arguments, inputs }
}

pub const CONVERSIONS: &[Job] = &[
    job(checkpoint, "convert checkpoint -o out.gguf"),
    job(model, "quantize m.gguf out.gguf Q4_K_M"),
    job(model, "quantize m.gguf out.gguf Q4_K_M --split-max-tensors 4"),
    job(model, "quantize m.gguf out-{type}.gguf Q4_0,Q6_K"),
];

pub const FILE_TOOLS: &[Job] = &[
    job(model, "split m.gguf out --split-max-tensors 4"),
    job(shards, "merge m-00001-of-00003.gguf out.gguf --force"),
    job(model, "edit m.gguf -o out.gguf --set general.name=Copy"),
    // The header keeps its size, grows, and changes in every shard.
    job(model, "edit m.gguf --set llama.context_length=300"),
    job(model, "edit m.gguf --set general.description=Longer_than_the_padding_of_the_header"),
    job(shards, "edit m-00001-of-00003.gguf --delete-tensor blk.0.attn_q.weight"),
    job(|_| (), "links ."),
    job(|_| (), "man ."),
];

pub const MEASUREMENTS: &[Job] = &[
    job(converted, "imatrix -m m.gguf -f text -c 32 --chunks 2 -o out.gguf --save-frequency 1"),
    job(converted, "imatrix -m m.gguf -f text -c 32 --chunks 2 -o out.dat --output-format dat"),
    job(converted, "perplexity -m m.gguf -f text -c 32 --chunks 2 --save-all-logits out.kld --force"),
];

pub const CALIBRATION: &[Job] =
    &[job(converted, "quantize m.gguf out.gguf Q4_0 --calibrate --calibration-text text --calibration-chunks 1")];

pub const REPORT: &[Job] = &[job(converted, "verify m.gguf --against m.gguf -f text -c 32 --chunks 1 --report out.md")];

fn save(sandbox: &Sandbox, sharding: &Sharding) {
    Llama { layers: 1, ..Llama::default() }.build().save(&sandbox.path("m.gguf"), sharding).unwrap();
}

pub fn model(sandbox: &Sandbox) {
    save(sandbox, &Sharding::default());
}

/// `m-00001-of-00003.gguf` and the rest.
pub fn shards(sandbox: &Sandbox) {
    save(sandbox, &Sharding { max_tensors: Some(4), ..Sharding::default() });
}

fn checkpoint(sandbox: &Sandbox) {
    std::os::unix::fs::symlink(fixture("llama"), sandbox.path("checkpoint")).unwrap();
}

/// A model that is quick to run, and a text.
fn converted(sandbox: &Sandbox) {
    checkpoint(sandbox);
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox.write("text", "The quick brown fox jumps over the lazy dog. ".repeat(60));
}
