//! Every command that runs a model, on finite weights that take activations out of range.

use ggufkit_gguf::{MemoryModel, Sharding, TensorSource};

use crate::support::{Sandbox, assert_contains};

/// Writes `m.gguf`: `f32.gguf`, with the tensors whose names start with one of `factors` multiplied by its power of two.
fn rescale(sandbox: &Sandbox, factors: &[(&str, i32)]) {
    let source = sandbox.open("f32.gguf");
    let mut model = MemoryModel::default();
    model.metadata = source.metadata().clone();
    for (index, info) in source.tensors().iter().enumerate() {
        let power = factors.iter().find(|(start, _)| info.name().starts_with(start)).map_or(0, |(_, power)| *power);
        let scale = |&bytes: &[u8; 4]| (f32::from_le_bytes(bytes) * 2f32.powi(power)).to_le_bytes();
        let data = source.load(index).unwrap().as_chunks().0.iter().flat_map(scale).collect();
        model.push(info.clone(), data).unwrap();
    }
    model.save(&sandbox.path("m.gguf"), &Sharding::default()).unwrap();
}

pub fn assert_true_causes(backend: &str) {
    let (sandbox, expected) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o f32.gguf --outtype f32").ok();
    let text = format!("-f text -c {}", expected["context"]);
    let commands = [
        format!("perplexity -m m.gguf {text} --fast --json"),
        format!("imatrix -m m.gguf {text} --fast -o imatrix.gguf"),
        format!("verify m.gguf --against m.gguf {text} --chunks 1 --speed"),
        "run -m m.gguf -p the -n 2".into(),
        "bench -m m.gguf -p 8 -n 2 -r 1".into(),
        "quantize m.gguf q.gguf Q8_0 --calibration-chunks 2".into(),
    ];
    let assert_cause = |command: &str, cause: &str| {
        let run = sandbox.run(&format!("{command} {backend}"));
        run.fails_with(cause);
        assert!(!run.stderr().contains("damaged"), "{command}: {}", run.stderr());
        run.stderr()
    };

    rescale(&sandbox, &[("blk.0.ffn_norm.", 70)]);
    for command in &commands {
        assert_contains(&assert_cause(command, "overflow f32 in layer 0"), "blk.0.ffn_norm.weight");
    }

    // The same function as the fixture, with values of about a million. Q8_0 cannot hold these weights.
    rescale(&sandbox, &[("blk.1.attn_v.", 20), ("blk.1.attn_output.weight", -20)]);
    let mended = commands[..5].iter().map(|command| {
        assert_contains(&assert_cause(command, "layer 1 overflow f16"), "--f32-cache");
        sandbox.run(&format!("{command} {backend} --f32-cache")).ok()
    });
    let scored: serde_json::Value = serde_json::from_str(&mended.collect::<Vec<_>>()[0]).unwrap();
    let ratio = scored["ppl"].as_f64().unwrap() / expected["perplexity"].as_f64().unwrap();
    assert!((ratio - 1.0).abs() < 2e-3, "{ratio}");
}

#[test]
fn every_command_tells_the_true_cause_of_an_overflow() {
    assert_true_causes("--backend cpu");
}
