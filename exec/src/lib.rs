//! Every job of ggufkit as a value, and the executor that runs models for them.
//!
//! ```no_run
//! use ggufkit_exec::Device;
//! use ggufkit_exec::job::Quantize;
//! use ggufkit_gguf::FileType;
//!
//! let job = Quantize::new("hf://openai-community/gpt2", "gpt2.gguf", FileType::Q4_K_M).calibrate().verify();
//! let report = job.run(&Device::auto()?, &())?;
//! println!("passed: {}", report.passed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`job`] has the jobs. Below them are a [`Model`], its [`Session`], and [`perplexity`] and [`compare`], which score
//! it on a [`Corpus`]. [`fit`] predicts llama.cpp's memory, and [`hardware`] finds GPUs.

mod backend;
mod bisect;
mod calibrate;
mod device;
mod embedder;
mod error;
mod eval;
pub mod fit;
pub mod hardware;
mod host;
pub mod internal;
pub mod job;
mod model;
mod program;
mod render;
mod runner;
mod sampler;
mod schedule;
mod session;
mod text;
mod throughput;

pub use backend::gpu::{Adapter, Api, Gpu, GpuInfo, GpuKind, KernelCheck};
pub use calibrate::{Calibrated, Calibrator, survey};
pub use device::{Budget, Device};
pub use embedder::Embedder;
pub use error::{Error, Result};
pub use eval::{CollectOptions, Comparison, Corpus, Estimate, LogitsFile, Perplexity, collect, compare, perplexity};
/// The first name of [`fit`].
pub use fit as plan;
pub use model::{Model, OwnedModel};
pub use program::{CacheTypes, DEFAULT_BATCH};
pub use sampler::Sampler;
pub use schedule::predict_session;
pub use session::Session;
pub use text::{
    ChatError, ChatTemplate, Conversation, EncodeOptions, Message, Ollama, Tokenizer, TokenizerError,
    built_in_calibration, isolate_chat_templates, sample_text,
};
pub use throughput::Workload;
