//! Checkpoints of codes and scales, against what each format's own library decodes (`tests/quantized/`).

use std::fs;

use ggufkit_gguf::{Checkpoint, TensorSource, TensorType};
use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::sample::{Sample, assert_warns, data, encode, fixtures};
use crate::tensors::assert_holds;

const UP: &str = "model.layers.0.mlp.up_proj";

pub fn quantized_file(name: &str) -> Vec<u8> {
    fs::read(fixtures().join("../quantized").join(name)).unwrap()
}

fn cases() -> Json {
    serde_json::from_slice(&quantized_file("cases.json")).unwrap()
}

pub fn add_stored(sample: &mut Sample, file: &str) {
    for (name, view) in SafeTensors::deserialize(&quantized_file(file)).unwrap().tensors() {
        sample.raw.insert(name, (view.dtype(), view.shape().to_vec(), view.data().to_vec()));
    }
}

pub fn case(name: &str) -> Sample {
    let cases = cases();
    let mut sample = Sample::new(cases["config"].clone());
    sample.config["quantization_config"] = cases["cases"][name]["section"].clone();
    add_stored(&mut sample, "rest.safetensors");
    add_stored(&mut sample, &format!("{name}.safetensors"));
    sample
}

fn decode_block(ty: TensorType, block: &[u8]) -> Vec<f32> {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let nibble = |at: usize, width: usize, j: usize| block[at + j % width] >> (j / width * 4) & 15;
    let four = |at: usize, j: usize| f32::from(nibble(at, 16, j));
    let five = |at: usize, j: usize| four(at + 4, j) + f32::from(block[at + j / 8] >> (j % 8) & 1) * 16.0;
    let value = |j: usize| match ty {
        TensorType::F32 => f32::from_le_bytes(block.try_into().unwrap()),
        TensorType::F16 => half(0),
        TensorType::BF16 => bf16::from_le_bytes([block[0], block[1]]).to_f32(),
        TensorType::Q4_0 => half(0) * (four(2, j) - 8.0),
        TensorType::Q4_1 => half(0) * four(4, j) + half(2),
        TensorType::Q5_0 => half(0) * (five(2, j) - 16.0),
        TensorType::Q5_1 => half(0) * five(4, j) + half(2),
        TensorType::Q8_0 => half(0) * f32::from(block[2 + j].cast_signed()),
        TensorType::NVFP4 => {
            let code = nibble(4 + j / 16 * 8, 8, j % 16);
            let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code % 8)];
            crate::quantized::fp8(block[j / 16], Dtype::F8_E4M3) * if code > 8 { -magnitude } else { magnitude }
        }
        _ => panic!("{ty} has no decoder here"),
    };
    (0..ty.block_len()).map(value).collect()
}

/// The type and the values of a tensor, which must read the same in any pieces.
fn values(model: &Checkpoint, name: &str) -> (TensorType, Vec<f32>) {
    let info = &model.tensors()[model.find(name).expect(name)];
    let ty = info.ty();
    let bytes = data(model, name);
    assert_holds(model, name, info.shape(), ty, &bytes);
    (ty, bytes.chunks(ty.block_bytes()).flat_map(|block| decode_block(ty, block)).collect())
}

#[track_caller]
pub fn assert_is_case(model: &Checkpoint, case: &str) {
    for (name, expected) in cases()["cases"][case]["tensors"].as_object().unwrap() {
        let (ty, values) = values(model, name);
        let hash: String =
            Sha256::digest(encode(&values, Dtype::F32)).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(json!([ty.to_string(), hash]), *expected, "{case}: {name}");
    }
}

#[test]
fn every_format_gives_its_librarys_values_and_says_how() {
    for (name, expected) in cases()["cases"].as_object().unwrap() {
        let model = case(name).save().open();
        assert_is_case(&model, name);
        for (_, recorded) in expected["tensors"].as_object().unwrap().iter().filter(|it| it.0.ends_with(".weight")) {
            match recorded[0].as_str().unwrap() {
                ty @ ("F32" | "F16" | "BF16") => assert_warns(&model, &format!("expanded to {ty}")),
                ty => assert!(model.repacking().unwrap().contains(&format!("as {ty}")), "{name}"),
            }
        }
    }
    assert_warns(&case("gptq-desc-act").save().open(), "the columns of a group are not neighbours");
    assert_warns(&case("compressed-packed").save().open(), "F16 cannot hold all of their scales");
}

