//! Draft blocks: kept, dropped, apart, or taken from a base model.

use ggufkit_gguf::validate::{Severity, check_model};
use ggufkit_gguf::{Checkpoint, CheckpointOptions, DraftBlocks, Result, TensorSource};
use safetensors::Dtype;
use serde_json::json;

use crate::families::changed;
use crate::metadata::assert_key;
use crate::sample::{Sample, assert_warns, data, encode};
use crate::tensors::assert_same_tensors;

fn open(sample: &Sample, drafts: DraftBlocks, base: Option<&Sample>) -> Result<Checkpoint> {
    let mut options = CheckpointOptions::default();
    options.drafts = drafts;
    options.drafts_from = base.map(|base| base.folder().into());
    Checkpoint::open(sample.save().folder(), &options)
}

fn layers(model: &Checkpoint) -> Vec<usize> {
    let mut layers: Vec<_> = model.tensors().iter().filter_map(|tensor| tensor.layer()).collect();
    layers.dedup();
    layers
}

/// As transformers saves a fine-tune: the config still promises the block.
fn without_draft(name: &str) -> Sample {
    let mut sample = Sample::fixture(name);
    sample.tensors.retain(|name, _| !name.starts_with("mtp.") && !name.contains("layers.2."));
    sample
}

#[test]
fn a_block_follows_the_layers_unless_it_is_dropped() {
    for (name, family) in [("qwen35-mtp", "qwen35"), ("glm4moe", "glm4moe")] {
        let sample = Sample::fixture(name);
        let kept = sample.save().open();
        assert_eq!(layers(&kept), [0, 1, 2]);
        assert_key(&kept, &format!("{family}.block_count"), 3u32);
        assert_key(&kept, &format!("{family}.nextn_predict_layers"), 1u32);

        let dropped = open(&sample, DraftBlocks::Dropped, None).unwrap();
        assert_eq!((layers(&dropped), dropped.warnings()), (vec![0, 1], &[][..]));
        assert_key(&dropped, &format!("{family}.block_count"), 2u32);
        let lost = without_draft(name).save().open();
        assert_same_tensors(&lost, &dropped);
        assert_warns(&lost, "no draft layer has weights; the model has the 2 blocks");
    }
}

#[test]
fn qwens_modules_get_their_names_and_its_norms_their_one() {
    let sample = Sample::fixture("qwen35-mtp");
    let model = sample.save().open();
    let stored = |name: &str| &sample.tensors[&format!("mtp.{name}.weight")].values;
    assert_eq!(data(&model, "blk.2.nextn.eh_proj.weight"), encode(stored("fc"), Dtype::BF16));
    for (own, usual) in
        [("pre_fc_norm_embedding", "enorm"), ("pre_fc_norm_hidden", "hnorm"), ("norm", "shared_head_norm")]
    {
        let expected: Vec<_> = stored(own).iter().map(|value| value + 1.0).collect();
        assert_eq!(data(&model, &format!("blk.2.nextn.{usual}.weight")), encode(&expected, Dtype::F32));
    }
}

#[test]
fn a_block_can_stand_alone_with_the_ends_of_its_model() {
    let model = open(&Sample::fixture("qwen35-mtp"), DraftBlocks::Alone, None).unwrap();
    assert_eq!(layers(&model), [2]);
    assert!(model.find("token_embd.weight").and(model.find("output_norm.weight")).is_some());
    assert!(check_model(model.metadata(), model.tensors()).iter().all(|finding| finding.severity != Severity::Error));
}

#[test]
fn a_fine_tune_takes_its_base_models_block_and_only_the_files_that_hold_it() {
    let base = Sample::fixture("qwen35-mtp");
    let expected = base.save().open();
    let tuned = without_draft("qwen35-mtp");
    assert_same_tensors(&open(&tuned, DraftBlocks::Usual, Some(&base)).unwrap(), &expected);

    let sharded = Sample::fixture("qwen35-mtp");
    std::fs::remove_file(sharded.save().path("model.safetensors")).unwrap();
    let home = |name: &str| if name.starts_with("mtp.") { "draft.safetensors" } else { "absent.safetensors" };
    sharded.write_weights("draft.safetensors", |name| name.starts_with("mtp."));
    let homes: serde_json::Map<_, _> = sharded.tensors.keys().map(|name| (name.clone(), home(name).into())).collect();
    sharded.write("model.safetensors.index.json", json!({"weight_map": homes}));
    let model = open(&tuned, DraftBlocks::Usual, Some(&sharded)).unwrap();
    assert_same_tensors(&model, &expected);
    assert!(model.files().contains(&&*sharded.path("draft.safetensors")));
}

#[test]
fn a_block_that_build_9222_refuses_is_written_only_apart() {
    let mut sample = changed("deepseek3", json!({"num_nextn_predict_layers": 1}));
    let last = sample.tensors.iter().filter(|(name, _)| name.contains("layers.1."));
    let block: Vec<_> = last.map(|(name, tensor)| (name.replace("layers.1.", "layers.2."), tensor.clone())).collect();
    sample.tensors.extend(block);
    sample.add("model.layers.2.eh_proj.weight", &[64, 128]);
    ["enorm", "hnorm"].iter().for_each(|norm| sample.add(&format!("model.layers.2.{norm}.weight"), &[64]));
    let model = sample.save().open();
    assert_eq!(layers(&model), [0, 1]);
    assert_warns(&model, "a file of their own");
    assert_eq!(layers(&open(&sample, DraftBlocks::Alone, None).unwrap()), [2]);
}

#[test]
fn what_cannot_be_done_is_refused() {
    let tuned = without_draft("qwen35-mtp");
    let [llama, other] = ["llama", "glm4moe"].map(Sample::fixture);
    let mut broken = Sample::fixture("qwen35-mtp");
    broken.tensors.remove("mtp.layers.0.mlp.up_proj.weight");
    for (result, expected) in [
        (open(&tuned, DraftBlocks::Alone, None), "no draft block has weights"),
        (open(&tuned, DraftBlocks::Usual, Some(&tuned)), "it has no draft block to take"),
        (open(&tuned, DraftBlocks::Usual, Some(other.save())), "this is glm4moe with 2 layers of 64"),
        (open(&llama, DraftBlocks::Alone, None), "cannot be converted for a llama model"),
        (open(&broken, DraftBlocks::Usual, None), "blk.2.ffn_up.weight is missing"),
    ] {
        let error = result.expect_err(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}
