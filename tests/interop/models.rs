//! Files that several tests use. Each is made once in a run.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use tempfile::TempDir;

use crate::tools::{ggufkit, llama, run};

pub const GPT2: &str = "hf://openai-community/gpt2";
/// Its rows of 576 make most K-quants fall back.
pub const SMOLLM2: &str = "hf://HuggingFaceTB/SmolLM2-135M-Instruct";
/// A mixture of experts.
pub const GRANITE: &str = "hf://ibm-granite/granite-3.1-1b-a400m-instruct";

/// What transformers finds in f32 on the first chunks of 512 tokens of WikiText, as `perplexities.py` prints it.
pub fn transformers_perplexity(model: &str, chunks: usize) -> f64 {
    let running = match model {
        GPT2 => [17.0063, 23.8878, 26.8321, 26.8485, 26.1939, 26.7521, 26.9889, 27.6736],
        SMOLLM2 => [10.5026, 17.2607, 18.9757, 18.1034, 17.9156, 18.2206, 18.3156, 19.3285],
        GRANITE => [5.8002, 6.9782, 7.5196, 8.2849, 8.4231, 8.4479, 8.7556, 8.9635],
        _ => panic!("{model} has no reference"),
    };
    running[chunks - 1]
}

/// Emptied at first use, so that no file comes from an earlier build.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("interop");
    if folder.exists() {
        std::fs::remove_dir_all(&folder).unwrap();
    }
    std::fs::create_dir_all(&folder).unwrap();
    folder
});

/// A folder for one test's own files.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(&*FOLDER).unwrap()
}

/// A hub model, converted to F16 by ggufkit.
pub fn f16(model: &str) -> PathBuf {
    static CONVERTING: Mutex<()> = Mutex::new(());
    let _converting = CONVERTING.lock().unwrap_or_else(PoisonError::into_inner);
    let path = FOLDER.join(format!("{}-F16.gguf", model.rsplit('/').next().unwrap()));
    if !path.exists() {
        run(ggufkit("convert --outtype F16").args([model, "-o"]).arg(&path));
    }
    path
}

/// One of the tiny checkpoints, and its conversion.
pub struct Fixture {
    pub name: String,
    pub checkpoint: PathBuf,
    pub model: PathBuf,
}

/// Every fixture that build 9222 knows. It must refuse the others, and `validate` must say so.
pub fn fixtures() -> &'static [Fixture] {
    const NEWER: [&str; 3] = ["deepseek4", "laguna", "muse-glimmer"];
    static ALL: LazyLock<Vec<Fixture>> = LazyLock::new(|| {
        let mut known = Vec::new();
        let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap();
        for checkpoint in entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
            let name = checkpoint.file_name().unwrap().to_string_lossy().into_owned();
            let model = FOLDER.join(format!("{name}.gguf"));
            run(ggufkit("convert").arg(&checkpoint).arg("-o").arg(&model));
            let findings = run(ggufkit("validate").arg(&model)).concat();
            assert_eq!(findings.contains("9222 does not know"), NEWER.contains(&&*name), "{name}: {findings}");
            if NEWER.contains(&&*name) {
                assert!(!llama("simple -n 1 -m").arg(&model).output().unwrap().status.success(), "{name}");
            } else {
                known.push(Fixture { name, checkpoint, model });
            }
        }
        assert!(known.len() + NEWER.len() >= ggufkit_gguf::arch::FAMILIES.len());
        known
    });
    &ALL
}

/// Quantizes `source` into `folder` with ggufkit and with llama-quantize, in that order.
pub fn quantize_with_both(source: &Path, preset: &str, imatrix: Option<&Path>, folder: &Path) -> [PathBuf; 2] {
    [("ours", ggufkit("quantize")), ("stock", llama("quantize"))].map(|(name, mut command)| {
        let path = folder.join(format!("{name}-{preset}.gguf"));
        if let Some(imatrix) = imatrix {
            command.arg("--imatrix").arg(imatrix);
        }
        run(command.arg(source).arg(&path).arg(preset));
        path
    })
}
