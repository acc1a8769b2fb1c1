//! `figures.tsv` is what `llama-fit-params --fit-print on` (build 9222, Vulkan) printed on an H100.
//! `split.tsv` is from lavapipe, listed twice and made to report the buffer limits of a real GPU.

use std::collections::{BTreeMap, BTreeSet};

use ggufkit_exec::plan::{Allocator, Machine, MemoryPlan, Override, Settings, Shape, Usage, predict};
use ggufkit_gguf::arch::FAMILIES;
use ggufkit_gguf::{Metadata, TensorType};

use crate::headers::header;

const MIB: u64 = 1 << 20;

struct Case {
    model: &'static str,
    flags: &'static str,
    /// Weights, context and compute in MiB, rounded down, on each GPU and then the host.
    recorded: Vec<[u64; 3]>,
    architecture: String,
    plan: MemoryPlan,
}

fn settings(flags: &str) -> Settings {
    let (mut settings, mut words) = (Settings::new(0), flags.split(' '));
    while let Some(flag) = words.next() {
        let mut value = || words.next().unwrap();
        match flag {
            "-c" => settings.context = value().parse().unwrap(),
            "-b" | "-ub" => settings.batch = value().parse().unwrap(),
            "-fa" => settings.flash_attention = value() == "on",
            "-ctk" => settings.key_type = TensorType::from_name(value()).unwrap(),
            "-ctv" => settings.value_type = TensorType::from_name(value()).unwrap(),
            "-ngl" => settings.offload.gpu_layers = value().parse().ok(),
            "-ncmoe" => settings.offload.cpu_experts = value().parse().unwrap(),
            "-ot" => settings.offload.overrides = Override::parse_list(value()).unwrap(),
            "--swa-full" => settings.full_window = true,
            "-dev" | "-ts" => _ = value(),
            _ => panic!("unknown flag {flag}"),
        }
    }
    settings
}

fn cases() -> Vec<Case> {
    let mut shapes = BTreeMap::new();
    let case = |line: &'static str| {
        let mut columns = line.split('\t');
        let (model, flags) = (columns.next().unwrap(), columns.next().unwrap());
        let numbers = |device: &str| device.split(' ').map(|n| n.parse().unwrap()).collect::<Vec<_>>();
        let recorded: Vec<[u64; 3]> = columns.map(|device| numbers(device).try_into().unwrap()).collect();
        let shape = shapes.entry(model).or_insert_with(|| {
            let (metadata, tensors) = header(model);
            Shape::read(&metadata, &tensors).unwrap()
        });
        let gpus = match flags.split_once("-ts ") {
            Some((_, shares)) => shares.split(',').map(|share| share.parse().ok()).collect(),
            None => vec![None; recorded.len() - 1],
        };
        let plan = predict(shape, &settings(flags), &Machine::new(None, gpus), Allocator::Blocks).unwrap();
        Case { model, flags, recorded, architecture: shape.architecture().into(), plan }
    };
    let tables = [include_str!("../../../tests/memory/figures.tsv"), include_str!("../../../tests/memory/split.tsv")];
    tables.into_iter().flat_map(|table| table.lines().skip(1)).map(case).collect()
}

fn in_mib(usage: Usage) -> [u64; 3] {
    [usage.weights, usage.cache + usage.state, usage.compute].map(|bytes| bytes / MIB)
}

fn total(devices: &[[u64; 3]]) -> f64 {
    devices.iter().flatten().sum::<u64>() as f64
}

#[test]
fn weights_and_caches_are_equal_on_every_device() {
    for Case { model, flags, recorded, plan, .. } in cases() {
        let ours: Vec<_> = plan.devices().map(|(_, usage)| in_mib(usage)[..2].to_vec()).collect();
        assert_eq!(ours, recorded.iter().map(|device| &device[..2]).collect::<Vec<_>>(), "{model} {flags}");
        assert_eq!(plan.layer_caches.iter().sum::<u64>(), plan.sum().cache + plan.sum().state);
    }
}

#[test]
fn totals_are_within_five_percent() {
    for Case { model, flags, recorded, plan, .. } in cases() {
        let ours: Vec<_> = plan.devices().map(|(_, usage)| in_mib(usage)).collect();
        let warns = |words| plan.approximations.iter().any(|reason| reason.contains(words));
        let is_near = |ours: f64, theirs: f64, share: f64| (ours - theirs).abs() <= share * theirs;
        let message = format!("{model} {flags}: {ours:?} against {recorded:?}");
        if model == "qwen3.5-2b-like" && warns("With recurrent layers") {
            // The worst shape known. llama.cpp keeps the mask, in f32 and f16, beside all else.
            let Settings { context, batch, .. } = settings(flags);
            let masks = (context * batch * (4 + 2) / MIB) as f64;
            assert!(is_near(total(&ours) + masks, total(&recorded), 0.02), "{message}");
            assert!(warns(&format!("about {masks} MiB larger")), "{message}");
            continue;
        }
        assert!(is_near(total(&ours), total(&recorded), 0.05), "{message}");
        if !warns("Vulkan leaves that step to the CPU") {
            // With few layers offloaded, a GPU holds little but its working buffer.
            let share = if flags.contains("-ngl") { 0.08 } else { 0.05 };
            assert!(
                ours.iter().zip(&recorded).rev().skip(1).all(|(a, b)| is_near(total(&[*a]), total(&[*b]), share)),
                "{message}"
            );
        }
    }
}

#[test]
fn a_prediction_admits_it_unless_its_family_is_recorded_at_three_contexts_with_and_without_flash_attention() {
    let cases = cases();
    for family in FAMILIES {
        let contexts = |flash| {
            let own = cases.iter().filter(|case| case.architecture == family.name);
            own.filter_map(|case| case.flags.strip_suffix(flash)).collect::<BTreeSet<_>>().len()
        };
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", family.name);
        for key in ["block_count", "embedding_length", "context_length", "attention.head_count"] {
            metadata.set(family.key(key), 8u32);
        }
        let shape = Shape::read(&metadata, &[]).unwrap();
        let plan = predict(&shape, &Settings::new(8), &Machine::default(), Allocator::Blocks).unwrap();
        let admits = plan.approximations.iter().any(|reason| reason.contains("a usual transformer"));
        assert_eq!(admits, contexts("-fa on") < 3 || contexts("-fa off") < 3, "{}", family.name);
    }
}
