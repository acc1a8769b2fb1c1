//! Tests of a GPU that refuses memory, stops, drops work or computes wrongly, which only this crate can bring about.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use ggufkit_gguf::{Checkpoint, CheckpointOptions};
use ggufkit_quant::Isa;
use ggufkit_quant::internal::Panels;

use super::Traits;
use super::ledger::injected::Part;
use super::work::WorkLimit;
use crate::backend::shelf::{GpuRoom, Operand, Row, Shelf, Term};
use crate::{Adapter, Api, Corpus, Device, Error, Model, Result, perplexity};

fn setting() -> (Checkpoint, Device) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/llama");
    let gpu = Adapter::all(Api::NATIVE).unwrap()[0].open(true).unwrap();
    let device = Device::cpu(None, Isa::best()).unwrap().with_gpus(vec![gpu], Default::default(), Vec::new());
    (Checkpoint::open(folder.as_ref(), &CheckpointOptions::default()).unwrap(), device)
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_refused_allocation_falls_back_to_a_smaller_placement() {
    static NOTES: Mutex<String> = Mutex::new(String::new());
    let (source, device) = setting();
    let model = Model::load(&source, &device.with_notes(|note| NOTES.lock().unwrap().push_str(note))).unwrap();
    let run = || {
        let mut session = model.session(4, 1).unwrap();
        (session.plan().gpus[0].total(), session.feed(&[7, 8]).unwrap().to_vec())
    };
    let (whole, expected) = run();
    for allowance in [whole - 1, 0] {
        device.gpus()[0].0.allowance.store(allowance, Ordering::Relaxed);
        let (taken, found) = run();
        assert!(taken <= allowance && (taken > 0) == (allowance > 0));
        assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 0.02));
        assert!(std::mem::take(&mut *NOTES.lock().unwrap()).contains("could not allocate"));
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_lost_device_is_an_error() {
    let (source, device) = setting();
    let model = Model::load(&source, &device).unwrap();
    let mut session = model.session(4, 1).unwrap();
    session.feed(&[7]).unwrap();
    device.gpus()[0].0.device.destroy();
    assert!(matches!(session.feed(&[8]), Err(Error::GpuLost { .. })));
    assert!(matches!(model.session(4, 1), Err(Error::GpuLost { .. })));
}

