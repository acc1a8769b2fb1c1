//! A running job's link to its observer.

use std::path::Path;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use ggufkit_gguf::internal::Protection;
use ggufkit_gguf::repository::{Listener, Notice};
use ggufkit_quant::internal::Cancel;

use super::note::Note;
use super::observer::{Observer, Progress, Stage};
use crate::device::Device;
use crate::error::Error;

/// How often a job that waits for another thread asks whether it is cancelled.
const POLL: Duration = Duration::from_millis(20);
/// The total of a stage that counts shares.
const SHARES: u64 = 10_000;

#[derive(Clone)]
pub(super) struct Watch {
    observer: Arc<Line>,
    /// The files that the job reads, which no output may replace while it runs.
    inputs: Arc<Mutex<Protection>>,
}

impl Watch {
    pub fn new(observer: impl Observer + 'static) -> Self {
        Self { observer: Arc::new(Line { observer: Box::new(observer), is_cut: false.into() }), inputs: Arc::default() }
    }

    /// Runs a whole job. If it was cancelled, that is the error, whatever failed because of it.
    pub fn run<T>(observer: impl Observer + 'static, job: impl FnOnce(&Self) -> Result<T>) -> super::Result<T> {
        let watch = Self::new(observer);
        let result = watch.check().and_then(|()| job(&watch));
        watch.release_inputs();
        result.map_err(|error| {
            watch.observer.cut();
            super::Error(watch.check().err().unwrap_or(error))
        })
    }

    /// Runs `work`, whose inputs the job may replace afterwards.
    pub fn apart<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        let watch = Self { observer: self.observer.clone(), inputs: Arc::default() };
        let result = work(&watch);
        watch.release_inputs();
        result
    }

    /// A thread that has ended or was abandoned may still have a clone, so dropping is not enough.
    fn release_inputs(&self) {
        drop(std::mem::take(&mut *self.inputs.lock().unwrap_or_else(PoisonError::into_inner)));
    }

    pub fn note(&self, note: Note) {
        self.observer.note(&note);
    }

    /// Fails if the job is cancelled.
    pub fn check(&self) -> Result<()> {
        if self.observer.is_cancelled() { Err(Error::Cancelled.into()) } else { Ok(()) }
    }

    pub fn cancel(&self) -> Cancel {
        let observer = self.observer.clone();
        Cancel::when(move || observer.is_cancelled())
    }

    pub fn protect<'p>(&self, paths: impl IntoIterator<Item = &'p Path>) {
        let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        paths.into_iter().for_each(|path| inputs.add(path));
    }

    /// `device`, with its notes and its cancelling tied to the observer.
    pub fn device(&self, device: &Device) -> Device {
        let observer = self.observer.clone();
        device.watched(move |sentence| observer.note(&Note::Device(sentence.into())), self.cancel())
    }

    /// Runs `work`, which cannot be interrupted and writes no output, on a thread that a cancelled job leaves behind.
    pub fn abandonable<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let watch = self.clone();
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(move || drop(sender.send(work(&watch))))?;
        loop {
            self.check()?;
            match receiver.recv_timeout(POLL) {
                Ok(result) => return result,
                // If this is a thread of rayon's, `work` may be waiting for it.
                Err(RecvTimeoutError::Timeout) => _ = rayon::yield_now(),
                Err(RecvTimeoutError::Disconnected) => {
                    std::panic::resume_unwind(thread.join().expect_err("only a panic ends it without a result"))
                }
            }
        }
    }

    /// Begins a stage, which ends when the meter is dropped.
    pub fn meter(&self, stage: Stage, total: u64) -> Meter<'_> {
        self.meter_of(stage, "", total)
    }

    pub fn meter_of<'w>(&'w self, stage: Stage, subject: &'w str, total: u64) -> Meter<'w> {
        let progress = Progress { stage, subject, done: 0, total, is_over: false };
        self.observer.progress(&progress);
        Meter { observer: &*self.observer, progress: Mutex::new(progress) }
    }

    /// Begins a stage that tells only the share of its work that is done.
    pub fn share_meter(&self, stage: Stage) -> Meter<'_> {
        self.meter(stage, SHARES)
    }
}

