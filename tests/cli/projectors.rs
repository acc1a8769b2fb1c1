//! `convert --mmproj`, and the commands that read a projector. Expected files are those of llama.cpp's converter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ggufkit_gguf::{Gguf, MemoryModel, Sharding, TensorInfo, TensorSource, TensorType, Value};
use safetensors::SafeTensors;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::support::{Sandbox, assert_contains};

const NAMES: [&str; 8] = ["gemma3", "gemma4", "idefics3", "lfm2", "pixtral", "qwen25vl", "qwen2vl", "qwen3vl"];
/// In the order of the types in expected.json.
const TYPES: [&str; 4] = ["F32", "F16", "BF16", "Q8_0"];
/// llama.cpp needs it, and its converter of August 2026 leaves it out for these tensor names.
const IMAGE_BREAK: &str = "v.token_embd.img_break";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/projectors").join(name)
}

/// A sandbox that holds each of the fixtures under its name.
fn with_checkpoints(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in names {
        std::fs::create_dir(sandbox.path(name)).unwrap();
        for entry in fixture(name).read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), sandbox.path(name).join(entry.file_name())).unwrap();
        }
    }
    sandbox
}

fn change_json(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut Json)) {
    let mut document = serde_json::from_slice(&sandbox.read(file)).unwrap();
    change(&mut document);
    sandbox.write(file, document.to_string());
}

/// Gives each stored tensor the name that `rename` returns, or drops it.
fn rename_weights(sandbox: &Sandbox, checkpoint: &str, rename: impl Fn(&str) -> Option<String>) {
    let file = format!("{checkpoint}/model.safetensors");
    let bytes = sandbox.read(&file);
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let renamed = tensors.into_iter().filter_map(|(name, tensor)| Some((rename(&name)?, tensor)));
    sandbox.write(&file, safetensors::serialize(renamed, None).unwrap());
}

/// Writes the file `from` as `to`, with each tensor as `change` leaves it.
fn change_tensors(sandbox: &Sandbox, from: &str, to: &str, change: impl Fn(&mut TensorInfo, &mut Vec<u8>)) {
    let file = sandbox.open(from);
    let mut model = MemoryModel::default();
    model.metadata = file.metadata().clone();
    for (index, info) in file.tensors().iter().enumerate() {
        let mut info = info.clone();
        let mut data = file.load(index).unwrap().to_vec();
        change(&mut info, &mut data);
        model.push(info, data).unwrap();
    }
    model.save(&sandbox.path(to), &Sharding::default()).unwrap();
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// A value and its type, as the `gguf` package gives them.
fn typed(value: &Value) -> Json {
    match value {
        Value::Array(array) => {
            let elements: Vec<_> = array.iter().map(|element| typed(&element)).collect();
            json!([elements[0][0], elements.iter().map(|element| &element[1]).collect::<Vec<_>>()])
        }
        Value::U32(count) => json!(["UINT32", count]),
        // Parsing JSON may change the last bit of a double.
        Value::F32(float) => json!(["FLOAT32", float.to_string()]),
        Value::Bool(_) => json!(["BOOL", value.as_bool()]),
        _ => json!(["STRING", value.as_text()]),
    }
}

fn with_floats_as_text(value: &Json) -> Json {
    match value {
        Json::Array(values) => values.iter().map(with_floats_as_text).collect(),
        _ if value.is_f64() => (value.as_f64().unwrap() as f32).to_string().into(),
        _ => value.clone(),
    }
}

#[track_caller]
fn assert_as_recorded(file: &Gguf, name: &str, type_index: usize) {
    let expected: Json = serde_json::from_slice(&std::fs::read(fixture(name).join("expected.json")).unwrap()).unwrap();
    let keys = file.metadata().iter().filter(|(key, _)| key.starts_with("clip."));
    let keys: BTreeMap<_, _> = keys.map(|(key, value)| (key, typed(value))).collect();
    let recorded = expected["keys"].as_object().unwrap().iter();
    assert_eq!(keys, recorded.map(|(key, value)| (key.as_str(), with_floats_as_text(value))).collect(), "{name}");

    let tensors: Vec<_> = file.tensors().iter().enumerate().filter(|(_, info)| info.name() != IMAGE_BREAK).collect();
    assert_eq!(tensors.len(), expected["tensors"].as_object().unwrap().len(), "{name}");
    for (index, info) in tensors {
        let recorded = &expected["tensors"][info.name()];
        let what = format!("{name} in {}: {}", TYPES[type_index], info.name());
        assert_eq!(json!(info.shape()), recorded["shape"], "{what}");
        assert_eq!(info.ty().to_string(), recorded["types"][type_index], "{what}");
        let data = file.load(index).unwrap();
        if let Some(values) = recorded["values"].as_array() {
            let is_near = |(found, value): (f32, &Json)| (f64::from(found) - value.as_f64().unwrap()).abs() < 1e-6;
            assert!(floats(&data).into_iter().zip(values).all(is_near), "{what}");
        } else if type_index == 0 {
            let digest: String = Sha256::digest(&data)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(digest, recorded["sha256"], "{what}");
        }
    }
}

fn codes(report: &str) -> Vec<String> {
    let report: Json = serde_json::from_str(report).unwrap();
    report["findings"].as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap().into()).collect()
}

