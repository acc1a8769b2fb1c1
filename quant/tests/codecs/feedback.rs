//! Rounding with error feedback, judged by the products themselves in f64.

use ggufkit_gguf::TensorType;
use ggufkit_quant::internal::{Cancel, Drift, Interleaving, Panels, Part, Rounder, RowFeedback, can_rescale, rescale};
use ggufkit_quant::{Codec, Effort, EncodeError, Isa, Matrix};

use crate::data::{Seeded, awkward};

const COLUMNS: usize = 256;
/// More than one strip, and not a whole number of them.
const ROWS: usize = 19;
const SAMPLES: usize = 600;
/// Formats whose scales leave no search, so they get weighted rounding.
const PLAIN: [TensorType; 5] =
    [TensorType::Q2_0, TensorType::MXFP4, TensorType::TQ1_0, TensorType::TQ2_0, TensorType::Q1_0];

fn codecs() -> impl Iterator<Item = &'static Codec> {
    Codec::all().iter().filter(|codec| codec.can_encode() && codec.ty().is_quantized())
}

/// Inputs that mostly lie in 16 directions, as a model's do.
fn correlated(random: &mut Seeded) -> Vec<f32> {
    let (directions, mut inputs) = (random.bell(16 * COLUMNS), random.bell(SAMPLES * COLUMNS));
    for input in inputs.chunks_mut(COLUMNS) {
        for (direction, amount) in directions.chunks(COLUMNS).zip(random.bell(16)) {
            input.iter_mut().zip(direction).for_each(|(value, along)| *value += 2.0 * amount * along);
        }
    }
    inputs
}

/// `rows`ᵀ × `columns`, both with a row for each sample.
fn product(isa: Isa, rows: &[f32], columns: &[f32], upper: bool) -> Panels {
    let [a, b] = [rows, columns].map(|values| {
        let (mut panels, width) = (Panels::default(), values.len() / SAMPLES);
        panels.fill(width, SAMPLES, |sample| (1.0, &values[sample * width..][..width], None));
        panels
    });
    let mut sums = Panels::zeros(columns.len() / SAMPLES, COLUMNS);
    sums.add_product(isa, &a, &b, upper);
    sums
}

fn rounder(isa: Isa, inputs: &[f32], drift: Drift) -> Rounder {
    Rounder::new(isa, product(isa, inputs, inputs, true), drift, SAMPLES, Effort::Normal, &Cancel::default())
}

/// The bytes, and the values that they stand for.
fn round(isa: Isa, rounder: &Rounder, codec: &Codec, weights: &[f32]) -> Result<(Vec<u8>, Vec<f32>), EncodeError> {
    let (mut bytes, mut values) = (vec![0xa5; codec.ty().bytes_for(weights.len())], vec![0.0; weights.len()]);
    let matrix = Matrix::new(TensorType::F32, COLUMNS, bytemuck::cast_slice(weights)).unwrap();
    rounder.round(isa, matrix, codec, &mut bytes)?;
    codec.decode(isa, &bytes, &mut values);
    Ok((bytes, values))
}

fn outputs(inputs: &[f32], weights: &[f32]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32;
    inputs.chunks(COLUMNS).flat_map(|input| weights.chunks(COLUMNS).map(move |row| dot(input, row))).collect()
}

fn distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(a - b).powi(2)).sum()
}

#[test]
fn feedback_halves_the_error_of_the_products() {
    let (isa, mut random) = (Isa::best(), Seeded(1));
    let (inputs, weights) = (correlated(&mut random), random.bell(ROWS * COLUMNS));
    let squares = (0..COLUMNS).map(|column| inputs[column..].iter().step_by(COLUMNS).map(|x| x * x).sum());
    let (rounders, wanted) = (
        [rounder(isa, &inputs, Drift::None), Rounder::weighted(squares.collect(), &Cancel::default())],
        outputs(&inputs, &weights),
    );
    for codec in codecs() {
        let error = |rounder| distance(&wanted, &outputs(&inputs, &round(isa, rounder, codec, &weights).unwrap().1));
        let ratio = error(&rounders[0]) / error(&rounders[1]);
        assert!(ratio < if PLAIN.contains(&codec.ty()) { 1.05 } else { 0.5 }, "{}: {ratio}", codec.ty());
    }
}

