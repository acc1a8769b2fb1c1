// Puts picked rows into panels of 16 columns, from row `position` on. A thread takes one float. The panels have `cells`
// rows, and a pick has the number of a row, that of a row to subtract, and the bits of a factor.

{{ bind("values", "f32") }}
{{ bind("less", "f32") }}
{{ bind("picks", "vec4<u32>") }}
{{ bind("out", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = id.x * THREADS + thread;
    if column / 16u * 16u >= WIDTH {
        return;
    }
    let row = args.position + id.y;
    let pick = picks[row];
    let within = min(column, WIDTH - 1u);
    let value = values[pick.x * WIDTH + within]{{ " - less[pick.y * WIDTH + within]" if "less" in bindings }};
    out[(column / 16u * args.cells + row) * 16u + column % 16u] = select(0.0, value * bitcast<f32>(pick.z), column < WIDTH);
}
