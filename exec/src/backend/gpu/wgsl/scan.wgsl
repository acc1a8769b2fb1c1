// Mamba-2's recurrence, token by token. Four threads hold one channel's state in their registers.

{{ bind("input", "f32") }}
{{ bind("steps", "f32") }}
{{ bind("state", "f32") }}
{{ bind("out", "f32") }}

const INNER = HEADS * SIZE;
const CHANNELS = INNER + 2u * GROUPS * STATE;
const EACH = (STATE + 3u) / 4u;

fn element(at: u32, row: u32) -> f32 {
    return select(0.0, input[at + min(row, STATE - 1u)], row < STATE);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let part = thread % 4u;
    let channel = min((id.x * THREADS + thread) / 4u, INNER - 1u);
    let is_real = (id.x * THREADS + thread) / 4u == channel;
    let head = channel / SIZE;
    let group = head / (HEADS / GROUPS);
    var held: array<f32, EACH>;
    for (var each = 0u; each < EACH; each++) {
        let row = 4u * each + part;
        held[each] = select(0.0, state[channel * STATE + min(row, STATE - 1u)], args.position > 0u && row < STATE);
    }
    for (var token = 0u; token < args.tokens; token++) {
        let time = softplus(steps[token * HEADS + head] + constant_at(TIME_BIAS_AT + head));
        let decay = exp(constant_at(RATES_AT + head) * time);
        let x = input[token * CHANNELS + channel];
        let b_at = token * CHANNELS + INNER + group * STATE;
        let c_at = b_at + GROUPS * STATE;
        var answer = 0.0;
        for (var each = 0u; each < EACH; each++) {
            held[each] = held[each] * decay + time * x * element(b_at, 4u * each + part);
            answer += held[each] * element(c_at, 4u * each + part);
        }
        {{ across(4, "answer", "plus") }}
        if is_real && part == 0u {
            out[token * INNER + channel] = answer + constant_at(SKIPS_AT + head) * x;
        }
    }
    for (var each = 0u; each < EACH; each++) {
        if is_real && 4u * each + part < STATE {
            state[channel * STATE + 4u * each + part] = held[each];
        }
    }
}
