//! Encoders: the same bytes everywhere, small errors, and refusals.

use ggufkit_gguf::TensorType;
use ggufkit_quant::{Codec, EncodeError, Isa};

use crate::data::{Seeded, awkward, cases, decode, encode, encoders, fixture};

/// Set this to rewrite the stored digests after a deliberate change to an encoder.
const UPDATE_VARIABLE: &str = "GGUFKIT_UPDATE_DIGESTS";

/// No importance, an uneven one, one with runs of zeros, and all zeros.
fn importances(len: usize) -> [Option<Vec<f32>>; 4] {
    let uneven = Seeded(2).importance(len);
    let gaps = uneven.iter().enumerate().map(|(i, &cost)| if i / 48 % 2 == 0 { 0.0 } else { cost }).collect();
    [None, Some(uneven), Some(gaps), Some(vec![0.0; len])]
}

/// More than one batch of the encoders, ending inside the next.
fn ragged_len(ty: TensorType) -> usize {
    512 + ty.block_len()
}

fn squared_errors(codec: &Codec, values: &[f32], importance: Option<&[f32]>) -> Vec<f64> {
    let decoded = decode(codec, Isa::best(), &encode(codec, Isa::best(), values, importance));
    values.iter().zip(decoded).map(|(&before, after)| f64::from(before - after).powi(2)).collect()
}

#[test]
fn every_instruction_set_gives_the_same_bytes_and_finite_values() {
    let all = Isa::available();
    for codec in encoders() {
        let (ty, len) = (codec.ty(), ragged_len(codec.ty()));
        for (name, values) in awkward(len) {
            for (kind, importance) in importances(len).iter().enumerate() {
                let case = format!("{ty}, {name}, importance {kind}");
                let expected = encode(codec, all[0], &values, importance.as_deref());
                assert!(decode(codec, all[0], &expected).iter().all(|value| value.is_finite()), "{case}");
                for &isa in &all[1..] {
                    assert!(encode(codec, isa, &values, importance.as_deref()) == expected, "{case}, on {isa}");
                }
            }
        }
    }
}

#[test]
fn a_block_does_not_depend_on_its_neighbours() {
    for (codec, isa) in cases().filter(|(codec, _)| codec.can_encode()) {
        let (ty, block) = (codec.ty(), codec.ty().block_len());
        let (values, importance) = (Seeded(3).bell(18 * block), Seeded(4).importance(18 * block));
        for importance in [None, Some(&importance)] {
            let whole = encode(codec, isa, &values, importance.map(|all| &all[..]));
            for blocks in [0..0, 0..1, 1..4, 1..18] {
                let range = blocks.start * block..blocks.end * block;
                let part = encode(codec, isa, &values[range.clone()], importance.map(|all| &all[range.clone()]));
                assert!(part == whole[ty.bytes_for(range.start)..ty.bytes_for(range.end)], "{ty} {blocks:?} on {isa}");
            }
        }
    }
}

/// 64-bit FNV-1a of the encoding of all the awkward data.
fn digest(codec: &Codec) -> u64 {
    let len = ragged_len(codec.ty());
    let mut hash = 0xcbf2_9ce4_8422_2325;
    for (_, values) in awkward(len) {
        for importance in importances(len) {
            for byte in encode(codec, Isa::best(), &values, importance.as_deref()) {
                hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            }
        }
    }
    hash
}

/// The digests say nothing of quality: they hold one architecture to the bytes of another.
#[test]
fn every_platform_gives_the_stored_digests() {
    let found: Vec<_> = encoders().map(|codec| format!("{} {:016x}", codec.ty(), digest(codec))).collect();
    if std::env::var_os(UPDATE_VARIABLE).is_some() {
        std::fs::write(fixture("digests.txt"), found.join("\n") + "\n").unwrap();
    }
    let stored = std::fs::read_to_string(fixture("digests.txt")).unwrap();
    assert_eq!(found, stored.lines().collect::<Vec<_>>(), "if an encoder was meant to change, set {UPDATE_VARIABLE}=1");
}

/// At b bits a weight, no code gets a normal variable's relative error below 2^-b. Scales take up
/// to one of those bits, and evenly spaced levels cost about one more.
#[test]
fn the_round_trip_error_follows_from_the_bit_width() {
    let values = Seeded(5).bell(8192);
    let energy: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
    for codec in encoders() {
        let ty = codec.ty();
        let bits = match ty {
            TensorType::F16 => 11.0,
            TensorType::BF16 => 8.0,
            // The best two levels leave 0.6 of a normal variable, and the best three 0.44.
            TensorType::Q1_0 => 0.7,
            TensorType::Q2_0 => 1.1,
            TensorType::TQ1_0 | TensorType::TQ2_0 | TensorType::IQ1_S | TensorType::IQ1_M => 1.0,
            // A codebook comes within a bit of the bound, scales included.
            TensorType::IQ2_XXS | TensorType::IQ2_XS | TensorType::IQ2_S | TensorType::IQ3_XXS | TensorType::IQ3_S => {
                8.0 * ty.block_bytes() as f64 / ty.block_len() as f64 - 0.9
            }
            _ => 8.0 * ty.block_bytes() as f64 / ty.block_len() as f64 - 2.0,
        };
        for importance in [None, Some(vec![1.0; values.len()]), Some(vec![0.0; values.len()])] {
            let error = (squared_errors(codec, &values, importance.as_deref()).iter().sum::<f64>() / energy).sqrt();
            assert!(error <= (-bits).exp2(), "{ty}: {error} is above {}", (-bits).exp2());
        }
    }
}

