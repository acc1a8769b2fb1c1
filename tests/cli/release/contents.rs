//! What a release holds.

use ggufkit_gguf::{TensorSource, TensorType};
use sha2::{Digest, Sha256};

use super::{BRIEFLY, contents, llama, models, part, release, text};
use crate::calibrate::divergences;
use crate::common::number;
use crate::support::{Sandbox, assert_contains, fixture, type_of};

const DOCUMENTS: [&str; 7] =
    ["Modelfile", "README.md", "SHA256SUMS", "ggufkit-release.json", "params", "quality.svg", "template"];

fn in_tests(path: &str) -> String {
    fixture("..").join(path).canonicalize().unwrap().display().to_string()
}

#[test]
fn the_usual_ladder_is_what_its_dry_run_lists() {
    let sandbox = llama();
    let plan = sandbox.run(&release("new/out", "--dry-run --json")).json();
    assert!(number(&plan["expected_seconds"]) > 0.0);
    assert!(!sandbox.path("new").exists());
    let report = sandbox.run(&release("new/out", "--json")).json();

    let files = contents(&sandbox.path("new/out"));
    let tags = ["IQ4_XS", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "imatrix"];
    let expected = DOCUMENTS.map(String::from).into_iter().chain(tags.map(|tag| format!("tiny-{tag}.gguf")));
    assert_eq!(Vec::from_iter(files.keys().cloned()), Vec::from_iter(expected));
    let listing = sandbox.run(&release("other", "--dry-run")).ok();
    files.keys().for_each(|name| assert_contains(&listing, name));

    let sums = text(&sandbox, "new/out/SHA256SUMS");
    assert_eq!(sums.lines().count(), tags.len());
    for tag in tags {
        let name = format!("tiny-{tag}.gguf");
        let sum: String = Sha256::digest(&files[&name]).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_contains(&sums, &format!("{sum}  {name}\n"));
        if tag != "imatrix" {
            assert_eq!(part(&plan, tag)["files"][0]["size_bytes"], files[&name].len());
            assert_eq!(part(&report, tag)["judgement"]["rounding"], "calibrated");
        }
    }
    let recommended = report["recommended"].as_str().unwrap();
    assert_contains(&text(&sandbox, "new/out/Modelfile"), &format!("tiny-{recommended}.gguf"));
    sandbox.run("quantize checkpoint again.gguf IQ4_NL --imatrix new/out/tiny-imatrix.gguf").ok();
}

#[test]
fn its_figures_are_those_of_verify() {
    let sandbox = llama();
    let report = sandbox.run(&release("out", "--quants Q4_0 --json")).json();
    let verified = sandbox.run("verify out/tiny-Q4_0.gguf --against checkpoint -c 128 --chunks 2 --json").json();
    let ratio = number(&part(&report, "Q4_0")["judgement"]["distance"]) / number(&verified["models"][0]["kld_mean"]);
    assert!((ratio - 1.0).abs() < 1e-4, "{ratio}");
    let fit = sandbox.run("fit out/tiny-Q4_0.gguf -c 512 -ngl 0 --json").json();
    assert!(number(&part(&report, "Q4_0")["judgement"]["memory_bytes"]) > number(&fit["weights_bytes"]));
}

#[test]
fn a_ladder_calibrates_each_mechanism_about_as_well_as_a_run_of_its_own() {
    let mut ratios = Vec::new();
    for family in ["llama", "gpt2", "gemma4", "granite", "qwen3moe", "qwen35", "deepseek3", "nemotron_h_moe"] {
        let (sandbox, _) = Sandbox::with_checkpoint(family);
        sandbox.run(&release("out", "--quants Q4_0,Q8_0")).ok();
        sandbox.run("quantize checkpoint alone.gguf Q4_0 --calibration-chunks 4").ok();
        sandbox.run("quantize checkpoint plain.gguf Q4_0").ok();
        sandbox.run("quantize checkpoint fine.gguf Q8_0").ok();
        let files = ["out/tiny-Q4_0.gguf", "alone.gguf", "plain.gguf", "out/tiny-Q8_0.gguf", "fine.gguf"];
        let [rung, alone, plain, fine_rung, fine] = divergences(&sandbox, "checkpoint", files);
        println!("{family}: {rung:.5} in a ladder, {alone:.5} alone, {plain:.5} plain; Q8_0 {:.2}", fine_rung / fine);
        assert!(rung < plain && fine_rung < 1.1 * fine, "{family}");
        ratios.push(rung / alone);
    }
    assert!(ratios.iter().sum::<f64>() < 1.05 * ratios.len() as f64, "{ratios:?}");
}

