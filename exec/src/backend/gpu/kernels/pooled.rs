//! Pooling blocks of tokens into entries, choosing among those, and attending to them.

use super::launch::{Context, Launch, Resource, Scratch};
use crate::program::Value;
use crate::program::op::{AttendPooled, Pool, Ring, Select};

fn memory(number: usize) -> Resource {
    Resource::Memory { number, piece: 0 }
}

impl Context<'_> {
    pub(super) fn select(&self, op: &Select) -> Vec<Launch> {
        let tokens = self.batch.tokens;
        let pool = op.pool;
        let entries = pool.entries(self.batch.position + tokens);
        let scores = Resource::Scratch(Scratch::Bulk, tokens * pool.most_entries);
        let launch = |name| {
            let mut launch = self.launch(name).with([("RATIO", pool.ratio), ("CHOSEN", op.chosen.width)]);
            launch.args.cells = pool.most_entries as u32;
            launch
        };
        let mut launches = self.pool(&pool);
        if entries > op.chosen.width {
            let scoring = launch("score_entries")
                .with([("HEADS", op.weights.width), ("SIZE", pool.size)])
                .reads("queries", self.buffer(op.queries))
                .reads("weights", self.buffer(op.weights))
                .reads("entries", memory(pool.memory))
                .writes("scores", scores);
            launches
                .push(scoring.by_threads(entries, tokens).summing([entries, tokens, op.queries.width]).sliced_along(1));
        }
        let choosing = launch("choose_entries").reads("scores", scores).writes("chosen", self.buffer(op.chosen));
        launches.push(choosing.over([tokens, 1, 1]));
        launches
    }

    pub(super) fn attend_pooled(&self, op: &AttendPooled) -> Vec<Launch> {
        let tokens = self.batch.tokens;
        let heads = op.sinks.len;
        let entries = op.pool.map_or(0, |pool| pool.entries(self.batch.position + tokens));
        let seen = op.window + op.chosen.map_or(entries, |chosen| entries.min(chosen.width));
        let mut attending = self
            .launch("attend_pooled")
            .with([("HEADS", heads), ("SIZE", op.keys.width), ("WINDOW", op.window)])
            .optional("RATIO", op.pool.map(|pool| pool.ratio))
            .optional("CHOSEN", op.chosen.map(|chosen| chosen.width))
            .optional("SINKS_AT", self.at(op.sinks))
            .real("SCALE", op.scale)
            .reads("queries", self.buffer(op.queries))
            .reads("recent", memory(op.recent.memory))
            .reads("entries", op.pool.map(|pool| memory(pool.memory)))
            .reads("chosen", op.chosen.map(|chosen| self.buffer(chosen)))
            .writes("out", self.buffer(op.output));
        attending.args.cells = op.recent.rows as u32;

        let mut launches = vec![self.remember(op.keys, op.recent)];
        launches.extend(op.pool.iter().flat_map(|pool| self.pool(pool)));
        launches.push(attending.by_teams(heads, tokens).summing([2, op.queries.width, tokens, seen]).sliced_along(1));
        launches
    }

    fn remember(&self, value: Value, ring: Ring) -> Launch {
        let mut launch = self.launch("remember").with([("WIDTH", ring.width)]);
        launch.args.cells = ring.rows as u32;
        let launch = launch.reads("input", self.buffer(value)).writes("ring", memory(ring.memory));
        launch.by_threads(ring.width, self.batch.tokens)
    }

    /// Makes the entries of the blocks that the batch completes.
    fn pool(&self, pool: &Pool) -> Vec<Launch> {
        let [values, scores] = pool.pending;
        let mut launches = vec![self.remember(pool.values, values), self.remember(pool.scores, scores)];
        let completed = pool.entries(self.batch.position + self.batch.tokens) - pool.entries(self.batch.position);
        if completed > 0 {
            let mut launch = self
                .rotating(self.launch("pool"), pool.rotation)
                .with([("RATIO", pool.ratio), ("SIZE", pool.size), ("BLOCKS", pool.blocks())])
                .optional("PLACES_AT", self.at(pool.place_scores))
                .optional("NORM_AT", self.at(pool.norm.weight))
                .real("EPSILON", pool.norm.epsilon)
                .reads("values", memory(values.memory))
                .reads("scores", memory(scores.memory))
                .writes("entries", memory(pool.memory));
            launch.args.cells = values.rows as u32;
            launches.push(launch.over([completed, 1, 1]));
        }
        launches
    }
}
