//! Which tasks llama-perplexity takes, and in what order. It always seeds a Mersenne Twister with 1.

use rand_mt::Mt;

use super::TaskKind;

/// The indices of up to `count` of the `available` tasks.
pub(super) fn select(kind: TaskKind, available: usize, count: usize) -> Vec<usize> {
    let mut left: Vec<_> = (0..available).collect();
    if count >= available && kind != TaskKind::HellaSwag {
        return left;
    }
    let mut random = Mt::new(1);
    let draw = |_| match kind {
        TaskKind::HellaSwag => left.remove(exactly_below(&mut random, left.len() as u32)),
        _ => left.swap_remove(roughly_below(&mut random, left.len())),
    };
    (0..count.min(available)).map(draw).collect()
}

/// Lemire's method, which is what libstdc++ makes of `uniform_int_distribution`.
fn exactly_below(random: &mut Mt, bound: u32) -> usize {
    loop {
        let product = u64::from(random.next_u32()) * u64::from(bound);
        if product as u32 >= bound.wrapping_neg() % bound {
            return (product >> 32) as usize;
        }
    }
}

/// A fraction of `bound`, with the rounding of f32.
fn roughly_below(random: &mut Mt, bound: usize) -> usize {
    let fraction = random.next_u32() as f32 / (1u64 << 32) as f32;
    ((fraction * bound as f32) as usize).min(bound - 1)
}
