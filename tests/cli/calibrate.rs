//! `quantize --calibrate`, and the target sizes.

use ggufkit_gguf::{TensorSource, TensorType};
use serde_json::Value;

use crate::common::{Llama, number};
use crate::support::{Run, Sandbox, assert_contains, fixture, type_of};

const BRIEFLY: &str = "--calibration-chunks 2";

/// The divergence of each of `files` from `reference`, on the text that `verify` has built in.
pub fn divergences<const N: usize>(sandbox: &Sandbox, reference: &str, files: [&str; N]) -> [f64; N] {
    let report =
        sandbox.run(&format!("verify {} --against {reference} -c 256 --chunks 4 --json", files.join(" "))).json();
    std::array::from_fn(|index| number(&report["models"][index]["kld_mean"]))
}

fn needed_megabytes(refused: &Run) -> f64 {
    refused.stderr().split_once("calibration needs ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

fn field(report: &Value, name: &str) -> Vec<String> {
    report["tensors"].as_array().unwrap().iter().map(|tensor| tensor[name].to_string()).collect()
}

#[test]
fn every_family_comes_closer_to_its_source_in_the_same_types() {
    let families = fixture("").read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let families: Vec<_> = families.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert!(families.len() >= 16);
    // The rows of the two deepest are too short for any block.
    for family in families.into_iter().filter(|name| !["command-r-plus", "exaone4-32b"].contains(&name.as_str())) {
        let (sandbox, _) = Sandbox::with_checkpoint(&family);
        let quantize = |rest: &str| {
            sandbox.run(&format!("quantize checkpoint {rest} Q4_0 --pure --allow-requantize --json")).json()
        };
        let (plain, calibrated) = (quantize("plain.gguf"), quantize("--calibration-chunks 6 calibrated.gguf"));
        assert_eq!(field(&plain, "type"), field(&calibrated, "type"));
        let [plain, calibrated] = divergences(&sandbox, "checkpoint", ["plain.gguf", "calibrated.gguf"]);
        println!("{family}: {calibrated:.5} against {plain:.5}");
        assert!(calibrated < 0.95 * plain, "{family}: {calibrated} against {plain}");
        assert_eq!(sandbox.names(), ["calibrated.gguf", "checkpoint", "plain.gguf", "text"]);
    }
}

#[test]
fn every_mechanism_meets_a_target_size() {
    let families = ["gemma4", "gemma4-moe", "llama4", "deepseek3", "lfm2moe", "nemotron_h_moe", "glm4moe", "deepseek4"];
    for family in families {
        let (sandbox, _) = Sandbox::with_checkpoint(family);
        sandbox.run("quantize checkpoint plain.gguf Q5_1 --pure").ok();
        let size = sandbox.read("plain.gguf").len();
        sandbox.run(&format!("quantize checkpoint chosen.gguf --target-size {size}")).ok();
        assert!(sandbox.read("chosen.gguf").len() <= size, "{family}");
        let [plain, chosen] = divergences(&sandbox, "checkpoint", ["plain.gguf", "chosen.gguf"]);
        assert!(chosen < plain, "{family}: {chosen} against {plain}");
    }
}

#[test]
fn the_file_tells_how_it_was_made_and_not_where() {
    let (sandbox, expected) = Sandbox::with_checkpoint("llama");
    sandbox.write("checkpoint/notes.txt", expected["text"].as_str().unwrap().repeat(20));
    let command = |output: &str, threads| {
        let mut command =
            sandbox.command(&format!("quantize checkpoint {output} IQ4_NL {threads} {BRIEFLY} --calibration-text"));
        Run::of(command.arg(sandbox.path("checkpoint/notes.txt"))).ok();
    };
    command("one.gguf", 1);
    command("three.gguf", 3);
    assert!(sandbox.read("one.gguf") == sandbox.read("three.gguf"));
    let written = sandbox.open("one.gguf");
    let text = |name| written.metadata().text(&format!("quantize.calibration.{name}")).unwrap();
    assert_eq!([text("dataset"), text("backend")], ["notes.txt", "cpu"]);
    assert_eq!(written.metadata().required::<u32>("quantize.calibration.chunks_count").unwrap(), 2);
    assert!(!String::from_utf8_lossy(&sandbox.read("one.gguf")).contains(sandbox.path("").to_str().unwrap()));

    for uncalibrated in ["one.gguf other.gguf Q4_0 --allow-requantize", "checkpoint other.gguf F16 --calibrate"] {
        sandbox.run(&format!("quantize {uncalibrated}")).ok();
        assert!(sandbox.open("other.gguf").metadata().get("quantize.calibration.method").is_none());
    }
}

#[test]
fn a_killed_run_resumes_to_the_same_bytes_and_distrusts_damaged_pieces() {
    let sandbox = Sandbox::with(&Llama { layers: 6, ..Llama::default() }.build());
    let command = |output: &str| format!("quantize m.gguf {output} IQ2_XS {BRIEFLY}");
    sandbox.run(&command("whole.gguf")).ok();

    let mut child = sandbox.command(&command("out.gguf")).stderr(std::process::Stdio::null()).spawn().unwrap();
    let pieces = || {
        let files =
            sandbox.path("out.gguf.calibration").read_dir().into_iter().flatten().flatten().map(|file| file.path());
        files.filter(|path| path.extension().is_some_and(|ending| ending == "piece")).collect::<Vec<_>>()
    };
    while pieces().len() < 13 {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be killed");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(!sandbox.path("out.gguf").exists());

    let latest = pieces().into_iter().max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
    let mut bytes = std::fs::read(&latest).unwrap();
    bytes[100] ^= 1;
    std::fs::write(latest, bytes).unwrap();
    sandbox.write("out.gguf.calibration/mine.txt", "not ggufkit's");
    let run = sandbox.run(&command("out.gguf"));
    run.ok();
    assert_contains(&run.stderr(), "resuming");
    assert!(sandbox.read("out.gguf") == sandbox.read("whole.gguf"));
    assert_eq!(sandbox.path("out.gguf.calibration").read_dir().unwrap().count(), 1);
}

#[test]
fn experts_that_see_few_tokens_are_rounded_plainly() {
    let sandbox = Sandbox::with(&Llama { layers: 1, feed_forward: 32, experts: 64, ..Llama::default() }.build());
    let run = sandbox.run(&format!("quantize m.gguf out.gguf Q5_0 {BRIEFLY} --verify -c 64 --chunks 2 --max-kld 0.05"));
    run.ok();
    assert_contains(&run.stderr(), "got plain weighted rounding");
}

#[test]
fn a_target_is_nearly_met_never_passed_and_leaves_rules_alone() {
    let sandbox = Sandbox::with(&Llama::default().build());
    for flags in ["", BRIEFLY, "--split-max-tensors 5"] {
        let command =
            format!("quantize m.gguf out.gguf --target-size 700K --tensor-type blk.1.attn_v=q8_0 {flags} --json");
        let report = sandbox.run(&command).json();
        let files = report["files"].as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap());
        let size: usize = files.clone().map(|path| sandbox.read(path).len()).sum();
        assert!((693_000..=700_000).contains(&size), "{flags}: {size}");
        let written = sandbox.open(files.clone().next().unwrap());
        assert_eq!(type_of(&written, "blk.1.attn_v.weight"), TensorType::Q8_0);
        assert_eq!(written.metadata().required::<u64>("quantize.target.bytes").unwrap(), 700_000);
    }
    let names = sandbox.names();
    let report = sandbox.run("quantize m.gguf dry.gguf --target-bpw 2.5 --dry-run --json").json();
    assert!((2.475..=2.5).contains(&number(&report["bpw"])), "{}", report["bpw"]);
    assert_eq!(sandbox.names(), names);
}

#[test]
fn each_of_several_sizes_gets_the_file_that_it_would_alone() {
    let sandbox = Sandbox::with(&Llama::default().build());
    sandbox.run(&format!("quantize m.gguf out-{{type}}.gguf --target-size 500K,0.7M {BRIEFLY}")).ok();
    sandbox.run(&format!("quantize m.gguf alone.gguf --target-size 700K {BRIEFLY}")).ok();
    assert!((495_000..=500_000).contains(&sandbox.read("out-500K.gguf").len()));
    assert!(sandbox.read("out-0.7M.gguf") == sandbox.read("alone.gguf"));
}

#[test]
fn a_memory_target_gives_the_largest_file_that_fit_accepts() {
    let sandbox = Sandbox::with(&Llama::default().build());
    sandbox.run("quantize m.gguf preset.gguf Q4_K_S").ok();
    let fits = |file: &str, bytes: u64| sandbox.run(&format!("fit {file} --memory {bytes} -c 256")).0.status.success();
    let sizes = Vec::from_iter((1..1 << 14).map(|units| units << 12));
    let memory = sizes[sizes.partition_point(|&bytes| !fits("preset.gguf", bytes))];

    sandbox.run(&format!("quantize m.gguf out.gguf --target-memory {memory} --target-context 256")).ok();
    assert!(fits("out.gguf", memory) && !fits("out.gguf", memory - 30_000));
    let [preset, chosen] = divergences(&sandbox, "m.gguf", ["preset.gguf", "out.gguf"]);
    assert!(chosen < preset, "{chosen} against {preset}");
}

/// With little memory, most of the text's activations are in a file.
#[test]
fn memory_changes_no_byte() {
    let (sandbox, _) = Sandbox::with_checkpoint("granitemoe");
    let job = |output: &str, memory: &str| {
        sandbox.run(&format!("quantize checkpoint {output} Q4_0 2 --calibration-chunks 40 {memory}"))
    };
    let refused = job("little.gguf", "--memory 1M");
    job("little.gguf", &format!("--memory {}M", needed_megabytes(&refused).ceil() + 8.0)).ok();
    job("much.gguf", "").ok();
    assert!(sandbox.read("little.gguf") == sandbox.read("much.gguf"));
}

/// Without its norm, a block gives nothing, so its matrices have the same weights and no effect.
#[test]
fn bits_go_where_they_matter_to_the_output() {
    let source = Llama::default().build();
    let mut model = ggufkit_gguf::MemoryModel::default();
    model.metadata = source.metadata.clone();
    for (index, info) in source.tensors().iter().enumerate() {
        let data = source
            .load(index)
            .unwrap()
            .iter()
            .map(|&byte| if info.name() == "blk.0.ffn_norm.weight" { 0 } else { byte })
            .collect();
        model.push(info.clone(), data).unwrap();
    }
    let sandbox = Sandbox::with(&model);
    let size = sandbox.run("quantize m.gguf preset.gguf Q4_K_S --json").json()["size_bytes"].clone();
    sandbox.run(&format!("quantize m.gguf chosen.gguf --target-size {size}")).ok();
    assert_eq!(type_of(&sandbox.open("chosen.gguf"), "blk.0.ffn_up.weight"), TensorType::IQ1_S);
    let [preset, chosen] = divergences(&sandbox, "m.gguf", ["preset.gguf", "chosen.gguf"]);
    assert!(chosen < 0.5 * preset, "{chosen} against {preset}");
}

#[test]
fn bad_requests_are_refused_and_leave_nothing() {
    let sandbox = Sandbox::with(&Llama::default().build());
    crate::support::small_model().save(&sandbox.path("odd.gguf"), &Default::default()).unwrap();
    sandbox.write("short", "too little");
    let names = sandbox.names();
    for (arguments, problem) in [
        ("m.gguf out.gguf --target-size 100K", "the smallest that its types"),
        ("m.gguf out.gguf Q4_0 --target-size 1M", "no TYPE"),
        ("m.gguf out.gguf --target-size 1M,2M", "several sizes need {type}"),
        ("m.gguf {type}.gguf --target-size 1M,1000K", "is given twice"),
        ("m.gguf out.gguf --target-memory 100K", "even the smallest types"),
        ("m.gguf out.gguf Q4_0 --target-context 512", "--target-memory"),
        ("m.gguf out.gguf --target-bpw nan", "above 0"),
        ("m.gguf out.gguf --target-bpw 4 --target-size 1M", "cannot be used with"),
        ("m.gguf out.gguf Q4_0 --calibration-text short", "use a longer text"),
        ("m.gguf out.gguf Q4_0 --calibration-text absent", "cannot read absent"),
        ("m.gguf out.gguf Q4_0 --calibration-chunks 0", "--calibration-chunks"),
        ("m.gguf out.gguf Q4_0 --calibrate --prune-layers 1", "cannot be used with"),
        ("m.gguf out.gguf Q4_0 --calibrate --memory 30M", "allow more memory"),
        ("m.gguf m.gguf Q4_0 --calibrate", "same file as an input"),
        ("odd.gguf out.gguf Q4_0 --calibrate", "needs a model that ggufkit can run"),
    ] {
        sandbox.run(&format!("quantize {arguments}")).fails_with(problem);
        assert_eq!(sandbox.names(), names, "{arguments}");
    }
}

#[test]
fn too_little_memory_is_refused_at_once_with_a_figure_that_suffices() {
    let sandbox = Sandbox::with(&Llama::default().build());
    let job = format!("quantize m.gguf out.gguf --target-bpw 4 {BRIEFLY} --memory");
    let refused = sandbox.run(&format!("{job} 60M"));
    refused.fails_with("allow more memory");
    // A survey would have told of its progress.
    assert!(!refused.stderr().contains("note:"), "{}", refused.stderr());
    assert_eq!(sandbox.names(), ["m.gguf"]);

    sandbox.run(&format!("{job} {}M", (1.1 * needed_megabytes(&refused)).ceil())).ok();
}

#[test]
fn a_feed_forward_is_weighted_by_its_norm_under_either_name() {
    for (family, tensor) in [("gpt-oss", "ffn_up_exps"), ("qwen35", "ffn_up"), ("llama", "ffn_up")] {
        let (sandbox, _) = Sandbox::with_checkpoint(family);
        let report = sandbox.run("quantize checkpoint out.gguf Q4_0 --pure --dry-run --json").json();
        let name = format!("blk.0.{tensor}.weight");
        let planned = report["tensors"].as_array().unwrap().iter().find(|planned| planned["name"] == name).unwrap();
        assert_eq!(planned["importance"], "norm", "{family}");
    }
}