#[test]
fn gptq_v2_stores_its_zeros_as_they_are() {
    let mut sample = case("gptq");
    sample.config["quantization_config"]["checkpoint_format"] = json!("gptq_v2");
    // Read in the wrong way, the zero is not the middle code.
    assert_eq!(sample.save().open().repacking(), Some("quantized matrices are repacked without loss: 7 as Q5_0"));
    sample.raw.iter_mut().filter(|(name, _)| name.ends_with("qzeros")).for_each(|(_, (.., bytes))| bytes.fill(0x88));
    assert_is_case(&sample.save().open(), "gptq");
}

#[test]
fn older_releases_declare_the_method_elsewhere() {
    let mut gptq = case("gptq");
    gptq.config["quantization_config"].take();
    gptq.save().assert_refused("is quantized with GPTQ or AWQ, but config.json does not say how");
    gptq.write("quantize_config.json", json!({"bits": 4, "group_size": 32}));
    assert_is_case(&gptq.open(), "gptq");

    let mut mlx = case("mlx");
    let section = mlx.config["quantization_config"].take();
    mlx.save().assert_refused("is quantized with MLX, but");
    mlx.config["quantization"] = section;
    assert_is_case(&mlx.save().open(), "mlx");
}

#[test]
fn a_missing_or_misshapen_part_is_an_error() {
    const OPTIONAL: [&str; 4] = [".g_idx", ".input_scale", ".weight_format", ".weight_zero_point"];
    for name in cases()["cases"].as_object().unwrap().keys() {
        let mut sample = case(name);
        let parts = sample.raw.clone().into_iter().filter(|(part, _)| part.starts_with(UP));
        for (part, stored) in parts.filter(|(part, _)| !OPTIONAL.iter().any(|end| part.ends_with(end))) {
            sample.raw.remove(&part);
            sample.save().assert_refused("up");
            for shape in [vec![0], vec![3, 5], vec![1, 1, 1, 7]] {
                let bytes = vec![0; shape.iter().product::<usize>() * stored.0.bitsize() / 8];
                sample.raw.insert(part.clone(), (stored.0, shape, bytes));
                sample.save().assert_refused(UP);
            }
            sample.raw.insert(part, stored);
        }
    }
}

#[test]
fn impossible_groups_and_scales_are_errors() {
    let mut gptq = case("gptq");
    gptq.raw.get_mut(&format!("{UP}.g_idx")).unwrap().2[4] = 9;
    gptq.save().assert_refused("g_idx names a group outside");

    let mut nvfp4 = case("modelopt");
    nvfp4.raw.get_mut(&format!("{UP}.weight_scale")).unwrap().2[5] = 0x7f;
    let model = nvfp4.save().open();
    let error = model.load(model.find("blk.0.ffn_up.weight").unwrap()).unwrap_err();
    assert!(error.to_string().contains("negative or NaN"), "{error}");
}

#[test]
fn nvfp4_is_expanded_where_llama_cpp_would_ignore_its_factor() {
    let exact = case("modelopt").save().open();
    let mut sample = case("modelopt");
    sample.config["architectures"] = json!(["GemmaForCausalLM"]);
    sample.config["head_dim"] = json!(32);
    let model = sample.save().open();
    assert_warns(&model, "expanded to BF16");
    assert_eq!(model.find("blk.0.ffn_up.scale"), None);
    let factor = values(&exact, "blk.0.ffn_up.scale").1[0];
    let (_, expanded) = values(&model, "blk.0.ffn_up.weight");
    for (value, unscaled) in expanded.into_iter().zip(values(&exact, "blk.0.ffn_up.weight").1) {
        assert!((value - unscaled * factor).abs() <= value.abs() / 255.0, "{value}");
    }
}

