// A thread gives the indexer's score of one entry for one token. A token has room for `args.cells` scores.

{{ bind("queries", "f32") }}
{{ bind("weights", "f32") }}
{{ bind("entries", "f32") }}
{{ bind("scores", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = args.first_workgroup + id.y;
    let entry = id.x * THREADS + thread;
    if entry >= (args.position + token + 1u) / RATIO {
        return;
    }
    var score = 0.0;
    for (var head = token * HEADS; head < (token + 1u) * HEADS; head++) {
        var product = 0.0;
        for (var index = 0u; index < SIZE; index++) {
            product += queries[head * SIZE + index] * entries[entry * SIZE + index];
        }
        score += weights[head] * max(product, 0.0);
    }
    scores[token * args.cells + entry] = score;
}
