// Solves for one block of `out` with that block's square of a factor, from its first row on, or BACKWARD from its last.
// A workgroup takes a panel. Without a factor, `out` is one in the making: the panels after the block are solved, and
// each result goes to both triangles.

{{ bind("factor", "f32") }}
{{ bind("out", "f32") }}
{% set factoring = "factor" not in bindings %}

var<workgroup> square: array<f32, BLOCK * BLOCK>;
var<workgroup> rests: array<f32, BLOCK * 16u>;

// The row that is solved at `step`.
fn row_at(step: u32) -> u32 {
    return args.position + {{ "args.tokens - 1u - step" if BACKWARD else "step" }};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let len = args.tokens;
    let lane = thread % 16u;
    let column = id.x * 16u + lane{{ " + args.position + len" if factoring }};
    for (var step = thread / 16u; step < len; step += THREADS / 16u) {
        rests[step * 16u + lane] = out[place(row_at(step), column)];
        for (var later = lane; later < len; later += 16u) {
            square[step * BLOCK + later] = {{ "out" if factoring else "factor" }}[place(row_at(step), row_at(later))];
        }
    }
    for (var step = 0u; step < len; step++) {
        workgroupBarrier();
        let solved = rests[step * 16u + lane] / square[step * BLOCK + step];
        for (var later = step + 1u + thread / 16u; later < len; later += THREADS / 16u) {
            rests[later * 16u + lane] -= solved * square[step * BLOCK + later];
        }
    }
    for (var step = thread / 16u; step < len; step += THREADS / 16u) {
        let solved = rests[step * 16u + lane] / square[step * BLOCK + step];
        out[place(row_at(step), column)] = solved;
{% if factoring %}
        out[place(column, row_at(step))] = solved;
{% endif %}
    }
}
