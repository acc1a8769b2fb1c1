//! Matrix products against a plain f64 reference.

use ggufkit_gguf::TensorType;
use ggufkit_quant::internal::WorkspacePlan;
use ggufkit_quant::{Codec, Isa, Matrix, Precision, Product, Workspace};

use crate::data::{Seeded, blocks, decode};

const PRECISIONS: [Precision; 3] = [Precision::Fast, Precision::Exact, Precision::Fine];

fn multiply(matrix: &Matrix, inputs: &[f32], workspace: &mut Workspace) -> Vec<f32> {
    let mut output = vec![f32::NAN; inputs.len() / matrix.columns() * matrix.rows()];
    matrix.multiply(inputs, &mut output, workspace);
    output
}

/// Inputs that rounding to 8 bits leaves alone: each 32 are integers that reach ±127, times a power
/// of two. They hold the fast kernels to the bound of the exact ones.
fn on_grid(random: &mut Seeded, len: usize) -> Vec<f32> {
    let mut values = Vec::new();
    while values.len() < len {
        let (scale, peak) = (1.0 / (32 << random.below(4)) as f32, random.below(32));
        values.extend((0..32).map(|i| scale * if i == peak { -127 } else { random.below(255) - 127 } as f32));
    }
    values.truncate(len);
    values
}

/// Checks the products with the first `count` of `inputs`, for each of `counts`. An error may be
/// `tolerance` times the product of the two vectors' lengths.
fn check(codec: &Codec, bytes: &[u8], columns: usize, inputs: &[f32], counts: &[usize], tolerance: [f64; 3]) {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let weights = decode(codec, Isa::available()[0], bytes);
    let lengths: Vec<_> = weights.chunks(columns).map(|row| dot(row, row).sqrt()).collect();
    let mut expected = Vec::new();
    for input in inputs.chunks(columns) {
        let length = dot(input, input).sqrt();
        expected.extend(weights.chunks(columns).zip(&lengths).map(|(row, other)| (dot(row, input), length * other)));
    }
    let matrix = Matrix::new(codec.ty(), columns, bytes).unwrap();
    for isa in Isa::available() {
        for (precision, tolerance) in PRECISIONS.into_iter().zip(tolerance) {
            // Shared by all counts, so that stale scratch data would show.
            let mut workspace = Workspace::new(isa, precision, 1);
            for count in counts {
                let output = multiply(&matrix, &inputs[..count * columns], &mut workspace);
                for (index, (found, (expected, scale))) in output.into_iter().zip(&expected).enumerate() {
                    assert!(
                        (f64::from(found) - expected).abs() <= tolerance * scale,
                        "{} on {isa}, {precision:?}, {count} × {columns}: output {index} is {found}, not {expected}",
                        codec.ty()
                    );
                }
            }
        }
    }
}

#[test]
fn ragged_shapes_match_the_reference() {
    let mut random = Seeded(1);
    for codec in Codec::all() {
        for (rows, columns) in [(3, 37), (35, 256), (35, 288), (17, 576), (5, 1280), (67, 32), (2, 2304)] {
            if columns % codec.ty().block_len() == 0 {
                let bytes = blocks(codec, &random.bell(rows * columns));
                check(codec, &bytes, columns, &on_grid(&mut random, 40 * columns), &[40, 7, 3, 1], [2e-6, 2e-6, 1e-4]);
            }
        }
    }
}

/// Rounding moves an input by about 0.5% of its length, in a direction unrelated to the weights.
#[test]
fn each_precision_rounds_no_more_than_it_says() {
    let mut random = Seeded(2);
    for codec in Codec::all() {
        let bytes = blocks(codec, &random.bell(9 * 512));
        let fast = if codec.ty().is_quantized() { 1.5e-3 } else { 2e-6 };
        check(codec, &bytes, 512, &random.bell(7 * 512), &[7, 1], [fast, 2e-6, 5e-5]);
    }
}

/// The largest codes against the largest inputs, all of one sign, would saturate 16-bit sums.
#[test]
fn extreme_codes_do_not_overflow() {
    let patterns: [fn(usize) -> f32; 5] = [
        |_| 1.0,
        |_| -1.0,
        |i| if i % 16 == 0 { -1.0 } else { 1.0 },
        |i| if i % 16 == 0 { 1.0 } else { -1.0 },
        |i| if i % 256 < 4 { 1.0 } else { 0.0 },
    ];
    let values: Vec<_> = patterns.iter().flat_map(|pattern| (0..512).map(pattern)).collect();
    for codec in Codec::all() {
        let mut bytes = blocks(codec, &values);
        // Rows of one repeated byte reach codes that no encoder picks, such as -128.
        for byte in [0x80, 0x77, 0xf7, 0xfb, 0x7b].into_iter().filter(|_| codec.ty().is_quantized()) {
            let row = vec![byte; codec.ty().bytes_for(512)];
            if decode(codec, Isa::best(), &row).iter().all(|value| value.abs() < 1e30) {
                bytes.extend(row);
            }
        }
        check(codec, &bytes, 512, &values.repeat(2), &[10, 4], [2e-5, 2e-5, 4e-4]);
    }
}

