//! `quantize`.

use ggufkit_gguf::TensorSource;
use ggufkit_gguf::TensorType::{F16, F32, Q4_0, Q4_K, Q5_0, Q6_K, Q8_0};
use ggufkit_quant::{ImatrixFormat, Isa};

use crate::common::{Llama, made_up_imatrix, number, presets};
use crate::support::{Run, Sandbox, assert_contains, type_of};

fn sandbox() -> Sandbox {
    Sandbox::with(&Llama::default().build())
}

#[test]
fn a_dry_run_plans_exactly_what_is_written() {
    let sandbox = sandbox();
    made_up_imatrix(&sandbox.open("m.gguf"), |_| 1).write(&sandbox.path("i.gguf"), ImatrixFormat::Gguf).unwrap();
    for preset in presets() {
        let (command, before) =
            (format!("quantize m.gguf {preset}.gguf {preset} --imatrix i.gguf --json"), sandbox.names());
        let plan = sandbox.run(&format!("{command} --dry-run")).json();
        assert_eq!(sandbox.names(), before);
        sandbox.run(&command).ok();

        let name = format!("{preset}.gguf");
        assert_eq!(plan["size_bytes"], sandbox.read(&name).len(), "{preset}");
        let (model, planned) = (sandbox.open(&name), plan["tensors"].as_array().unwrap());
        assert_eq!(model.tensors().len(), planned.len());
        for (tensor, planned) in model.tensors().iter().zip(planned) {
            assert_eq!([&planned["name"], &planned["type"]], [tensor.name(), &tensor.ty().to_string()], "{preset}");
        }
    }
}

#[test]
fn bytes_depend_on_neither_threads_nor_instruction_set() {
    let sandbox = Sandbox::with(&Llama { layers: 1, feed_forward: 1280, ..Llama::default() }.build());
    for preset in ["BF16", "Q8_0", "Q4_0", "Q4_K_M", "Q2_K"] {
        sandbox.run(&format!("quantize m.gguf one.gguf {preset} 1")).ok();
        for isa in Isa::available() {
            let mut command = sandbox.command(&format!("quantize m.gguf eight.gguf {preset} 8"));
            Run::of(command.env("GGUFKIT_SIMD", isa.name())).ok();
            assert!(sandbox.read("eight.gguf") == sandbox.read("one.gguf"), "{preset} on {isa}");
        }
    }
    Run::of(sandbox.command("quantize m.gguf Q8_0").env("GGUFKIT_SIMD", "mmx")).fails_with("this CPU has: scalar");
}

#[test]
fn shards_keep_to_their_size_and_join_to_the_single_file() {
    let sandbox = sandbox();
    let command = "quantize m.gguf part.gguf Q4_K_M --split-max-size 200K --json";
    let plan = sandbox.run(&format!("{command} --dry-run")).json();
    sandbox.run(command).ok();
    let files = plan["files"].as_array().unwrap();
    assert!(files.len() > 3);
    assert_eq!(sandbox.names().len(), files.len() + 1);
    for (index, file) in (1..).zip(files) {
        let len = sandbox.read(&format!("part-{index:05}-of-{:05}.gguf", files.len())).len();
        assert!(len <= 200_000 && file["size_bytes"] == len, "{file} has {len} bytes");
    }
    sandbox.run(&format!("quantize {} joined.gguf COPY", files[1]["path"].as_str().unwrap())).ok();
    sandbox.run("quantize m.gguf single.gguf Q4_K_M").ok();
    assert!(sandbox.read("joined.gguf") == sandbox.read("single.gguf"));
}

