//! Choosing types: for a size, beside a search of every combination, and by a preset.

use std::path::Path;

use ggufkit_gguf::{FileType, MemoryModel, Sharding, TensorInfo, TensorType};
use ggufkit_quant::{Costs, Plan, Recipe, Target};

#[test]
fn the_choice_is_within_the_target_and_next_to_the_best() {
    let (mut random, path, sharding) = (fastrand::Rng::with_seed(1), Path::new("out.gguf"), Sharding::default());
    for _ in 0..20 {
        let (mut model, mut costs) = (MemoryModel::default(), Costs::new());
        // The bytes and the cost of every combination of types.
        let mut all = vec![(0, 0.0)];
        for layer in 0..3 {
            let info =
                TensorInfo::new(format!("blk.{layer}.ffn_up.weight"), &[256, 16 * random.u64(1..8)], TensorType::F16)
                    .unwrap();
            let weight = 10f64.powf(2.0 * random.f64());
            let cost =
                |ty: TensorType| (ty, weight * (1.0 + random.f64()) * 0.25f64.powf(ty.bytes_for(256) as f64 / 32.0));
            let own: Vec<_> = ggufkit_quant::internal::candidate_types(&info).into_iter().map(cost).collect();
            let bytes = |ty| info.with_type(ty).unwrap().byte_len();
            all = all
                .iter()
                .flat_map(|sum| own.iter().map(move |&(ty, cost)| (sum.0 + bytes(ty), sum.1 + cost)))
                .collect();
            costs.insert(info.name().into(), own);
            model.push(info.clone(), vec![0; info.byte_len() as usize]).unwrap();
        }
        let target = Target::BitsPerWeight(1.7 + 6.0 * random.f64());
        let recipe = target.choose(&model, &Recipe::new(None), &costs, path, &sharding).unwrap();
        let (taken, allowed) =
            ggufkit_quant::internal::taken_and_allowed(target, &Plan::new(&model, &recipe, path, &sharding).unwrap());
        let cost_of = |(name, all): (&String, &Vec<(TensorType, f64)>)| {
            all.iter().find(|(ty, _)| *ty == recipe.chosen[name]).unwrap().1
        };
        let found: f64 = costs.iter().map(cost_of).sum();
        let best = |limit: u64| {
            all.iter().filter(|(bytes, _)| *bytes <= limit).map(|(_, cost)| *cost).fold(f64::MAX, f64::min)
        };
        assert!(taken <= allowed && found <= best(allowed - allowed / 200) * (1.0 + 1e-12), "{target}: {found}");
    }
}

#[test]
fn a_huge_layer_number_does_not_overflow_a_mix() {
    let mut model = MemoryModel::default();
    let info = TensorInfo::new(format!("blk.{}.ffn_down.weight", usize::MAX), &[256, 2], TensorType::F32).unwrap();
    model.push(info, vec![0; 2048]).unwrap();
    let recipe = Recipe::new(Some(FileType::Q4_K_M));
    let plan = Plan::new(&model, &recipe, Path::new("m.gguf"), &Sharding::default()).unwrap();
    // The first of a great many layers is among those that Q4_K_M favours.
    assert_eq!(plan.tensors()[0].info.ty(), TensorType::Q6_K);
}
