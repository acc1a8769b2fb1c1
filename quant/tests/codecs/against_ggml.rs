//! Every encoder's error, against the stored errors of ggml's on the same matrices.

use std::collections::HashMap;

use ggufkit_gguf::TensorType;
use ggufkit_quant::{Codec, Isa};

use crate::data::{decode, encode, encoders, fixture};
use crate::matrices::{self, Matrix};

const MOST: f64 = 1.05;

fn round_trip(codec: &Codec, values: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    decode(codec, Isa::best(), &encode(codec, Isa::best(), values, importance))
}

/// The root mean square of the error over that of the values, both weighted.
fn relative_error(codec: &Codec, values: &[f32], importance: Option<&[f32]>) -> f64 {
    let decoded = round_trip(codec, values, importance);
    let mut error = 0.0;
    let mut energy = 0.0;
    for (index, (&value, decoded)) in values.iter().zip(decoded).enumerate() {
        let cost = importance.map_or(1.0, |importance| f64::from(importance[index]));
        error += cost * (f64::from(value) - f64::from(decoded)).powi(2);
        energy += cost * f64::from(value).powi(2);
    }
    (error / energy).sqrt()
}

/// ggml's errors without and with importance, by the name of the type.
fn stored_errors(matrix: &Matrix) -> HashMap<String, [f64; 2]> {
    let text = std::fs::read_to_string(fixture("errors.txt")).unwrap();
    let start = format!("{} {} ", matrix.name, matrix.checksum());
    let line = text.lines().find_map(|line| line.strip_prefix(&start));
    let line = line.unwrap_or_else(|| panic!("errors.txt was made from another {}", matrix.name));
    let entry = |field: &str| {
        let (ty, errors) = field.split_once('=').unwrap();
        let (plain, weighted) = errors.split_once('/').unwrap();
        (ty.to_owned(), [plain, weighted].map(|error| error.parse().unwrap()))
    };
    line.split(' ').map(entry).collect()
}

#[test]
fn no_type_is_worse_than_in_ggml_on_any_kind_of_matrix() {
    let mut worse = Vec::new();
    for matrix in matrices::all() {
        let stored = stored_errors(&matrix);
        let importance = matrix.importance();
        for codec in encoders() {
            let ty = codec.ty().to_string();
            for (importance, theirs) in [None, Some(&importance[..])].into_iter().zip(stored[&ty]) {
                let ours = relative_error(codec, &matrix.values, importance);
                if ours.is_nan() || ours > MOST * theirs {
                    let kind = if importance.is_some() { "weighted" } else { "plain" };
                    worse.push(format!("{} {ty} {kind}: {:.3} times ggml's {theirs:.2e}", matrix.name, ours / theirs));
                }
            }
        }
    }
    assert!(worse.is_empty(), "{}", worse.join("\n"));
}

/// In a head, a column that is the same in every row shifts all logits alike, but only if it is rounded alike.
#[test]
fn q8_0_rounds_an_outlier_column_alike_in_every_row() {
    let matrix = matrices::all().find(|matrix| matrix.name == "column-300").unwrap();
    let codec = Codec::of(TensorType::Q8_0).unwrap();
    for importance in [None, Some(&matrix.importance()[..])] {
        let decoded = round_trip(codec, &matrix.values, importance);
        let column: Vec<_> = decoded.into_iter().zip(&matrix.values).filter(|(_, value)| **value == 300.0).collect();
        assert!(column.len() > 1 && column.iter().all(|(decoded, _)| *decoded == column[0].0), "{column:?}");
    }
}