#[test]
fn the_arguments_are_those_of_llama_quantize() {
    let sandbox = sandbox();
    sandbox.run("quantize m.gguf q4_k_m 2").ok();
    sandbox.run("quantize m.gguf by-id.gguf 15").ok();
    assert!(sandbox.read("by-id.gguf") == sandbox.read("ggml-model-Q4_K_M.gguf"));
    let model = sandbox.open("by-id.gguf");
    assert_eq!(model.metadata().required::<u32>("general.file_type").unwrap(), 15);
    let types = ["blk.0.attn_q.weight", "output.weight", "output_norm.weight"].map(|name| type_of(&model, name));
    assert_eq!(types, [Q4_K, Q6_K, F32]);
    sandbox.run("quantize m.gguf out.gguf Q9_K").fails_with("Q9_K is not a type");
}

#[test]
fn requantizing_needs_its_flag() {
    let sandbox = sandbox();
    sandbox.run("quantize m.gguf q8.gguf Q8_0").ok();
    sandbox.run("quantize q8.gguf q4.gguf Q4_0").fails_with("--allow-requantize");
    assert_eq!(sandbox.names(), ["m.gguf", "q8.gguf"]);
    sandbox.run("quantize --allow-requantize q8.gguf q4.gguf Q4_0").ok();
    assert_eq!(type_of(&sandbox.open("q4.gguf"), "blk.0.attn_q.weight"), Q4_0);
    sandbox.run("verify q4.gguf --against m.gguf -c 64 --chunks 2 --max-kld 0.1").ok();
}

#[test]
fn rows_that_do_not_fit_fall_back_with_a_warning() {
    for (feed_forward, expected) in [(288, [Q5_0, Q8_0]), (172, [F16, F16])] {
        let sandbox = Sandbox::with(&Llama { feed_forward, ..Llama::default() }.build());
        let run = sandbox.run("quantize m.gguf out.gguf Q4_K_M --verify -c 64 --chunks 2 --max-kld 0.1");
        run.ok();
        assert_contains(&run.stderr(), &format!("{} instead of Q4_K, because its rows of {feed_forward}", expected[0]));
        assert_contains(&run.stderr(), "bits per weight");
        let model = sandbox.open("out.gguf");
        assert_eq!([0, 1].map(|layer| type_of(&model, &format!("blk.{layer}.ffn_down.weight"))), expected);
    }
}

#[test]
fn verify_judges_and_times_what_was_written() {
    let sandbox = sandbox();
    let report = sandbox.run("quantize m.gguf out.gguf Q4_K_M --verify -c 64 --chunks 2 --json").json();
    let alone = sandbox.run("verify out.gguf --against m.gguf -c 64 --chunks 2 --json").json();
    let row = &report["verify"]["models"][0];
    assert_eq!(number(&row["kld_mean"]), number(&alone["models"][0]["kld_mean"]));
    assert!(number(&row["speed"]["generated_tokens_per_second"]) > 0.0);
    assert_contains(&sandbox.run("quantize m.gguf out.gguf Q2_K --verify -c 64 --max-kld 1e-6").exits(1), "FAILED");
}

#[test]
fn a_verification_that_cannot_run_is_found_before_writing() {
    let sandbox = sandbox();
    sandbox.run("quantize m.gguf out.gguf Q8_0 --verify -f absent.txt").fails_with("absent.txt");
    sandbox.run("quantize m.gguf out.gguf Q8_0 --max-kld 0.1").fails_with("need --verify");
    assert_eq!(sandbox.names(), ["m.gguf"]);
}

#[test]
fn the_type_of_a_tied_head_is_said_to_have_no_effect_only_if_the_embedding_gets_another() {
    let (sandbox, _) = Sandbox::with_checkpoint("gemma2");
    for (embedding, warns) in [("q8_0", false), ("q4_0", true)] {
        let flags = format!("--output-tensor-type q8_0 --token-embedding-type {embedding}");
        let run = sandbox.run(&format!("quantize checkpoint m.gguf Q4_0 --dry-run {flags}"));
        run.ok();
        assert_eq!(run.stderr().contains("--output-tensor-type has no effect"), warns, "{}", run.stderr());
    }
}
