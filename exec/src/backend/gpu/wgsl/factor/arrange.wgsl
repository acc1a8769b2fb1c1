// Reorders and damps second moments, of which only the upper triangle is known. A thread takes one float.

{{ bind("moments", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = (id.x * THREADS + thread) / 16u;
    let column = id.y * 16u + thread % 16u;
    if row < args.cells {
        let first = u32(order[row].x);
        let second = u32(order[column].x);
        let damping = select(0.0, order[row].y, row == column);
        out[place(row, column)] = moments[place(min(first, second), max(first, second))] + damping;
    }
}
