//! Jobs, as a program that links the library uses them.

#[cfg(feature = "hub")]
use std::io::{BufRead, BufReader, ErrorKind};
#[cfg(feature = "hub")]
use std::net::{TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use ggufkit_exec::job::*;
use ggufkit_exec::{Calibrator, Corpus, Device, Model, OwnedModel, fit::Machine};
use ggufkit_gguf::repository::{Access, Repository};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, FileType, Gguf, Sharding, Storage, TensorSource};
use ggufkit_quant::{Isa, Plan, Recipe, Target};
use tempfile::TempDir;

const CHECKPOINT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/llama");

/// Cancels from the moment that it has been asked `patience` times, and keeps what it hears.
#[derive(Default)]
struct Listener {
    patience: AtomicUsize,
    asked: AtomicUsize,
    notes: Mutex<Vec<Note>>,
    /// Each stage that ended, with what was done of it.
    stages: Mutex<Vec<(Stage, u64, u64)>>,
}

impl Listener {
    fn cancelling_after(patience: usize) -> Arc<Self> {
        Arc::new(Self { patience: patience.into(), ..Self::default() })
    }
}

impl Observer for Listener {
    fn progress(&self, progress: &Progress) {
        if progress.is_over {
            self.stages.lock().unwrap().push((progress.stage, progress.done, progress.total));
        }
    }

    fn note(&self, note: &Note) {
        self.notes.lock().unwrap().push(note.clone());
    }

    fn is_cancelled(&self) -> bool {
        self.asked.fetch_add(1, Ordering::Relaxed) >= self.patience.load(Ordering::Relaxed)
    }
}

fn cpu() -> Device {
    Device::cpu(NonZeroUsize::new(2), Isa::best()).unwrap()
}

fn short_text() -> TextOptions {
    let mut text = TextOptions::default();
    text.context = Some(32);
    text.chunks = NonZeroUsize::new(2);
    text
}

fn main_job(output: &Path) -> Quantize {
    let mut job = Quantize::new(CHECKPOINT, output, FileType::Q4_0).calibrate().verify();
    job.calibration.as_mut().unwrap().chunks = NonZeroUsize::new(1);
    job.verification.as_mut().unwrap().text = short_text();
    job
}

/// A folder with the fixture as `m.gguf`, and the path of that.
fn converted() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    Quantize::new(CHECKPOINT, &path, None).run(&cpu(), &()).unwrap();
    (folder, path)
}

#[test]
fn the_main_job_tells_its_stages_and_notes_and_leaves_one_verified_file() {
    let folder = tempfile::tempdir().unwrap();
    let listener = Listener::cancelling_after(usize::MAX);
    let report = main_job(&folder.path().join("q.gguf")).run(&cpu(), &listener).unwrap();
    assert!(report.verify.as_ref().unwrap().passed && report.outputs[0].calibration.is_some());
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(
        serde_json::to_value(&report).unwrap()["size_bytes"],
        folder.path().join("q.gguf").metadata().unwrap().len()
    );

    let stages = listener.stages.lock().unwrap();
    assert_eq!(
        Vec::from_iter(stages.iter().map(|stage| stage.0)),
        [Stage::Calibrating, Stage::Writing, Stage::Verifying]
    );
    assert!(stages.iter().all(|&(_, done, total)| done > 0 && done <= total), "{stages:?}");
    assert!(listener.notes.lock().unwrap().iter().any(|note| matches!(note, Note::FewCalibrationTokens(512))));
}

/// Cancels `job` at moments all over its course. It writes into the folder that it is given.
#[track_caller]
fn assert_cancels(job: impl Fn(&Path, &Arc<Listener>) -> Result<()>) {
    const MOMENTS: usize = 8;
    let whole = tempfile::tempdir().unwrap();
    let patient = Listener::cancelling_after(usize::MAX);
    job(whole.path(), &patient).unwrap();
    let questions = patient.asked.load(Ordering::Relaxed);

    let mut cancelled = 0;
    for moment in 0..MOMENTS {
        let folder = tempfile::tempdir().unwrap();
        // A job that waits less asks less, and may then finish.
        if let Err(error) = job(folder.path(), &Listener::cancelling_after(questions * moment / MOMENTS)) {
            assert!(error.is_cancelled(), "{error}");
            cancelled += 1;
        }
        for entry in folder.path().read_dir().unwrap().map(Result::unwrap) {
            let is_calibration = entry.file_name().to_string_lossy().ends_with(".calibration");
            let finished = std::fs::read(whole.path().join(entry.file_name())).ok();
            assert!(is_calibration || finished == Some(std::fs::read(entry.path()).unwrap()), "{entry:?} is left");
        }
    }
    assert!(cancelled >= 2, "only {cancelled} runs were cancelled");
}

