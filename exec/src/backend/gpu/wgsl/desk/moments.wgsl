// Adds rowsᵀ × columns to `out`.
//
// `tokens` is the depth of the factors. `out` has `cells` rows and `splits` panels, from panel `position` on. With
// UPPER it holds square blocks of the diagonal, side by side.

{{ bind("rows", "vec4<f32>") }}
{{ bind("columns", "vec4<f32>") }}
{{ bind("out", "vec4<f32>") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // In halves of a panel.
    let across = id.x * 16u + thread % 16u;
    let down = (args.first_workgroup + id.y) * 16u + thread / 16u;
    let panel = args.position + across / 2u;
    let row_panel = down / 2u + UPPER * (panel - panel % (args.cells / 16u));
    if across / 2u >= args.splits || down * 8u >= args.cells || (UPPER == 1u && row_panel > panel) {
        return;
    }
    let first_row = row_panel * args.tokens * 4u + down % 2u * 2u;
    let first_column = panel * args.tokens * 4u + across % 2u * 2u;
    let first = (across / 2u * args.cells + down * 8u) * 4u + across % 2u * 2u;
    {{ tile_product("rows", "columns", "+=") }}
}
