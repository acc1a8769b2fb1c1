//! What to do about a job's refusal or note, in terms of flags and commands.

use std::path::Path;

use ggufkit_exec::job::{self, Note, Refusal};

pub fn added(message: String, advice: Option<&str>) -> String {
    advice.map(|advice| format!("{message}; {advice}")).unwrap_or(message)
}

/// The cause of `error`, if it is of this type, whether or not it comes from a job.
pub fn cause<E: std::error::Error + Send + Sync + 'static>(error: &anyhow::Error) -> Option<&E> {
    error.downcast_ref().or_else(|| error.downcast_ref::<job::Error>()?.find())
}

pub fn for_error(error: &anyhow::Error) -> Option<String> {
    #[cfg(unix)]
    if let Some(ggufkit_gguf::Error::Io { cause, .. }) = cause(error)
        && rustix::io::Errno::from_io_error(cause) == Some(rustix::io::Errno::MFILE)
    {
        return Some("every shard of an input is open at once, so raise `ulimit -n`".into());
    }
    if let Some(ggufkit_gguf::Error::Io { action: "open", path, cause }) = cause(error)
        && cause.kind() == std::io::ErrorKind::NotFound
        && let Some(id) = hub_id(path)
    {
        return Some(format!("for a model on the hub, write hf://{id}"));
    }
    cause(error).and_then(for_refusal).map(Into::into)
}

/// `path`, if it looks more like `owner/repo` than like a file in a folder.
fn hub_id(path: &Path) -> Option<&str> {
    let id = path.to_str()?;
    let (owner, repo) = id.split_once('/')?;
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file = [".gguf", ".dat", ".kld", ".json", ".txt"].iter().any(|ending| repo.ends_with(ending));
    (is_name(owner) && is_name(repo) && !is_file && !Path::new(owner).exists()).then_some(id)
}

fn for_refusal(refusal: &Refusal) -> Option<&'static str> {
    Some(match refusal {
        Refusal::NotAFile(_) => "make one with `ggufkit convert`",
        Refusal::AdapterNeedsCheckpoint(_) => {
            "give the checkpoint, or make a LoRA file for --lora with `ggufkit convert`"
        }
        Refusal::BaseWithoutAdapter(_) => "leave out --base, or merge an adapter with --lora",
        Refusal::AdapterCannotRun => "convert it, then run `ggufkit verify FILE --against BASE --lora ADAPTER`",
        Refusal::DraftsNeedCheckpoint(_) => "give the checkpoint, or drop a file's last block with --prune-layers",
        Refusal::DataAtWebAddress => "pass --no-data, or download the file",
        Refusal::NotText { is_scored: true, .. } => "-bf takes the bytes as they are",
        Refusal::CheckpointHasNoShards => "in place of --keep-split, use --split-max-size",
        Refusal::NoSuchShard { .. } => "--dry-run lists the shards",
        Refusal::CalibrationByShards => "leave out --only-shard and --resume, since a calibration resumes by itself",
        Refusal::TooManyFiles { .. } => "raise `ulimit -n`, or write larger shards",
        Refusal::ProjectorNeedsCheckpoint(_) => "to change the type of a projector file, leave out --mmproj",
        Refusal::ProjectorInShards => "leave out --split-max-size, --split-max-tensors, --only-shard and --resume",
        Refusal::BadDivergenceLimit => "check --max-kld",
        Refusal::NoQuery => "give it with --query",
        Refusal::NoReranker => "leave out --query",
        Refusal::NoDivergence => "use --min-cosine",
        Refusal::NoCosine => "leave out --min-cosine",
        Refusal::NothingToAccept { .. } => "check --accept",
        Refusal::ReportName(_) => "check --report",
        Refusal::LogitsExist(_) => "add --kl-divergence to compare with it, or --force to replace it",
        Refusal::OtherText(_) => "leave out -f to score its own tokens",
        Refusal::NoText => "give it with -f, or leave out -e and --parse-special",
        Refusal::OutputExists(_) => "delete it, or pass --force to `ggufkit merge`",
        // A pattern that the shell has expanded may have supplied the last argument too.
        Refusal::OutputIsShard(_) => "end the command with the name of the file to write",
        Refusal::RemoteEdit => "give -o OUT for the edited copy",
        Refusal::NoChange => "give --set, --set-file, --delete, --rename or a tensor flag",
        Refusal::NoOverallHash(_) => "leave out --no-layer",
        Refusal::NotOurSettings => "leave out -fa, -ctk, -ctv, -np, --swa-full and further files",
        Refusal::QuantizedAdapter => "to quantize the fine-tune, run `ggufkit quantize BASE OUT TYPE --lora ADAPTER`",
        Refusal::ReleaseOfAdapter => "run `ggufkit release BASE FOLDER --lora ADAPTER`",
        Refusal::NotARepository(_) => "check --repo",
        Refusal::NameTemplate { .. } => "check --names",
        Refusal::AmbiguousTag { .. } => "leave one of the two out, or change the files' names with --model-name",
        Refusal::NoProjector => "--no-mmproj releases the text model alone",
        Refusal::SourceFails(_) => "--accept takes the name of a check whose failure is intended",
        Refusal::NoRoomForRelease { .. } => "choose fewer --quants, or use --upload with --delete-after-upload",
        Refusal::BadTemperature => "check --temp",
        Refusal::NoChatTemplate => {
            "leave out --chat, or add one with `ggufkit edit --set-file tokenizer.chat_template=FILE`"
        }
        _ => return None,
    })
}

pub fn for_note(note: &Note) -> Option<&'static str> {
    Some(match note {
        Note::TextChanged { is_scored: true, .. } => "-bf takes the bytes as they are",
        Note::ContextOfLogits { .. } => "leave out -c",
        Note::TiedOutput => "--process-output has no effect",
        Note::FewCalibrationTokens(_) => "check the result with --verify",
        Note::ScoresCalibrationText => "give -f another",
        Note::ImatrixSuperseded => "leave out --imatrix",
        Note::PathAsTemplate { .. } => "--set-file takes the text of a file",
        Note::SmallAlignment => "`ggufkit validate` tells",
        _ => return None,
    })
}
