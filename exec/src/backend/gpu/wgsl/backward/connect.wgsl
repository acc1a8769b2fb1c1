// A thread gives the gradient of one token's logits of hyper-connections. It balances their square again, and then
// undoes one turn after another.

{{ bind("values", "f32") }}
{{ bind("gradient", "f32") }}
{{ bind("out", "f32") }}

const TURNS = 2u * ITERATIONS - 1u;

fn scale(index: u32) -> f32 {
    return constant_at(SCALES_AT + min(index / STREAMS, 2u));
}

fn logit(token: u32, index: u32) -> f32 {
    return values[token * WIDTH + index] * scale(index) + constant_at(BIASES_AT + index);
}

// Columns and rows take turns, and columns come first and last. Lines count on through all turns.
fn place(line: u32, index: u32) -> u32 {
    return select(line % STREAMS * STREAMS + index, line % STREAMS + index * STREAMS, line / STREAMS % 2u == 0u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = id.x * THREADS + thread;
    if token >= args.tokens {
        return;
    }
    for (var index = 0u; index < min(WIDTH, 2u * STREAMS); index++) {
        let slope = sigmoid(logit(token, index)) * sigmoid(-logit(token, index)) * f32(1u + index / STREAMS);
        out[token * WIDTH + index] = gradient[token * WIDTH + index] * slope * scale(index);
    }
{% if WIDTH > STREAMS %}
    var square: array<f32, STREAMS * STREAMS>;
    var own: array<f32, STREAMS * STREAMS>;
    var totals: array<f32, TURNS * STREAMS>;
    for (var row = 0u; row < STREAMS * STREAMS; row += STREAMS) {
        var highest = -3e38;
        var total = 0.0;
        for (var at = row; at < row + STREAMS; at++) {
            highest = max(highest, logit(token, 2u * STREAMS + at));
            own[at] = gradient[token * WIDTH + 2u * STREAMS + at];
        }
        for (var at = row; at < row + STREAMS; at++) {
            square[at] = exp(logit(token, 2u * STREAMS + at) - highest);
            total += square[at];
        }
        for (var at = row; at < row + STREAMS; at++) {
            square[at] = square[at] / total + EPSILON;
        }
    }
    for (var line = 0u; line < TURNS * STREAMS; line++) {
        totals[line] = EPSILON;
        for (var index = 0u; index < STREAMS; index++) {
            totals[line] += square[place(line, index)];
        }
        for (var index = 0u; index < STREAMS; index++) {
            square[place(line, index)] /= totals[line];
        }
    }
    for (var left = TURNS * STREAMS; left > 0u; left--) {
        var along = 0.0;
        for (var index = 0u; index < STREAMS; index++) {
            along += own[place(left - 1u, index)] * square[place(left - 1u, index)];
        }
        for (var index = 0u; index < STREAMS; index++) {
            let at = place(left - 1u, index);
            own[at] = (own[at] - along) / totals[left - 1u];
            square[at] *= totals[left - 1u];
        }
    }
    for (var row = 0u; row < STREAMS * STREAMS; row += STREAMS) {
        var along = 0.0;
        for (var at = row; at < row + STREAMS; at++) {
            along += own[at] * (square[at] - EPSILON);
        }
        for (var at = row; at < row + STREAMS; at++) {
            out[token * WIDTH + 2u * STREAMS + at] = (own[at] - along) * (square[at] - EPSILON) * scale(2u * STREAMS);
        }
    }
{% endif %}
}
