// Copies the diagonal of a square matrix.

{{ bind("moments", "f32") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = id.x * THREADS + thread;
    if row < args.cells {
        out[row] = moments[place(row, row)];
    }
}
