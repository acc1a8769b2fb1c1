// A thread puts one float of a token into a ring of `args.cells` rows.

{{ bind("input", "f32") }}
{{ bind("ring", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = id.x * THREADS + thread;
    if column < WIDTH {
        ring[(args.position + id.y) % args.cells * WIDTH + column] = input[id.y * WIDTH + column];
    }
}
