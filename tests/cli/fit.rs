//! `fit`: machines, remedies, further files, and places with several quants.

use ggufkit_gguf::{Metadata, TensorInfo, TensorType};
use serde_json::Value;

use crate::fit_cases::{fit, holding, mib, remedies, without_data};
use crate::support::{Run, Sandbox, assert_contains};

/// 32 MiB of weights, and an encoder for 1,024 patches.
fn projector() -> Vec<u8> {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "clip");
    for (key, value) in
        [("image_size", 448u32), ("patch_size", 14), ("embedding_length", 1024), ("attention.head_count", 16)]
    {
        metadata.set(format!("clip.vision.{key}"), value);
    }
    without_data(metadata, &[TensorInfo::new("v.blk.0.ffn_up.weight", &[4096, 4096], TensorType::F16).unwrap()])
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
fn without_a_stated_machine_this_one_is_measured() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let report = fit(&sandbox, "checkpoint");
    assert_eq!(report["fits"], true);
    assert_eq!(report["max_context"], report["trained_context"]);
    assert!(report["devices"].as_array().unwrap().last().unwrap()["available_bytes"].as_u64().unwrap() > 1 << 20);
    assert_eq!(fit(&sandbox, "checkpoint --host-memory 1K")["cause"], "weights");
}

#[test]
fn a_context_beyond_the_learned_positions_is_warned_of() {
    let sandbox = holding(&["gpt2", "llama-3.2-3b"]);
    let beyond = sandbox.run("fit gpt2.gguf --memory 8G -c 2048 --json");
    assert_contains(&beyond.stderr(), "1,024 learned positions");
    assert_eq!(beyond.json()["max_context"], 1024);
    for within in ["gpt2.gguf -c 1024", "llama-3.2-3b.gguf -c 200000"] {
        assert_eq!(sandbox.run(&format!("fit {within} --memory 80G")).stderr(), "");
    }
}

#[test]
fn dense_feed_forward_matrices_can_stay_on_the_host() {
    let sandbox = holding(&["llama-3.2-3b"]);
    let plan = |flags| fit(&sandbox, &format!("llama-3.2-3b.gguf --memory 24G -c 512 {flags}"));
    let by_count = plan("-ncffn 10 -lm mmap -lzm on --repack");
    assert_eq!(by_count["flags"], "-c 512 -fa on -ngl 999 -ncffn 10");
    // The rule that llama.cpp makes of the flag.
    assert_eq!(by_count["devices"], plan(r"-ot blk\.[0-9]\.ffn_(up|down|gate)\.=CPU")["devices"]);
    assert_ne!(by_count["devices"], plan("")["devices"]);
}

#[test]
fn a_large_batch_under_a_cap_is_told_to_shrink() {
    let (sandbox, question) = (holding(&["llama-3.2-3b"]), "llama-3.2-3b.gguf --memory 24G --max-buffer 2GiB");
    let report = fit(&sandbox, &format!("{question} -c 8192 -ub 8192"));
    // The logits of the batch, in f32.
    assert_eq!(report["devices"][0]["largest_buffer_bytes"], 128256u64 * 8192 * 4);
    assert_eq!(report["cause"], "batch");
    assert_eq!(remedies(&sandbox, question, &report)[0], "-c 8192 -b 4096 -ub 4096 -fa on -ngl 999");
    assert_eq!(fit(&sandbox, &format!("{question} -c 8192 -ub 8192 -b 2048"))["fits"], true);
}

#[test]
fn every_kind_of_remedy_fits_when_fed_back() {
    let sandbox = holding(&["llama-3.2-3b", "qwen3-30b-a3b"]);
    for (question, flags, expected) in [
        ("llama-3.2-3b.gguf --memory 4G", "-c 16384", "-c 16384 -fa on -ctk q8_0 -ctv q8_0 -ngl 999"),
        ("llama-3.2-3b.gguf --memory 1G", "-c 2048", "-c 2048 -fa on -ngl "),
        ("llama-3.2-3b.gguf --host-memory 3G", "", " -fa on"),
        ("qwen3-30b-a3b.gguf --memory 8G --host-memory 16G", "", "-c 8192 -fa on -ngl 999 -ncmoe "),
    ] {
        let report = fit(&sandbox, &format!("{question} {flags}"));
        assert_contains(&remedies(&sandbox, question, &report)[0], expected);
    }
    let text = sandbox.run("fit qwen3-30b-a3b.gguf --memory 8G --host-memory 4G").exits(1);
    assert_contains(&text, "No flags make it fit");
}

#[test]
fn a_projector_and_a_draft_model_are_counted() {
    let sandbox = holding(&["llama-3.2-3b", "llama-3.2-1b"]);
    sandbox.write("mmproj.gguf", projector());
    let ask = |files: &str| fit(&sandbox, &format!("{files} --memory 4G -c 8192"));
    let (model, draft) = (ask("llama-3.2-3b.gguf"), ask("llama-3.2-1b.gguf"));
    let (seeing, all) =
        (ask("llama-3.2-3b.gguf mmproj.gguf"), ask("llama-3.2-3b.gguf --mmproj mmproj.gguf -md llama-3.2-1b.gguf"));
    assert_eq!(mib(&seeing["weights_bytes"]), mib(&model["weights_bytes"]) + 32.0);
    assert!(mib(&seeing["compute_bytes"]) > mib(&model["compute_bytes"]));
    assert_contains(seeing["approximations"][0].as_str().unwrap(), "projector");
    for field in ["weights_bytes", "kv_bytes", "compute_bytes", "total_bytes"] {
        assert_eq!(mib(&all[field]), mib(&seeing[field]) + mib(&draft[field]), "{field}");
    }
    assert_eq!([&seeing["fits"], &all["fits"]], [true, false]);
    sandbox.run("fit mmproj.gguf").fails_with("name its model first");
}

