// A causal convolution. The state starts with the inputs that it still needs, oldest first.

{{ bind("input", "f32") }}
{{ bind("state", "f32") }}

const HISTORY = (KERNEL - 1u) * CHANNELS;

// `row` counts through the history, and on through the batch.
fn past_input(row: u32, channel: u32) -> f32 {
    if row >= KERNEL - 1u {
        return input[(row - (KERNEL - 1u)) * CHANNELS + channel];
    }
    if args.position > 0u {
        return state[row * CHANNELS + channel];
    }
    return 0.0;
}

{% if KEEPS is defined %}
fn keep_history(channel: u32) {
    for (var kept = 0u; kept + 1u < KERNEL; kept++) {
        state[kept * CHANNELS + channel] = past_input(kept + args.tokens, channel);
    }
}
{% else %}
fn convolution(token: u32, channel: u32) -> f32 {
    var sum = 0.0;
    for (var tap = 0u; tap < KERNEL; tap++) {
        sum += constant_at(TAPS_AT + tap * CHANNELS + channel) * past_input(token + tap, channel);
    }
    return sum;
}
{% endif %}
