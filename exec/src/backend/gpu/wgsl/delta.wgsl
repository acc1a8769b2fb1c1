// The gated delta rule, token by token. The columns of a head's state are independent, and four
// threads hold one in their registers. The buffer has the convolution's history, then the states.

{{ bind("convolved", "f32") }}
{{ bind("alphas", "f32") }}
{{ bind("betas", "f32") }}
{{ bind("out", "f32") }}

const EACH = (SIZE + 3u) / 4u;

fn element(head_at: u32, row: u32) -> f32 {
    return select(0.0, convolved[head_at + min(row, SIZE - 1u)], row < SIZE);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let all_threads = counts.x * counts.y * THREADS;
    for (var channel = (id.y * counts.x + id.x) * THREADS + thread; channel < CHANNELS; channel += all_threads) {
        keep_history(channel);
    }
    let head = id.y;
    let part = thread % 4u;
    let column = min((id.x * THREADS + thread) / 4u, SIZE - 1u);
    let is_real = (id.x * THREADS + thread) / 4u == column;
    let column_at = HISTORY + (head * SIZE + column) * SIZE;
    var held: array<f32, EACH>;
    for (var each = 0u; each < EACH; each++) {
        let row = 4u * each + part;
        held[each] = select(0.0, state[column_at + min(row, SIZE - 1u)], args.position > 0u && row < SIZE);
    }
    for (var token = 0u; token < args.tokens; token++) {
        let query_at = token * CHANNELS + {{ "head / (VALUE_HEADS / KEY_HEADS)" if GROUPED else "head % KEY_HEADS" }} * SIZE;
        let key_at = query_at + KEY_HEADS * SIZE;
        let alpha = alphas[token * VALUE_HEADS + head] + constant_at(TIME_BIAS_AT + head);
        let decay = exp(constant_at(RATES_AT + head) * softplus(alpha));
        var remembered = 0.0;
        for (var each = 0u; each < EACH; each++) {
            remembered += held[each] * element(key_at, 4u * each + part);
        }
        {{ across(4, "remembered", "plus") }}
        let value = convolved[token * CHANNELS + (2u * KEY_HEADS + head) * SIZE + column];
        let correction = (value - remembered * decay) * sigmoid(betas[token * VALUE_HEADS + head]);
        var answer = 0.0;
        for (var each = 0u; each < EACH; each++) {
            held[each] = held[each] * decay + correction * element(key_at, 4u * each + part);
            answer += held[each] * element(query_at, 4u * each + part);
        }
        {{ across(4, "answer", "plus") }}
        if is_real && part == 0u {
            out[(token * VALUE_HEADS + head) * SIZE + column] = answer * inverseSqrt(f32(SIZE));
        }
    }
    for (var each = 0u; each < EACH; each++) {
        if is_real && 4u * each + part < SIZE {
            state[column_at + 4u * each + part] = held[each];
        }
    }
}
