// For each head: out[row, column] = FACTOR · Σ left[row, depth] · right[column, depth], in f32. Each of the three has
// steps of its own between heads, lines and depths, and so many heads as its SHARING use the same operand.
//
// A workgroup makes 64 × 64 results, and each of its 256 threads 4 × 4.

{{ bind("left", "f32") }}
{{ bind("right", "f32") }}
{{ bind("out", "f32") }}

const SPAN = 16u;
// For each depth of a span, 64 lines.
var<workgroup> left_tile: array<vec4<f32>, SPAN * 16u>;
var<workgroup> right_tile: array<vec4<f32>, SPAN * 16u>;

{% for name, side, lines, is_deep in [("left", "LEFT", "ROWS", LEFT_DEPTH == 1), ("right", "RIGHT", "COLUMNS", RIGHT_DEPTH == 1)] %}
// A thread brings four lines at one depth. Neighbouring threads read neighbouring floats where they can.
fn fill_{{ name }}(head: u32, first_line: u32, first_depth: u32, thread: u32) {
    let four = {{ "thread / SPAN" if is_deep else "thread % 16u" }};
    let within = {{ "thread % SPAN" if is_deep else "thread / 16u" }};
    let depth = first_depth + within;
    let lines = min(first_line + 4u * four + vec4(0u, 1u, 2u, 3u), vec4({{ lines }} - 1u));
    let at = head / {{ side }}_SHARING * {{ side }}_HEAD + min(depth, DEPTH - 1u) * {{ side }}_DEPTH + lines * {{ side }}_LINE;
    let floats = vec4({{ name }}[at.x], {{ name }}[at.y], {{ name }}[at.z], {{ name }}[at.w]);
    {{ name }}_tile[within * 16u + four] = select(vec4(0.0), floats, depth < DEPTH);
}
{% endfor %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let head = args.first_workgroup + id.z;
    var sums = mat4x4<f32>();
    for (var first = 0u; first < DEPTH; first += SPAN) {
        workgroupBarrier();
        fill_left(head, 64u * id.y, first, thread);
        fill_right(head, 64u * id.x, first, thread);
        workgroupBarrier();
        for (var within = 0u; within < SPAN; within++) {
            let rows = left_tile[within * 16u + thread / 16u];
            let columns = right_tile[within * 16u + thread % 16u];
{% for row in range(4) %}
            sums[{{ row }}] += rows[{{ row }}] * columns;
{% endfor %}
        }
    }
    let corner = 64u * id.yx + 4u * vec2(thread / 16u, thread % 16u);
{% for row in range(4) %}{% for column in range(4) %}
    if corner.x + {{ row }}u < ROWS && corner.y + {{ column }}u < COLUMNS {
        out[head * OUT_HEAD + (corner.x + {{ row }}u) * OUT_LINE + corner.y + {{ column }}u] = sums[{{ row }}][{{ column }}] * FACTOR;
    }
{% endfor %}{% endfor %}
}
