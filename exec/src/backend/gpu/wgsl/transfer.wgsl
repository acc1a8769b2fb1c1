// A thread copies one float of a run.

{{ bind("input", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let run = (id.x * THREADS + thread) / LEN;
    let index = (id.x * THREADS + thread) % LEN;
    if run >= RUNS {
        return;
    }
    let source = (args.first + id.y) * FROM_WIDTH + FROM_START + run * FROM_STEP{{ " + index" if not REPEATS }};
    let at = id.y * TO_WIDTH + TO_START + run * TO_STEP + index;
    let value = input[source] * FACTOR{{ " + out[at]" if ADDS }};
    watch(value);
    out[at] = value;
}
