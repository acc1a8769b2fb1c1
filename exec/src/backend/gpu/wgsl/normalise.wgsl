// A workgroup normalises one vector.

{{ bind("input", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let source = ((args.first + id.y) * VECTORS + id.x) * WIDTH;
    let destination = (id.y * VECTORS + id.x) * WIDTH;
    let own = id.x % OWN_WEIGHTS * WIDTH;
    var mean = 0.0;
{% if CENTRES %}
    for (var index = thread; index < WIDTH; index += THREADS) {
        mean += input[source + index];
    }
    mean = workgroup_sum(mean, thread) / f32(WIDTH);
{% endif %}
    var squares = 0.0;
    for (var index = thread; index < WIDTH; index += THREADS) {
        squares += (input[source + index] - mean) * (input[source + index] - mean);
    }
    squares = workgroup_sum(squares, thread);
    watch(squares);
    let factor = inverseSqrt(squares / f32(WIDTH) + EPSILON);
    for (var index = thread; index < WIDTH; index += THREADS) {
        let gained = (input[source + index] - mean) * factor * constant_at(NORM_AT + own + index);
        let value = (gained{{ " + constant_at(BIAS_AT + own + index)" if BIAS_AT is defined }}) * FACTOR{{ " + out[destination + index]" if ADDS }};
        watch(value);
        out[destination + index] = value;
    }
}
