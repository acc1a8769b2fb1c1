//! Matrices that tempt an encoder's shortcuts: sparse, constant, of few levels, or with outliers.
//!
//! fixtures/make_errors.py draws the same values, in the same order.

use crate::data::Seeded;

const ROWS: usize = 32;
const COLUMNS: usize = 512;
const SIZE: usize = ROWS * COLUMNS;

pub struct Matrix {
    pub name: &'static str,
    /// `[ROWS, COLUMNS]`.
    pub values: Vec<f32>,
    /// One for each column.
    column_importance: Vec<f32>,
}

impl Matrix {
    /// One for each value.
    pub fn importance(&self) -> Vec<f32> {
        self.column_importance.repeat(ROWS)
    }

    pub fn checksum(&self) -> u64 {
        self.values.iter().chain(&self.column_importance).map(|value| u64::from(value.to_bits())).sum()
    }
}

type Draw = fn(&mut Seeded) -> Vec<f32>;

const KINDS: [(&str, Draw); 21] = [
    ("bell", |random| weights(random, SIZE)),
    ("sparse-50", |random| sparse(random, 50)),
    ("sparse-80", |random| sparse(random, 80)),
    ("sparse-95", |random| sparse(random, 95)),
    ("sparse-99", |random| sparse(random, 99)),
    ("constant-256", |random| constant(random, 256)),
    ("constant-32", |random| constant(random, 32)),
    ("signs-128", |random| signs(random, 128)),
    ("zero-or-one-64", |random| levels(random, 0, 1, 64)),
    ("ternary-64", |random| levels(random, -1, 1, 64)),
    ("ternary-256", |random| levels(random, -1, 1, 256)),
    ("int2-128", |random| levels(random, -2, 1, 128)),
    ("int3-32", |random| levels(random, -4, 3, 32)),
    ("int4-128", |random| levels(random, -8, 7, 128)),
    ("int4-32-bf16", |random| levels(random, -7, 7, 32).into_iter().map(truncated).collect()),
    ("palette-3", |random| palette(random, 3)),
    ("palette-8", |random| palette(random, 8)),
    ("column-300", |random| outlier_column(random, 300.0)),
    ("column-3", |random| outlier_column(random, -3.1)),
    ("outliers-10", |random| outliers(random, 50, 10.0)),
    ("outliers-1000", |random| outliers(random, 100, 1000.0)),
];

pub fn all() -> impl Iterator<Item = Matrix> {
    KINDS.into_iter().zip(0..).map(|((name, draw), seed)| {
        let mut random = Seeded(seed);
        let values = draw(&mut random);
        Matrix { name, values, column_importance: random.importance(COLUMNS) }
    })
}

fn integers(random: &mut Seeded, lowest: i32, highest: i32, count: usize) -> Vec<i32> {
    (0..count).map(|_| lowest + random.below((highest - lowest + 1) as u32)).collect()
}

/// With a deviation near 0.05.
fn weights(random: &mut Seeded, count: usize) -> Vec<f32> {
    random.bell(count).into_iter().map(|value| value * 0.09).collect()
}

/// Multiplies each run of `shared` integers by a scale of its own.
fn scaled(random: &mut Seeded, multiples: Vec<i32>, shared: usize) -> Vec<f32> {
    let scales = integers(random, 1 << 16, 1 << 18, SIZE / shared);
    let scale_at = |index: usize| scales[index / shared] as f32 / (1 << 23) as f32;
    multiples.into_iter().enumerate().map(|(index, multiple)| multiple as f32 * scale_at(index)).collect()
}

fn sparse(random: &mut Seeded, percent: i32) -> Vec<f32> {
    weights(random, SIZE).into_iter().map(|weight| if random.below(100) < percent { 0.0 } else { weight }).collect()
}

fn constant(random: &mut Seeded, shared: usize) -> Vec<f32> {
    weights(random, SIZE / shared).into_iter().flat_map(|weight| std::iter::repeat_n(weight, shared)).collect()
}

fn levels(random: &mut Seeded, lowest: i32, highest: i32, shared: usize) -> Vec<f32> {
    let multiples = integers(random, lowest, highest, SIZE);
    scaled(random, multiples, shared)
}

fn signs(random: &mut Seeded, shared: usize) -> Vec<f32> {
    let multiples = integers(random, 0, 1, SIZE).into_iter().map(|bit| 2 * bit - 1).collect();
    scaled(random, multiples, shared)
}

/// Each row draws from `count` values of its own.
fn palette(random: &mut Seeded, count: usize) -> Vec<f32> {
    let colours = weights(random, ROWS * count);
    (0..SIZE).map(|index| colours[index / COLUMNS * count + random.below(count as u32) as usize]).collect()
}

fn outlier_column(random: &mut Seeded, value: f32) -> Vec<f32> {
    let mut weights = weights(random, SIZE);
    weights.chunks_mut(COLUMNS).for_each(|row| row[77] = value);
    weights
}

fn outliers(random: &mut Seeded, one_in: u32, factor: f32) -> Vec<f32> {
    let weights = weights(random, SIZE);
    weights.into_iter().map(|weight| if random.below(one_in) == 0 { weight * factor } else { weight }).collect()
}

/// To the bits that BF16 has.
fn truncated(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0xffff_0000)
}
