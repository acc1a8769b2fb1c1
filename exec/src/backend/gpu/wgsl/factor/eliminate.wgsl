// Takes a solved block out of the rows after it, or BACKWARD out of those before it, in `splits` panels. Without a
// factor, `out` is one in the making, and only its upper triangle changes.

{{ bind("factor", "vec4<f32>") }}
{{ bind("out", "vec4<f32>") }}
{% set factoring = "factor" not in bindings %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let end = args.position + args.tokens;
    let column = (id.x * 16u + thread % 16u) * 8u{{ " + end" if factoring }};
    let row = ((args.first_workgroup + id.y) * 16u + thread / 16u) * 8u{{ " + end" if not BACKWARD }};
    let row_end = {{ "args.position" if BACKWARD else "min(args.cells, column + 8u)" if factoring else "args.cells" }};
    if column / 16u >= args.splits || row >= row_end {
        return;
    }
    let first_row = place(args.position, row) / 4u;
    let first_column = place(args.position, column) / 4u;
    let first = place(row, column) / 4u;
    {{ tile_product("out" if factoring else "factor", "out", "-=") }}
}
