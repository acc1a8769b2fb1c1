//! Writers hold their planned header to `validate`, and their labels to what they write.

use ggufkit_gguf::{FileType, MemoryModel, TensorInfo, TensorSource, TensorType, keys};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::common::defects::SMALL;
use crate::common::made_up_imatrix;
use crate::support::{Sandbox, assert_contains, type_of};

fn label(sandbox: &Sandbox, name: &str) -> Option<FileType> {
    FileType::from_id(sandbox.open(name).metadata().required(keys::FILE_TYPE).unwrap())
}

/// The qwen35 fixture with eight layers, of which every fourth has full attention.
fn periodic() -> Sandbox {
    let (sandbox, _) = Sandbox::with_checkpoint("qwen35");
    sandbox.run("convert checkpoint -o two.gguf").ok();
    let source = sandbox.open("two.gguf");
    let mut model = MemoryModel::default();
    model.metadata = source.metadata().clone();
    model.metadata.set("qwen35.block_count", 8u32);
    model.metadata.set("qwen35.full_attention_interval", 4u32);
    for (index, tensor) in source.tensors().iter().enumerate() {
        let names = match ggufkit_gguf::internal::split_layer(tensor.name()) {
            None => vec![tensor.name().to_owned()],
            Some((0, name)) => [0, 1, 2, 4, 5, 6].map(|layer| format!("blk.{layer}.{name}")).into(),
            Some((_, name)) => [3, 7].map(|layer| format!("blk.{layer}.{name}")).into(),
        };
        for name in names {
            let info = TensorInfo::new(name, tensor.shape(), tensor.ty()).unwrap();
            model.push(info, source.load(index).unwrap().into()).unwrap();
        }
    }
    Sandbox::with(&model)
}

#[test]
fn pruning_follows_a_layer_pattern_or_is_refused() {
    let sandbox = periodic();
    let prune = |layers: &str| sandbox.run(&format!("quantize m.gguf out.gguf Q8_0 --prune-layers {layers}"));
    prune("2").fails_with("groups of 4");
    prune("3,4,5,6,7").fails_with("no full attention layer");
    assert_eq!(sandbox.names(), ["m.gguf"]);
    for (layers, period) in [("2,6", 3), ("1,2,3,4", 4), ("7", 4)] {
        prune(layers).ok();
        sandbox.run("validate out.gguf").ok();
        let written = sandbox.open("out.gguf");
        assert_eq!(written.metadata().required::<u32>("qwen35.full_attention_interval").unwrap(), period, "{layers}");
    }
}

#[test]
fn an_alignment_of_16_gives_files_that_llama_cpp_can_map() {
    for name in ["n", "a name of another length"] {
        let mut model = SMALL.build();
        model.metadata.set(keys::ALIGNMENT, 16u32);
        model.metadata.set(keys::NAME, name);
        let sandbox = Sandbox::with(&model);
        sandbox.run("split m.gguf set --split-max-tensors 3").ok();
        sandbox.run("quantize m.gguf whole.gguf Q8_0").ok();
        for output in ["set-00001-of-00004.gguf", "whole.gguf"] {
            let written = sandbox.open(output);
            assert!(written.set().shards().iter().all(|shard| shard.header.data_start % 32 == 0), "{output}");
        }
    }
}

#[test]
fn a_fault_that_a_writer_would_introduce_is_refused_before_the_work() {
    let sandbox = Sandbox::with(&SMALL.build());
    let job = "quantize m.gguf out.gguf Q8_0 --override-kv llama.attention.head_count=int:7";
    sandbox.run(job).fails_with("llama.cpp could not use it");
    assert_eq!(sandbox.names(), ["m.gguf"]);
}

#[test]
fn a_template_that_does_not_parse_is_told_in_the_report_too() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o good.gguf").ok();
    sandbox.write("checkpoint/chat_template.jinja", "{% if a %}");
    for command in [
        "convert checkpoint -o out.gguf",
        "edit good.gguf --set-file tokenizer.chat_template=checkpoint/chat_template.jinja",
    ] {
        let run = sandbox.run(command);
        assert_contains(&run.ok(), "NOT VALID");
        assert_contains(&run.stderr(), "tokenizer.chat_template does not parse");
    }
}

#[test]
fn an_adapters_f32_embedding_does_not_make_the_file_f32() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let bytes = 0.25f32.to_le_bytes().repeat(384 * 64);
    let embedding = TensorView::new(Dtype::F32, vec![384, 64], &bytes).unwrap();
    let weights = safetensors::serialize([("base_model.model.model.embed_tokens.weight", embedding)], None).unwrap();
    std::fs::create_dir(sandbox.path("adapter")).unwrap();
    sandbox.write("adapter/adapter_model.safetensors", weights);
    sandbox.write("adapter/adapter_config.json", r#"{"peft_type": "LORA", "r": 4, "lora_alpha": 8}"#);
    sandbox.run("convert checkpoint --lora adapter -o out.gguf").ok();
    assert_eq!(type_of(&sandbox.open("out.gguf"), "blk.0.attn_q.weight"), TensorType::BF16);
    assert_eq!(label(&sandbox, "out.gguf"), Some(FileType::BF16));
}

#[test]
fn only_outputs_that_used_the_importance_matrix_name_it() {
    let model = SMALL.build();
    let sandbox = Sandbox::with(&model);
    made_up_imatrix(&model, |_| 512).write(&sandbox.path("matrix.gguf"), ggufkit_quant::ImatrixFormat::Gguf).unwrap();
    sandbox.run("quantize m.gguf {type}.gguf BF16,Q4_K_M --imatrix matrix.gguf").ok();
    let names_it = |name| sandbox.open(name).metadata().get("quantize.imatrix.file").is_some();
    assert_eq!(["BF16.gguf", "Q4_K_M.gguf"].map(names_it), [false, true]);
}

#[test]
fn a_label_follows_the_types_that_rules_have_left() {
    let sandbox = Sandbox::with(&SMALL.build());
    sandbox.run("quantize m.gguf out.gguf Q4_0 --tensor-type blk=q8_0").ok();
    assert_eq!(label(&sandbox, "out.gguf"), Some(FileType::Q8_0));
}
