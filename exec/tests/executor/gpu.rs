//! Whole models on a GPU, beside the CPU. These need a Vulkan or Metal driver; lavapipe will do:
//! `cargo test -- --ignored gpu`.

use std::sync::LazyLock;

use ggufkit_exec::internal::scoring_memory;
use ggufkit_exec::plan::{Offload, Override};
use ggufkit_exec::{Adapter, Api, Budget, CollectOptions, Device, Error, Gpu, Model, collect, compare, perplexity};
use ggufkit_gguf::{TensorSource, TensorType};
use ggufkit_quant::{Imatrix, Precision};

use crate::families::{distance, distance_far_on};
use crate::fixture::{all, altered, default_with, exact, open, random_tokens};
use crate::memory::{quantized, totals};
use crate::overflow::{self, assert_right, rescaled};

static GPU: LazyLock<Gpu> = LazyLock::new(|| Adapter::all(Api::NATIVE).unwrap()[0].open(true).unwrap());

/// Keys, values and the inputs of tiles are rounded to f16.
const TOLERANCE: f32 = 5e-3;

fn placed(gpus: usize, offload: Offload) -> Device {
    exact().with_gpus(vec![GPU.clone(); gpus], offload, vec![1; gpus])
}

fn on_gpu() -> Device {
    placed(1, Offload::default())
}

/// The logits after a batch, and after each of two single tokens.
fn logits(source: &dyn TensorSource, device: &Device) -> Vec<f32> {
    let (model, tokens) = (Model::load(source, device).unwrap(), random_tokens(75));
    let mut session = model.session(tokens.len(), 40).unwrap();
    let logits = [&tokens[..73], &tokens[73..74], &tokens[74..]].map(|tokens| session.feed(tokens).unwrap().to_vec());
    assert_eq!(ggufkit_exec::internal::session_memory(&session), totals(session.plan()));
    logits.concat()
}

#[test]
#[ignore = "needs a GPU driver"]
fn every_kernel_matches_the_cpu() {
    let results = GPU.check(&|_| ()).unwrap();
    let failed: Vec<_> = results.iter().filter(|result| !result.passed()).collect();
    assert!(results.len() > 80 && failed.is_empty(), "{failed:#?}");
}