#[test]
fn every_type_has_the_keys_and_tensors_of_llama_cpps_converter() {
    let sandbox = with_checkpoints(&NAMES);
    for name in NAMES {
        for (index, ty) in TYPES.iter().enumerate() {
            let run = sandbox.run(&format!("convert {name} -o p.gguf --mmproj --outtype {ty}"));
            run.ok();
            assert!(run.stderr().lines().all(|line| line.contains("F16 instead of Q8_0")), "{}", run.stderr());
            assert_as_recorded(&sandbox.open("p.gguf"), name, index);
        }
    }
}

#[test]
fn a_text_model_points_to_its_projector_and_the_two_are_valid_together() {
    let sandbox = with_checkpoints(&NAMES);
    for name in NAMES {
        let text = sandbox.run(&format!("convert {name} -o m.gguf"));
        text.ok();
        assert_contains(&text.stderr(), "`ggufkit convert --mmproj` writes its projector");
        sandbox.run(&format!("convert {name} -o p.gguf --mmproj")).ok();
        assert_eq!(codes(&sandbox.run("validate m.gguf --mmproj p.gguf --json").ok()), [""; 0], "{name}");
    }
}

#[test]
fn pixtral_holds_the_embedding_of_the_break_token() {
    let sandbox = with_checkpoints(&["pixtral"]);
    let bytes = sandbox.read("pixtral/model.safetensors");
    let stored = SafeTensors::deserialize(&bytes).unwrap();
    let embedding = stored.tensor("language_model.model.embed_tokens.weight").unwrap();
    let assert_has_row = |id: usize| {
        sandbox.run("convert pixtral -o p.gguf --mmproj").ok();
        let file = sandbox.open("p.gguf");
        let row = embedding.data().as_chunks().0[id * 32..][..32].iter();
        let row: Vec<_> = row.map(|&bytes| half::bf16::from_le_bytes(bytes).to_f32()).collect();
        assert_eq!(floats(&file.load(file.find(IMAGE_BREAK).unwrap()).unwrap()), row);
    };
    assert_has_row(385);

    let list_as = |id: &str| {
        let tokens = json!({id: {"content": "[IMG_BREAK]"}});
        change_json(&sandbox, "pixtral/tokenizer_config.json", |config| config["added_tokens_decoder"] = tokens);
    };
    list_as("12");
    assert_has_row(12);
    list_as("390");
    sandbox.run("convert pixtral -o p.gguf --mmproj").fails_with("has no row 390");
}

#[test]
fn the_layout_of_transformers_5_gives_the_same_file() {
    let sandbox = with_checkpoints(&["gemma3"]);
    rename_weights(&sandbox, "gemma3", |name| Some(format!("model.{}", name.replace("vision_model.", ""))));
    let preprocessor: Json = serde_json::from_slice(&sandbox.read("gemma3/preprocessor_config.json")).unwrap();
    std::fs::remove_file(sandbox.path("gemma3/preprocessor_config.json")).unwrap();
    sandbox.run("convert gemma3 -o p.gguf --mmproj").fails_with("preprocessor_config.json is missing");

    sandbox.write("gemma3/processor_config.json", json!({"image_processor": preprocessor}).to_string());
    sandbox.run("convert gemma3 -o p.gguf --mmproj --outtype F32").ok();
    assert_as_recorded(&sandbox.open("p.gguf"), "gemma3", 0);
}

