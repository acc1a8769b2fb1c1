//! What an interrupted job keeps, and how to go on from it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ggufkit_exec::job::Note;
use ggufkit_quant::Imatrix;

/// What the job has said that it keeps.
static KEPT: Mutex<Vec<Note>> = Mutex::new(Vec::new());

pub fn remember(note: &Note) {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner).push(note.clone());
}

/// `finished` are the outputs that were written. No file can change any more.
pub fn advice_on_interrupt(finished: &[PathBuf]) -> Vec<String> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(|note| advise(note, finished)).collect()
}

fn advise(note: &Note, finished: &[PathBuf]) -> Option<String> {
    match note {
        Note::KeepsShards => Some("run the same command again to write the shards that are missing".into()),
        Note::KeepsRelease(_) => Some("run the same command again to go on with the release".into()),
        Note::KeepsCalibration(folder) => {
            // This succeeds only if there is nothing to go on from.
            let _ = std::fs::remove_dir(folder);
            let name = folder.display();
            folder.exists().then(|| {
                format!(
                    "{name} keeps the calibration so far; run the same command again to go on, or delete that folder"
                )
            })
        }
        Note::KeepsImatrix { path, copies, earlier, chunks } => {
            let last_copy = copies.iter().rfind(|copy| finished.contains(copy));
            let saved = finished.iter().filter(|&file| file == path).chain(last_copy);
            let counted = saved.filter_map(|file| Some((Imatrix::read(file).ok()?.chunk_count, file)));
            let (count, file) = counted.max()?;
            let done = count.saturating_sub(*earlier) as usize;
            (done < chunks.len()).then(|| imatrix_advice(file, done, chunks))
        }
        _ => None,
    }
}

/// How to go on from `file`, which holds the first `done` of `chunks`.
fn imatrix_advice(file: &Path, done: usize, chunks: &Range<usize>) -> String {
    let file = file.display();
    let total = chunks.len();
    format!(
        "{file} covers only {done} of the {total} chunks; to go on, give another -o and, in place of any such flags, \
         `--in-file {file} --from-chunk {} --chunks {}`",
        chunks.start + done,
        total - done
    )
}
