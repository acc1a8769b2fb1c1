//! Pooling blocks of tokens into entries, choosing among those, and attending to them.

use ggufkit_quant::dispatch;
use rayon::prelude::*;

use super::heads::{rotate, turns};
use super::mixture::rank;
use super::{Call, IS_ALLOCATED, Work, math};
use crate::program::Value;
use crate::program::op::{AttendPooled, Pool, Ring, Select};

/// The row of `position` in the floats of a `ring`.
fn row(floats: &[f32], ring: Ring, position: usize) -> &[f32] {
    &floats[position % ring.rows * ring.width..][..ring.width]
}

/// A softmax-weighted sum that takes its terms one by one.
#[derive(Clone, Copy)]
struct Softmax {
    highest: f32,
    total: f32,
}

impl Softmax {
    /// Takes in a score. Gives the factor for the sum so far, and the weight of the new term.
    fn add(&mut self, score: f32) -> (f32, f32) {
        let highest = self.highest.max(score);
        let decay = (self.highest - highest).exp();
        let weight = (score - highest).exp();
        *self = Self { highest, total: self.total * decay + weight };
        (decay, weight)
    }
}

impl Work {
    fn remember(&mut self, call: Call, value: Value, ring: Ring) {
        let floats = self.floats.get_mut(&call.memory(ring.memory)).expect(IS_ALLOCATED);
        for (position, own) in (call.batch.position..).zip(call.input(&self.buffers, value).chunks_exact(ring.width)) {
            floats[position % ring.rows * ring.width..][..ring.width].copy_from_slice(own);
        }
    }

    /// Makes the entries of the blocks that the batch completes.
    fn pool(&mut self, call: Call, pool: &Pool) {
        self.remember(call, pool.values, pool.pending[0]);
        self.remember(call, pool.scores, pool.pending[1]);
        let Pool { ratio, size, rotation, .. } = *pool;
        let first = call.batch.position;
        for entry in pool.entries(first)..pool.entries(first + call.batch.tokens) {
            let (pooled, table) = self.scratch[0].split_at_mut(size);
            let table = &mut table[..rotation.rates.len];
            let [values, scores] = pool.pending.map(|ring| &self.floats[&call.memory(ring.memory)]);
            let place_scores = call.constant(pool.place_scores);
            let positions = (entry + 1).saturating_sub(pool.blocks()) * ratio..(entry + 1) * ratio;
            for (index, pooled) in pooled.iter_mut().enumerate() {
                let mut softmax = Softmax { highest: f32::MIN, total: 0.0 };
                let mut sum = 0.0;
                for position in positions.clone() {
                    let column = (position / ratio + pool.blocks() - 1 - entry) * size + index;
                    let by_place = place_scores[position % ratio * pool.values.width + column];
                    let (decay, weight) = softmax.add(row(scores, pool.pending[1], position)[column] + by_place);
                    sum = sum * decay + weight * row(values, pool.pending[0], position)[column];
                }
                *pooled = sum / softmax.total;
            }

            let out = &mut self.floats.get_mut(&call.memory(pool.memory)).expect(IS_ALLOCATED)[entry * size..][..size];
            dispatch!(self.isa, simd => math::normalise(simd, &call.norm(pool.norm), pooled, out));
            turns(call, rotation, entry * ratio, table);
            rotate(&mut out[size - table.len()..], table, rotation.adjacent, 1.0);
        }
    }

    pub(super) fn select(&mut self, call: Call, op: &Select) {
        self.pool(call, &op.pool);
        let size = op.pool.size;
        let entries = &self.floats[&call.memory(op.pool.memory)];
        call.output(&mut self.buffers, op.chosen, |out, buffers| {
            for (token, out) in out.chunks_exact_mut(op.chosen.width).enumerate() {
                let queries = &call.input(buffers, op.queries)[token * op.queries.width..];
                let weights = &call.input(buffers, op.weights)[token * op.weights.width..][..op.weights.width];
                let scores = &mut self.scratch[1][..op.pool.entries(call.batch.position + token + 1)];
                if scores.len() > out.len() && !self.cancel.is_set() {
                    scores.par_iter_mut().zip(entries.par_chunks(size)).with_min_len(64).for_each(|(score, entry)| {
                        *score = 0.0;
                        dispatch!(self.isa, simd => for (query, weight) in queries.chunks_exact(size).zip(weights) {
                            *score += weight * math::dot(simd, query, entry).max(0.0);
                        });
                    });
                }
                rank(scores, out.len(), &mut self.numbers);
                self.numbers.sort_unstable();
                out.fill(-1.0);
                out.iter_mut().zip(&self.numbers).for_each(|(out, &entry)| *out = entry as f32);
            }
        });
    }

    pub(super) fn attend_pooled(&mut self, call: Call, op: &AttendPooled) {
        self.remember(call, op.keys, op.recent);
        op.pool.iter().for_each(|pool| self.pool(call, pool));
        let size = op.keys.width;
        let sinks = call.constant(op.sinks);
        let recent = &self.floats[&call.memory(op.recent.memory)];
        let entries = op.pool.map_or(&[][..], |pool| &self.floats[&call.memory(pool.memory)]);
        call.output(&mut self.buffers, op.output, |out, buffers| {
            let heads = out.par_chunks_mut(size).zip(call.input(buffers, op.queries).par_chunks(size)).enumerate();
            heads.filter(|_| !self.cancel.is_set()).for_each(|(index, (out, query))| {
                let token = index / sinks.len();
                let visible = call.batch.position + token + 1;
                let chosen = op.chosen.map(|chosen| &call.input(buffers, chosen)[token * chosen.width..][..chosen.width]);
                let count = op.pool.map_or(0, |pool| pool.entries(visible)).min(chosen.map_or(usize::MAX, <[f32]>::len));
                let numbers = (0..count).map(|place| chosen.map_or(place, |chosen| chosen[place] as usize));
                let in_window = (visible.saturating_sub(op.window)..visible).map(|position| row(recent, op.recent, position));

                // A sink is a score without a value, so it is simply the first one seen.
                let mut softmax = Softmax { highest: sinks[index % sinks.len()], total: 1.0 };
                out.fill(0.0);
                dispatch!(self.isa, simd => for key in in_window.chain(numbers.map(|entry| &entries[entry * size..][..size])) {
                    let (decay, weight) = softmax.add(math::dot(simd, query, key) * op.scale);
                    out.iter_mut().zip(key).for_each(|(out, value)| *out = *out * decay + weight * value);
                });
                out.iter_mut().for_each(|out| *out /= softmax.total);
            });
        });
    }
}
