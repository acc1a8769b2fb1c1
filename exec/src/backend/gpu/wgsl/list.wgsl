// A workgroup lists the routes that lead to one expert. Their order does not affect any result.

{{ bind("routes", "vec2<f32>") }}
{{ bind("lists", "u32") }}

var<workgroup> count: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if thread == 0u {
        atomicStore(&count, 0u);
    }
    workgroupBarrier();
    for (var route = thread; route < args.tokens * USED; route += THREADS) {
        if u32(routes[route].x) == id.x {
            lists[EXPERTS + id.x * args.tokens + min(atomicAdd(&count, 1u), args.tokens - 1u)] = route;
        }
    }
    workgroupBarrier();
    if thread == 0u {
        lists[id.x] = min(atomicLoad(&count), args.tokens);
    }
}
