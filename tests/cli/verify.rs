//! `verify`.

use crate::common::{Llama, assert_near, number};
use crate::support::{Sandbox, assert_contains, fixture};

#[test]
fn a_lossless_copy_has_no_divergence() {
    for family in ["llama", "gpt2"] {
        let (sandbox, expected) = Sandbox::with_checkpoint(family);
        sandbox.run("convert checkpoint -o m.gguf").ok();
        let report =
            sandbox.run("verify checkpoint m.gguf --against checkpoint -f text -c 64 --max-kld 0 --json").json();
        for row in [&report["models"][0], &report["models"][1]] {
            let fields = ["kld_mean", "kld_error", "kld_p99", "same_top", "ppl_ratio"].map(|field| number(&row[field]));
            assert_eq!(fields, [0.0, 0.0, 0.0, 1.0, 1.0]);
            assert_near(family, number(&row["ppl"]), number(&expected["perplexity"]), 2e-5);
        }
    }
}

#[test]
fn divergence_grows_as_bits_fall_and_max_kld_is_a_gate() {
    let sandbox = Sandbox::with(&Llama::default().build());
    let presets = ["Q8_0", "Q6_K", "Q5_K_S", "Q4_K_S", "Q3_K_S", "Q2_K"];
    for preset in presets {
        sandbox.run(&format!("quantize m.gguf {preset}.gguf {preset}")).ok();
    }
    let files = presets.map(|preset| format!("{preset}.gguf"));
    let command = format!("verify {} --against m.gguf -c 64 --chunks 2", files.join(" "));
    let report = sandbox.run(&format!("{command} --json")).json();
    let rows = report["models"].as_array().unwrap();
    assert_eq!(rows.len(), files.len());
    for (row, file) in rows.iter().zip(&files) {
        assert_eq!(row["path"], **file);
        assert_eq!(row["size_bytes"], sandbox.read(file).len());
        assert!(0.0 < number(&row["kld_error"]) && number(&row["kld_mean"]) < number(&row["kld_p99"]), "{row}");
    }
    assert_near("bits per weight of Q8_0", number(&rows[0]["bpw"]), 8.5, 0.01);
    assert!(rows.is_sorted_by(|a, b| number(&a["kld_mean"]) < number(&b["kld_mean"])), "{report}");

    let worst = number(&rows[5]["kld_mean"]);
    sandbox.run(&format!("{command} --max-kld {}", 1.01 * worst)).ok();
    let text = sandbox.run(&format!("{command} -v --max-kld {}", 0.99 * worst)).exits(1);
    assert_contains(&text, "Q2_K.gguf: FAILED");
    assert_contains(&text, "Q3_K_S.gguf: passed");
}

#[test]
fn rounding_to_16_bits_does_not_show_beside_the_finest_quant() {
    let sandbox = Sandbox::with(&Llama::default().build());
    sandbox.run("quantize m.gguf q.gguf Q8_0").ok();
    let command = "verify q.gguf --against m.gguf -c 64 --chunks 4 --json";
    let kld = |flag: &str| number(&sandbox.run(&format!("{command} {flag}")).json()["models"][0]["kld_mean"]);
    assert_near("the default", kld(""), kld("--exact"), 0.01);
    sandbox.run(&format!("{command} --exact --fast")).fails_with("--fast");
}

#[test]
fn the_default_is_eight_chunks_of_the_built_in_text() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    let report = sandbox.run("verify checkpoint --against checkpoint --json").json();
    assert_eq!(report["text"], "built-in");
    assert_eq!([&report["chunks"], &report["context"], &report["scored_tokens"]], [8, 512, 8 * 255]);
}

#[test]
fn a_missing_or_foreign_reference_is_an_error() {
    let (sandbox, _) = Sandbox::with_checkpoint("gpt2");
    sandbox.run("verify checkpoint --against absent.gguf").fails_with("absent.gguf");
    let mut command = sandbox.command("verify checkpoint --against");
    crate::support::Run::of(command.arg(fixture("llama"))).fails_with("cannot be compared");
    sandbox.run("verify checkpoint --against checkpoint --max-kld nan").fails_with("--max-kld");
}
