//! The flags for draft blocks, and the types that those get.

use ggufkit_gguf::{Gguf, TensorSource, TensorType};

use crate::support::{Sandbox, assert_contains, type_of};

const DRAFT_MATRIX: &str = "blk.2.ffn_up.weight";

fn has_layers(model: &Gguf) -> [bool; 2] {
    ["blk.0.ffn_up.weight", DRAFT_MATRIX].map(|name| model.find(name).is_some())
}

#[test]
fn a_draft_is_kept_dropped_or_written_apart() {
    let (sandbox, _) = Sandbox::with_checkpoint("qwen35-mtp");
    for (flags, expected) in [("", [true, true]), ("--no-mtp", [true, false]), ("--mtp", [false, true])] {
        sandbox.run(&format!("convert checkpoint -o out.gguf {flags}")).ok();
        sandbox.run("validate out.gguf").ok();
        assert_eq!(has_layers(&sandbox.open("out.gguf")), expected, "{flags}");
    }
    sandbox.run("run -m out.gguf -p a -n 1").fails_with("only draft blocks");
    sandbox.run("quantize out.gguf small.gguf Q8_0").ok();
    sandbox.run("quantize out.gguf other.gguf Q8_0 --no-mtp").fails_with("out.gguf is a file");
    sandbox.run("convert checkpoint -o out.gguf --mtp --no-mtp").fails_with("cannot be used with");

    sandbox.run("convert checkpoint -o out.gguf --mtp-from checkpoint --verify -c 32 --chunks 1").ok();
    assert_eq!(has_layers(&sandbox.open("out.gguf")), [true, true]);
    sandbox.run("convert checkpoint -o out.gguf --no-mtp").ok();
    sandbox.run("verify out.gguf --against checkpoint -c 32 --chunks 1").ok();
}

#[test]
fn a_draft_gets_a_safe_type_where_statistics_cover_only_the_layers() {
    let (sandbox, _) = Sandbox::with_checkpoint("qwen35-mtp");
    sandbox.run("imatrix -m checkpoint -f text -c 32 -o imatrix.gguf").ok();
    for statistics in ["--imatrix imatrix.gguf", "--calibration-chunks 1"] {
        let run = sandbox.run(&format!("quantize checkpoint out.gguf Q2_0 {statistics}"));
        run.ok();
        assert!(!run.stderr().contains("lacks"), "{}", run.stderr());
        let model = sandbox.open("out.gguf");
        assert_eq!(type_of(&model, "blk.1.ffn_up.weight"), TensorType::Q2_0);
        // Its rows are too short for Q4_K.
        assert_eq!(type_of(&model, DRAFT_MATRIX), TensorType::Q5_0);
    }
    assert_contains(&sandbox.run("quantize checkpoint Q2_0 --imatrix imatrix.gguf --dry-run").ok(), "raised from Q2_0");
}
