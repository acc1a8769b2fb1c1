// A thread gives the gradient of one channel of one token that is convolved.

{{ bind("gradient", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let channel = id.x * THREADS + thread;
    if channel >= CHANNELS {
        return;
    }
    var sum = 0.0;
    for (var ahead = 0u; ahead < min(KERNEL, args.tokens - id.y); ahead++) {
        sum += constant_at(TAPS_AT + (KERNEL - 1u - ahead) * CHANNELS + channel) * gradient[(id.y + ahead) * CHANNELS + channel];
    }
    out[id.y * CHANNELS + channel] = sum;
}
