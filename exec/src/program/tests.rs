//! What the passes must keep true, on every fixture.

use std::collections::HashMap;
use std::path::Path;

use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource};

use super::*;
use crate::fit::{Offload, Override};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

fn program(folder: &Path, taps: Taps, rule: Option<&str>) -> Program {
    let source = Checkpoint::open(folder, &CheckpointOptions::default()).unwrap();
    let model = runnable(folder, source.metadata(), source.tensors()).unwrap();
    let offload = Offload {
        overrides: rule.map_or(Vec::new(), |rule| Override::parse_list(rule).unwrap()),
        ..Offload::default()
    };
    let placement = Placement::new(source.tensors(), model.layers.len(), &offload, &[1]).unwrap();
    let extent = Extent {
        context: 64,
        batch: 16,
        logit_rows: 4,
        by_layer: true,
        attends_on_host: false,
        taps,
        purpose: Purpose::Forward,
    };
    Program::new(
        Header { path: folder, model: &model, tensors: source.tensors(), cache: CacheTypes::default() },
        &placement,
        extent,
    )
}

fn first_layer(program: &Program) -> Vec<String> {
    let kind = |step: &Step| format!("{:?}", step.op).split('(').next().unwrap().to_string();
    program.stages[0].steps.iter().map(kind).collect()
}

#[test]
fn a_llama_layer_fuses_into_five_steps_unless_its_inputs_are_watched() {
    let folder = Path::new(FIXTURES).join("llama");
    assert_eq!(
        first_layer(&program(&folder, Taps::default(), None)).join(" "),
        "Project Attend Project Project Project"
    );
    let watched = program(&folder, Taps { layers: true, ..Taps::default() }, None);
    let expected = "Normalise Squares Project Attend Squares Project Normalise Squares Project Squares Project";
    assert_eq!(first_layer(&watched).join(" "), expected);
}

#[test]
fn every_step_finds_in_its_buffers_the_values_that_it_reads() {
    let folders = Path::new(FIXTURES).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.join("config.json").exists()).collect();
    assert!(folders.len() > 10);
    let watched = Taps { layers: true, head: true, pauses: true };
    for folder in folders {
        for (taps, rule) in [(Taps::default(), None), (watched, None), (Taps::default(), Some("attn_k|ffn_up=CPU"))] {
            let program = program(&folder, taps, rule);
            let mut held = HashMap::from([(Buffer::Residual(0), program.residual)]);
            for (step, _) in program.steps() {
                // Writes come first, so that one which lands on an input of the same step is found.
                for used in step.uses.iter().filter(|used| !used.reads) {
                    held.insert(step.buffer(used.value, 0), used.value);
                }
                for used in &step.uses {
                    assert_eq!(held[&step.buffer(used.value, 0)], used.value, "{}: {step:?}", folder.display());
                }
            }
        }
    }
}