#[test]
fn latent_attention_caches_one_vector_and_no_values() {
    let text = holding(&["deepseek-v2-lite"]).run("fit deepseek-v2-lite.gguf --memory 16G -c 32768").ok();
    // 27 layers of 576 values.
    assert_contains(&text, " 972 MiB");
}

#[test]
fn an_architecture_that_cannot_be_run_is_planned_and_marked() {
    let text = holding(&["openelm-270m"]).run("fit openelm-270m.gguf --memory 16G -c 2048").ok();
    assert_contains(&text, "Approximate: The working buffers of openelm");
}

#[test]
fn recurrent_state_grows_with_parallel_sequences() {
    let sandbox = holding(&["qwen3.5-4b"]);
    let fit = |flags: &str| sandbox.run(&format!("fit qwen3.5-4b.gguf --memory 16G -c 8192 {flags} --json")).json();
    let [one, four] = ["", "-np 4"].map(|flags| fit(flags)["kv_bytes"].as_u64().unwrap());
    // 24 layers, each with 3 inputs of 8192 channels and 32 squares of 128.
    assert_eq!(four - one, 3 * 24 * (3 * 8192 + 32 * 128 * 128) * 4);
    assert_contains(&fit("-np 4").to_string(), "-np");
}

#[test]
fn settings_that_llama_cpp_refuses_are_errors() {
    let sandbox = holding(&["gpt2"]);
    for (flags, expected) in [
        ("-fa off -ctv q8_0", "needs flash attention"),
        ("-ctk q4_k", "expected one of"),
        ("-ot exps", "REGEX=DEVICE"),
        ("--memory 1G -ot attn=CUDA1", "no such device"),
        ("-ub 0", "--ubatch-size"),
        ("missing.gguf", "missing.gguf"),
    ] {
        sandbox.run(&format!("fit gpt2.gguf {flags}")).fails_with(expected);
    }
}

/// Three models, one of them in shards in a folder of its own, with a projector and a damaged file.
fn several() -> (Sandbox, Vec<String>) {
    let sandbox = holding(&["llama-3.2-3b", "llama-3.2-1b"]);
    let (tiny, _) = Sandbox::with_checkpoint("llama");
    tiny.run("convert checkpoint -o m.gguf").ok();
    std::fs::create_dir(sandbox.path("tiny")).unwrap();
    Run::of(tiny.command("split m.gguf --split-max-tensors 12").arg(sandbox.path("tiny/m"))).ok();
    sandbox.write("mmproj.gguf", projector());
    sandbox.write("damaged.gguf", "GGUF");
    let shards =
        sandbox.path("tiny").read_dir().unwrap().map(|entry| format!("tiny/{}", entry.unwrap().file_name().display()));
    let names = sandbox.names().into_iter().filter(|name| name != "tiny").chain(shards).collect();
    (sandbox, names)
}

fn assert_lists_which_fit(report: &Value) {
    let names = column(&report["models"], "name");
    assert!(names[0].as_str().unwrap().starts_with("tiny/m-00001-of-"), "{names:?}");
    assert_eq!(names[1..], ["llama-3.2-1b.gguf", "llama-3.2-3b.gguf"]);
    assert_eq!(column(&report["models"], "fits"), [true, true, false]);
    assert_eq!(column(&report["skipped"], "name"), ["damaged.gguf", "mmproj.gguf"]);
}

#[test]
fn a_folder_lists_which_of_its_models_fit() {
    let (sandbox, _) = several();
    assert_lists_which_fit(&fit(&sandbox, ". --memory 2G -c 4096"));
    assert_contains(&sandbox.run("fit . --memory 2G -c 4096").ok(), "The largest that fits is llama-3.2-1b.gguf.");
    assert_contains(&sandbox.run("fit . --memory 1K -c 4096").exits(1), "None fits");
    assert_eq!(fit(&sandbox, "tiny --memory 2G")["architecture"], "llama");
}

#[cfg(feature = "hub")]
#[test]
fn a_repository_lists_which_of_its_models_fit_and_downloads_none() {
    use crate::hub::mock::{MockHub, Stored};

    let ((files, names), sandbox) = (several(), Sandbox::new());
    let hub =
        MockHub::serve(names.iter().map(|name| (name.to_string(), Stored::new(name, files.read(name)))).collect());
    let ask = |address: &str| hub.run(&sandbox, &format!("fit --json hf://{address} --memory 2G -c 4096"));
    assert_lists_which_fit(&ask("owner/repo").json());
    assert_eq!(mib(&ask("owner/repo/llama-3.2-1b.gguf").json()["kv_bytes"]), 128.0);
    assert!(!sandbox.path("hf-home/hub/models--owner--repo/blobs").exists());
    ask("owner/other").fails_with("no such repository");
}
