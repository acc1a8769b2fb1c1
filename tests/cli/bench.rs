//! `bench`.

use crate::common::{assert_near, number};
use crate::support::{Sandbox, assert_contains};

/// The fields of llama-bench 9222 and the three that later builds add, in its order.
const FIELDS: &str = "build_commit build_number cpu_info gpu_info backends model_filename model_type model_size \
    model_n_params n_batch n_ubatch n_threads cpu_mask cpu_strict poll type_k type_v n_gpu_layers n_cpu_moe \
    split_mode main_gpu no_kv_offload flash_attn devices tensor_split tensor_buft_overrides use_mmap use_direct_io \
    load_mode lazy_mode embeddings no_op_offload no_host repack fit_target fit_min_ctx n_prompt n_gen n_depth \
    test_time avg_ns stddev_ns avg_ts stddev_ts samples_ns samples_ts";

#[test]
fn json_has_a_llama_bench_record_for_each_combination() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let report = sandbox.run("bench -m checkpoint -p 8-16*2 -n 4 -t 1,2 -r 2 -o json").json();
    let mut tests = Vec::new();
    for record in report.as_array().unwrap() {
        assert_eq!(Vec::from_iter(record.as_object().unwrap().keys()), Vec::from_iter(FIELDS.split(' ')));
        let test = ["n_threads", "n_prompt", "n_gen"].map(|field| record[field].as_u64().unwrap());
        let rates = [0, 1].map(|run| 1e9 * (test[1] + test[2]) as f64 / number(&record["samples_ns"][run]));
        assert_near("avg_ts", number(&record["avg_ts"]), (rates[0] + rates[1]) / 2.0, 1e-6);
        tests.push(test);
    }
    assert_eq!(tests, [[1, 8, 0], [1, 16, 0], [1, 0, 4], [2, 8, 0], [2, 16, 0], [2, 0, 4]]);
}

#[test]
fn the_other_forms_name_each_test() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let output = |form: &str| sandbox.run(&format!("bench -m checkpoint -p 8 -n 0 -pg 4,2 -d 3 -r 1 -o {form}")).ok();
    assert_contains(&output("md"), "pp8 @ d3");
    assert_contains(&output("md"), "pp4+tg2 @ d3");
    assert!(output("csv").starts_with("build_commit,build_number,"));
    // Tables from before those three fields still take the rows.
    assert_contains(&output("csv"), ",use_direct_io,embeddings,no_op_offload,no_host,fit_target,");
    assert_eq!([output("csv").lines().count(), output("jsonl").lines().count()], [3, 2]);
    assert_eq!(output("sql").matches("INSERT INTO").count(), 2);
}

#[test]
fn a_test_that_cannot_run_is_an_error() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    sandbox.run("bench -m checkpoint -p 513 -n 0").fails_with("beyond the 512");
    sandbox.run("bench -m checkpoint -p many").fails_with("many");
}

#[test]
fn a_command_line_for_a_gpu_runs_and_reports_what_ran() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("quantize checkpoint m.gguf Q4_K_M").ok();
    let run = sandbox.run("bench -m m.gguf -ngl 999 -fa 1 -ctk f16 -p 8 -n 0 -r 1 -t 1 -o json -oe md --progress");
    assert_eq!(run.json()[0]["n_gpu_layers"], 0);
    for expected in [
        "note: --n-gpu-layers 999 (-ngl): no effect",
        "llama-bench: benchmark 1/1: starting",
        "| model                          |       size |     params | backend    | threads |            test |",
        "| llama Q4_K_M ",
    ] {
        assert_contains(&run.stderr(), expected);
    }
    for (flag, name) in [("-ctk f16,q8_0", "-ctk"), ("-embd 1", "-embd"), ("-dev CUDA0", "-dev"), ("-C 0x3", "-C")] {
        sandbox.run(&format!("bench -m m.gguf {flag}")).fails_with(&format!("({name}) is not supported"));
    }
    sandbox.run("bench -m m.gguf -p 1-101 -n 0 -b 1-100").fails_with("10000 tests");
    sandbox.run("quantize m.gguf out.gguf Q8_0 1025").fails_with("at most 1024 threads");
}

#[test]
fn the_record_tells_how_weights_were_loaded_whatever_was_asked() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let bench = |flags| sandbox.run(&format!("bench -m checkpoint -p 4 -n 0 -r 1 -o json {flags}"));
    assert_eq!(bench("-lm auto,mmap -lzm on --repack 0 -ncffn 0").stderr(), "");
    let run = bench("-lm mmap,dio -lzm off --repack 0,1 -ncffn 1");
    let record = &run.json()[0];
    assert!(record["load_mode"] == "mmap" && record["lazy_mode"] == "on" && record["repack"] == false, "{record}");
    for flag in ["--repack 1", "--load-mode dio (-lm)", "--lazy-mode off (-lzm)", "--n-cpu-ffn 1 (-ncffn)"] {
        assert_contains(&run.stderr(), flag);
    }
    bench("-lm fast").fails_with("mmap+mlock");
}

#[test]
fn ceilings_are_measured_on_request() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("devices --json").json()["cpu"].get("ceilings"), None);
    let cpu = &sandbox.run("devices --ceilings -t 1 --json").json()["cpu"];
    assert_eq!(cpu["threads"], 1);
    for name in ["read_bytes_per_second", "f32_products_per_second"] {
        assert!(cpu["ceilings"][name].as_f64() > Some(0.0), "{cpu}");
    }
}
