//! Run GGUF models to measure them: perplexity, KL divergence from a reference, and throughput.
//!
//! ```no_run
//! use ggufkit_exec::{Corpus, Device, EncodeOptions, Model, Tokenizer, perplexity, sample_text};
//! use ggufkit_gguf::{Gguf, TensorSource};
//! use ggufkit_quant::Isa;
//!
//! let file = Gguf::open("model.gguf")?;
//! let tokenizer = Tokenizer::from_metadata(file.metadata())?;
//! let options = EncodeOptions { add_special: true, parse_special: false };
//! let tokens = tokenizer.encode(sample_text().as_bytes(), options)?;
//! let corpus = Corpus::new(tokens, tokenizer.bos_to_add(), 512, Some(4))?;
//!
//! let model = Model::load(&file, &Device::cpu(None, Isa::best())?)?;
//! println!("{:.2}", perplexity(&model, &corpus, |_| ())?.estimate().value);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod bisect;
mod calibrate;
mod chat;
mod cpu;
mod device;
mod error;
mod eval;
mod forward;
mod gpu;
mod host;
mod model;
pub mod plan;
mod runner;
mod sample_text;
mod sampler;
mod schedule;
mod session;
mod throughput;
mod tokenizer;

pub use calibrate::{Calibrated, Calibrator, built_in_calibration, survey};
pub use chat::{ChatError, ChatTemplate, Conversation, Message, isolate_chat_templates};
pub use device::{Budget, Device};
pub use error::{Error, Result};
pub use eval::{
    CollectOptions, Comparison, Corpus, Estimate, LogitsFile, Perplexity, collect, compare, perplexity, scoring_memory,
};
pub use gpu::{Adapter, Api, Gpu, GpuInfo, GpuKind, KernelCheck};
pub use model::{DEFAULT_BATCH, Model};
pub use sample_text::sample_text;
pub use sampler::Sampler;
pub use schedule::predict_session;
pub use session::Session;
pub use throughput::Workload;
pub use tokenizer::{EncodeOptions, Tokenizer, TokenizerError};