#[test]
fn gemma_4_without_sound_has_one_tower() {
    let sandbox = with_checkpoints(&["gemma4"]);
    change_json(&sandbox, "gemma4/config.json", |config| config["audio_config"] = Json::Null);
    sandbox.run("convert gemma4 -o p.gguf --mmproj").fails_with("is not part of the projector");
    rename_weights(&sandbox, "gemma4", |name| (!name.contains("audio")).then(|| name.into()));
    sandbox.run("convert gemma4 -o p.gguf --mmproj").ok();
    let towers = &sandbox.run("inspect p.gguf --json").json()["towers"];
    let vision = json!({
        "modality": "vision", "projector_type": "gemma4v", "layers": 3, "width": 32, "heads": 2, "patch_size": 4,
        "text_width": 32,
    });
    assert_eq!(towers, &json!([vision]));
    assert_contains(&sandbox.run("inspect p.gguf").ok(), "gemma4v, 3 layers, 32 wide");
}

#[test]
fn a_config_that_the_weights_or_llama_cpp_cannot_follow_is_refused() {
    for (name, key, value, expected) in [
        ("idefics3", "/vision_config", Json::Null, "has no projector"),
        ("idefics3", "/architectures", json!(["LlavaForConditionalGeneration"]), "is not supported"),
        ("idefics3", "/scale_factor", json!(3), "scale_factor does not fit"),
        ("idefics3", "/scale_factor", json!(4), "mm.model.fc.weight has shape"),
        ("idefics3", "/vision_config/num_hidden_layers", json!(2), "is not part of the projector"),
        ("idefics3", "/vision_config/num_hidden_layers", json!(4), "v.blk.3.ln1.weight is missing"),
        ("idefics3", "/vision_config/num_hidden_layers", json!(u32::MAX), "block_count is 4294967295"),
        ("idefics3", "/vision_config/patch_size", json!(0), "must be an integer"),
        ("idefics3", "/vision_config/hidden_act", json!("relu"), "hidden_act is relu"),
        ("idefics3", "/text_config/hidden_size", json!(64), "projection_dim is 64"),
        ("gemma3", "/mm_tokens_per_image", json!(4096), "mm_tokens_per_image does not fit"),
        ("gemma4", "/vision_config/standardize", json!(false), "v.std_bias are present"),
        ("gemma4", "/audio_config/attention_chunk_size", json!(8), "only with 12"),
        ("lfm2", "/projector_bias", json!(false), "only with true"),
        ("pixtral", "/vision_config/num_attention_heads", json!(32), "32 heads of even size"),
        ("pixtral", "/vision_config/rope_parameters/rope_theta", json!(500.0), "only with 10000"),
        ("qwen25vl", "/vision_config/fullatt_block_indexes", json!([1, 2]), "evenly spaced"),
        ("qwen2vl", "/vision_config/depth", json!(u32::MAX), "above the limit"),
        ("qwen3vl", "/vision_config/deepstack_visual_indexes", json!([3]), "layers from 0 to 2"),
        ("qwen3vl", "/vision_config/deepstack_visual_indexes", json!([1, 2]), "v.deepstack.2.norm.weight is missing"),
    ] {
        let sandbox = with_checkpoints(&[name]);
        change_json(&sandbox, &format!("{name}/config.json"), |config| *config.pointer_mut(key).unwrap() = value);
        sandbox.run(&format!("convert {name} -o p.gguf --mmproj")).fails_with(expected);
        assert_eq!(sandbox.names(), [name]);
    }
}

#[test]
fn what_cannot_be_done_for_a_projector_is_refused() {
    let sandbox = with_checkpoints(&["idefics3"]);
    sandbox.run("convert idefics3 -o m.gguf").ok();
    for (arguments, expected) in [
        ("idefics3 --outtype Q4_K_M", "not as Q4_K_M"),
        ("idefics3 --split-max-tensors 5", "only from a single file"),
        ("idefics3 --verify", "--verify"),
        ("idefics3 --lora adapter", "--lora"),
        ("m.gguf", "taken from a checkpoint"),
    ] {
        sandbox.run(&format!("convert {arguments} -o p.gguf --mmproj")).fails_with(expected);
    }
    rename_weights(&sandbox, "idefics3", |name| name.contains("text_model").then(|| name.into()));
    sandbox.run("convert idefics3 -o p.gguf --mmproj").fails_with("the projector of its base model");
}

