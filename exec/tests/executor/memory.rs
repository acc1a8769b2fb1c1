//! The memory plan against what is allocated, and results under a budget.

use ggufkit_exec::internal::scoring_memory;
use ggufkit_exec::plan::MemoryPlan;
use ggufkit_exec::{Budget, Corpus, Device, Model, collect, compare, perplexity};
use ggufkit_gguf::{MemoryModel, TensorInfo, TensorSource, TensorType};
use ggufkit_quant::{Codec, Imatrix, Isa, Precision};

use crate::families::distance;
use crate::fixture::{all, collect_everything, default_with, device, exact, open, random_tokens};

pub fn totals(plan: &MemoryPlan) -> Vec<u64> {
    std::iter::once(&plan.host).chain(&plan.gpus).map(|usage| usage.total()).collect()
}

/// A copy of `source` with every matrix that can be in Q8_0.
pub fn quantized(source: &dyn TensorSource) -> MemoryModel {
    let mut model = MemoryModel::default();
    model.metadata = source.metadata().clone();
    for (index, info) in source.tensors().iter().enumerate() {
        if info.ty() == TensorType::I32 {
            model.push(info.clone(), source.load(index).unwrap().into()).unwrap();
            continue;
        }
        let ty = if info.shape().len() > 1 && info.row_len() % 32 == 0 { TensorType::Q8_0 } else { TensorType::F32 };
        let (target, mut values) =
            (TensorInfo::new(info.name(), info.shape(), ty).unwrap(), vec![0.0; info.elements() as usize]);
        Codec::of(info.ty()).unwrap().decode(Isa::best(), &source.load(index).unwrap(), &mut values);
        let mut data = vec![0; target.byte_len() as usize];
        Codec::of(ty).unwrap().encode(Isa::best(), &values, None, &mut data).unwrap();
        model.push(target, data).unwrap();
    }
    model
}

fn within(bytes: u64) -> Device {
    exact().with_budget(default_with(|budget: &mut Budget| budget.host = Some(bytes)))
}

#[test]
fn what_is_allocated_equals_the_plan_to_the_byte() {
    for name in all() {
        let (checkpoint, expected) = open(&name);
        let sources: [&dyn TensorSource; 3] = [&checkpoint, &quantized(&checkpoint), &quantized(&checkpoint)];
        for (source, precision) in sources.into_iter().zip([Precision::Exact, Precision::Fast, Precision::Fine]) {
            let model = Model::load(source, &device(3, Isa::best(), precision)).unwrap();
            let mut session = model.session(150, 70).unwrap();
            for count in [143, 3, 1] {
                session.feed(&random_tokens(count)).unwrap();
            }
            assert_eq!(ggufkit_exec::internal::session_memory(&session), totals(session.plan()), "{name}");

            let (plan, allocated) = scoring_memory(&model, &expected.corpus()).unwrap();
            assert_eq!(allocated, totals(&plan), "{name}");
            let budget = default_with(|budget: &mut Budget| budget.host = Some(plan.host.total() - 1));
            let model = Model::load(source, &device(3, Isa::best(), precision).with_budget(budget)).unwrap();
            let (streamed, allocated) = scoring_memory(&model, &expected.corpus()).unwrap();
            assert!(streamed.host.weights < plan.host.weights && streamed.host.total() < plan.host.total(), "{name}");
            assert_eq!(allocated, totals(&streamed), "{name}");
        }
    }
}

#[test]
fn a_budget_changes_no_result() {
    for name in all() {
        let (source, expected) = open(&name);
        let (corpus, other) = (expected.corpus(), quantized(&source));
        let results = |device: &Device, shared: &Device| {
            let (model, mut imatrix) = (Model::load(&source, device).unwrap(), Imatrix::new(expected.context as u32));
            collect(&Model::load(&source, shared).unwrap(), &corpus, collect_everything(), &mut imatrix, |_, _| Ok(()))
                .unwrap();
            let [reference, other] =
                [&source as &dyn TensorSource, &other].map(|source| Model::load(source, shared).unwrap());
            let compared = compare(&reference, &[other], &corpus, |_| ()).unwrap();
            let names = source.tensors().iter().map(|tensor| tensor.name()).filter(|name| !name.contains("_exps"));
            let sums = names.rev().find_map(|name| imatrix.get(name)).unwrap().sums().to_vec();
            (perplexity(&model, &corpus, |_| ()).unwrap().estimate().value, compared[0].divergence().value, sums)
        };
        let whole = scoring_memory(&Model::load(&source, &exact()).unwrap(), &corpus).unwrap().0.host.total();
        let (free, bound) = (results(&exact(), &exact()), results(&within(whole - 1), &within(whole * 7 / 4)));
        assert_eq!(free.0, bound.0, "{name}");
        assert!((free.1 - bound.1).abs() <= 1e-2 * bound.1 + 1e-7 && distance(&bound.2, &free.2) < 1e-5, "{name}");
    }
}

#[test]
fn too_little_memory_is_an_error_with_figures_before_any_work() {
    let (source, expected) = open("llama");
    let model = Model::load(&source, &within(100_000)).unwrap();
    let error = perplexity(&model, &expected.corpus(), |_| panic!("a chunk was scored")).unwrap_err().to_string();
    assert!(error.contains("even one layer at a time") && error.contains("0.1 MB is available"), "{error}");
}

#[test]
fn working_buffers_do_not_grow_with_the_context() {
    for name in ["llama", "gpt-oss", "qwen35moe"] {
        let (source, _) = open(name);
        let model = Model::load(&source, &exact()).unwrap();
        let [short, long] = [512, 32_768].map(|context| model.session(context, 512).unwrap().plan().host);
        assert!(short.compute == long.compute && short.cache < long.cache, "{name}");
    }
    let (source, _) = open("llama");
    let model = Model::load(&source, &exact()).unwrap();
    let scoring =
        |context| scoring_memory(&model, &Corpus::new(random_tokens(2 * context), None, context, Some(1)).unwrap());
    assert_eq!(scoring(1024).unwrap().0.host.compute, scoring(3072).unwrap().0.host.compute);
}

/// Every other layer of this family sees a few tokens back.
#[test]
fn a_sliding_layer_keeps_only_its_window_and_survives_a_rewind() {
    let ((source, _), tokens) = (open("gpt-oss"), random_tokens(400));
    let model = Model::load(&source, &exact()).unwrap();
    let (mut ring, mut whole) = (model.session(512, 16).unwrap(), model.session(512, 512).unwrap());
    assert!(ring.plan().layer_caches[0] * 4 <= ring.plan().layer_caches[1]);
    assert!(distance(ring.feed(&tokens).unwrap(), whole.feed(&tokens).unwrap()) < 1e-4);
    for position in [395, 100] {
        ring.rewind(position);
        whole.rewind(position);
        assert_eq!(ring.position(), position);
        assert!(distance(ring.feed(&[5]).unwrap(), whole.feed(&[5]).unwrap()) < 1e-4, "at {position}");
    }
}
