// A thread copies one float of a run.

{{ bind("input", "f32") }}
{{ bind("then", "f32") }}
{{ bind("out", "f32") }}

const WHOLE_LEN = LEN{{ " + THEN_LEN" if THEN_LEN is defined }};

fn source(token: u32, run: u32, index: u32) -> f32 {
{% if THEN_LEN is defined %}
    if index >= LEN {
        return then[token * THEN_WIDTH + THEN_START + run * THEN_STEP + index - LEN];
    }
{% endif %}
    return input[(args.first + token) * FROM_WIDTH + FROM_START + run * FROM_STEP{{ " + index" if not REPEATS }}];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let run = (id.x * THREADS + thread) / WHOLE_LEN;
    let index = (id.x * THREADS + thread) % WHOLE_LEN;
    if run >= RUNS {
        return;
    }
    let at = id.y * TO_WIDTH + TO_START + run * TO_STEP + index;
    let value = source(id.y, run, index) * FACTOR{{ " + out[at]" if ADDS }};
    watch(value);
    out[at] = value;
}
