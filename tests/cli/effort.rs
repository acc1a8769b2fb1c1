//! `quantize --effort high`.

use std::process::Stdio;
use std::time::Duration;

use ggufkit_gguf::TensorSource;

use crate::calibrate::divergences;
use crate::common::{Llama, number};
use crate::support::{Sandbox, assert_contains};

const BRIEFLY: &str = "--calibration-chunks 3";

/// A high effort must bring `family` clearly closer to its source than plain rounding does. A short context keeps it quick.
pub fn assert_beats_plain_rounding(family: &str, flags: &str) {
    let (sandbox, _) = Sandbox::with_checkpoint(family);
    sandbox.run("convert checkpoint -o m.gguf --outtype F32").ok();
    let converted = sandbox.open("m.gguf");
    let architecture = converted.metadata().text("general.architecture").unwrap();
    sandbox.run(&format!("quantize m.gguf short.gguf COPY --override-kv {architecture}.context_length=int:32")).ok();
    sandbox.run("quantize short.gguf plain.gguf Q4_0 --pure").ok();
    let report = sandbox.run(&format!("quantize short.gguf high.gguf Q4_0 --pure --effort high {flags} --json")).json();
    assert_eq!(report["calibration"]["effort"], "high");
    assert_eq!(sandbox.names(), ["checkpoint", "high.gguf", "m.gguf", "plain.gguf", "short.gguf", "text"]);
    let report = sandbox.run("verify plain.gguf high.gguf --against short.gguf --chunks 32 --json").json();
    let [plain, high] = [0, 1].map(|index| number(&report["models"][index]["kld_mean"]));
    println!("{family}: {high:.5} against {plain:.5}");
    assert!(high < 0.95 * plain, "{family}: {high} against {plain}");
}

#[test]
fn every_mechanism_gains_from_it() {
    for family in ["phi3", "gemma4", "granitemoe", "deepseek3", "qwen35moe", "nemotron_h", "lfm2", "deepseek4"] {
        assert_beats_plain_rounding(family, "--calibration-chunks 32");
    }
}

#[test]
fn every_kind_of_type_gains_from_it() {
    let sandbox = Sandbox::with(&Llama { layers: 1, feed_forward: 256, ..Llama::default() }.build());
    let types = ["Q2_K", "IQ2_XS", "Q4_0", "Q6_K"];
    for effort in ["normal", "high"] {
        sandbox
            .run(&format!("quantize m.gguf {effort}-{{type}}.gguf {} {BRIEFLY} --effort {effort}", types.join(",")))
            .ok();
    }
    for ty in types {
        let [normal, high] =
            divergences(&sandbox, "m.gguf", [&format!("normal-{ty}.gguf"), &format!("high-{ty}.gguf")]);
        println!("{ty}: {high:.5} against {normal:.5}");
        assert!(high < normal, "{ty}: {high} against {normal}");
    }
    for effort in ["normal", "high"] {
        let written = sandbox.open(&format!("{effort}-Q4_0.gguf"));
        assert_eq!(written.metadata().text("quantize.calibration.effort").unwrap(), effort);
    }
}

#[test]
fn a_run_that_is_killed_in_any_pass_resumes_to_the_same_bytes() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let command =
        |output: &str, threads| format!("quantize checkpoint {output} Q4_0 {threads} {BRIEFLY} --effort high");
    let whole = sandbox.run(&command("whole.gguf", 1));
    whole.ok();
    assert_contains(&whole.stderr(), "distilled scales are");

    for piece in ["text", "gradients-1", "states"] {
        let mut child = sandbox.command(&command("out.gguf", 2)).stderr(Stdio::null()).spawn().unwrap();
        while !sandbox.path(&format!("out.gguf.calibration/{piece}.piece")).exists() {
            assert!(child.try_wait().unwrap().is_none(), "it ended before {piece} was stored");
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let run = sandbox.run(&command("out.gguf", 3));
    run.ok();
    assert_contains(&run.stderr(), "resuming");
    assert!(sandbox.read("out.gguf") == sandbox.read("whole.gguf"));
}

#[test]
fn a_release_takes_it_when_asked() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    for (folder, flag, effort) in [("usual", "", "normal"), ("asked", "--effort high", "high")] {
        sandbox
            .run(&format!(
                "release checkpoint {folder} --quants Q4_0,Q8_0 --names {{tag}}.gguf {BRIEFLY} --chunks 2 {flag}"
            ))
            .ok();
        for tag in ["Q4_0", "Q8_0"] {
            let written = sandbox.open(&format!("{folder}/{tag}.gguf"));
            assert_eq!(written.metadata().text("quantize.calibration.effort").unwrap(), effort);
        }
    }
    let [usual, asked] = divergences(&sandbox, "checkpoint", ["usual/Q4_0.gguf", "asked/Q4_0.gguf"]);
    // A random model's own samples say little of how it is scored.
    assert!(asked != usual && asked < 1.2 * usual, "{asked} against {usual}");
}
