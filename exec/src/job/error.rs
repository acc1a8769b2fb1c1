//! Why a job did not finish.

use std::fmt;
use std::path::PathBuf;

use crate::render::size::human;

/// The result of a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not finish. `Display` gives the whole story on one line.
#[derive(Debug)]
pub struct Error(pub(super) anyhow::Error);

impl Error {
    /// Whether the observer asked for it.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.find(), Some(crate::Error::Cancelled))
    }

    /// What is wrong with the job as it was set up, if that is the cause.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.find()
    }

    /// The cause, if it is of this type, such as [`crate::Error`] or [`ggufkit_gguf::Error`].
    pub fn find<E: std::error::Error + Send + Sync + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = self.0.to_string();
        for cause in self.0.chain().skip(1).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        f.write_str(&message)
    }
}

impl std::error::Error for Error {}

/// A job that cannot be done as it is set up. Nothing has been written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Refusal {
    #[error("{} is a folder, and not a GGUF file", .0.display())]
    NotAFile(PathBuf),
    #[error("a PEFT folder merges into a checkpoint, and {} is a file", .0.display())]
    AdapterNeedsCheckpoint(PathBuf),
    #[error("draft blocks are chosen when a checkpoint is converted, and {} is a file", .0.display())]
    DraftsNeedCheckpoint(PathBuf),
    #[error("at a web address only the headers can be checked")]
    DataAtWebAddress,
    #[error("{}: {problem}", path.display())]
    NotText { path: PathBuf, problem: &'static str, is_scored: bool },

    #[error("there is no text to embed")]
    NothingToEmbed,
    #[error("this is a reranker, which needs a query to hold the texts against")]
    NoQuery,
    #[error("only a reranker takes a query; embed it as one more text")]
    NoReranker,
    #[error("an encoder has no KL divergence to limit; limit its cosine")]
    NoDivergence,
    #[error("only an embedding model has a cosine to limit")]
    NoCosine,
    #[error("{0} has no query with two documents; it needs a line for each, and an empty line before each query")]
    NoRanking(String),

    #[error("a conversion needs an output, and exactly one for a target that is the whole job's")]
    OutputCount,
    #[error("even the smallest types need {} more than the target has, at a context of {context}", crate::render::size::human(*bytes))]
    NothingFits { bytes: u64, context: u64 },
    #[error("only a GGUF file has shards to keep")]
    CheckpointHasNoShards,
    #[error("shard {asked} is beyond the plan, which has {count}")]
    NoSuchShard { asked: usize, count: usize },
    #[error("a calibration or a target size needs the whole model, so it cannot go shard by shard")]
    CalibrationByShards,
    #[error("a single shard cannot be verified")]
    VerificationOfShard,
    #[error("it needs {needed} open files, and the process may have {limit}")]
    TooManyFiles { needed: u64, limit: u64 },

    #[error("{} is a GGUF file, and a projector is taken from a checkpoint", .0.display())]
    ProjectorNeedsCheckpoint(PathBuf),
    #[error("a projector is written as F32, F16, BF16 or Q8_0, and not as {0}")]
    ProjectorPreset(ggufkit_gguf::FileType),
    #[error("llama.cpp loads a projector only from a single file, so it cannot be written in shards")]
    ProjectorInShards,
    #[error("ggufkit does not run projectors, so it can neither calibrate nor verify one")]
    ProjectorCannotRun,

    #[error("there is no model to verify")]
    NoModel,
    #[error("the limit on the divergence must be a number, zero or more")]
    BadDivergenceLimit,
    #[error("{name} is neither the key of a setting, such as {example}, nor a check: {}", super::checks::NAMES.join(", "))]
    NothingToAccept { name: String, example: String },
    #[error("{}: the name of a report must end in .html or .md", .0.display())]
    ReportName(PathBuf),
    #[error("the report would replace {}, which is not a report as ggufkit wrote it; choose another name, or delete it", .0.display())]
    NotAReport(PathBuf),

    #[error("{} exists and is not a logits file; choose another name", .0.display())]
    NotLogits(PathBuf),
    #[error("{} exists", .0.display())]
    LogitsExist(PathBuf),
    #[error("{} was made from another text, or with another vocabulary", .0.display())]
    OtherText(PathBuf),
    #[error("escapes and special tokens can be read only in a text, and none is named")]
    NoText,

    #[error("{} exists", .0.display())]
    OutputExists(PathBuf),
    #[error("{} is a shard of the set, and cannot be the output", .0.display())]
    OutputIsShard(PathBuf),
    #[error("{} is a whole model, not a shard, so there is nothing to merge", .0.display())]
    NotAShard(PathBuf),
    #[error("{} is not a shard of the same set as {}", shard.display(), first.display())]
    OtherSet { shard: PathBuf, first: PathBuf },
    #[error("a remote model cannot change")]
    RemoteEdit,
    #[error("nothing to change")]
    NoChange,
    #[error("{} has no overall hash, so without the tensors' nothing would be checked", .0.display())]
    NoOverallHash(PathBuf),

    #[error("{0} is a projector or an adapter; name its model first")]
    NotAModel(String),
    #[error("ggufkit runs one file, with tiled attention and an f16 cache")]
    NotOurSettings,
    #[error("the temperature must be a number, zero or more")]
    BadTemperature,
    #[error("it has no chat template")]
    NoChatTemplate,
    #[error("the prompt is empty, and this model has no start token to begin from")]
    EmptyPrompt,

    #[error("only a PEFT adapter has a base, and {} is none", .0.display())]
    BaseWithoutAdapter(PathBuf),
    #[error("a LoRA file is written in F32, F16, BF16 or Q8_0")]
    QuantizedAdapter,
    #[error("an adapter cannot run without its base's weights")]
    AdapterCannotRun,
    #[error("a LoRA file is one file, as llama.cpp loads no shards of one")]
    ShardedAdapter,

    #[error("{} is a file, and a release needs a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("{} holds the source, whose card a release would replace; name another folder", .0.display())]
    ReleaseIntoSource(PathBuf),
    #[error("an adapter is released merged into its base")]
    ReleaseOfAdapter,
    #[error("{0} is not of the form owner/repo")]
    NotARepository(String),
    #[error("the template for names, {template}, {problem}")]
    NameTemplate { template: String, problem: &'static str },
    #[error("the quant {0} is given twice")]
    RepeatedQuant(String),
    #[error("for the tag {tag}, llama.cpp's -hf could take {picked}")]
    AmbiguousTag { tag: String, picked: String },
    #[error("the projector cannot be written")]
    NoProjector,
    #[error("no quant would pass its checks, since the conversion itself fails these: {}", .0.join("; "))]
    SourceFails(Vec<String>),
    #[error("not enough disk space in {}: {} are needed and {} are free", folder.display(), human(*needed), human(*free))]
    NoRoomForRelease { folder: PathBuf, needed: u64, free: u64 },
    #[error("conversations are scored in place of a text, so give only one of the two")]
    ChatsAndText,
    #[error("the reference has no chat template to render conversations with")]
    ChatsWithoutTemplate,
    #[error("{} is a GGUF file, and a vocabulary is taken from a checkpoint", .0.display())]
    VocabularyNeedsCheckpoint(PathBuf),
    #[error("experts are fused when a checkpoint is converted, and {} is a file", .0.display())]
    FusionNeedsCheckpoint(PathBuf),
    #[error("a big-endian file cannot be run here, so it cannot be verified; verify a little-endian one")]
    VerificationOfBigEndian,
}
