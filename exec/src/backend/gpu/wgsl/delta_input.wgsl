// A gated delta layer's causal convolution. A team takes one head of one token, and gives queries and
// keys unit length.

{{ bind("convolved", "f32") }}

fn activated(token: u32, channel: u32) -> f32 {
    let sum = convolution(token, channel);
    return sum * sigmoid(sum);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let head = id.x * TEAMS + thread / TEAM;
    let end = min((head + 1u) * SIZE, CHANNELS);
    var squares = 0.0;
    for (var channel = head * SIZE + thread % TEAM; channel < end; channel += TEAM) {
        let value = activated(id.y, channel);
        squares += value * value;
    }
    let factor = select(1.0, 1.0 / max(sqrt(team_sum(squares)), EPSILON), head < 2u * KEY_HEADS);
    for (var channel = head * SIZE + thread % TEAM; channel < end; channel += TEAM) {
        convolved[id.y * CHANNELS + channel] = activated(id.y, channel) * factor;
    }
}
