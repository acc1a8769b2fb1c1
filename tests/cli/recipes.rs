//! The flags of `quantize` that change a preset, and several presets in one run.

use ggufkit_gguf::TensorType::{BF16, F16, F32, Q4_0, Q4_K, Q5_0, Q8_0};
use ggufkit_gguf::{Gguf, Sharding, TensorSource};

use crate::common::Llama;
use crate::support::{Sandbox, assert_contains, type_of};

fn sandbox() -> Sandbox {
    Sandbox::with(&Llama::default().build())
}

fn quantize(sandbox: &Sandbox, arguments: &str) -> Gguf {
    sandbox.run(&format!("quantize m.gguf out.gguf {arguments}")).ok();
    sandbox.open("out.gguf")
}

#[test]
fn an_explicit_rule_always_wins() {
    let sandbox = sandbox();
    sandbox.write("rules", "attn_q=q4_0\r\n\r\nATTN_[kn]=q5_0\r\n");
    for preset in ["F16", "COPY", "Q4_K_M", "Q4_K_M --pure"] {
        let flags = "--tensor-type attn_q=q8_0 --tensor-type-file rules --token-embedding-type bf16";
        let model = quantize(&sandbox, &format!("{preset} {flags} --output-tensor-type q4_0"));
        let names = ["blk.1.attn_q", "blk.1.attn_k", "blk.1.attn_norm", "token_embd", "output"];
        assert_eq!(names.map(|name| type_of(&model, &format!("{name}.weight"))), [Q8_0, Q5_0, F32, BF16, Q4_0]);
    }
    assert_eq!(type_of(&quantize(&sandbox, "Q4_0 --leave-output-tensor"), "output.weight"), F16);
}

#[test]
fn a_flag_that_cannot_apply_is_an_error() {
    let sandbox = sandbox();
    for (arguments, expected) in [
        ("Q4_0 --tensor-type atn_q=q8_0", "atn_q=Q8_0 matches no tensor"),
        ("Q4_0 --tensor-type norm=q8_0", "never quantized"),
        ("Q4_0 --tensor-type (=q8_0", "not a regular expression"),
        ("Q4_0 --tensor-type attn_q=q8_1", "not a tensor type that can be written"),
        ("Q4_0 --prune-layers 2", "no layer 2"),
        ("Q4_0 --prune-layers 0,1", "every layer"),
        ("Q4_0 --override-kv llama.context_length=int:-1", "only as u32"),
        ("Q4_0,Q8_0", "{type}"),
    ] {
        sandbox.run(&format!("quantize m.gguf out.gguf {arguments}")).fails_with(expected);
    }
    assert_eq!(sandbox.names(), ["m.gguf"]);
}

#[test]
fn pure_falls_back_and_a_foreign_architecture_warns() {
    let sandbox = Sandbox::with(&Llama { feed_forward: 288, ..Llama::default() }.build());
    let model = quantize(&sandbox, "Q4_K_M --pure");
    assert_eq!(["output.weight", "blk.1.ffn_down.weight"].map(|name| type_of(&model, name)), [Q4_K, Q5_0]);
    sandbox.run("edit m.gguf -o flux.gguf --set general.architecture=flux").ok();
    let run = sandbox.run("quantize flux.gguf out.gguf Q8_0");
    run.ok();
    assert_contains(&run.stderr(), "quantized by shape");
}

#[test]
fn pruning_renumbers_and_overrides_are_stored() {
    let sandbox = sandbox();
    let (model, source) =
        (quantize(&sandbox, "COPY --prune-layers 0 --override-kv a.b=str:c:d"), sandbox.open("m.gguf"));
    let data = |model: &Gguf, name| model.load(model.find(name).unwrap()).unwrap().into_owned();
    assert!(data(&model, "blk.0.ffn_up.weight") == data(&source, "blk.1.ffn_up.weight"));
    assert_eq!(model.metadata().text("a.b").unwrap(), "c:d");
    sandbox.run("perplexity -m out.gguf -c 16 --chunks 1").ok();
}

#[test]
fn shards_can_be_mirrored() {
    let sandbox = Sandbox::new();
    let sharding = Sharding { max_tensors: Some(8), metadata_first: true, ..Sharding::default() };
    Llama::default().build().save(&sandbox.path("m.gguf"), &sharding).unwrap();
    sandbox.run("quantize --keep-split m-00001-of-00004.gguf out.gguf Q8_0").ok();
    let names = |prefix: &str| -> Vec<Vec<String>> {
        let model = sandbox.open(&format!("{prefix}-00001-of-00004.gguf"));
        let shards = model.set().shards().iter();
        shards.map(|shard| shard.header.tensors.iter().map(|tensor| tensor.name().into()).collect()).collect()
    };
    assert_eq!(names("out"), names("m"));
}

#[test]
fn the_recipe_of_a_file_makes_it_again() {
    let sandbox = sandbox();
    quantize(&sandbox, "Q3_K_M --tensor-type 1.ffn_up=q8_0");
    sandbox.run("quantize m.gguf --recipe-from out.gguf").ok();
    assert!(sandbox.read("ggml-model-Q3_K_M.gguf") == sandbox.read("out.gguf"));
}

#[test]
fn several_presets_give_the_files_of_separate_runs() {
    let sandbox = sandbox();
    let presets = ["Q4_K_M", "Q4_K_S", "Q6_K", "COPY"];
    let command = format!("quantize m.gguf {{type}}.gguf {} --verify -c 16 --chunks 1 --json", presets.join(","));
    let report = sandbox.run(&command).json();
    for (index, preset) in presets.into_iter().enumerate() {
        let name = format!("{preset}.gguf");
        quantize(&sandbox, preset);
        assert!(sandbox.read(&name) == sandbox.read("out.gguf"), "{preset}");
        assert_eq!(report["outputs"][index]["size_bytes"], sandbox.read(&name).len());
        assert_eq!(report["verify"]["models"][index]["path"], name);
    }
}

#[test]
fn no_preset_is_published_unless_all_are() {
    let mut model = Llama::default().build();
    let beyond_f16 = ggufkit_gguf::TensorInfo::new("blk.1.last.weight", &[32, 2], F32).unwrap();
    model.push(beyond_f16, 1e6f32.to_le_bytes().repeat(64)).unwrap();
    let sandbox = Sandbox::with(&model);
    sandbox.run("quantize m.gguf {type}.gguf BF16,F16").fails_with("beyond the range of F16");
    assert_eq!(sandbox.names(), ["m.gguf"]);
}
