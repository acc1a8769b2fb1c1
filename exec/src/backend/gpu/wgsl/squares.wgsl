// A thread sums the squares of one column of one expert's inputs, in token order.

{{ bind("input", "f32") }}
{{ bind("routes", "vec2<f32>") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = id.x * THREADS + thread;
    if column >= WIDTH {
        return;
    }
    var sum = 0.0;
    for (var route = 0u; route < args.tokens * USED; route++) {
        if {{ "u32(routes[route].x)" if "routes" in bindings else "route % USED" }} == id.y {
            let value = input[route / SHARING * WIDTH + column];
            sum += value * value;
        }
    }
    watch(sum);
    out[id.y * WIDTH + column] = sum;
}
