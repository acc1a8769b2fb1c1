// A workgroup makes the entry of one block that the batch completes, from rings of `args.cells` rows.

{{ bind("values", "f32") }}
{{ bind("scores", "f32") }}
{{ bind("entries", "f32") }}

const WIDTH = BLOCKS * SIZE;
const UNROTATED = SIZE - 2u * PAIRS;
var<workgroup> pooled: array<f32, SIZE>;

fn weighted_mean(entry: u32, index: u32) -> f32 {
    var highest = -1e30;
    // The sum of the weighted values, and of the weights.
    var sums = vec2(0.0);
    for (var position = (max(entry + 1u, BLOCKS) - BLOCKS) * RATIO; position < (entry + 1u) * RATIO; position++) {
        let column = (position / RATIO + BLOCKS - 1u - entry) * SIZE + index;
        let at = position % args.cells * WIDTH + column;
        let score = scores[at] + constant_at(PLACES_AT + position % RATIO * WIDTH + column);
        let top = max(highest, score);
        sums = sums * exp(highest - top) + vec2(values[at], 1.0) * exp(score - top);
        highest = top;
    }
    return sums.x / sums.y;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let entry = args.position / RATIO + id.x;
    var squares = 0.0;
    for (var index = thread; index < SIZE; index += THREADS) {
        let mean = weighted_mean(entry, index);
        squares += mean * mean;
        pooled[index] = mean * constant_at(NORM_AT + index);
    }
    squares = workgroup_sum(squares, thread);
    watch(squares);
    let factor = inverseSqrt(squares / f32(SIZE) + EPSILON);
    for (var index = thread; index < UNROTATED; index += THREADS) {
        entries[entry * SIZE + index] = pooled[index] * factor;
    }
    for (var pair = thread; pair < PAIRS; pair += THREADS) {
        let at = UNROTATED + pair_places(pair);
        let result = turned(vec2(pooled[at.x], pooled[at.y]) * factor, turn(pair, entry * RATIO));
        entries[entry * SIZE + at.x] = result.x;
        entries[entry * SIZE + at.y] = result.y;
    }
}
