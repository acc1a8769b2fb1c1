//! What a repository reports: a bar for each file, and a line for each wait.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use ggufkit_gguf::repository::{Notice, Observer};
use indicatif::ProgressBar;

use super::progress;

#[derive(Default)]
pub struct Downloads {
    bars: Mutex<HashMap<String, ProgressBar>>,
}

impl Observer for Downloads {
    fn progress(&self, file: &str, done: u64, total: u64) {
        let mut bars = self.bars.lock().unwrap_or_else(PoisonError::into_inner);
        if done < total {
            bars.entry(file.into()).or_insert_with(|| progress::bytes(file, total)).set_position(done);
        } else {
            bars.remove(file);
        }
    }

    fn notice(&self, notice: &Notice) {
        match notice {
            Notice::Retrying { .. } | Notice::RateLimited { .. } | Notice::WaitingForLock { .. } => super::note(notice),
            _ => super::warn(notice),
        }
    }
}