#[test]
fn quantizing_a_projector_file_keeps_the_types_that_llama_cpp_needs() {
    let sandbox = with_checkpoints(&["gemma4"]);
    sandbox.run("convert gemma4 -o p.gguf --mmproj --outtype F16").ok();
    sandbox.run("quantize p.gguf q.gguf Q8_0").ok();
    assert_as_recorded(&sandbox.open("q.gguf"), "gemma4", 3);
}

#[test]
fn validate_finds_the_faults_of_a_projector_and_passes_what_llama_cpp_takes() {
    let sandbox = with_checkpoints(&["idefics3", "gemma4"]);
    sandbox.run("convert idefics3 -o p.gguf --mmproj").ok();
    let validate = |status| codes(&sandbox.run("validate changed.gguf --json").exits(status));

    change_tensors(&sandbox, "p.gguf", "changed.gguf", |info, _| {
        *info = info.with_name(info.name().replace("blk.1.attn_q.bias", "other"));
    });
    assert_eq!(validate(1), ["missing-tensor"]);
    change_tensors(&sandbox, "p.gguf", "changed.gguf", |info, _| {
        if info.name() == "v.position_embd.weight" {
            *info = TensorInfo::new(info.name(), &[64, 32], TensorType::F32).unwrap();
        }
    });
    assert_eq!(validate(1), ["tensor-shape"]);

    // Early files exchange the names of the two feed-forward matrices.
    change_tensors(&sandbox, "p.gguf", "changed.gguf", |info, _| {
        let (from, to) = if info.name().contains("ffn_up") { ("ffn_up", "ffn_down") } else { ("ffn_down", "ffn_up") };
        *info = info.with_name(info.name().replace(from, to));
    });
    assert_eq!(validate(0), [""; 0]);

    sandbox.run("convert gemma4 -o g.gguf --mmproj").ok();
    change_tensors(&sandbox, "g.gguf", "changed.gguf", |info, data| {
        if info.name().ends_with("input_max") {
            *data = f32::INFINITY.to_le_bytes().into();
        }
    });
    assert_eq!(validate(0), [""; 0]);

    sandbox.run("edit p.gguf -o changed.gguf --set clip.projector_type=ultravox").ok();
    assert_eq!(validate(0), ["not-checked"]);
    sandbox.run("edit p.gguf -o changed.gguf --delete clip.vision.image_mean").ok();
    assert_eq!(validate(1), ["bad-key"]);
}

#[test]
fn validate_and_fit_tell_a_projector_for_another_model() {
    let sandbox = with_checkpoints(&["idefics3", "qwen2vl", "qwen3vl"]);
    for name in ["idefics3", "qwen2vl", "qwen3vl"] {
        sandbox.run(&format!("convert {name} -o {name}.gguf")).ok();
        sandbox.run(&format!("convert {name} -o mmproj-{name}.gguf --mmproj")).ok();
    }
    sandbox.run(&format!("convert {} -o wide.gguf", crate::support::fixture("qwen2vl").display())).ok();
    for (model, projector, status, expected) in [
        ("wide", "mmproj-qwen2vl", 1, &["projector-width", "projector-tokens"][..]),
        ("qwen2vl", "mmproj-qwen3vl", 1, &["projector-width"]),
        ("idefics3", "mmproj-qwen2vl", 0, &["projector-positions", "projector-tokens"]),
        ("idefics3", "qwen2vl", 1, &["not-a-projector"]),
        ("mmproj-qwen2vl", "qwen2vl", 1, &["not-a-projector"]),
    ] {
        let report = sandbox.run(&format!("validate {model}.gguf --mmproj {projector}.gguf --json")).exits(status);
        assert_eq!(codes(&report), expected, "{model} with {projector}");
    }
    let fit = sandbox.run("fit wide.gguf --mmproj mmproj-qwen2vl.gguf --memory 8GiB");
    assert_contains(&fit.stderr(), "gives embeddings 32 wide, and the model takes 64");
}
