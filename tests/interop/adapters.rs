//! LoRA files, applied by llama.cpp.

use serde_json::Value;

use crate::common::adapters::adapters;
use crate::common::assert_near;
use crate::models::scratch;
use crate::tools::{ggufkit, llama, number_after, run, run_whole};

#[test]
fn lora_files_have_the_perplexity_of_peft() {
    let folder = scratch();
    let [base, lora, text] = ["base.gguf", "lora.gguf", "text"].map(|name| folder.path().join(name));
    for adapter in adapters().into_iter().filter(|adapter| adapter.converts) {
        let checkpoint = adapter.folder.join("../../fixtures").join(&adapter.base);
        let expected: Value =
            serde_json::from_slice(&std::fs::read(checkpoint.join("expected.json")).unwrap()).unwrap();
        std::fs::write(&text, expected["text"].as_str().unwrap()).unwrap();
        run(ggufkit("convert --outtype F32").arg(&checkpoint).arg("-o").arg(&base));

        for (outtype, tolerance) in [("auto", 0.005), ("F16", 0.005), ("Q8_0", 0.01)] {
            run(ggufkit("convert --outtype").arg(outtype).arg(&adapter.folder).arg("-o").arg(&lora));
            let mut command = llama("perplexity -dev none -t 1 -c 64 -b 64 -m");
            let output = run_whole(command.arg(&base).arg("--lora").arg(&lora).arg("-f").arg(&text), "Final estimate");
            let found = number_after(&output, "Final estimate: PPL =");
            assert_near(&format!("{} in {outtype}", adapter.name), found, adapter.perplexity, tolerance);
        }
    }
}
