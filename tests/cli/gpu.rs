//! The commands on a GPU. These need a Vulkan or Metal driver; lavapipe will do:
//! `cargo test -- --ignored gpu`.

use crate::support::{Sandbox, assert_contains};

const GPU: &str = if cfg!(target_os = "macos") { "--backend metal" } else { "--backend vulkan" };

/// A sandbox with a fixture in five shards or more, the flags to score it, and transformers' perplexity.
fn sharded(family: &str) -> (Sandbox, String, f64) {
    let (sandbox, expected) = Sandbox::with_checkpoint(family);
    sandbox.run("convert checkpoint -o m.gguf --split-max-tensors 4").ok();
    let first = sandbox.names().into_iter().find(|name| name.starts_with("m-00001")).unwrap();
    assert!(sandbox.names().iter().any(|name| name.starts_with("m-00005")));
    (sandbox, format!("-m {first} -f text -c {} {GPU}", expected["context"]), expected["perplexity"].as_f64().unwrap())
}

/// The families of five public out-of-memory reports, in miniature, under limits that force the same troubles.
#[test]
#[ignore = "needs a GPU driver"]
fn reported_memory_cases_run_to_the_right_result() {
    let cases = [
        ("llama3", "--memory 200K --max-buffer 16K", "layer by layer"),
        ("gpt-oss-mxfp4", "--memory 200K --max-buffer 16K -dev 0,0 -ot ([1-5]+).ffn_.*_exps.=CPU", "batches have"),
        ("phi3", "--memory 200K --max-buffer 16K -ngl 2", "batches have"),
        ("llama", "--memory 200K --max-buffer 16K -ngl 1", "batches have"),
        ("qwen35moe", "--memory 450K --max-buffer 64K", "layer by layer"),
    ];
    for (family, limits, note) in cases {
        let (sandbox, flags, expected) = sharded(family);
        let run = sandbox.run(&format!("perplexity {flags} {limits} --json"));
        assert!((run.json()["ppl"].as_f64().unwrap() / expected - 1.0).abs() < 2e-3, "{family}");
        assert_contains(&run.stderr(), note);
        assert!(!run.stderr().contains("on the CPU"), "{family}: {}", run.stderr());
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_run_that_falls_back_wholly_reports_the_cpu() {
    let (sandbox, flags, _) = sharded("llama");
    let run = sandbox.run(&format!("perplexity {flags} --memory 1K --json"));
    assert_contains(&run.stderr(), "it runs on the CPU");
    assert_eq!(run.json()["backend"], "cpu");
    assert_ne!(sandbox.run(&format!("perplexity {flags} -ngl 1 --json")).json()["backend"], "cpu");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a GPU driver"]
fn finding_a_gpu_without_a_desktop_prints_no_error() {
    let sandbox = Sandbox::new();
    let run = crate::support::Run::of(sandbox.command("devices").env_remove("XDG_RUNTIME_DIR"));
    assert_contains(&run.ok(), "Vulkan0");
    assert!(!run.stderr().contains("error"), "{}", run.stderr());
}

#[test]
#[ignore = "needs a GPU driver"]
fn bench_run_and_bad_placements() {
    let (sandbox, flags, _) = sharded("qwen35moe");
    let model = flags.split(" -f").next().unwrap();
    let tests = sandbox.run(&format!("bench {model} -ngl 999,2 -fa 1 -p 40 -n 4 -r 2 -t 8 -o json {GPU}")).json();
    let layers: Vec<_> = tests.as_array().unwrap().iter().map(|test| &test["n_gpu_layers"]).collect();
    assert_eq!(layers, [999, 999, 2, 2]);
    assert!(tests[0]["backends"] != "CPU" && tests[0]["gpu_info"] != "" && tests[1]["avg_ts"].as_f64() > Some(0.0));

    let record = &sandbox.run(&format!("bench {model} -ncffn 2 --f32-cache -p 8 -n 0 -r 1 -o json {GPU}")).json()[0];
    assert_eq!(record["tensor_buft_overrides"], r"blk\.(0|1)\.ffn_(up|down|gate)\.=CPU");
    assert!(record["type_k"] == "f32" && record["no_kv_offload"] == true, "{record}");

    let text = |backend| sandbox.run(&format!("run {model} -p the -n 6 --temp 0 {backend}")).ok();
    assert_eq!(text(GPU), text("--backend cpu"));
    for (flag, problem) in [
        ("-dev Vulkan9", "no device Vulkan9"),
        ("-ngl many", "expected a number"),
        ("-ot exps", "REGEX=DEVICE"),
        ("-dev 0 -ts 1,1", "2 shares"),
    ] {
        sandbox.run(&format!("perplexity {flags} {flag}")).fails_with(problem);
    }
    assert!(sandbox.run("devices --json").json()["gpus"][0]["max_buffer_bytes"].as_u64() >= Some(1 << 27));
}

#[test]
#[ignore = "needs a GPU driver"]
fn calibration_is_as_good_as_on_the_cpu() {
    for (family, flags) in
        [("gpt2", "--target-bpw 13.5"), ("granitemoe", "Q4_0 --max-buffer 64K"), ("llama", "Q4_0 -ngl 1")]
    {
        let (sandbox, _) = Sandbox::with_checkpoint(family);
        let command = |output| format!("quantize checkpoint {output} --calibration-chunks 4");
        let report = sandbox.run(&format!("{} {flags} {GPU} --json", command("gpu.gguf"))).json();
        assert_ne!(report["calibration"]["backend"], "cpu");
        sandbox.run(&format!("{} {}", command("cpu.gguf"), if family == "gpt2" { flags } else { "Q4_0" })).ok();
        let [gpu, cpu] = crate::calibrate::divergences(&sandbox, "checkpoint", ["gpu.gguf", "cpu.gguf"]);
        crate::common::assert_near(family, gpu, cpu, 0.15);
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_high_effort_gains_there_too() {
    crate::effort::assert_beats_plain_rounding("granitemoe", &format!("--calibration-chunks 4 {GPU}"));
    // Statistics that no buffer holds are summed on the CPU.
    crate::effort::assert_beats_plain_rounding("granitemoe", &format!("--calibration-chunks 4 {GPU} --max-buffer 64K"));
}

#[test]
#[ignore = "needs a GPU driver"]
fn every_command_tells_the_true_cause_of_an_overflow() {
    crate::overflow::assert_true_causes(GPU);
}

#[test]
#[ignore = "needs a GPU driver"]
fn encoders_match_transformers() {
    crate::encoders::assert_all_match_transformers(GPU, 5e-3);
}
