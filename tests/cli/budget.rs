//! `--memory` and the choice of a backend, on a machine that may have no GPU.

use crate::support::{Run, Sandbox, assert_contains};

#[test]
fn too_little_memory_is_refused_before_any_work_by_every_scoring_command() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    for command in
        ["perplexity -m checkpoint", "imatrix -m checkpoint -o out.gguf", "verify checkpoint --against checkpoint"]
    {
        sandbox.run(&format!("{command} -f text -c 64 --memory 1M")).fails_with("even one layer at a time, this needs");
        assert_eq!(sandbox.names(), ["checkpoint", "text"]);
    }
    sandbox.run("perplexity -m checkpoint -f text -c 64 --memory 1G").ok();
}

#[test]
fn fit_gives_the_executors_own_plan() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let config: serde_json::Value = serde_json::from_slice(&sandbox.read("checkpoint/config.json")).unwrap();
    let size = |key: &str| config[key].as_u64().unwrap();
    let plan =
        |context| sandbox.run(&format!("fit checkpoint --engine ggufkit --memory 1G -c {context} --json")).json();
    let (short, long) = (plan(1024), plan(4096));
    assert_eq!(
        short["kv_bytes"],
        1024 * size("num_hidden_layers") * size("num_key_value_heads") * size("head_dim").max(16) * 4
    );
    // A GPU cuts attention into more runs up to a context of 4,096, and no further.
    assert!(short["compute_bytes"].as_u64().unwrap() <= long["compute_bytes"].as_u64().unwrap());
    assert_eq!(long["compute_bytes"], plan(65536)["compute_bytes"]);
    sandbox.run("fit checkpoint --engine ggufkit -fa off").fails_with("tiled attention");
}

#[cfg(target_os = "linux")]
#[test]
fn without_a_driver_the_cpu_is_used_and_the_reason_given() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let run = |arguments| {
        let missing =
            [("VK_DRIVER_FILES", "missing.json"), ("VK_ICD_FILENAMES", "missing.json"), ("GGUFKIT_BACKEND", "")];
        Run::of(sandbox.command(arguments).envs(missing))
    };
    let reason = if cfg!(feature = "gpu") { "no Vulkan driver" } else { "lacks the `gpu` feature" };
    let scored = run("perplexity -m checkpoint -f text -c 64 --json");
    assert_eq!(scored.json()["backend"], "cpu");
    assert_contains(&scored.stderr(), reason);
    assert_contains(&run("devices").ok(), reason);
    run("devices --check").fails_with(reason);
    run("perplexity -m checkpoint -f text --backend vulkan").fails_with(reason);
    run("perplexity -m checkpoint -f text --backend metal").fails_with("this system has vulkan");
}
