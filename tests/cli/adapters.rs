//! Adapters that PEFT wrote: converted to LoRA files, merged, run and inspected.

use ggufkit_gguf::{MemoryModel, TensorInfo, TensorSource, TensorType};
use serde_json::{Value, json};

use crate::common::adapters::{Adapter, adapters};
use crate::common::{assert_near, number};
use crate::support::{Sandbox, assert_contains, fixture, type_of};

/// A sandbox that holds the adapter as `adapter`, and its base as `checkpoint`, which its config names.
fn sandbox_of(adapter: &Adapter) -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint(&adapter.base);
    std::fs::create_dir(sandbox.path("adapter")).unwrap();
    for name in ["adapter_config.json", "adapter_model.safetensors"] {
        std::fs::copy(adapter.folder.join(name), sandbox.path("adapter").join(name)).unwrap();
    }
    set(&sandbox, "adapter/adapter_config.json", "base_model_name_or_path", json!("checkpoint"));
    sandbox
}

fn sandbox_with(name: &str) -> Sandbox {
    sandbox_of(adapters().iter().find(|adapter| adapter.name == name).unwrap())
}

/// The same, with both converted: `base.gguf` in F32, and `lora.gguf`.
fn converted(name: &str) -> Sandbox {
    let sandbox = sandbox_with(name);
    sandbox.run("convert checkpoint -o base.gguf --outtype F32").ok();
    sandbox.run("convert adapter -o lora.gguf").ok();
    sandbox
}

fn set(sandbox: &Sandbox, file: &str, key: &str, value: Value) {
    let mut config: Value = serde_json::from_slice(&sandbox.read(file)).unwrap();
    config[key] = value;
    sandbox.write(file, config.to_string());
}

fn perplexity(sandbox: &Sandbox, model: &str) -> f64 {
    number(&sandbox.run(&format!("perplexity -f text -c 64 --json -m {model}")).json()["ppl"])
}

/// Merging into the checkpoint rounds each weight to 16 bits.
#[test]
fn merged_checkpoints_have_the_perplexity_of_peft() {
    for adapter in adapters() {
        let found = perplexity(&sandbox_of(&adapter), "checkpoint --lora adapter");
        assert_near(&adapter.name, found, adapter.perplexity, 0.005);
    }
}

#[test]
fn lora_files_have_the_perplexity_of_peft() {
    for adapter in adapters().into_iter().filter(|adapter| adapter.converts) {
        let sandbox = converted(&adapter.name);
        sandbox.run("validate lora.gguf --strict").ok();
        assert_near(&adapter.name, perplexity(&sandbox, "base.gguf --lora lora.gguf"), adapter.perplexity, 0.001);
    }
}

#[test]
fn factors_with_whole_blocks_can_be_q8_0() {
    for adapter in adapters().into_iter().filter(|adapter| adapter.converts) {
        let sandbox = converted(&adapter.name);
        sandbox.run("convert adapter -o q8.gguf --outtype Q8_0").ok();
        sandbox.run("validate q8.gguf --strict").ok();
        for factor in sandbox.open("q8.gguf").tensors() {
            let expected = if factor.row_len() % 32 == 0 { TensorType::Q8_0 } else { TensorType::F16 };
            assert_eq!(factor.ty(), expected, "{}", factor.name());
        }
        assert_near(&adapter.name, perplexity(&sandbox, "base.gguf --lora q8.gguf"), adapter.perplexity, 0.01);
    }
}

#[test]
fn a_lora_file_merges_into_a_gguf_file() {
    let sandbox = converted("embeddings");
    let expected = perplexity(&sandbox, "base.gguf --lora lora.gguf");
    sandbox.run("convert base.gguf --lora lora.gguf -o merged.gguf").ok();
    assert_eq!(perplexity(&sandbox, "merged.gguf"), expected);
    sandbox.run("verify merged.gguf --against base.gguf --lora lora.gguf -f text -c 64 --max-kld 1e-6").ok();
    sandbox.run("verify merged.gguf --against base.gguf -f text -c 64 --max-kld 0.01").exits(1);
    sandbox.run("convert base.gguf --lora lora.gguf -o lora.gguf").exits(2);

    sandbox.run("quantize base.gguf q8.gguf Q8_0").ok();
    let run = sandbox.run("convert q8.gguf --lora lora.gguf -o mixed.gguf");
    run.ok();
    assert_contains(&run.stderr(), "2 quantized tensors");
    let mixed = sandbox.open("mixed.gguf");
    assert_eq!(type_of(&mixed, "token_embd.weight"), TensorType::F16);
    assert_eq!(type_of(&mixed, "blk.0.attn_q.weight"), TensorType::Q8_0);
    assert_near("on Q8_0", perplexity(&sandbox, "mixed.gguf"), expected, 0.03);
}

