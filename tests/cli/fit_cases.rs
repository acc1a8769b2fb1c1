//! `fit` on the models of public out-of-memory reports, whose logs give the expected figures.

use ggufkit_gguf::{MemoryModel, Metadata, TensorInfo};
use serde_json::Value;

use crate::published::header;
use crate::support::{Run, Sandbox, assert_contains};

pub const MIB: f64 = (1 << 20) as f64;

/// A GGUF file that ends where its data would start.
pub fn without_data(metadata: Metadata, tensors: &[TensorInfo]) -> Vec<u8> {
    let mut model = MemoryModel::default();
    model.metadata = metadata;
    // The last value marks the end of the metadata, before any padding.
    model.metadata.set("general.description", "end");
    let mut bytes = Sandbox::with(&model).read("m.gguf");
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    bytes[8..16].copy_from_slice(&(tensors.len() as u64).to_le_bytes());
    let mut offset = 0u64;
    for tensor in tensors {
        bytes.extend((tensor.name().len() as u64).to_le_bytes());
        bytes.extend(tensor.name().bytes());
        bytes.extend((tensor.shape().len() as u32).to_le_bytes());
        bytes.extend(tensor.shape().iter().flat_map(|dim| dim.to_le_bytes()));
        bytes.extend(tensor.ty().id().to_le_bytes());
        bytes.extend(offset.to_le_bytes());
        offset += tensor.byte_len().next_multiple_of(32);
    }
    bytes
}

/// A sandbox with the header of each published model, as `NAME.gguf`.
pub fn holding(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in names {
        let (metadata, tensors) = header(name);
        sandbox.write(&format!("{name}.gguf"), without_data(metadata, &tensors));
    }
    sandbox
}

/// The report, after checking that the exit status agrees with it.
pub fn report(run: Run) -> Value {
    let report: Value = serde_json::from_slice(&run.0.stdout).unwrap_or_else(|_| panic!("{}", run.stderr()));
    run.exits(if report["fits"] == true { 0 } else { 1 });
    report
}

pub fn fit(sandbox: &Sandbox, arguments: &str) -> Value {
    report(sandbox.run(&format!("fit --json {arguments}")))
}

pub fn mib(bytes: &Value) -> f64 {
    bytes.as_f64().unwrap() / MIB
}

#[track_caller]
fn assert_near(ours: f64, reported: f64, share: f64) {
    assert!((ours - reported).abs() <= share * reported, "{ours} against {reported}");
}

/// The flags of each remedy. Each is given back to `fit`, with `question`, and must fit.
pub fn remedies(sandbox: &Sandbox, question: &str, report: &Value) -> Vec<String> {
    let checked = |remedy: &Value| {
        let arguments: Vec<String> = serde_json::from_value(remedy["arguments"].clone()).unwrap();
        assert_contains(&Run::of(sandbox.command(&format!("fit {question}")).args(arguments)).ok(), "\nFits.\n");
        remedy["flags"].as_str().unwrap().to_string()
    };
    report["remedies"].as_array().unwrap().iter().map(checked).collect()
}

#[test]
fn a_small_model_fails_on_a_mac_because_of_its_trained_context() {
    for (model, memory, cache, compute) in
        [("llama-3.2-3b", "5726.63MB", 14336.0, 6424.0), ("llama-3.2-1b", "11453.25MB", 4096.0, 8464.0)]
    {
        let (sandbox, question) = (holding(&[model]), format!("{model}.gguf --memory {memory}"));
        for backend in ["--backend vulkan", "--backend metal", "--legacy"] {
            let report = fit(&sandbox, &format!("{question} -fa off {backend}"));
            assert_eq!(mib(&report["kv_bytes"]), cache);
            assert_near(mib(&report["compute_bytes"]), compute, 0.005);
            assert_eq!(report["cause"], "context");
            assert_contains(report["explanation"].as_str().unwrap(), "a smaller quant cannot help");
        }
        let report = fit(&sandbox, &format!("{question} -fa off"));
        assert!(remedies(&sandbox, &question, &report).len() >= 2);
        let most = report["max_context"].as_u64().unwrap();
        for (context, fits) in [(most, true), (most + 1, false)] {
            assert_eq!(fit(&sandbox, &format!("{question} -fa off -c {context}"))["fits"], fits);
        }
    }
}