#[test]
fn a_cancelled_conversion_leaves_no_partial_file() {
    assert_cancels(|folder, listener| main_job(&folder.join("q.gguf")).run(&cpu(), listener).map(drop));
    assert_cancels(|folder, listener| {
        let mut job = Quantize::new(CHECKPOINT, folder.join("q.gguf"), FileType::Q4_0);
        job.sharding.max_tensors = Some(9);
        job.run(&cpu(), listener).map(drop)
    });
    assert_cancels(|folder, listener| {
        let mut job = main_job(&folder.join("q.gguf"));
        job.target = Some(Target::BitsPerWeight(8.0));
        job.run(&cpu(), listener).map(drop)
    });
}

#[test]
fn cancelled_file_jobs_leave_no_partial_file() {
    let (inputs, model) = converted();
    let shard = Split::new(&model, inputs.path().join("s")).run(&()).unwrap().files.remove(0).path;
    assert_cancels(|folder, listener| Split::new(&model, folder.join("s")).run(listener).map(drop));
    assert_cancels(|folder, listener| Merge::new(&shard, folder.join("m.gguf")).run(listener).map(drop));
    assert_cancels(|folder, listener| {
        let mut job = Edit::new(&model, [Change::Set("general.name".into(), "edited".into())]);
        job.output = Some(folder.join("e.gguf"));
        job.run(listener).map(drop)
    });
    assert_cancels(|_, listener| Hash::new(&model).run(listener).map(drop));
    assert_cancels(|_, listener| Validate::new(&model).run(listener).map(drop));
    assert_cancels(|_, listener| Diff::new(&model, CHECKPOINT).run(listener).map(drop));
    assert_cancels(|_, listener| Fit::new(&model, Machine::new(Some(1 << 20), Vec::new())).run(listener).map(drop));
    assert_cancels(|_, listener| {
        let mut job = Inspect::new(&model);
        job.statistics = true;
        job.run(listener).map(drop)
    });
}

#[test]
fn cancelled_runs_of_a_model_leave_no_partial_file() {
    let (inputs, model) = converted();
    let score = |logits: PathBuf| {
        let mut job = Score::new(&model);
        job.text = short_text();
        job.logits = Some(logits);
        job
    };
    let logits = inputs.path().join("base.kld");
    score(logits.clone()).run(&cpu(), &()).unwrap();
    assert_cancels(|folder, listener| score(folder.join("base.kld")).run(&cpu(), listener).map(drop));
    assert_cancels(|_, listener| CompareLogits::new(&model, &logits).run(&cpu(), listener).map(drop));
    assert_cancels(|_, listener| Generate::new(&model, "The ferry").run(&cpu(), listener).map(drop));
    assert_cancels(|folder, listener| {
        let mut job = CollectImatrix::new(&model, "", folder.join("i.gguf"));
        job.text = short_text();
        job.run(&cpu(), listener).map(drop)
    });
    assert_cancels(|folder, listener| {
        let mut job = Verify::new([&model], CHECKPOINT);
        job.options.text = short_text();
        job.options.page = Some(folder.join("page.html"));
        // A page holds timings, so no two are alike.
        job.run(&cpu(), listener).map(|_| std::fs::remove_file(folder.join("page.html")).unwrap())
    });
}

/// Cancels a job while it waits for the answer to its first request, and gives the server's end of that connection.
#[cfg(feature = "hub")]
fn cancel_while_waiting(listener: &Arc<Listener>) -> TcpStream {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let job = Inspect::new(format!("http://{}/m.gguf", server.local_addr().unwrap()));
    std::thread::scope(|scope| {
        let running = scope.spawn(|| job.run(listener));
        let (connection, _) = server.accept().unwrap();
        BufReader::new(&connection).lines().map(Result::unwrap).find(String::is_empty).unwrap();
        listener.patience.store(0, Ordering::Relaxed);
        assert!(running.join().unwrap().unwrap_err().is_cancelled());
        connection
    })
}