#[test]
fn verify_judges_a_lora_file_and_imatrix_takes_one() {
    let sandbox = converted("rope");
    sandbox.run("verify lora.gguf --against checkpoint --lora adapter -f text -c 64 --max-kld 0.001").ok();
    sandbox.run("verify lora.gguf --against checkpoint -f text -c 64 --max-kld 0.01").exits(1);

    sandbox.run("convert base.gguf --lora lora.gguf -o merged.gguf").ok();
    sandbox.run("imatrix -m merged.gguf -f text -c 64 -o merged.imatrix.gguf").ok();
    sandbox.run("imatrix -m base.gguf --lora lora.gguf -f text -c 64 -o adapted.imatrix.gguf").ok();
    assert!(sandbox.read("merged.imatrix.gguf") == sandbox.read("adapted.imatrix.gguf"));
}

#[test]
fn the_base_is_found_and_only_its_config_is_needed() {
    let sandbox = converted("rope");
    let assert_converts = |flags: &str| {
        sandbox.run(&format!("convert adapter -o again.gguf {flags}")).ok();
        assert!(sandbox.read("again.gguf") == sandbox.read("lora.gguf"));
    };
    std::fs::create_dir(sandbox.path("bare")).unwrap();
    sandbox.write("bare/config.json", sandbox.read("checkpoint/config.json"));
    for (name, problem) in [
        (json!(null), "names no base model"),
        (json!("/gone/model"), "neither a folder nor owner/repo"),
        (json!("owner/uncached"), "cannot be read"),
    ] {
        set(&sandbox, "adapter/adapter_config.json", "base_model_name_or_path", name);
        let run = sandbox.run("convert adapter -o again.gguf");
        run.fails_with(problem);
        run.fails_with("--base");
    }
    assert_converts("--base bare");
    sandbox.write("adapter/config.json", sandbox.read("bare/config.json"));
    assert_converts("");

    sandbox.run("convert adapter -o out.gguf --base base.gguf").fails_with("holds config.json");
    sandbox.run("convert checkpoint -o out.gguf --base bare").fails_with("only a PEFT adapter has a base");
    for (key, value) in [("num_hidden_layers", 1), ("intermediate_size", 128)] {
        sandbox.write("bare/config.json", sandbox.read("checkpoint/config.json"));
        set(&sandbox, "bare/config.json", key, json!(value));
        sandbox.run("convert adapter -o out.gguf --base bare").fails_with("is it for another model?");
    }
}

#[test]
fn factors_are_written_as_floats() {
    let sandbox = sandbox_with("patterns");
    sandbox.run("convert adapter -o lora.gguf --outtype BF16").ok();
    assert!(sandbox.open("lora.gguf").tensors().iter().all(|tensor| tensor.ty() == TensorType::BF16));
    sandbox.run("convert adapter -o out.gguf --outtype Q4_0").fails_with("F32, F16, BF16 or Q8_0");
    sandbox.run("convert adapter -o out.gguf --verify").fails_with("ggufkit verify FILE");
    sandbox.run("convert adapter -o out.gguf --split-max-tensors 2").fails_with("is one file");
}

#[test]
fn what_llama_cpp_would_not_apply_is_refused() {
    for (name, problem) in [("dora", "DoRA's magnitudes"), ("tokens", "trained tokens")] {
        let run = sandbox_with(name).run("convert adapter -o lora.gguf");
        run.fails_with(problem);
        run.fails_with("--lora ADAPTER");
    }
    let sandbox = sandbox_with("embeddings");
    set(&sandbox, "checkpoint/config.json", "tie_word_embeddings", json!(true));
    sandbox.run("convert adapter -o lora.gguf").fails_with("the embedding is also the head");

    sandbox.write("checkpoint/config.json", std::fs::read(fixture("deepseek3").join("config.json")).unwrap());
    set(&sandbox, "checkpoint/config.json", "tie_word_embeddings", json!(false));
    sandbox.run("convert adapter -o lora.gguf").fails_with("would ignore what adapts output.weight");
}