#[test]
fn the_text_gives_the_breakdown_the_cause_and_flags() {
    let text = holding(&["llama-3.2-3b"]).run("fit llama-3.2-3b.gguf --memory 5726.63MB -fa off").exits(1);
    for expected in [
        "131,072 (the trained context)",
        "GPU 0   1,918 MiB  14,336 MiB",
        "Does not fit. The context is the cause",
        "Largest context with these flags: ",
        "-fa on -ngl 999  # a shorter context",
    ] {
        assert_contains(&text, expected);
    }
}

#[test]
fn a_cap_on_one_buffer_refuses_attention_scores_with_memory_to_spare() {
    let (sandbox, model) = (holding(&["gpt-oss-120b"]), "gpt-oss-120b.gguf --memory 128G");
    for (context, cap, buffer) in [(20000, "2GiB", 2_696_488_960.0), (131072, "4GiB", 17_482_395_648.0)] {
        for (build, share) in [("--legacy", 0.002), ("--backend vulkan", 0.05)] {
            let question = format!("{model} --max-buffer {cap} {build}");
            let report = fit(&sandbox, &format!("{question} -c {context} -fa off"));
            assert_near(mib(&report["compute_bytes"]), buffer / MIB, share);
            assert_near(mib(&report["devices"][0]["largest_buffer_bytes"]), buffer / MIB, 0.02);
            assert_eq!(report["cause"], "attention_scores");
            assert_eq!(remedies(&sandbox, &question, &report)[0], format!("-c {context} -fa on -ngl 999"));
        }
    }
    // That build rounded to 32 cells. One user's search for the largest context ended at 31,520.
    let report = fit(&sandbox, &format!("{model} --max-buffer 4GiB --legacy -c 20000 -fa off"));
    let layers = report["layer_kv_bytes"].as_array().unwrap();
    let sum_from = |first| layers.iter().skip(first).step_by(2).map(mib).sum::<f64>();
    assert_eq!([sum_from(0), sum_from(1)], [22.5, 703.125]);
    assert!((31520..32768).contains(&report["max_context"].as_u64().unwrap()));
}

#[test]
fn two_cards_hold_a_large_mixture_once_some_experts_stay_behind() {
    let (sandbox, question) = (holding(&["gpt-oss-120b"]), "gpt-oss-120b.gguf --memory 32G --memory 32G");
    let report = fit(&sandbox, &format!("{question} -c 20000"));
    assert_eq!(report["cause"], "weights");
    assert_contains(&remedies(&sandbox, question, &report)[0], r"-c 20000 -fa on -ngl 999 -ot 'blk\.(");

    // The pattern matches the 20 layers whose number ends in 1 to 5.
    let report = fit(&sandbox, &format!("{question} -c 20000 -ot ([1-5]+).ffn_.*_exps.=CPU"));
    assert_eq!(report["fits"], true);
    assert_eq!(mib(&report["devices"][2]["weights_bytes"]).floor(), 32944.0);
}

#[test]
fn one_offloaded_layer_is_counted_to_the_byte() {
    let (sandbox, question) = (holding(&["phi-3-mini"]), "phi-3-mini.gguf --memory 2G");
    let on_gpu = |layers| {
        fit(&sandbox, &format!("{question} -c 4096 -ngl {layers}"))["devices"][0]["weights_bytes"].as_u64().unwrap()
    };
    // Two norms, the fused projection, the output, the 34,603,008 bytes that did not fit, and the way down.
    assert_eq!(on_gpu(2) - on_gpu(1), 2 * 12_288 + 23_224_320 + 6_488_064 + 34_603_008 + 20_643_840);

    let report = fit(&sandbox, &format!("{question} -ngl 2"));
    assert_eq!(mib(&report["devices"][0]["kv_bytes"]), 1536.0);
    assert_eq!(report["cause"], "context");
    assert!(remedies(&sandbox, question, &report).iter().any(|flags| flags.ends_with("-ngl 2")));
}

#[test]
fn only_every_fourth_layer_of_a_hybrid_grows_with_the_context() {
    let sandbox = holding(&["qwen3.5-35b-a3b"]);
    for context in [4096, 65536] {
        let report = fit(&sandbox, &format!("qwen3.5-35b-a3b.gguf --memory 32G -c {context}"));
        // Three past inputs of 8,192 channels and 32 states of 128 by 128, in f32; two heads of 256, twice, in f16.
        let (state, cache) = ((3 * 8192 + 32 * 128 * 128) * 4, context * 2 * 256 * 2 * 2);
        assert_eq!(report["layer_kv_bytes"], Value::from([state, state, state, cache].repeat(10)));
        assert_eq!([&report["state_bytes"], &report["kv_bytes"]], [30 * state, 30 * state + 10 * cache]);
    }
}
