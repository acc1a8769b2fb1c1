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
mod device;
mod error;
mod eval;
pub mod fit;
mod host;
pub mod internal;
mod model;
mod program;
mod runner;
mod sampler;
mod schedule;
mod session;
mod text;
mod throughput;

pub use backend::gpu::{Adapter, Api, Gpu, GpuInfo, GpuKind, KernelCheck};
pub use calibrate::{Calibrated, Calibrator, survey};
pub use device::{Budget, Device};
pub use error::{Error, Result};
pub use eval::{CollectOptions, Comparison, Corpus, Estimate, LogitsFile, Perplexity, collect, compare, perplexity};
/// The first name of [`fit`].
pub use fit as plan;
pub use model::{Model, OwnedModel};
pub use program::DEFAULT_BATCH;
pub use sampler::Sampler;
pub use schedule::predict_session;
pub use session::Session;
pub use text::{
    ChatError, ChatTemplate, Conversation, EncodeOptions, Message, Tokenizer, TokenizerError, built_in_calibration,
    isolate_chat_templates, sample_text,
};
pub use throughput::Workload;