#[test]
fn trained_tokens_must_lie_in_the_vocabulary() {
    let sandbox = sandbox_with("tokens-tied");
    for (tokens, problem) in
        [(json!([1, 2, 3, 384]), "holds 384"), (json!([1]), "do not fit"), (json!(null), "must list the tokens")]
    {
        set(&sandbox, "adapter/adapter_config.json", "trainable_token_indices", tokens);
        sandbox.run("convert checkpoint --lora adapter -o out.gguf").fails_with(problem);
    }
}

#[test]
fn a_lora_file_needs_its_own_base() {
    let sandbox = converted("rope");
    let score = |flags: &str| sandbox.run(&format!("perplexity -f text -c 64 {flags}"));
    score("-m lora.gguf").fails_with("name its model first");
    score("-m base.gguf --lora base.gguf").fails_with("not a LoRA file");
    score("-m base.gguf --lora lora.gguf --lora lora.gguf").fails_with("takes one adapter");
    sandbox.run("quantize base.gguf pruned.gguf F32 --prune-layers 1").ok();
    score("-m pruned.gguf --lora lora.gguf").fails_with("is it for another model?");
    sandbox.run("edit lora.gguf --set general.architecture=qwen2").ok();
    score("-m base.gguf --lora lora.gguf").fails_with("for the architecture qwen2");
}

#[test]
fn inspect_describes_a_lora_file_and_a_peft_folder() {
    let sandbox = converted("patterns");
    let targets = ["attn_k", "attn_output", "attn_q", "attn_v", "ffn_down", "ffn_gate", "ffn_up"];
    let expected =
        json!({"type": "lora", "alpha": 8.0, "ranks": [2, 4, 8], "pairs": 14, "targets": targets, "base_model": null});
    for model in ["lora.gguf", "adapter"] {
        assert_eq!(sandbox.run(&format!("inspect {model} --json")).json()["adapter"], expected);
    }
    assert_contains(&sandbox.run("inspect lora.gguf").ok(), "lora, ranks 2 to 8, alpha 8, 14 pairs");
}

#[test]
fn validate_finds_what_llama_cpp_would_refuse_or_ignore() {
    let codes = |alpha: ggufkit_gguf::Value, kind: &str, tensors: &[(&str, [u64; 2])]| {
        let mut model = MemoryModel::default();
        model.metadata.set("general.architecture", "gpt2");
        model.metadata.set("general.type", "adapter");
        model.metadata.set("adapter.type", kind);
        model.metadata.set("adapter.lora.alpha", alpha);
        for (name, shape) in tensors {
            let info = TensorInfo::new(*name, shape, TensorType::F32).unwrap();
            let data = vec![0; info.byte_len() as usize];
            model.push(info, data).unwrap();
        }
        let report: Value =
            serde_json::from_slice(&Sandbox::with(&model).run("validate m.gguf --no-data --json").0.stdout).unwrap();
        Value::from_iter(report["findings"].as_array().unwrap().iter().map(|finding| finding["code"].clone()))
    };
    let a = ("blk.0.ffn_up.weight.lora_a", [8, 2]);
    let b = ("blk.0.ffn_up.weight.lora_b", [2, 16]);
    assert_eq!(codes(4f32.into(), "lora", &[a, b]), json!([]));
    assert_eq!(codes(4u32.into(), "lora", &[a, b]), json!(["key-type"]));
    assert_eq!(codes(4f32.into(), "prefix", &[a, b]), json!(["bad-key"]));
    for tensors in [&[a][..], &[a, (b.0, [3, 16])], &[a, b, ("output.weight", [8, 8])]] {
        assert_eq!(codes(4f32.into(), "lora", tensors), json!(["lora-pair"]));
    }
    let positions = [("position_embd.weight.lora_a", a.1), ("position_embd.weight.lora_b", b.1)];
    assert_eq!(codes(4f32.into(), "lora", &positions), json!(["lora-ignored"]));
}
