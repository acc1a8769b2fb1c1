//! `--only-shard` and `--resume`.

use std::time::{Duration, SystemTime};

use ggufkit_gguf::{FileType, MemoryModel, TensorInfo, TensorSource, TensorType};
use ggufkit_quant::{Isa, Plan, Recipe};

use crate::common::Llama;
use crate::support::{Sandbox, assert_contains};

const SHARDED: &str = "--split-max-tensors 8";

fn shards(sandbox: &Sandbox, prefix: &str) -> Vec<Vec<u8>> {
    sandbox.names().iter().filter(|name| name.starts_with(prefix)).map(|name| sandbox.read(name)).collect()
}

/// For each file of the report, whether it was kept.
fn kept(sandbox: &Sandbox, job: &str) -> Vec<bool> {
    let report = sandbox.run(&format!("{job} --resume --json")).json();
    report["files"].as_array().unwrap().iter().map(|file| file["kept"] == true).collect()
}

#[test]
fn shards_from_separate_processes_equal_those_of_one_run() {
    let sandbox = Sandbox::with(&Llama::default().build());
    let job = |prefix| format!("quantize m.gguf {prefix}-{{type}}.gguf Q2_K,F32 --split-max-size 1M");
    let report = sandbox.run(&format!("{} --json", job("whole"))).json();
    let [small, large] = [0, 1].map(|output| report["outputs"][output]["file_count"].as_u64().unwrap());
    assert!(small < large, "{report}");
    for shard in (1..=large).rev() {
        let text = sandbox.run(&format!("{} --only-shard {shard}", job("part"))).ok();
        assert_contains(&text, &format!("part-F32-{shard:05}-of-{large:05}.gguf"));
        assert_eq!(text.matches("Wrote").count(), if shard <= small { 2 } else { 1 });
    }
    assert!(shards(&sandbox, "part") == shards(&sandbox, "whole"));
    sandbox.run(&format!("{} --only-shard {}", job("part"), large + 1)).fails_with("beyond the plan");
}

#[test]
fn a_failed_run_is_resumed_after_its_finished_shards() {
    let with_last = |value: f32| {
        let (mut model, mut values) = (Llama::default().build(), vec![0.5; 4096]);
        values[4095] = value;
        let info = TensorInfo::new("blk.2.ffn_up.weight", &[256, 16], TensorType::F32).unwrap();
        model.push(info, values.into_iter().flat_map(f32::to_le_bytes).collect()).unwrap();
        Sandbox::with(&model)
    };
    let (sandbox, sound) = (with_last(f32::NAN), with_last(0.5));
    let job = format!("quantize m.gguf out.gguf Q8_0 {SHARDED}");
    sandbox.run(&format!("{job} --resume")).fails_with("NaN");
    assert_eq!(shards(&sandbox, "out").len(), 2);

    sandbox.write("m.gguf", sound.read("m.gguf"));
    let source = std::fs::File::options().write(true).open(sandbox.path("m.gguf")).unwrap();
    source.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    assert_eq!(kept(&sandbox, &job), [true, true, false]);
    sound.run(&job).ok();
    assert!(shards(&sandbox, "out") == shards(&sound, "out"));

    let second = "out-00002-of-00003.gguf";
    sandbox.write(second, &sandbox.read(second)[..5000]);
    assert_eq!(kept(&sandbox, &job), [true, false, true]);
    source.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    assert_eq!(kept(&sandbox, &job), [false; 3]);
}

#[test]
fn shards_of_another_job_are_neither_kept_nor_mixed_in() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let collect =
        |from| sandbox.run(&format!("imatrix -m checkpoint -f text -c 64 --chunks 1 --chunk {from} -o i.gguf")).ok();
    let job = format!("quantize checkpoint out.gguf Q4_0 --imatrix i.gguf {SHARDED} --resume");
    collect(0);
    sandbox.run(&job).ok();
    let before = shards(&sandbox, "out");
    sandbox.run(&job.replace("Q4_0", "Q5_0")).fails_with("from another source or other settings");
    collect(1);
    sandbox.run(&job).fails_with("from another source or other settings");
    assert!(shards(&sandbox, "out") == before);
}

#[test]
fn a_whole_file_is_written_again_since_it_has_no_id() {
    let sandbox = Sandbox::with(&Llama::default().build());
    for _ in 0..2 {
        assert_eq!(kept(&sandbox, "quantize m.gguf out.gguf Q8_0"), [false]);
    }
}

#[test]
fn work_on_the_whole_model_is_refused() {
    let sandbox = Sandbox::with(&Llama::default().build());
    let job = format!("quantize m.gguf out.gguf Q8_0 {SHARDED} --only-shard 1");
    sandbox.run(&format!("{job} --calibrate")).fails_with("needs the whole model");
    sandbox.run(&format!("{job} --verify")).fails_with("--verify");
}

/// Writes the default model as `m.gguf`, dated long ago, with `change` made to the data of `tensor`.
fn save_older(sandbox: &Sandbox, tensor: &str, change: impl Fn(&mut [u8])) {
    let source = Llama::default().build();
    let mut model = MemoryModel::default();
    model.metadata = source.metadata.clone();
    for (index, info) in source.tensors().iter().enumerate() {
        let mut data = source.load(index).unwrap().into_owned();
        if info.name() == tensor {
            change(&mut data);
        }
        model.push(info.clone(), data).unwrap();
    }
    model.save(&sandbox.path("m.gguf"), &Default::default()).unwrap();
    let file = std::fs::File::options().write(true).open(sandbox.path("m.gguf")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
}

#[test]
fn a_shard_is_redone_if_any_of_its_source_differs() {
    const ROW_BYTES: usize = 512;
    let sandbox = Sandbox::with(&Llama::default().build());
    let job = format!("quantize m.gguf out.gguf Q4_0 {SHARDED}");
    sandbox.run(&job).ok();
    save_older(&sandbox, "token_embd.weight", |data| data[200 * ROW_BYTES..204 * ROW_BYTES].fill(0));
    assert_eq!(kept(&sandbox, &job), [false, true, true]);
    let resumed = shards(&sandbox, "out");
    sandbox.run(&job).ok();
    assert!(shards(&sandbox, "out") == resumed);
}

#[test]
fn a_source_that_is_written_to_during_the_run_gives_no_output() {
    let sandbox = Sandbox::with(&Llama::default().build());
    let source = sandbox.open("m.gguf");
    let recipe = Recipe::new(Some(FileType::Q8_0));
    let plan = Plan::new(&source, &recipe, &sandbox.path("out.gguf"), &Default::default()).unwrap();
    let file = std::fs::File::options().write(true).open(sandbox.path("m.gguf")).unwrap();
    let error = plan.write(Isa::best(), &|_| file.set_modified(SystemTime::UNIX_EPOCH).unwrap()).unwrap_err();
    assert_contains(&error.to_string(), "was written to while it was being read");
    assert_eq!(sandbox.names(), ["m.gguf"]);
}