#[test]
#[cfg(feature = "hub")]
fn a_job_that_waits_for_a_silent_server_can_be_cancelled() {
    let connection = cancel_while_waiting(&Listener::cancelling_after(usize::MAX));
    connection.set_nonblocking(true).unwrap();
    let unread = connection.peek(&mut [0]).map_err(|error| error.kind());
    assert_eq!(unread, Err(ErrorKind::WouldBlock), "the job waited until its request timed out");
}

#[test]
#[cfg(feature = "hub")]
fn a_cancelled_job_says_no_more_when_its_last_request_fails() {
    let listener = Listener::cancelling_after(usize::MAX);
    drop(cancel_while_waiting(&listener));
    // The thread that the job has left behind keeps the listener until it ends.
    while Arc::strong_count(&listener) > 1 {
        std::thread::yield_now();
    }
    let notes = listener.notes.lock().unwrap();
    assert!(notes.is_empty(), "{notes:?}");
}

#[test]
fn an_input_is_protected_while_its_job_runs_and_no_longer() {
    let (folder, model) = converted();
    let text = folder.path().join("text");
    std::fs::write(&text, ggufkit_exec::sample_text()).unwrap();
    for output in [&text, &model] {
        let error = CollectImatrix::new(&model, &text, output).run(&cpu(), &()).unwrap_err();
        assert!(error.to_string().contains("input"), "{error}");
    }
    assert!(Validate::new(&model).run(&()).unwrap().valid);
    Quantize::new(CHECKPOINT, &model, FileType::Q8_0).run(&cpu(), &()).unwrap();
    assert_eq!(Inspect::new(&model).run(&()).unwrap().summary.file_type, Some("Q8_0"));
}

#[test]
fn a_refusal_can_be_matched_and_names_no_flag() {
    let (_folder, model) = converted();
    let error = Edit::new(&model, []).run(&()).unwrap_err();
    assert_eq!(error.refusal(), Some(&Refusal::NoChange));
    assert_eq!(error.to_string(), "nothing to change");
    let error = Quantize::with_outputs(&model, Vec::new()).run(&cpu(), &()).unwrap_err();
    assert_eq!(error.refusal(), Some(&Refusal::OutputCount));
}

#[test]
fn a_calibration_of_a_plan_that_asks_for_none_is_an_error() {
    let (folder, path) = converted();
    let source = Gguf::open(path).unwrap();
    let model = Model::load(&source, &cpu()).unwrap();
    let corpus = Corpus::new((0..64).collect(), None, 32, None).unwrap();
    let recipe = Recipe::new(Some(FileType::Q4_0));
    let plan = Plan::new(&source, &recipe, &folder.path().join("q.gguf"), &Sharding::default()).unwrap();
    let calibrator = Calibrator::new(&model, &corpus, &folder.path().join("work")).unwrap();
    let error = calibrator.calibrate(&plan, &|_| ()).err().unwrap();
    assert!(error.to_string().contains("asks for no calibration"), "{error}");
}

#[test]
fn an_owned_model_runs_on_another_thread() {
    let source = open(CHECKPOINT, &()).unwrap();
    let logits = |model: Model| model.session(2, 2).unwrap().feed(&[7, 8]).unwrap().to_vec();
    let expected = logits(Model::load(&*source, &cpu()).unwrap());
    let owned = OwnedModel::load(source, &cpu()).unwrap();
    assert_eq!(std::thread::spawn(move || logits(owned.model())).join().unwrap(), expected);
}

#[test]
fn one_storage_gives_several_sources() {
    let storage = Storage::new(Repository::open(CHECKPOINT, &Access::default()).unwrap());
    let plain = Checkpoint::from_storage(&storage, &CheckpointOptions::default()).unwrap();
    let mut options = CheckpointOptions::default();
    options.tokenizer_pre = Some("gpt-2".into());
    let renamed = Checkpoint::from_storage(&storage, &options).unwrap();
    assert_eq!(plain.metadata().text("tokenizer.ggml.pre").as_deref(), Some("smollm"));
    assert_eq!(renamed.metadata().text("tokenizer.ggml.pre").as_deref(), Some("gpt-2"));
    // Both read the one mapping of the weights.
    let embedding = plain.find("token_embd.weight").unwrap();
    assert!(std::ptr::eq(plain.mapped(embedding).unwrap(), renamed.mapped(embedding).unwrap()));
}