impl Listener for Watch {
    fn progress(&self, file: &str, done: u64, total: u64) {
        let is_over = done >= total;
        self.observer.progress(&Progress { stage: Stage::Downloading, subject: file, done, total, is_over });
    }

    fn upload_progress(&self, file: &str, done: u64, total: u64) {
        let is_over = done >= total;
        self.observer.progress(&Progress { stage: Stage::Uploading, subject: file, done, total, is_over });
    }

    fn notice(&self, notice: &Notice) {
        self.note(Note::Repository(notice.clone()));
    }

    fn is_cancelled(&self) -> bool {
        self.observer.is_cancelled()
    }
}

/// The way to a job's observer. It is cut when the job fails, since a thread that was left behind may still speak.
struct Line {
    observer: Box<dyn Observer>,
    is_cut: RwLock<bool>,
}

impl Line {
    /// Waits until what is being told has been heard.
    fn cut(&self) {
        *self.is_cut.write().unwrap_or_else(PoisonError::into_inner) = true;
    }

    fn unless_cut(&self, tell: impl FnOnce()) {
        let is_cut = self.is_cut.read().unwrap_or_else(PoisonError::into_inner);
        if !*is_cut {
            tell();
        }
    }
}

impl Observer for Line {
    fn progress(&self, progress: &Progress) {
        self.unless_cut(|| self.observer.progress(progress));
    }

    fn note(&self, note: &Note) {
        self.unless_cut(|| self.observer.note(note));
    }

    fn is_cancelled(&self) -> bool {
        self.observer.is_cancelled()
    }
}

/// One stage in progress.
pub(super) struct Meter<'w> {
    observer: &'w dyn Observer,
    /// Held while the observer is told, so that what it hears never goes back.
    progress: Mutex<Progress<'w>>,
}

impl Meter<'_> {
    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut progress);
        self.observer.progress(&progress);
    }

    pub fn add(&self, amount: u64) {
        self.update(|progress| progress.done += amount);
    }

    /// The same, for work that stops at an error.
    pub fn try_add(&self, amount: u64) -> ggufkit_gguf::Result<()> {
        self.add(amount);
        if self.observer.is_cancelled() { Err(ggufkit_gguf::Error::Cancelled) } else { Ok(()) }
    }

    /// `share` is from 0 to 1.
    pub fn set_share(&self, share: f64) {
        self.update(|progress| progress.done = (share * progress.total as f64) as u64);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.update(|progress| progress.is_over = true);
    }
}

impl Device {
    /// The same device, which tells `observer` its notes, and on which models stop once it cancels. Jobs do this
    /// themselves; it is for running a [`Model`](crate::Model) directly.
    pub fn observed_by(&self, observer: &(impl Observer + Clone + 'static)) -> Self {
        Watch::new(observer.clone()).device(self)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[derive(Default)]
    struct Counter {
        is_cancelled: AtomicBool,
        heard: AtomicUsize,
    }

    impl Observer for Counter {
        fn progress(&self, _: &Progress) {
            self.heard.fetch_add(1, Ordering::Relaxed);
        }

        fn note(&self, _: &Note) {
            self.heard.fetch_add(1, Ordering::Relaxed);
        }

        fn is_cancelled(&self) -> bool {
            self.is_cancelled.load(Ordering::Relaxed)
        }
    }

    #[test]
    fn a_thread_that_is_left_behind_is_not_heard() {
        let counter = Arc::new(Counter::default());
        let job_is_over = Arc::new(Barrier::new(2));
        let (has_spoken, spoken) = mpsc::channel();
        let work = {
            let (counter, job_is_over) = (counter.clone(), job_is_over.clone());
            move |watch: &Watch| {
                watch.note(Note::TiedOutput);
                counter.is_cancelled.store(true, Ordering::Relaxed);
                job_is_over.wait();
                watch.note(Note::TiedOutput);
                watch.meter(Stage::Reading, 1).add(1);
                Ok(has_spoken.send(())?)
            }
        };
        assert!(Watch::run(counter.clone(), |watch| watch.abandonable(work)).unwrap_err().is_cancelled());
        job_is_over.wait();
        spoken.recv().unwrap();
        assert_eq!(counter.heard.load(Ordering::Relaxed), 1);
    }
}
