// Joins the runs of positions that `attend_one` took apart. A workgroup takes one head.

{{ bind("partials", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = id.x * args.splits * (SIZE + 2u);
    let end = first + args.splits * (SIZE + 2u);
    var top = LOWEST;
    for (var at = first; at < end; at += SIZE + 2u) {
        top = max(top, partials[at + SIZE]);
    }
    for (var index = thread; index < SIZE; index += THREADS) {
        var joined = vec2(0.0);
        for (var at = first; at < end; at += SIZE + 2u) {
            joined += vec2(partials[at + index], partials[at + SIZE + 1u]) * exp(partials[at + SIZE] - top);
        }
        emit(0u, id.x, index, joined.x, top, joined.y);
    }
}