/// Loses each part of each of `job`'s submissions in turn.
fn assert_no_loss_is_silent(device: &Device, job: impl Fn() -> Result<Vec<f32>>) {
    let ledger = &device.gpus()[0].0.ledger;
    ledger.restart(None);
    let expected = job().unwrap();
    assert!(expected.iter().all(|value| value.is_finite()));
    let submissions = ledger.loss.submissions();
    for part in [Part::Uploads, Part::Launches, Part::Copies] {
        let mut errors = 0;
        for submission in 0..submissions {
            ledger.restart(Some((part, submission)));
            match job() {
                // The submission has no such part, or it comes after the last result.
                Ok(found) => assert_eq!(found, expected, "{part:?} of submission {submission}"),
                Err(Error::GpuLost { cause, .. }) if ledger.loss.has_happened() => {
                    assert!(cause.contains("did not run all the work"), "{cause}");
                    errors += 1;
                }
                Err(error) => panic!("{part:?} of submission {submission}: {error}"),
            }
        }
        assert!(errors > 0, "no {part:?} were lost");
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn work_that_is_dropped_in_silence_is_an_error() {
    let (source, device) = setting();
    let model = Model::load(&source, &device).unwrap();
    // The last token is recorded while the one before it runs.
    assert_no_loss_is_silent(&device, || {
        let mut session = model.session(4, 2)?;
        let logits = [&[7, 8][..], &[9], &[10]].map(|tokens| session.feed(tokens).map(<[f32]>::to_vec));
        Ok(logits.into_iter().collect::<Result<Vec<_>>>()?.concat())
    });

    let corpus = Corpus::new((0..8).collect(), None, 4, None).unwrap();
    assert_no_loss_is_silent(&device, || Ok(vec![perplexity(&model, &corpus, |_| ())?.estimate().value as f32]));

    let gpu = &device.gpus()[0];
    assert_no_loss_is_silent(&device, || Ok(vec![sum_products(gpu, gpu.traits())?.get(0, 0)]));
}

/// Adds two products of 512 × 4 by 4 × 512, of 2 MFLOP each.
fn sum_products(gpu: &crate::Gpu, traits: Traits) -> Result<Panels> {
    let room = GpuRoom { gpu, traits, bytes: 1 << 30, for_work: 1 << 30, depth: 4 };
    let shelf = Shelf::new(Isa::best(), 1 << 20, &std::env::temp_dir()).with_gpu(room)?;
    let mut product = shelf.product(512, 512, false)?;
    assert!(!product.is_displaced());
    for value in [1.0, 2.0] {
        let row = shelf.keep_copy(&[value; 512])?;
        let mut factor = Operand::new(&shelf, 512);
        factor.set([Term { row: Row { of: &row, index: 0 }, less: None, factor: 1.0 }; 4]);
        product.add(&mut factor, None)?;
    }
    product.finish()
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_lower_limit_on_work_gives_more_submissions_and_the_same_result() {
    let gpu = Adapter::all(Api::NATIVE).unwrap()[0].open(false).unwrap();
    let submissions = |flops| {
        gpu.0.ledger.restart(None);
        let sums = sum_products(&gpu, Traits { work: WorkLimit { flops, workgroups: 1 }, ..gpu.traits() }).unwrap();
        assert!((0..512).all(|index| sums.get(index, 511 - index) == 4.0 * (1.0 + 4.0)));
        gpu.0.ledger.loss.submissions()
    };
    let product = 2 * 512 * 512 * 4;
    assert_eq!(submissions(product / 4) - submissions(product), 2 * 3);
}

#[test]
#[ignore = "needs a GPU driver"]
fn cooperative_matrices_that_do_not_run_give_way_to_the_plain_kernels() {
    let mut adapter = Adapter::all(Api::NATIVE).unwrap().remove(0);
    // No device has this size.
    adapter.info.cooperative_matrix = Some(32);
    adapter.info.subgroup_sizes.1 = adapter.info.subgroup_sizes.1.max(32);
    let gpu = adapter.open(true).unwrap();
    assert_eq!(gpu.info().cooperative_matrix, None);
    assert!(gpu.info().cooperative_obstacle.as_ref().unwrap().contains("did not run"));
    assert_eq!(gpu.wrong_batch_kernel().unwrap(), None);
}

#[test]
#[ignore = "needs a GPU driver"]
fn the_proof_on_opening_finds_each_kernel_that_computes_wrongly() {
    let adapter = Adapter::all(Api::NATIVE).unwrap().remove(0);
    let gpu = adapter.open(true).unwrap();
    assert_eq!(gpu.info().cooperative_matrix, adapter.info().cooperative_matrix);
    assert_eq!(gpu.wrong_batch_kernel().unwrap(), None);
    let mut proved = gpu.0.pipelines.lock().unwrap().clone();
    proved.retain(|kernel, _| kernel.name.ends_with("tiles"));
    assert!(proved.len() >= 2);
    for (kernel, pipeline) in proved {
        // Products come out 1% too large, and attention forgets the first positions.
        let mut wrong = kernel.clone();
        wrong.reals.iter_mut().filter(|(name, _)| *name == "FACTOR").for_each(|(_, bits)| *bits = 1.01f32.to_bits());
        wrong.constants.push(("WINDOW", 100));
        gpu.0.pipelines.lock().unwrap().insert(kernel.clone(), gpu.compile(&wrong));
        assert!(gpu.wrong_batch_kernel().unwrap().is_some(), "{kernel:?}");
        gpu.0.pipelines.lock().unwrap().insert(kernel, pipeline);
    }
}