#[test]
fn zeros_stay_zero() {
    for (codec, isa) in cases().filter(|(codec, _)| codec.can_encode()) {
        assert_eq!(decode(codec, isa, &encode(codec, isa, &[0.0; 256], None)), [0.0; 256], "{} on {isa}", codec.ty());
    }
}

#[test]
fn importance_lowers_the_error_that_it_weighs() {
    let values = Seeded(6).bell(4096);
    let importance: Vec<f32> = (0..values.len()).map(|i| if i % 8 == 0 { 100.0 } else { 1.0 }).collect();
    let weigh = |errors: Vec<f64>| errors.iter().zip(&importance).map(|(error, &cost)| error * f64::from(cost)).sum();
    // Formats of 8 bits and more may round without a search.
    for codec in encoders().filter(|codec| codec.ty().block_bytes() < codec.ty().block_len()) {
        let [without, with]: [f64; 2] =
            [None, Some(&importance[..])].map(|importance| weigh(squared_errors(codec, &values, importance)));
        assert!(with < without, "{}: {with} is not below {without}", codec.ty());
    }
}

#[test]
fn nan_and_infinity_are_refused_with_their_index() {
    for (codec, isa) in cases().filter(|(codec, _)| codec.can_encode()) {
        let (ty, len) = (codec.ty(), ragged_len(codec.ty()));
        for (index, bad) in [(0, f32::NAN), (300, f32::INFINITY), (len - 1, f32::NEG_INFINITY), (len - 1, -f32::NAN)] {
            let mut values = Seeded(7).bell(len);
            values[index] = bad;
            let result = codec.encode(isa, &values, None, &mut vec![0; ty.bytes_for(len)]);
            assert_eq!(result, Err(EncodeError::NotFinite(index)), "{ty} on {isa}");
        }
    }
}

#[test]
fn a_large_value_is_kept_or_refused() {
    for (codec, isa) in cases().filter(|(codec, _)| codec.can_encode()) {
        let ty = codec.ty();
        for large in [6e4, -1e5, 1e7, 1e12, -1e12, 1e25, -1e36, f32::MAX] {
            let (mut values, mut bytes) = (Seeded(8).bell(256), vec![0; ty.bytes_for(256)]);
            values[77] = large;
            match codec.encode(isa, &values, None, &mut bytes) {
                Ok(()) => {
                    let kept = decode(codec, isa, &bytes)[77];
                    // Below two bits, a weight shares its magnitude with its neighbours.
                    let tolerance =
                        if 4 * ty.block_bytes() < ty.block_len() || ty == TensorType::IQ2_XXS { 0.999 } else { 0.26 };
                    assert!((kept / large - 1.0).abs() < tolerance, "{ty} on {isa}: {large:e} became {kept:e}");
                }
                Err(error) => {
                    assert_eq!(error, EncodeError::OutOfRange(large.abs()), "{ty} on {isa}");
                    assert!(ty != TensorType::F32 && large.abs() > 65504.0, "{ty} on {isa} refuses {large:e}");
                }
            }
        }
    }
}

/// Weights from quantization-aware training: an f16 scale times small integers.
#[test]
fn a_grid_that_the_type_can_hold_is_kept_exactly() {
    use TensorType::*;
    // The type, how many weights share a scale, and the ranges of integers to try.
    let cases: [(_, usize, &[_]); 14] = [
        (Q4_0, 32, &[(-8, 7), (-7, 7), (-5, 3), (-1, 1)]),
        (Q5_0, 32, &[(-16, 15), (-8, 7), (-11, 13)]),
        (Q8_0, 32, &[(-127, 127), (-100, 90), (-8, 7), (0, 1)]),
        (Q4_1, 32, &[(-8, 7), (0, 15), (-2, 3)]),
        (Q5_1, 32, &[(-16, 15), (-4, 4)]),
        (Q2_K, 256, &[(-2, 1), (-1, 1)]),
        (Q3_K, 256, &[(-4, 3), (-1, 1)]),
        (Q4_K, 256, &[(-8, 7), (-3, 3)]),
        (Q5_K, 256, &[(-16, 15), (-8, 7)]),
        (Q6_K, 256, &[(-32, 31), (-8, 7)]),
        (TQ1_0, 256, &[(-1, 1)]),
        (TQ2_0, 256, &[(-1, 1)]),
        (Q1_0, 128, &[(1, 1)]),
        (Q2_0, 64, &[(-1, 1), (-1, 2), (0, 1)]),
    ];
    let mut random = Seeded(10);
    for (ty, shared, ranges) in cases {
        let codec = Codec::of(ty).unwrap();
        for (&(lowest, highest), importance) in
            ranges.iter().flat_map(|range| importances(8192).map(|importance| (range, importance)))
        {
            // An offset is an f16 too, so its scale has bits to spare.
            let bits = if matches!(ty, Q4_1 | Q5_1) { 6 } else { 10 };
            let scales: Vec<_> =
                (0..8192 / shared).map(|_| ((1 << bits) + random.below(1 << bits)) as f32 / 65536.0).collect();
            let mut integer = || lowest + random.below((highest - lowest + 1) as u32);
            let values: Vec<_> = (0..8192).map(|i| scales[i / shared] * integer() as f32).collect();
            let changed =
                squared_errors(codec, &values, importance.as_deref()).iter().filter(|&&error| error > 0.0).count();
            assert_eq!(changed, 0, "{ty}, integers from {lowest} to {highest}");
        }
    }
}

#[test]
fn mxfp4_values_survive_encoding_again() {
    let codec = Codec::of(TensorType::MXFP4).unwrap();
    let values = decode(codec, Isa::best(), &encode(codec, Isa::best(), &Seeded(11).bell(4096), None));
    assert_eq!(squared_errors(codec, &values, None).iter().sum::<f64>(), 0.0);
}
