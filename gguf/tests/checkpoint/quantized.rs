//! FP8 and MXFP4 weights, against plain decoders.

use ggufkit_gguf::{TensorSource, TensorType};
use safetensors::Dtype;
use serde_json::json;

use crate::sample::{Sample, data, encode};
use crate::tensors::assert_holds;

const UP: &str = "model.layers.0.mlp.up_proj";

pub fn fp8(code: u8, dtype: Dtype) -> f32 {
    let (bits, bias) = if dtype == Dtype::F8_E4M3 { (3, 7) } else { (2, 15) };
    let (exponent, fraction) = (i32::from(code & 127) >> bits, f32::from(code % (1 << bits)) / (1 << bits) as f32);
    let magnitude =
        if exponent == 0 { fraction * 2f32.powi(1 - bias) } else { (1.0 + fraction) * 2f32.powi(exponent - bias) };
    if code > 127 { -magnitude } else { magnitude }
}

/// A model whose up projection is 200 × 200 in FP8, with every finite code in it.
fn with_fp8(dtype: Dtype) -> (Sample, Vec<f32>) {
    let mut sample = Sample::llama();
    sample.config["hidden_size"] = json!(200);
    sample.config["intermediate_size"] = json!(200);
    for (name, tensor) in sample.tensors.clone() {
        let is_side =
            |axis| name.contains("mlp") || name.contains("norm") || axis == usize::from(!name.contains("o_proj"));
        let shape: Vec<_> =
            tensor.shape.iter().enumerate().map(|(axis, &len)| if is_side(axis) { 200 } else { len }).collect();
        sample.add(&name, &shape);
    }
    let finite = if dtype == Dtype::F8_E4M3 { 0x7f } else { 0x7c };
    let codes: Vec<_> = (0..=255u8).filter(|code| code & 127 < finite).cycle().take(200 * 200).collect();
    let values = codes.iter().map(|&code| fp8(code, dtype)).collect();
    sample.tensors.remove(&format!("{UP}.weight"));
    sample.raw.insert(format!("{UP}.weight"), (dtype, vec![200, 200], codes));
    sample.config["quantization_config"] = json!({"quant_method": "fp8"});
    (sample, values)
}

#[test]
fn fp8_scales_apply_to_a_tensor_its_rows_or_ragged_blocks() {
    let structure = json!({"g": {"weights": {"block_structure": [64, 128]}}});
    let compressed =
        json!({"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": structure});
    let plain = || json!({"quant_method": "fp8"});
    for (dtype, suffix, shape, (height, width), config) in [
        (Dtype::F8_E4M3, "scale", &[][..], (200, 200), plain()),
        (Dtype::F8_E5M2, "scale", &[1], (200, 200), plain()),
        (Dtype::F8_E4M3, "scale", &[200, 1], (1, 200), json!({"quant_method": "fbgemm_fp8"})),
        (Dtype::F8_E4M3, "scale_inv", &[2, 2], (128, 128), plain()),
        (
            Dtype::F8_E4M3,
            "scale_inv",
            &[2, 2],
            (100, 100),
            json!({"quant_method": "fp8", "weight_block_size": [100, 100]}),
        ),
        (Dtype::F8_E4M3, "scale", &[4, 2], (64, 128), compressed),
    ] {
        let (mut sample, mut values) = with_fp8(dtype);
        sample.config["quantization_config"] = config;
        sample.add(&format!("{UP}.weight_{suffix}"), shape);
        sample.add(&format!("{UP}.input_scale"), &[]);
        let scales = &sample.tensors[&format!("{UP}.weight_{suffix}")].values;
        for (index, value) in values.iter_mut().enumerate() {
            *value *= scales[index / 200 / height * 200usize.div_ceil(width) + index % 200 / width];
        }
        let model = sample.save().open();
        assert_holds(&model, "blk.0.ffn_up.weight", &[200, 200], TensorType::BF16, &encode(&values, Dtype::BF16));
        assert!(model.skipped_tensors().contains(&format!("{UP}.input_scale")));
    }
}

#[test]
fn fp8_scales_must_be_present_and_fit() {
    let (mut sample, _) = with_fp8(Dtype::F8_E4M3);
    sample.save().assert_refused("up_proj.weight_scale is missing");
    sample.add(&format!("{UP}.weight_scale_inv"), &[3, 2]);
    sample.save().assert_refused("scales of shape [3, 2] do not fit");
}

#[test]
fn mxfp4_experts_keep_every_code_and_scale() {
    let sample = Sample::fixture("gpt-oss-mxfp4");
    let model = sample.save().open();
    for (name, source, first, step, shape) in [
        ("gate", "gate_up_proj", 0, 2, [64, 32, 4]),
        ("up", "gate_up_proj", 1, 2, [64, 32, 4]),
        ("down", "down_proj", 0, 1, [32, 64, 4]),
    ] {
        let stored = |part| &sample.raw[&format!("model.layers.1.mlp.experts.{source}_{part}")].2;
        let blocks = stored("blocks").chunks(16).zip(stored("scales")).map(|(bytes, &scale)| {
            let codes: Vec<_> = bytes.iter().flat_map(|byte| [byte % 16, byte / 16]).collect();
            [scale].into_iter().chain((0..16).map(|j| codes[j] + 16 * codes[j + 16])).collect::<Vec<_>>()
        });
        let blocks: Vec<_> = blocks.collect();
        let expected: Vec<_> =
            blocks.chunks(shape[0] as usize / 32).skip(first).step_by(step).flat_map(<[_]>::concat).collect();
        assert_holds(&model, &format!("blk.1.ffn_{name}_exps.weight"), &shape, TensorType::MXFP4, &expected);
    }
    let biases: Vec<_> = sample.tensors["model.layers.1.mlp.experts.gate_up_proj_bias"]
        .values
        .iter()
        .skip(1)
        .step_by(2)
        .copied()
        .collect();
    assert_eq!(data(&model, "blk.1.ffn_up_exps.bias"), encode(&biases, Dtype::F32));
    assert_eq!(model.tensors()[model.find("blk.1.ffn_gate_inp.weight").unwrap()].ty(), TensorType::F32);
}

#[test]
fn other_methods_are_refused_by_name() {
    let rotated = json!({"quant_method": "compressed-tensors", "transform_config": {"config_groups": {}}});
    for (config, method) in [
        (json!({"quant_method": "hqq"}), "hqq"),
        (json!({"quant_method": "awq", "version": "gemv"}), "awq (gemv)"),
        (json!({"quant_method": "gptq", "checkpoint_format": "marlin"}), "gptq (marlin)"),
        (json!({"quant_method": "compressed-tensors", "format": "marlin-24"}), "compressed-tensors (marlin-24)"),
        (rotated, "compressed-tensors (with transforms)"),
        (json!({"quant_algo": "W4A8_AWQ"}), "modelopt (W4A8_AWQ)"),
        (json!({"bits": 4, "group_size": 32, "mode": "mxfp4"}), "MLX (mxfp4)"),
    ] {
        let mut sample = Sample::llama();
        sample.config["quantization_config"] = config;
        sample.save().assert_refused(&format!("already quantized with {method}; convert the"));
    }
}
