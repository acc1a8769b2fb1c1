//! ggufkit against llama.cpp, the `gguf` package and real models. `.ci/run` sets up what it needs:
//!
//! | Variable | Value |
//! |---|---|
//! | `LLAMA_CPP_BIN` | The folder of llama.cpp's programs |
//! | `GGUFKIT_OLLAMA` | The program `ollama`, version 0.24 |
//! | `GGUFKIT_PYTHON` | A Python that has the `gguf` package |
//! | `GGUFKIT_SHARED` | A folder with `text/wikitext2-test.txt`, llama.cpp's test vocabularies in `vocab/`, published `configs/`, and `qwen3-tokenizer/` |
//!
//! Models come from the Hugging Face hub. `--nocapture` shows the measured agreements, and `--ignored` repeats some
//! tests on more text and presets.

mod adapters;
mod big_endian;
mod calibration;
#[path = "../common/mod.rs"]
mod common;
mod configs;
mod docs;
mod drop_in;
mod encoders;
mod evaluation;
mod executors;
mod families;
mod files;
mod hub;
mod imatrix;
mod models;
mod ollama;
mod presets;
mod pretokenizers;
mod projectors;
mod quantized;
mod release;
mod tokenizer;
mod tools;
mod upload;
#[path = "../common/upload_hub/mod.rs"]
mod upload_hub;