#[test]
fn both_forms_of_drift_bring_the_products_back() {
    let (isa, mut random) = (Isa::best(), Seeded(2));
    let (original, weights) = (correlated(&mut random), random.bell(ROWS * COLUMNS));
    let lost: Vec<_> = original.iter().map(|value| value / 8.0).collect();
    let drifted: Vec<_> = original.iter().zip(&lost).map(|(value, lost)| value - lost).collect();
    let wanted = outputs(&original, &weights);
    let by_inputs = Drift::Inputs(product(isa, &lost, &drifted, false));
    let [none, inputs, outputs] =
        [Drift::None, by_inputs, Drift::Outputs(product(isa, &drifted, &wanted, false))].map(|drift| {
            let codec = Codec::of(TensorType::Q8_0).unwrap();
            distance(
                &wanted,
                &outputs(&drifted, &round(isa, &rounder(isa, &drifted, drift), codec, &weights).unwrap().1),
            )
        });
    assert!(inputs < 0.6 * none && (outputs / inputs - 1.0).abs() < 0.02, "{none} {inputs} {outputs}");
}

/// Two matrices in two blocks, whose gradients mostly lie in a few directions.
#[test]
fn feedback_between_rows_lowers_the_error_that_gradients_see() {
    let isa = Isa::best();
    let mut random = Seeded(5);
    let layout = Interleaving { rows: vec![96, 64], blocks: 2 };
    let width = layout.blocks * layout.side();
    let inputs = correlated(&mut random);
    let rounder = rounder(isa, &inputs, Drift::None);
    let gradients: Vec<_> = correlated(&mut random).chunks(COLUMNS).flat_map(|all| all[..width].to_vec()).collect();
    let mut operand = Panels::default();
    operand.fill(width, SAMPLES, |sample| (1.0, &gradients[sample * width..][..width], None));
    let mut moments = Panels::zeros(width, layout.side());
    moments.add_product(isa, &operand, &operand, true);
    let feedback = RowFeedback::new(isa, &layout, &[0, 1], &moments, SAMPLES, &Cancel::default()).unwrap();
    let weights = [0, 1].map(|matrix| random.bell(layout.rows[matrix] * COLUMNS));

    // The sum over gradients g and inputs x of (gᵀ E x)².
    let cost = |rounded: [Vec<f32>; 2]| {
        let mut errors = vec![0.0; COLUMNS * width];
        for (matrix, (weights, rounded)) in weights.iter().zip(rounded).enumerate() {
            let share = layout.share(matrix);
            for (index, (weight, rounded)) in weights.iter().zip(rounded).enumerate() {
                let row = index / COLUMNS;
                let place = row / share.len() * layout.side() + share.start + row % share.len();
                errors[index % COLUMNS * width + place] = weight - rounded;
            }
        }
        let along = |gradient: &[f32], column: &[f32]| gradient.iter().zip(column).map(|(g, e)| g * e).sum::<f32>();
        let seen =
            gradients.chunks(width).flat_map(|gradient| errors.chunks(width).map(|column| along(gradient, column)));
        outputs(&inputs, &Vec::from_iter(seen)).iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
    };
    for types in [[TensorType::Q4_0, TensorType::Q4_K], [TensorType::IQ2_XS, TensorType::IQ2_XXS]] {
        let codecs = types.map(|ty| Codec::of(ty).unwrap());
        let mut bytes = [0, 1].map(|matrix| vec![0; types[matrix].bytes_for(weights[matrix].len())]);
        let mut parts = Vec::new();
        for (index, out) in bytes.iter_mut().enumerate() {
            let matrix = Matrix::new(TensorType::F32, COLUMNS, bytemuck::cast_slice(&weights[index])).unwrap();
            parts.push(Part { matrix, codec: codecs[index], out });
        }
        feedback.round(isa, &rounder, &mut parts).unwrap();
        let together = [0, 1].map(|index| {
            let mut values = vec![0.0; weights[index].len()];
            codecs[index].decode(isa, parts[index].out, &mut values);
            values
        });
        let alone = [0, 1].map(|index| round(isa, &rounder, codecs[index], &weights[index]).unwrap().1);
        let ratio = cost(together) / cost(alone);
        assert!(ratio < 0.7, "{types:?}: {ratio}");
    }
}

