//! Encoders: the same bytes everywhere, small errors, and refusals.

use ggufkit_gguf::TensorType;
use ggufkit_quant::{Codec, EncodeError, Isa};

use crate::data::{Seeded, awkward, cases, decode, encode, fixture};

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
    for codec in Codec::all() {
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
    for (codec, isa) in cases() {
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
    let found: Vec<_> = Codec::all().iter().map(|codec| format!("{} {:016x}", codec.ty(), digest(codec))).collect();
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
    for codec in Codec::all() {
        let ty = codec.ty();
        let bits = match ty {
            TensorType::F16 => 11.0,
            TensorType::BF16 => 8.0,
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
    for (codec, isa) in cases() {
        assert_eq!(decode(codec, isa, &encode(codec, isa, &[0.0; 256], None)), [0.0; 256], "{} on {isa}", codec.ty());
    }
}

#[test]
fn importance_lowers_the_error_that_it_weighs() {
    let values = Seeded(6).bell(4096);
    let importance: Vec<f32> = (0..values.len()).map(|i| if i % 8 == 0 { 100.0 } else { 1.0 }).collect();
    let weigh = |errors: Vec<f64>| errors.iter().zip(&importance).map(|(error, &cost)| error * f64::from(cost)).sum();
    // Formats of 8 bits and more may round without a search.
    for codec in Codec::all().iter().filter(|codec| codec.ty().block_bytes() < codec.ty().block_len()) {
        let [without, with]: [f64; 2] =
            [None, Some(&importance[..])].map(|importance| weigh(squared_errors(codec, &values, importance)));
        assert!(with < without, "{}: {with} is not below {without}", codec.ty());
    }
}

#[test]
fn nan_and_infinity_are_refused_with_their_index() {
    for (codec, isa) in cases() {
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
    for (codec, isa) in cases() {
        let ty = codec.ty();
        for large in [6e4, -1e5, 1e7, 1e12, -1e12, 1e25, -1e36, f32::MAX] {
            let (mut values, mut bytes) = (Seeded(8).bell(256), vec![0; ty.bytes_for(256)]);
            values[77] = large;
            match codec.encode(isa, &values, None, &mut bytes) {
                Ok(()) => {
                    let kept = decode(codec, isa, &bytes)[77];
                    assert!((kept / large - 1.0).abs() < 0.25, "{ty} on {isa}: {large:e} became {kept:e}");
                }
                Err(error) => {
                    assert_eq!(error, EncodeError::OutOfRange(large.abs()), "{ty} on {isa}");
                    assert!(ty != TensorType::F32 && large.abs() > 65504.0, "{ty} on {isa} refuses {large:e}");
                }
            }
        }
    }
}
