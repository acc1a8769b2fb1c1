// A thread takes one float of one token. It gives the mean of the entry that the token completes, or with a gradient
// those of the token's value and score.

{{ bind("values", "f32") }}
{{ bind("scores", "f32") }}
{{ bind("gradient", "f32") }}
{{ bind("out", "f32") }}
{{ bind("of_scores", "f32") }}

const WIDTH = BLOCKS * SIZE;

fn score(at: u32) -> f32 {
    return scores[at] + constant_at(PLACES_AT + at % (RATIO * WIDTH));
}

// The mean, the highest score, and the sum of e^(score − highest).
fn mean_of(entry: u32, index: u32) -> vec3<f32> {
    var highest = -1e30;
    var sums = vec2(0.0);
    for (var token = (max(entry + 1u, BLOCKS) - BLOCKS) * RATIO; token < (entry + 1u) * RATIO; token++) {
        let at = token * WIDTH + (token / RATIO + BLOCKS - 1u - entry) * SIZE + index;
        let top = max(highest, score(at));
        sums = sums * exp(highest - top) + vec2(values[at], 1.0) * exp(score(at) - top);
        highest = top;
    }
    return vec3(sums.x / sums.y, highest, sums.y);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = id.x * THREADS + thread;
{% if "gradient" in bindings %}
    if column >= WIDTH {
        return;
    }
    let at = id.y * WIDTH + column;
    let entry = id.y / RATIO + BLOCKS - 1u - column / SIZE;
    let last = (entry + 1u) * RATIO - 1u;
    var results = vec2(0.0);
    if last < args.tokens {
        let mean = mean_of(entry, column % SIZE);
        results = vec2(1.0, values[at] - mean.x) * gradient[last * SIZE + column % SIZE] * exp(score(at) - mean.y) / mean.z;
    }
    out[at] = results.x;
    of_scores[at] = results.y;
{% else %}
    if column >= SIZE {
        return;
    }
    var mean = 0.0;
    if (id.y + 1u) % RATIO == 0u {
        mean = mean_of(id.y / RATIO, column).x;
    }
    out[id.y * SIZE + column] = mean;
{% endif %}
}
