//! Tests of a GPU that refuses memory or stops, which only this crate can bring about.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use ggufkit_gguf::{Checkpoint, CheckpointOptions};
use ggufkit_quant::Isa;

use crate::{Adapter, Api, Device, Error, Model};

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
