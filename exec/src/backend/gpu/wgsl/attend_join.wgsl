// Joins the runs of positions that attention took apart. A workgroup takes some columns of one token's heads, and its
// BANDS bands of threads share out the runs.

const WIDTH = THREADS / BANDS;
// A sum, the score that it is relative to, and a total weight.
var<workgroup> bands: array<vec3<f32>, THREADS>;

fn joined(a: vec3<f32>, b: vec3<f32>) -> vec3<f32> {
    let top = max(a.y, b.y);
    let both = a.xz * exp(a.y - top) + b.xz * exp(b.y - top);
    return vec3(both.x, top, both.y);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = min(id.x * WIDTH + thread % WIDTH, HEADS * SIZE - 1u);
    let head = column / SIZE;
    var own = vec3(0.0, LOWEST, 0.0);
    for (var first = thread / WIDTH; first < args.splits; first += 4u * BANDS) {
        // Four are asked for together.
{% for u in range(4) %}
        let at{{ u }} = partial_at(id.y, head, min(first + {{ u }}u * BANDS, args.splits - 1u));
        let run{{ u }} = vec3(partials[at{{ u }} + column % SIZE], partials[at{{ u }} + SIZE], partials[at{{ u }} + SIZE + 1u]);
{% endfor %}
{% for u in range(4) %}
        own = select(own, joined(own, run{{ u }}), first + {{ u }}u * BANDS < args.splits);
{% endfor %}
    }
{% if BANDS > 1 %}
    bands[thread] = own;
    workgroupBarrier();
{% endif %}
    if thread < WIDTH && id.x * WIDTH + thread == column {
{% for band in range(1, BANDS) %}
        own = joined(own, bands[thread + {{ band }}u * WIDTH]);
{% endfor %}
        emit(id.y, head, column % SIZE, own.x, own.y, own.z);
    }
}