/// Gives the matrices of a fixture's layers random values. Returns it as floats, and as signed bytes.
fn twins(fixture: &str, is_transposed: bool) -> [Sample; 2] {
    let mut floats = Sample::fixture(fixture);
    let mut bytes = Sample::fixture(fixture);
    bytes.config["quantization_config"] = json!({"quant_method": "compressed-tensors", "format": "int-quantized"});
    let shapes = floats.tensors.iter().map(|(name, tensor)| (name.clone(), tensor.shape.clone()));
    let shapes = shapes.chain(floats.raw.iter().map(|(name, (_, shape, _))| (name.clone(), shape.clone())));
    for (name, shape) in shapes.collect::<Vec<_>>() {
        let &[rows, columns] = &shape[..] else { continue };
        if !(name.contains(".layers.") || name.contains(".h.")) || !name.ends_with(".weight") {
            continue;
        }
        floats.raw.remove(&name);
        floats.add(&name, &shape);
        let values = &floats.tensors[&name].values;
        let (shape, at): (_, &dyn Fn(usize) -> usize) = match is_transposed {
            true => (vec![columns, rows], &|index| index % rows * columns + index / rows),
            false => (vec![rows, columns], &|index| index),
        };
        let codes = (0..values.len()).map(|index| ((values[at(index)] * 64.0) as i8).cast_unsigned()).collect();
        bytes.tensors.remove(&name);
        bytes.raw.insert(format!("{name}_scale"), (Dtype::BF16, vec![1], encode(&[1.0 / 64.0], Dtype::BF16)));
        bytes.raw.insert(name, (Dtype::I8, shape, codes));
    }
    [floats, bytes]
}

#[track_caller]
fn assert_same_values(model: &Checkpoint, expected: &Checkpoint) {
    assert_eq!(model.tensors().len(), expected.tensors().len());
    for tensor in expected.tensors() {
        assert!(values(model, tensor.name()).1 == values(expected, tensor.name()).1, "{}", tensor.name());
    }
}

#[test]
fn rearrangements_move_whole_blocks_or_expand_them() {
    use TensorType::{BF16, F32, Q8_0};
    for (fixture, types) in [
        ("qwen35", &[("blk.0.attn_qkv", Q8_0), ("blk.0.ssm_out", BF16)][..]),
        ("mixtral", &[("blk.0.ffn_up_exps", Q8_0), ("blk.0.ffn_gate_inp", F32)]),
        ("deepseek2", &[("blk.0.attn_k_b", BF16)]),
        ("gpt2", &[("blk.0.attn_output", BF16)]),
    ] {
        let [floats, bytes] = twins(fixture, fixture == "gpt2").map(|sample| (sample.save().open(), sample));
        assert_same_values(&bytes.0, &floats.0);
        assert_warns(&bytes.0, "expanded to");
        for (name, ty) in types {
            assert_eq!(values(&bytes.0, &format!("{name}.weight")).0, *ty, "{fixture}: {name}");
        }
    }
}

#[test]
fn mlx_stacks_of_experts_keep_their_codes() {
    let mut floats = Sample::fixture("mixtral");
    let mut stacked = Sample::fixture("mixtral");
    stacked.config["quantization"] = json!({"bits": 4, "group_size": 32});
    let experts = floats.config["num_local_experts"].as_u64().unwrap() as usize;
    let name = |expert: usize| format!("model.layers.0.block_sparse_moe.experts.{expert}.w3.weight");
    let &[rows, columns] = &floats.tensors[&name(0)].shape[..] else { panic!("an expert is a matrix") };
    let mut random = fastrand::Rng::with_seed(1);
    let codes: Vec<_> = (0..experts * rows * columns / 2).map(|_| random.u8(..)).collect();
    for (expert, codes) in codes.chunks(rows * columns / 2).enumerate() {
        let values = codes.iter().flat_map(|byte| [byte & 15, byte >> 4]).map(|code| f32::from(code) * 0.25 - 2.0);
        floats.tensors.get_mut(&name(expert)).unwrap().values = values.collect();
        stacked.tensors.remove(&name(expert));
    }
    let module = "model.layers.0.block_sparse_moe.switch_mlp.up_proj";
    stacked.raw.insert(format!("{module}.weight"), (Dtype::U32, vec![experts, rows, columns / 8], codes));
    for (part, value) in [("scales", 0.25), ("biases", -2.0)] {
        let bytes = encode(&vec![value; experts * rows * columns / 32], Dtype::F16);
        stacked.raw.insert(format!("{module}.{part}"), (Dtype::F16, vec![experts, rows, columns / 32], bytes));
    }
    let model = stacked.save().open();
    assert_same_values(&model, &floats.save().open());
    assert_eq!(values(&model, "blk.0.ffn_up_exps.weight").0, TensorType::Q4_1);
}
