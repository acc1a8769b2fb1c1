// Takes a solved block out of the rows after it, or BACKWARD out of those before it, in `splits` panels. Without a
// factor, `out` is one in the making, and only its upper triangle changes.

{{ bind("factor", "vec4<f32>") }}
{{ bind("out", "vec4<f32>") }}
{% set factoring = "factor" not in bindings %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // In panels.
    let end = (args.position + args.tokens) / 16u;
    let column = id.x * 8u{{ " + end" if factoring }};
    let row = (args.first_workgroup + id.y) * 8u{{ " + end" if not BACKWARD }};
{% if factoring %}
    if row > column {
        return;
    }
{% endif %}
    let counts = vec2({{ "args.position" if BACKWARD else "args.cells" }} / 16u - row, args.splits - column);
    let tile = Tile(vec2(row, column), counts, args.cells, args.position, row * 16u, column);
    {{ multiply(["out" if factoring else "factor", "out"], "-=") }}
}
