//! The codebooks of the IQ1, IQ2 and IQ3 formats.
//!
//! They are constants of those formats, designed by Iwan Kawrakow for ggml (MIT licence, the ggml
//! authors). Each file lists its points in order, one digit for the level of each coordinate.

use std::sync::OnceLock;

/// The most combinations of levels in half a point: 3⁴.
const HALVES: usize = 81;

/// A set of points with four or eight coordinates.
pub(crate) struct Codebook {
    pub(super) levels: &'static [i8],
    pub(super) dimensions: usize,
    text: &'static [u8],
    index: OnceLock<Index>,
}

pub(crate) static IQ1: Codebook = Codebook::new(&[-8, 0, 8], 8, include_bytes!("codebooks/iq1.txt"));
pub(crate) static IQ2_XXS: Codebook = Codebook::new(&[8, 25, 43], 8, include_bytes!("codebooks/iq2_xxs.txt"));
pub(crate) static IQ2_XS: Codebook = Codebook::new(&[8, 25, 43], 8, include_bytes!("codebooks/iq2_xs.txt"));
pub(crate) static IQ2_S: Codebook = Codebook::new(&[8, 25, 43], 8, include_bytes!("codebooks/iq2_s.txt"));
pub(crate) static IQ3_XXS: Codebook =
    Codebook::new(&[4, 12, 20, 28, 36, 44, 52, 62], 4, include_bytes!("codebooks/iq3_xxs.txt"));
pub(crate) static IQ3_S: Codebook =
    Codebook::new(&[1, 3, 5, 7, 9, 11, 13, 15], 4, include_bytes!("codebooks/iq3_s.txt"));

/// The points as a tree of two levels. A half is numbered by its digits, the first one highest.
pub(super) struct Index {
    pub branches: Vec<Branch>,
    /// The number of the point with each pair of halves.
    pub numbers: Vec<[u16; HALVES]>,
    /// The coordinates of every point, in order.
    pub coordinates: Vec<f32>,
    /// The root mean square of all coordinates.
    pub rms: f32,
}

/// The points that share a first half.
pub(super) struct Branch {
    pub first: u8,
    /// The numbers of its two quarters.
    pub quarters: [u8; 2],
    /// One second half, and the others in pairs. An odd one is paired with itself.
    pub lead: u8,
    pub others: Vec<[u8; 2]>,
}

impl Codebook {
    const fn new(levels: &'static [i8], dimensions: usize, text: &'static [u8]) -> Self {
        Self { levels, dimensions, text, index: OnceLock::new() }
    }

    /// The `N` points, one signed byte for each coordinate.
    pub const fn points<const N: usize>(&self) -> [u64; N] {
        let mut points = [0; N];
        let mut at = 0;
        let mut digits = 0;
        while at < self.text.len() {
            if self.text[at].is_ascii_digit() {
                let level = self.levels[(self.text[at] - b'0') as usize] as u8 as u64;
                points[digits / self.dimensions] |= level << (8 * (digits % self.dimensions));
                digits += 1;
            }
            at += 1;
        }
        assert!(digits == N * self.dimensions);
        points
    }

    /// The coordinates of every point, in order.
    pub fn coordinates(&self) -> impl Iterator<Item = i8> {
        self.text.iter().filter(|byte| byte.is_ascii_digit()).map(|digit| self.levels[usize::from(digit - b'0')])
    }

    pub(super) fn top_level(&self) -> f32 {
        self.levels[self.levels.len() - 1].into()
    }

    pub(super) fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let digits: Vec<u8> =
                self.text.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| byte - b'0').collect();
            let half = |digits: &[u8]| digits.iter().fold(0, |number, digit| number * self.levels.len() as u8 + digit);
            let mut seconds = vec![Vec::new(); HALVES];
            let mut numbers = vec![[0; HALVES]; HALVES];
            for (number, point) in (0..).zip(digits.chunks(self.dimensions)) {
                let (first, second) = point.split_at(self.dimensions / 2);
                seconds[usize::from(half(first))].push(half(second));
                numbers[usize::from(half(first))][usize::from(half(second))] = number;
            }
            let squares: i32 = digits.iter().map(|&digit| i32::from(self.levels[usize::from(digit)]).pow(2)).sum();
            let per_quarter = (self.levels.len() as u8).pow(self.dimensions as u32 / 4);
            let branch = |(first, seconds): (u8, Vec<u8>)| {
                let (&lead, others) = seconds.split_first()?;
                let others = others.chunks(2).map(|pair| [pair[0], pair[pair.len() - 1]]).collect();
                Some(Branch { first, quarters: [first / per_quarter, first % per_quarter], lead, others })
            };
            let branches = (0..).zip(seconds).filter_map(branch).collect();
            let coordinates = self.coordinates().map(f32::from).collect();
            Index { branches, numbers, coordinates, rms: (squares as f32 / digits.len() as f32).sqrt() }
        })
    }
}
