//! Keeping a release's notes few. It opens its source several times, and each quant would repeat the others' doubts.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use ggufkit_gguf::internal::{DRAFTS_APART, TEXT_ONLY};

use crate::job::{Note, Observer, Progress};

/// Passes each note on once.
pub(super) struct Concise<O> {
    observer: O,
    said: Mutex<HashSet<String>>,
}

impl<O> Concise<O> {
    pub fn new(observer: O) -> Self {
        Self { observer, said: Mutex::default() }
    }
}

impl<O: Observer> Observer for Concise<O> {
    fn progress(&self, progress: &Progress) {
        self.observer.progress(progress);
    }

    fn note(&self, note: &Note) {
        let sentence = note.to_string();
        // A release has files for these parts of a model, unless it is told to leave them out.
        let is_untrue = sentence.contains(TEXT_ONLY) || sentence.contains(DRAFTS_APART);
        let is_new = self.said.lock().unwrap_or_else(PoisonError::into_inner).insert(sentence);
        if matches!(note, Note::Repository(_)) || (is_new && !is_untrue) {
            self.observer.note(note);
        }
    }

    fn is_cancelled(&self) -> bool {
        self.observer.is_cancelled()
    }
}