#[test]
fn a_rescaled_block_decodes_to_its_values_times_the_factor() {
    let isa = Isa::best();
    let weights = Seeded(6).bell(4 * COLUMNS);
    for codec in codecs().filter(|codec| can_rescale(codec.ty())) {
        let ty = codec.ty();
        let mut bytes = vec![0; ty.bytes_for(weights.len())];
        let [mut before, mut after] = [(); 2].map(|()| vec![0.0; weights.len()]);
        codec.encode(isa, &weights, None, &mut bytes).unwrap();
        codec.decode(isa, &bytes, &mut before);
        let factors: Vec<_> = (0..weights.len() / ty.block_len()).map(|block| [2.0, 4.0, 1.0][block % 3]).collect();
        rescale(ty, &mut bytes, &factors);
        codec.decode(isa, &bytes, &mut after);
        let expected = before.iter().enumerate().map(|(index, value)| value * factors[index / ty.block_len()]);
        assert!(expected.eq(after), "{ty}");
    }
}

#[test]
fn bytes_depend_on_neither_instruction_set_nor_threads() {
    let mut random = Seeded(3);
    let (inputs, weights) = (correlated(&mut random), random.bell(ROWS * COLUMNS));
    let all =
        Isa::available().into_iter().chain([Isa::best()]).zip([1, 3].into_iter().cycle()).map(|(isa, threads)| {
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
                let rounder = rounder(isa, &inputs, Drift::None);
                let types = [TensorType::Q4_1, TensorType::Q3_K, TensorType::IQ4_XS, TensorType::IQ3_XXS];
                types.map(|ty| round(isa, &rounder, Codec::of(ty).unwrap(), &weights).unwrap().0)
            })
        });
    assert!(all.collect::<Vec<_>>().windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn awkward_weights_and_inputs_give_finite_values_or_an_error() {
    let (isa, usual) = (Isa::best(), correlated(&mut Seeded(4)));
    // Twin columns far larger than the rest leave f32 nothing to factor without more damping.
    let huge = usual.iter().enumerate().map(|(index, &value)| if index % COLUMNS < 2 { 1e6 } else { value });
    let (names, rows): (Vec<_>, Vec<_>) = awkward(COLUMNS).into_iter().unzip();
    for inputs in [huge.collect(), vec![0.0; usual.len()]] {
        let rounder = rounder(isa, &inputs, Drift::None);
        for codec in codecs() {
            let fits =
                |row: &&Vec<f32>| codec.encode(isa, row, None, &mut vec![0; codec.ty().bytes_for(COLUMNS)]).is_ok();
            let weights: Vec<_> = rows.iter().filter(fits).flatten().copied().collect();
            let values =
                round(isa, &rounder, codec, &weights).unwrap_or_else(|error| panic!("{}: {error}", codec.ty())).1;
            assert!(values.iter().all(|value| value.is_finite()), "{} on {names:?}", codec.ty());
        }
    }
    let (mut weights, rounder) = (vec![1.0; ROWS * COLUMNS], rounder(isa, &usual, Drift::None));
    for (value, error) in [(f32::NAN, EncodeError::NotFinite(4500)), (1e30, EncodeError::OutOfRange(1e30))] {
        weights[4500] = value;
        assert_eq!(round(isa, &rounder, Codec::of(TensorType::Q4_K).unwrap(), &weights), Err(error));
    }
}
