// A workgroup gives the gradient of one vector that is normalised.

{{ bind("input", "f32") }}
{{ bind("gradient", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (id.y * VECTORS + id.x) * WIDTH;
    let weights_at = NORM_AT + id.x % OWN_WEIGHTS * WIDTH;
    // Of the input, and of the weighted gradient.
    var means = vec2(0.0);
{% if CENTRES %}
    for (var index = thread; index < WIDTH; index += THREADS) {
        means += vec2(input[start + index], gradient[start + index] * constant_at(weights_at + index));
    }
    means = vec2(workgroup_sum(means.x, thread), workgroup_sum(means.y, thread)) / f32(WIDTH);
{% endif %}
    var sums = vec2(0.0);
    for (var index = thread; index < WIDTH; index += THREADS) {
        let centred = input[start + index] - means.x;
        sums += centred * vec2(centred, gradient[start + index] * constant_at(weights_at + index));
    }
    let variance = workgroup_sum(sums.x, thread) / f32(WIDTH) + EPSILON;
    // The part along the input itself changes only its length, which the norm removes.
    let along = workgroup_sum(sums.y, thread) / f32(WIDTH) / variance;
    for (var index = thread; index < WIDTH; index += THREADS) {
        let weighted = gradient[start + index] * constant_at(weights_at + index);
        let result = (weighted - means.y - along * (input[start + index] - means.x)) * FACTOR * inverseSqrt(variance);
        watch(result);
        out[start + index] = result;
    }
}