#[test]
fn tiers_sizes_names_and_shards() {
    let sandbox = llama();
    sandbox.run(&release("out", "--quants q4_k_l,90K,F16 --names {model}.{tag} --split-max-size 150K")).ok();
    let shards = ["F16/tiny.F16-00001-of-00002.gguf", "F16/tiny.F16-00002-of-00002.gguf"];
    let whole = ["tiny-imatrix.gguf", "tiny.90KB.gguf", "tiny.Q4_K_L.gguf"];
    assert_eq!(models(&sandbox, "out"), [&shards[..], &whole].concat());
    assert!((85_000..=90_000).contains(&sandbox.read("out/tiny.90KB.gguf").len()));
    let tier = sandbox.open("out/tiny.Q4_K_L.gguf");
    assert_eq!(["token_embd.weight", "output.weight"].map(|name| type_of(&tier, name)), [TensorType::Q8_0; 2]);
    assert_ne!(type_of(&tier, "blk.0.ffn_up.weight"), TensorType::Q8_0);
    assert_contains(&text(&sandbox, "out/README.md"), "[F16](./F16)");
    assert!(!text(&sandbox, "out/Modelfile").contains("F16"));
}

#[test]
fn quicker_ladders_are_those_of_quantize() {
    let sandbox = llama();
    sandbox.run(&release("weighted", "--quants Q4_0 --no-calibrate")).ok();
    sandbox.run("release checkpoint plain --model-name tiny --quants Q4_0 --quick --max-kld 20").ok();
    assert_eq!(models(&sandbox, "plain"), ["tiny-Q4_0.gguf"]);
    for (folder, flags) in [("weighted", "--imatrix weighted/tiny-imatrix.gguf"), ("plain", "")] {
        sandbox.run(&format!("quantize checkpoint alone.gguf Q4_0 {flags}")).ok();
        let hash = |file: &str| sandbox.run(&format!("hash {file} --json")).json()["sha256"].clone();
        assert_eq!(hash(&format!("{folder}/tiny-Q4_0.gguf")), hash("alone.gguf"), "{folder}");
    }
}

#[test]
fn a_projector_and_a_draft_block_get_files_of_their_own() {
    let sandbox = Sandbox::new();
    let run = |source: &str, rest: &str| {
        let mut command = sandbox.command(&format!("release --model-name tiny --quants Q8_0 {BRIEFLY}"));
        let run = crate::support::Run::of(command.arg(in_tests(source)).args(rest.split(' ')));
        run.ok();
        run.stderr()
    };
    assert!(!run("projectors/idefics3", "vision").contains("only its text model"));
    assert_eq!(models(&sandbox, "vision"), ["mmproj-tiny-F16.gguf", "tiny-Q8_0.gguf", "tiny-imatrix.gguf"]);
    sandbox.run("validate vision/tiny-Q8_0.gguf --mmproj vision/mmproj-tiny-F16.gguf").ok();
    assert_contains(&text(&sandbox, "vision/README.md"), "pipeline_tag: \"image-text-to-text\"");
    run("projectors/idefics3", "text --no-mmproj");
    assert_eq!(models(&sandbox, "text"), ["tiny-Q8_0.gguf", "tiny-imatrix.gguf"]);

    run("fixtures/qwen35-mtp", "drafted");
    let draft = sandbox.open("drafted/mtp-tiny-Q8_0.gguf");
    assert!(draft.tensors().iter().any(|tensor| tensor.name().contains("nextn")));
    assert!(draft.tensors().iter().all(|tensor| tensor.layer() != Some(0)));

    for (encoder, measure, flag) in
        [("bert", "Cosine distance", "--embeddings"), ("bert-reranker", "Score difference", "--reranking")]
    {
        let mut command = sandbox.command("release --calibration-chunks 8 --quants Q8_0,F16");
        crate::support::Run::of(command.arg(in_tests(&format!("encoders/{encoder}"))).arg(encoder)).ok();
        let card = text(&sandbox, &format!("{encoder}/README.md"));
        assert_contains(&card, measure);
        assert_contains(&card, flag);
    }
}

#[test]
fn a_quant_that_fails_is_not_published() {
    let sandbox = llama();
    let report = sandbox.run(&release("all", "--quants Q4_0,Q8_0 --json")).json();
    let limit = number(&part(&report, "Q4_0")["judgement"]["distance"]) / 2.0;
    let strict = |folder| release(folder, "--quants Q4_0,Q8_0").replace("--max-kld 20", &format!("--max-kld {limit}"));
    // In `all`, it was published before the limit was set.
    for folder in ["out", "out", "all"] {
        assert_contains(&sandbox.run(&strict(folder)).exits(1), "Q4_0 is not published: its KL divergence");
        assert_eq!(models(&sandbox, folder), ["tiny-Q8_0.gguf", "tiny-imatrix.gguf"]);
        for document in ["README.md", "SHA256SUMS", "Modelfile", "quality.svg"] {
            assert!(!text(&sandbox, &format!("{folder}/{document}")).contains("Q4_0"), "{document}");
        }
    }
    sandbox.run(&release("out", "--quants Q4_0,Q8_0")).ok();
    assert!(sandbox.read("out/tiny-Q4_0.gguf").len() > 1000);
}
