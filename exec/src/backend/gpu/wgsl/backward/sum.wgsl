// A thread adds up one float of PARTS neighbouring runs of LEN.

{{ bind("input", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = id.x * THREADS + thread;
    if column >= WIDTH {
        return;
    }
    let first = (id.y * WIDTH + column / LEN * LEN) * PARTS + column % LEN;
    var sum = 0.0;
    for (var part = 0u; part < PARTS; part++) {
        sum += input[first + part * LEN];
    }
    watch(sum);
    out[id.y * WIDTH + column] = sum;
}
