// A workgroup lists the routes that lead to one expert, and the tiles of TOKENS routes that they fill. The order of the
// routes does not affect any result. `tiles.wgsl` describes the lists.

{{ bind("routes", "vec2<f32>") }}
{{ bind("lists", "u32") }}

var<workgroup> counts: array<atomic<u32>, EXPERTS>;

fn tiles_of(expert: u32) -> u32 {
    return (min(atomicLoad(&counts[expert]), args.tokens) + TOKENS - 1u) / TOKENS;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        atomicStore(&counts[expert], 0u);
    }
    workgroupBarrier();
    for (var route = thread; route < args.tokens * USED; route += THREADS) {
        let expert = u32(routes[route].x);
        if expert <= id.x {
            let index = min(atomicAdd(&counts[expert], 1u), args.tokens - 1u);
            if expert == id.x {
                lists[EXPERTS + id.x * args.tokens + index] = route;
            }
        }
    }
    workgroupBarrier();
    if thread == 0u {
        lists[id.x] = min(atomicLoad(&counts[id.x]), args.tokens);
    }

    var earlier = 0u;
    for (var expert = thread; expert < id.x; expert += THREADS) {
        earlier += tiles_of(expert);
    }
    let first = u32(workgroup_sum(f32(earlier), thread));
    // The last expert also gets the `args.splits` tiles' surplus, which lies beyond its routes.
    let end = select(first + tiles_of(id.x), args.splits, id.x == EXPERTS - 1u);
    for (var tile = first + thread; tile < end; tile += THREADS) {
        lists[EXPERTS * (1u + args.tokens) + tile] = (tile - first) * EXPERTS + id.x;
    }
}
