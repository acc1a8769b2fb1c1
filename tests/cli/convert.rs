//! `convert`.

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::TensorType::{BF16, F16, F32, MXFP4, Q8_0};

use crate::common::{assert_near, number};
use crate::support::{Sandbox, type_of};

#[test]
fn every_output_type_keeps_the_perplexity_of_transformers() {
    for (family, native) in [("llama", BF16), ("gpt2", F16)] {
        let (sandbox, expected) = Sandbox::with_checkpoint(family);
        for (outtype, ty, tolerance) in
            [("auto", native, 2e-5), ("F32", F32, 2e-5), ("f16", F16, 1e-4), ("bf16", BF16, 5e-3), ("q8_0", Q8_0, 2e-2)]
        {
            sandbox.run(&format!("convert checkpoint -o {outtype}.gguf --outtype {outtype}")).ok();
            let model = sandbox.open(&format!("{outtype}.gguf"));
            assert_eq!([type_of(&model, "blk.1.ffn_up.weight"), type_of(&model, "output_norm.weight")], [ty, F32]);
            let score = sandbox.run(&format!("perplexity -m {outtype}.gguf -f text -c 64 --json")).json();
            assert_near(outtype, number(&score["ppl"]), number(&expected["perplexity"]), tolerance);
        }
    }
}

#[test]
fn an_intermediate_file_changes_no_byte() {
    for family in ["llama", "gpt2"] {
        let (sandbox, _) = Sandbox::with_checkpoint(family);
        sandbox.run("convert checkpoint -o float.gguf").ok();
        sandbox.run("quantize float.gguf indirect.gguf Q5_1").ok();
        sandbox.run("quantize checkpoint direct.gguf Q5_1").ok();
        assert!(sandbox.read("direct.gguf") == sandbox.read("indirect.gguf"), "{family}");
    }
}

#[test]
fn any_shard_runs_as_the_whole_model() {
    let (sandbox, expected) = Sandbox::with_checkpoint("gpt2");
    sandbox.run("convert checkpoint -o m.gguf --split-max-tensors 10").ok();
    for shard in 1..=3 {
        let score = sandbox.run(&format!("perplexity -m m-0000{shard}-of-00003.gguf -f text -c 64 --json")).json();
        assert_near("perplexity", number(&score["ppl"]), number(&expected["perplexity"]), 1e-3);
    }
}

#[test]
fn bad_arguments_write_nothing() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    sandbox.run("convert checkpoint -o m.gguf --outtype F12").fails_with("F12 is not a type");
    sandbox.run("convert absent -o m.gguf").fails_with("absent");
    assert_eq!(sandbox.names(), ["checkpoint", "text"]);
}

#[test]
fn an_adapter_is_merged_into_a_checkpoint_but_not_into_a_file() {
    use safetensors::{Dtype, tensor::TensorView};

    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o base.gguf --outtype F32").ok();
    let values = |file: &str| {
        let model = sandbox.open(file);
        let index = model.find("blk.0.ffn_up.weight").unwrap();
        let bytes = model.load(index).unwrap();
        let values: Vec<_> = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        (model.tensors()[index].shape()[0] as usize, values)
    };
    let (columns, base) = values("base.gguf");
    let (rows, halves) = (base.len() / columns, 0.5f32.to_le_bytes().repeat(base.len()));
    let factors = [("A", vec![1, columns], columns), ("B", vec![rows, 1], rows)].map(|(factor, shape, len)| {
        let name = format!("base_model.model.model.layers.0.mlp.up_proj.lora_{factor}.weight");
        (name, TensorView::new(Dtype::F32, shape, &halves[..4 * len]).unwrap())
    });
    std::fs::create_dir(sandbox.path("adapter")).unwrap();
    sandbox.write("adapter/adapter_model.safetensors", safetensors::serialize(factors, None).unwrap());
    sandbox.write("adapter/adapter_config.json", r#"{"peft_type": "LORA", "r": 1, "lora_alpha": 4}"#);

    sandbox.run("quantize checkpoint merged.gguf F32 --lora adapter").ok();
    // 4 × 0.5 × 0.5 is added to every weight, which may then be rounded to the checkpoint's type.
    assert!(values("merged.gguf").1.iter().zip(&base).all(|(merged, base)| (merged - base - 1.0).abs() < 0.01));
    sandbox.run("quantize base.gguf out.gguf Q8_0 --lora adapter").fails_with("a PEFT folder merges into a checkpoint");
}

#[test]
fn mxfp4_experts_stay_as_they_are_under_any_outtype() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt-oss-mxfp4");
    for (outtype, file_type) in [("auto", "38"), ("F16", "1"), ("Q8_0", "7")] {
        sandbox.run(&format!("convert checkpoint -o m.gguf --outtype {outtype}")).ok();
        let experts = type_of(&sandbox.open("m.gguf"), "blk.0.ffn_down_exps.weight");
        assert_eq!(experts, MXFP4);
        assert_eq!(sandbox.run("inspect m.gguf --key general.file_type").ok().trim(), file_type);
    }
}
