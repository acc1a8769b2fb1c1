//! Calibrated files, judged by llama-perplexity.

use crate::models::{GPT2, f16, scratch};
use crate::tools::{ggufkit, llama, llama_perplexity, number_after, run, run_whole, shared};

#[test]
fn calibration_beats_llama_quantize_on_the_same_text() {
    let (folder, source, text) = (scratch(), f16(GPT2), shared("text/wikitext2-valid.txt"));
    let [imatrix, logits, stock, ours] =
        ["imatrix", "logits", "stock.gguf", "ours.gguf"].map(|name| folder.path().join(name));
    run(ggufkit("imatrix --chunks 3 --no-ppl -f").arg(&text).arg("-m").arg(&source).arg("-o").arg(&imatrix));
    run(llama("quantize --imatrix").args([&imatrix, &source, &stock]).arg("Q3_K_M"));
    run(ggufkit("quantize --calibration-chunks 3 --calibration-text").args([&text, &source, &ours]).arg("Q3_K_M"));
    run(llama_perplexity(&source, 512, 1).arg("--save-all-logits").arg(&logits));
    let [stock, ours] = [stock, ours].map(|file| {
        let mut judge = llama_perplexity(&file, 512, 1);
        number_after(
            &run_whole(judge.args(["--kl-divergence", "--kl-divergence-base"]).arg(&logits), "Mean    KLD:"),
            "Mean    KLD:",
        )
    });
    println!("KLD {ours:.5} against {stock:.5}");
    assert!(ours < 0.7 * stock, "{ours} against {stock}");
}
