//! The cosines and sines of rotary position encoding.

use std::ops::Range;

use ggufkit_gguf::arch::{Hyperparameters, Position, Rope};

use crate::backend::Backend;

/// The turns of the latest positions, which all layers of one kind share.
pub(super) struct Rotation<Buffer> {
    /// The angle by which each pair turns from one position to the next. It is an f64, since an
    /// f32 loses the phase of the fast pairs within a long context.
    frequencies: Vec<f64>,
    magnitude: f32,
    positions: Range<usize>,
    turns: Buffer,
}

impl<Buffer: Default> Rotation<Buffer> {
    pub fn new(rope: &Rope, divisors: Option<&[f32]>) -> Self {
        let mut frequencies = rope.frequencies();
        frequencies
            .iter_mut()
            .zip(divisors.unwrap_or_default())
            .for_each(|(frequency, &divisor)| *frequency /= f64::from(divisor));
        Self { frequencies, magnitude: rope.magnitude, positions: 0..0, turns: Buffer::default() }
    }

    /// The cosine and sine of each pair at each of `positions`, if the model rotates.
    pub fn turns(
        &mut self,
        backend: &impl Backend<Buffer = Buffer>,
        model: &Hyperparameters,
        positions: &Range<usize>,
    ) -> Option<&Buffer> {
        if model.family.position == Position::Learned {
            return None;
        }
        if self.positions != *positions {
            let angles = positions
                .clone()
                .flat_map(|position| self.frequencies.iter().map(move |frequency| position as f64 * frequency));
            let turns = angles.flat_map(|angle| [angle.cos(), angle.sin()]).map(|turn| turn as f32 * self.magnitude);
            backend.upload(&turns.collect::<Vec<_>>(), &mut self.turns);
            self.positions = positions.clone();
        }
        Some(&self.turns)
    }
}
