// Mamba-2's recurrence. Its B is the key, and its C the query.

// The convolved x, B and C.
{{ bind("source", "f32") }}
{{ bind("times", "f32") }}
{{ bind("state", "f32") }}

const INNER = HEADS * COLUMNS;
const CHANNELS = INNER + 2u * GROUPS * DEPTH;

fn key_at(token: u32, head: u32) -> u32 {
    return token * CHANNELS + INNER + head / (HEADS / GROUPS) * DEPTH;
}

fn query_at(token: u32, head: u32) -> u32 {
    return key_at(token, head) + GROUPS * DEPTH;
}

fn step_inputs(token: u32, head: u32, column: u32) -> vec3<f32> {
    return vec3(times[token * HEADS + head], 0.0, source[token * CHANNELS + head * COLUMNS + column]);
}

fn step_of(inputs: vec3<f32>, head: u32) -> Step {
    let time = softplus(inputs.x + constant_at(TIME_BIAS_AT + head));
    return Step(exp(constant_at(RATES_AT + head) * time), time, inputs.z);
}

fn output_of(answer: f32, step: Step, head: u32) -> f32 {
    return answer + constant_at(SKIPS_AT + head) * step.value;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    recur(0u, id.y, id.x, thread);
}
