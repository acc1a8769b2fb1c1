//! Test data that is the same on every platform: integers, scaled by powers of two.

use std::path::PathBuf;

use ggufkit_quant::{Codec, Isa};

/// A linear congruential generator with Knuth's MMIX constants. Stored digests depend on it, so it
/// cannot come from a crate that may change its sequence.
pub struct Seeded(pub u64);

impl Seeded {
    pub fn below(&mut self, limit: u32) -> i32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.0 >> 33) as u32 % limit) as i32
    }

    /// A bell curve within ±2, with a deviation near 0.58.
    pub fn bell(&mut self, len: usize) -> Vec<f32> {
        let mut sum = || (0..4).map(|_| self.below(1 << 16) - (1 << 15)).sum::<i32>();
        (0..len).map(|_| sum() as f32 / 65536.0).collect()
    }

    /// From 0 to 64, with a long tail.
    pub fn importance(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.below(256).pow(2) as f32 / 1024.0).collect()
    }
}

/// Named inputs of `len` values that have tripped encoders.
pub fn awkward(len: usize) -> Vec<(&'static str, Vec<f32>)> {
    let bell = Seeded(1).bell(len);
    let map = |change: fn(usize, f32) -> f32| bell.iter().enumerate().map(|(i, &value)| change(i, value)).collect();
    vec![
        ("bell", bell.clone()),
        ("zeros", vec![0.0; len]),
        ("negative zeros", vec![-0.0; len]),
        ("mixed zeros", map(|_, value| 0f32.copysign(value))),
        ("positive constant", vec![0.75; len]),
        ("negative constant", vec![-3.0; len]),
        ("ties", map(|_, value| 1f32.copysign(value))),
        ("near 1e-20", map(|_, value| value * 1e-20)),
        ("subnormal", map(|_, value| value * 1e-40)),
        ("subnormal scales", map(|_, value| value / 65536.0)),
        ("outliers", map(|i, value| if i % 97 == 5 { value * 1024.0 } else { value / 64.0 })),
        ("one sign", map(|_, value| value + 4.0)),
        ("sparse groups", map(|i, value| if i / 32 % 3 == 0 { value } else { 0.0 })),
    ]
}

pub fn encode(codec: &Codec, isa: Isa, values: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    // Not zeroed, so that a byte which the encoder skips shows.
    let mut bytes = vec![0xa5; codec.ty().bytes_for(values.len())];
    codec.encode(isa, values, importance, &mut bytes).unwrap_or_else(|error| panic!("{}: {error}", codec.ty()));
    bytes
}

pub fn decode(codec: &Codec, isa: Isa, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![f32::NAN; bytes.len() / codec.ty().block_bytes() * codec.ty().block_len()];
    codec.decode(isa, bytes, &mut values);
    values
}

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "codecs", "fixtures", name].iter().collect()
}

/// The codecs that can encode.
pub fn encoders() -> impl Iterator<Item = &'static Codec> {
    Codec::all().iter().filter(|codec| codec.can_encode())
}

/// Blocks that resemble `values`, or arbitrary ones in a type that has no encoder.
pub fn blocks(codec: &Codec, values: &[f32]) -> Vec<u8> {
    if codec.can_encode() {
        return encode(codec, Isa::best(), values, None);
    }
    let mut random = Seeded(9);
    (0..codec.ty().bytes_for(values.len())).map(|_| random.below(256) as u8).collect()
}

/// Each codec with each instruction set.
pub fn cases() -> impl Iterator<Item = (&'static Codec, Isa)> {
    Codec::all().iter().flat_map(|codec| Isa::available().into_iter().map(move |isa| (codec, isa)))
}