#[test]
#[ignore = "needs a GPU driver"]
fn every_family_gives_the_logits_of_the_cpu_and_the_perplexity_of_transformers() {
    let mut failures = Vec::new();
    for name in all() {
        let (source, expected) = open(&name);
        let off = distance(&logits(&source, &on_gpu()), &logits(&source, &exact()));
        let found =
            perplexity(&Model::load(&source, &on_gpu()).unwrap(), &expected.corpus(), |_| ()).unwrap().estimate().value;
        let ratio = found / expected.perplexity - 1.0;
        println!("{name}: logits {off:.1e}, perplexity {ratio:.1e}");
        let is_near = off <= TOLERANCE && ratio.abs() <= 2e-3;
        failures.extend((!is_near).then_some(name));
    }
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
#[ignore = "needs a GPU driver"]
fn gradients_match_pytorch() {
    // One family for each mechanism, since every shape has kernels of its own to compile. Rounding to f16 counts on the
    // way there and on the way back.
    let families = ["gpt2", "gemma2", "gpt-oss", "deepseek3", "qwen35moe", "nemotron_h", "lfm2", "deepseek4"];
    assert_eq!(crate::gradients::failures(families.map(String::from).into(), &on_gpu(), 2.0 * TOLERANCE), []);
}

#[test]
#[ignore = "needs a GPU driver"]
fn chunks_and_pooled_entries_match_transformers_far_into_a_sequence() {
    // Llama 4's chunk of 8,192 tokens takes minutes on lavapipe. Its last two layers are one of each kind.
    let last_two = placed(1, default_with(|offload: &mut Offload| offload.gpu_layers = Some(3)));
    for (name, device) in [("llama4", last_two), ("deepseek4", on_gpu())] {
        let found = distance_far_on(name, &device);
        assert!(found < TOLERANCE, "{name}: logits are off by {found}");
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_layer_may_run_apart_from_the_one_whose_cache_it_reads() {
    let (source, _) = open("gemma4");
    let device = placed(1, default_with(|offload: &mut Offload| offload.gpu_layers = Some(3)));
    assert!(distance(&logits(&source, &device), &logits(&source, &exact())) < TOLERANCE);
}

#[test]
#[ignore = "needs a GPU driver"]
fn generation_with_rounded_inputs_stays_near_the_cpu() {
    let source = quantized(&open("llama").0);
    assert!(distance(&logits(&source, &on_gpu().with_precision(Precision::Fast)), &logits(&source, &exact())) < 0.03);
}

#[test]
#[ignore = "needs a GPU driver"]
fn every_placement_gives_the_same_result_and_allocates_its_plan() {
    let (source, expected) = open("qwen35moe");
    let rules = |rules| default_with(|offload: &mut Offload| offload.overrides = Override::parse_list(rules).unwrap());
    let whole = scoring_memory(&Model::load(&source, &on_gpu()).unwrap(), &expected.corpus()).unwrap().0.gpus[0];
    let limited = |gpus, max_buffer| {
        on_gpu().with_budget(default_with(|budget: &mut Budget| (budget.gpus, budget.max_buffer) = (gpus, max_buffer)))
    };
    let placements = [
        placed(1, default_with(|offload: &mut Offload| offload.gpu_layers = Some(2))),
        placed(1, default_with(|offload: &mut Offload| offload.cpu_experts = 2)),
        placed(1, rules("ffn_up_exps=CPU,attn_k=CPU,output=CPU")),
        on_gpu().with_f32_cache(),
        placed(2, Offload::default()),
        placed(2, rules("ffn_down=Vulkan0,ssm_out=CPU")),
        limited(vec![whole.total() - whole.weights / 4], None),
        limited(Vec::new(), Some(whole.largest_buffer / 3)),
    ];
    for (index, device) in placements.iter().enumerate() {
        assert!(distance(&logits(&source, device), &logits(&source, &exact())) < TOLERANCE, "placement {index}");
        let model = Model::load(&source, device).unwrap();
        let (plan, allocated) = scoring_memory(&model, &expected.corpus()).unwrap();
        assert_eq!(allocated, totals(&plan), "placement {index}");
        assert!(plan.gpus.iter().all(|gpu| gpu.weights > 0) && plan.gpus[0] != whole, "placement {index}");
        let found = perplexity(&model, &expected.corpus(), |_| ()).unwrap().estimate().value;
        assert!((found / expected.perplexity - 1.0).abs() < 2e-3, "placement {index}");
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn divergence_and_importance_match_the_cpu() {
    let (source, expected) = open("qwen3moe");
    let other = quantized(&source);
    let results = |device: &Device| {
        let [reference, model] =
            [&source as &dyn TensorSource, &other].map(|source| Model::load(source, device).unwrap());
        let mut imatrix = Imatrix::new(expected.context as u32);
        collect(&reference, &expected.corpus(), CollectOptions::default(), &mut imatrix, |_, _| Ok(())).unwrap();
        let compared =
            compare(&reference, &[model, Model::load(&source, device).unwrap()], &expected.corpus(), |_| ()).unwrap();
        assert_eq!((compared[1].divergence().value, compared[1].same_top().value), (0.0, 1.0));
        (compared[0].divergence().value, imatrix)
    };
    let (found, expected) = (results(&on_gpu()), results(&exact()));
    assert!((found.0 / expected.0 - 1.0).abs() < 0.2, "{} and {}", found.0, expected.0);
    for name in
        ["blk.0.attn_q.weight", "blk.1.attn_output.weight", "blk.0.ffn_up_exps.weight", "blk.0.ffn_down_exps.weight"]
    {
        let [found, expected] = [&found.1, &expected.1].map(|imatrix| imatrix.get(name).unwrap());
        assert_eq!(found.counts().iter().sum::<u64>(), expected.counts().iter().sum::<u64>());
        assert!(distance(found.sums(), expected.sums()) < 0.03, "{name}");
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_nan_names_the_place_where_it_first_appears() {
    let (source, expected) = open("llama");
    let places = [
        ("blk.0.ffn_up.weight", "layer 0"),
        ("blk.1.attn_k.weight", "layer 1"),
        ("output_norm.weight", "the output head"),
    ];
    for (tensor, place) in places {
        let damaged = altered(&source, tensor, |data| data[..4].fill(0xff));
        let model = Model::load(&damaged, &on_gpu()).unwrap();
        let scored = perplexity(&model, &expected.corpus(), |_| ()).unwrap_err();
        for error in [model.session(1, 1).unwrap().feed(&[1]).unwrap_err(), scored] {
            assert!(error.to_string().contains(&format!("{place}, and tensor {tensor} holds one")), "{error}");
        }
    }
}

#[test]
#[ignore = "needs a GPU driver"]
fn an_overflow_is_traced_to_the_largest_weight() {
    overflow::assert_overflows_are_traced(&on_gpu());
    overflow::assert_importance_sums_are_watched(&on_gpu());
}

#[test]
#[ignore = "needs a GPU driver"]
fn an_f16_cache_that_overflows_is_named_and_can_be_widened() {
    overflow::assert_an_f16_cache_is_blamed_and_f32_mends_it(&on_gpu());

    // Only a batch rounds its queries.
    let source = rescaled(TensorType::F32, &[("blk.1.attn_q.", 22), ("blk.1.attn_k.", -22)]);
    let error = perplexity(&Model::load(&source, &on_gpu()).unwrap(), &open("llama").1.corpus(), |_| ()).unwrap_err();
    assert!(matches!(error, Error::CacheRange { .. }), "{error}");
    assert_right(&source, &on_gpu().with_f32_cache());
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_weight_above_f16_is_named_and_weights_below_it_keep_their_precision() {
    let source = rescaled(TensorType::BF16, &[("blk.1.ffn_up.", 24), ("blk.1.ffn_down.weight", -24)]);
    let error = perplexity(&Model::load(&source, &on_gpu()).unwrap(), &open("llama").1.corpus(), |_| ()).unwrap_err();
    assert!(matches!(&error, Error::WeightRange { tensor, .. } if tensor == "blk.1.ffn_up.weight"), "{error}");
    let rule = Override::parse_list("blk.1.ffn_up.weight=CPU").unwrap();
    assert_right(&source, &placed(1, default_with(|offload: &mut Offload| offload.overrides = rule)));
}

#[test]
#[ignore = "needs a GPU driver"]
fn a_quantized_cache_gives_nearly_the_logits_of_the_cpu() {
    let cache = ggufkit_exec::CacheTypes::new(TensorType::Q8_0, TensorType::Q8_0);
    for name in ["qwen3", "qwen35"] {
        let (source, _) = open(name);
        let [found, expected] = [on_gpu(), exact()].map(|device| logits(&source, &device.with_cache(cache)));
        let off = distance(&found, &expected);
        assert!(off < 3.0 * TOLERANCE && found != logits(&source, &on_gpu()), "{name}: {off}");
    }
}
