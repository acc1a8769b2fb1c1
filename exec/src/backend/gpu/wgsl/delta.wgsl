// The gated delta rule. The state's buffer has the convolution's history first.

// The convolved queries, keys and values.
{{ bind("source", "f32") }}
{{ bind("alphas", "f32") }}
{{ bind("betas", "f32") }}

fn query_at(token: u32, head: u32) -> u32 {
    return token * CHANNELS + {{ "head / (HEADS / KEY_HEADS)" if GROUPED else "head % KEY_HEADS" }} * SIZE;
}

fn key_at(token: u32, head: u32) -> u32 {
    return query_at(token, head) + KEY_HEADS * SIZE;
}

fn step_inputs(token: u32, head: u32, column: u32) -> vec3<f32> {
    let value = source[token * CHANNELS + (2u * KEY_HEADS + head) * SIZE + column];
    return vec3(alphas[token * HEADS + head], betas[token * HEADS + head], value);
}

fn step_of(inputs: vec3<f32>, head: u32) -> Step {
    let time = softplus(inputs.x + constant_at(TIME_BIAS_AT + head));
    return Step(exp(constant_at(RATES_AT + head) * time), sigmoid(inputs.y), inputs.z);
}

fn output_of(answer: f32, step: Step, head: u32) -> f32 {
    return answer * inverseSqrt(f32(SIZE));
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    recur(HISTORY, id.y, id.x, thread);
    let all_threads = counts.x * counts.y * THREADS;
    for (var channel = (id.y * counts.x + id.x) * THREADS + thread; channel < CHANNELS; channel += all_threads) {
        keep_history(channel);
    }
}
