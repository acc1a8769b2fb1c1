// A thread rotates one pair of one head.

{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let head = (id.x * THREADS + thread) / PAIRS;
    let pair = (id.x * THREADS + thread) % PAIRS;
    if head >= HEADS {
        return;
    }
    let at = (id.y * HEADS + head) * SIZE + OFFSET + pair_places(pair);
    let by = turn(pair, max(args.position + id.y, LAG) - LAG){{ " * vec2(1.0, -1.0)" if UNDOES }};
    let result = turned(vec2(out[at.x], out[at.y]), by);
    out[at.x] = result.x;
    out[at.y] = result.y;
}
