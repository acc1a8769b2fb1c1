// A thread turns one token's logits into the weights of its hyper-connections.

{{ bind("out", "f32") }}

fn logit(token: u32, index: u32) -> f32 {
    let scale = constant_at(SCALES_AT + min(index / STREAMS, 2u));
    return out[token * WIDTH + index] * scale + constant_at(BIASES_AT + index);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = id.x * THREADS + thread;
    if token >= args.tokens {
        return;
    }
    for (var index = 0u; index < STREAMS; index++) {
        out[token * WIDTH + index] = sigmoid(logit(token, index)) + EPSILON;
    }
{% if WIDTH > STREAMS %}
    var square: array<f32, STREAMS * STREAMS>;
    for (var row = 0u; row < STREAMS; row++) {
        out[token * WIDTH + STREAMS + row] = 2.0 * sigmoid(logit(token, STREAMS + row));
        var highest = -3e38;
        for (var at = row * STREAMS; at < (row + 1u) * STREAMS; at++) {
            square[at] = logit(token, 2u * STREAMS + at);
            highest = max(highest, square[at]);
        }
        var total = 0.0;
        for (var at = row * STREAMS; at < (row + 1u) * STREAMS; at++) {
            square[at] = exp(square[at] - highest);
            total += square[at];
        }
        for (var at = row * STREAMS; at < (row + 1u) * STREAMS; at++) {
            square[at] = square[at] / total + EPSILON;
        }
    }
    // Columns and rows take turns, and columns come first and last.
    for (var turn = 0u; turn < 2u * ITERATIONS - 1u; turn++) {
        let steps = select(vec2(STREAMS, 1u), vec2(1u, STREAMS), turn % 2u == 0u);
        for (var line = 0u; line < STREAMS; line++) {
            var total = EPSILON;
            for (var index = 0u; index < STREAMS; index++) {
                total += square[line * steps.x + index * steps.y];
            }
            for (var index = 0u; index < STREAMS; index++) {
                square[line * steps.x + index * steps.y] /= total;
            }
        }
    }
    for (var at = 0u; at < STREAMS * STREAMS; at++) {
        out[token * WIDTH + 2u * STREAMS + at] = square[at];
    }
{% endif %}
}