#[test]
fn the_number_of_threads_changes_nothing() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
    let (isa, mut random) = (Isa::best(), Seeded(3));
    for codec in Codec::all() {
        // Enough rows for several runs of even the smallest type.
        let bytes = blocks(codec, &random.bell(23 * 256)).repeat(37);
        let matrix = Matrix::new(codec.ty(), 256, &bytes).unwrap();
        for (precision, count) in PRECISIONS.into_iter().flat_map(|precision| [(precision, 1), (precision, 7)]) {
            let inputs = random.bell(count * 256);
            let [one, eight] = [1, 8].map(|threads| {
                pool.install(|| multiply(&matrix, &inputs, &mut Workspace::new(isa, precision, threads)))
            });
            assert!(one == eight, "{}, {precision:?}, {count} inputs", codec.ty());
        }
    }
}

#[test]
fn products_of_one_job_equal_separate_ones_and_fit_their_plan() {
    let (isa, mut random, columns) = (Isa::best(), Seeded(4), 256);
    let types =
        [TensorType::Q4_K, TensorType::Q4_K, TensorType::Q6_K, TensorType::Q8_0, TensorType::F16, TensorType::F32];
    let stored = types.map(|ty| (ty, blocks(Codec::of(ty).unwrap(), &random.bell(9 * columns))));
    let matrices = stored.each_ref().map(|(ty, bytes)| Matrix::new(*ty, columns, bytes).unwrap());
    for (precision, count) in PRECISIONS.into_iter().flat_map(|precision| [(precision, 1), (precision, 7)]) {
        let mut plan = WorkspacePlan::new(isa, precision, 2).rounding_floats();
        types.into_iter().for_each(|ty| plan.add(ty, columns, count + 1));
        let (inputs, mut workspace) = (random.bell((count + 1) * columns), plan.allocate());
        let (firsts, mut outputs) = ([0, 1, 1, 1, 0, 0], types.map(|_| vec![f32::NAN; 9 * count]));
        let products = matrices.into_iter().zip(firsts).zip(&mut outputs);
        let products = products.map(|((matrix, first_input), output)| Product { matrix, first_input, output });
        workspace.multiply(&inputs, columns, count, products);
        assert_eq!(workspace.bytes(), plan.bytes(), "{precision:?}, {count} inputs");
        for ((matrix, first), output) in matrices.iter().zip(firsts).zip(outputs) {
            let alone = multiply(matrix, &inputs[first * columns..][..count * columns], &mut plan.allocate());
            assert_eq!(output, alone, "{precision:?}, {count} inputs");
        }
    }
}

#[test]
fn an_input_that_is_not_finite_reaches_its_own_outputs_only() {
    let mut random = Seeded(5);
    for (codec, bad) in Codec::all().iter().flat_map(|codec| [(codec, f32::NAN), (codec, f32::INFINITY)]) {
        let (bytes, mut inputs) = (blocks(codec, &random.bell(2 * 256)), random.bell(6 * 256));
        inputs[256 + 100] = bad;
        let matrix = Matrix::new(codec.ty(), 256, &bytes).unwrap();
        for (precision, count) in PRECISIONS.into_iter().flat_map(|precision| [(precision, 3), (precision, 6)]) {
            let output = multiply(&matrix, &inputs[..count * 256], &mut Workspace::new(Isa::best(), precision, 1));
            let is_right = output.iter().enumerate().all(|(index, value)| value.is_finite() == (index / 2 != 1));
            assert!(is_right, "{}, {precision:?}: {output:?}", codec.ty());
        }
    }
}

#[test]
fn a_matrix_is_whole_rows_of_whole_blocks() {
    assert!(Matrix::new(TensorType::Q8_0, 32, &[0; 68]).is_some());
    assert!(Matrix::new(TensorType::Q8_0, 32, &[0; 67]).is_none());
    assert!(Matrix::new(TensorType::Q8_0, 48, &[0; 68]).is_none());
    assert!(Matrix::new(TensorType::F32, 0, &[]).is_none());
    assert!(Matrix::new(TensorType::I32, 1, &[0; 4]).is_none());
}
