// Adds rowsᵀ × columns to `out`.
//
// `tokens` is the depth of the factors. `out` has `cells` rows and `splits` panels, from panel `position` on. With
// UPPER it holds square blocks of the diagonal, side by side.

{{ bind("rows", "vec4<f32>") }}
{{ bind("columns", "vec4<f32>") }}
{{ bind("out", "vec4<f32>") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let side = args.cells / 16u;
    let end = args.position + args.splits;
    let row = (args.first_workgroup + id.y) * 8u;
{% if UPPER %}
    // No workgroup crosses the edge of a block.
    let in_block = (side + 7u) / 8u;
    let block = id.x / in_block * side;
    let start = block + id.x % in_block * 8u;
    let stop = min(min(start + 8u, block + side), end);
{% else %}
    let block = 0u;
    let start = args.position + id.x * 8u;
    let stop = end;
{% endif %}
    let panel = max(start, args.position);
    if panel >= stop || (UPPER == 1u && block + row >= stop) {
        return;
    }
    let tile = Tile(vec2(block + row, panel), vec2(side - row, stop - panel), args.tokens, 0u, row * 16u, panel - args.position);
    {{ multiply(["rows", "columns"], "+=") }}
}
