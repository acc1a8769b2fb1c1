// A thread convolves one channel of one token. A second launch then moves each channel's history on.

{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let channel = id.x * THREADS + thread;
    if channel >= CHANNELS {
        return;
    }
{% if KEEPS is defined %}
    keep_history(channel);
{% else %}
    let sum = convolution(id.y, channel){{ " + constant_at(BIAS_AT + channel)" if BIAS_AT is defined }};
    out[id.y * CHANNELS + channel] = activated(sum, 1.0);
{% endif %}
}
