//! Read and write GGUF model files.
//!
//! A file, a shard set and a Hugging Face checkpoint all present one view, [`TensorSource`].
//! Output is planned as a [`Layout`], then filled in by a [`Writer`] that publishes it atomically.
//!
//! ```
//! use ggufkit_gguf::{Gguf, MemoryModel, Sharding, TensorInfo, TensorSource, TensorType};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("tiny.gguf");
//! let mut model = MemoryModel::default();
//! model.metadata.set("general.name", "tiny");
//! model.push(TensorInfo::new("bias", &[1], TensorType::F32)?, 0.5f32.to_le_bytes().to_vec())?;
//! model.save(&path, &Sharding::default())?;
//!
//! let file = Gguf::open(&path)?;
//! assert_eq!(file.metadata().text("general.name").as_deref(), Some("tiny"));
//! assert_eq!(*file.load(0)?, 0.5f32.to_le_bytes());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("tensor data is used as stored, so ggufkit needs a little-endian machine");

pub mod arch;
mod bpe;
mod charsmap;
mod checkpoint;
mod document;
mod edit;
mod error;
mod file;
mod file_type;
mod files;
mod hash;
mod header;
#[doc(hidden)]
pub mod internal;
mod journal;
pub mod keys;
pub mod limits;
mod lora;
mod memory;
mod metadata;
mod pretokenizers;
mod reader;
mod repack;
pub mod repository;
mod schema;
mod shard_names;
mod shards;
mod size;
mod sniff;
mod source;
mod split_keys;
mod stop_texts;
mod tensor;
pub mod validate;
mod value;
mod wire;
mod write;

pub use checkpoint::{Checkpoint, CheckpointOptions, DraftBlocks, PeftAdapter, Projector, Storage, open_model};
pub use edit::{Action, Edit, EditPlan};
pub use error::{Defect, Error, Result};
pub use file_type::FileType;
pub use files::abandon_outputs;
pub use hash::Hashes;
pub use header::Header;
pub use memory::MemoryModel;
pub use metadata::{FromValue, KeyError, Metadata};
pub use reader::Gguf;
pub use repack::Repack;
pub use repository::{RemoteFile, StandIns};
pub use shard_names::{parse_shard_path, shard_path};
pub use shards::{Shard, ShardSet};
pub use source::TensorSource;
pub use tensor::{ShapeError, TensorInfo, TensorType, Totals};
pub use value::{Array, Value, ValueType};
pub use write::{Layout, PlannedFile, Sharding, Writer};
