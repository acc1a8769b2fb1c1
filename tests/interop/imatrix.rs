//! Importance matrices against llama-imatrix's, and in llama-quantize.

use std::path::{Path, PathBuf};

use ggufkit_gguf::{Gguf, Sharding, TensorSource};
use ggufkit_quant::Imatrix;

use crate::common::Llama;
use crate::models::{GPT2, SMOLLM2, f16, scratch};
use crate::tools::{ggufkit, llama, run, wikitext};

/// Collects with ggufkit and with llama-imatrix, in that order.
fn collect_with_both(model: &Path, flags: &str, folder: &Path) -> [PathBuf; 2] {
    let arguments = format!("imatrix -dev none -c 128 -b 128 --chunks 2 --chunk 1 --process-output --no-ppl {flags}");
    [("ours", ggufkit(&arguments)), ("stock", llama(&arguments))].map(|(name, mut command)| {
        run(command.arg("-m").arg(model).arg("-f").arg(wikitext()).arg("-o").arg(folder.join(name)));
        folder.join(name)
    })
}

/// The same entries and counts, and every value within 1%.
fn assert_agree(files: &[PathBuf; 2]) {
    let [ours, stock] = files.each_ref().map(|path| Imatrix::read(path).unwrap());
    assert_eq!((ours.entries().len(), ours.chunk_count), (stock.entries().len(), stock.chunk_count));
    let mut worst = (0.0, "");
    for ((name, ours), (stock_name, stock)) in ours.entries().into_iter().zip(stock.entries()) {
        assert_eq!((name, ours.counts(), ours.columns()), (stock_name, stock.counts(), stock.columns()));
        let unequal = ours.sums().iter().zip(stock.sums()).filter(|(ours, stock)| ours != stock);
        let largest = unequal.map(|(ours, stock)| (ours / stock - 1.0).abs()).max_by(f32::total_cmp).unwrap_or(0.0);
        assert!(largest.is_finite(), "{name}");
        if largest > worst.0 {
            worst = (largest, name);
        }
    }
    println!("the largest difference is {:.3}%, in {}", 100.0 * worst.0, worst.1);
    assert!(worst.0 <= 0.01, "{worst:?}");
}

#[test]
fn values_on_real_models_agree() {
    for model in [GPT2, SMOLLM2] {
        assert_agree(&collect_with_both(&f16(model), "", scratch().path()));
    }
}

#[test]
fn each_quantizer_takes_both_tools_files_in_both_formats() {
    let folder = scratch();
    let (model, output) = (folder.path().join("m.gguf"), folder.path().join("out.gguf"));
    Llama::default().build().save(&model, &Sharding::default()).unwrap();
    for format in ["gguf", "dat"] {
        let files = collect_with_both(&model, &format!("--output-format {format}"), folder.path());
        assert_agree(&files);
        for (imatrix, mut quantize) in files.iter().zip([llama("quantize"), ggufkit("quantize")]) {
            run(quantize.arg("--imatrix").arg(imatrix).arg(&model).arg(&output).arg("Q2_K_S"));
            let written = Gguf::open(&output).unwrap();
            let count = |key| written.metadata().required::<u32>(&format!("quantize.imatrix.{key}_count")).unwrap();
            assert_eq!([count("entries"), count("chunks")], [15, 2]);
        }
    }
}
