// The gradient of a factor on each block of a matrix. A thread holds 32 weights of each of two rows, and sums their
// products with the inputs of all tokens, each times the gradient of its row. A team's threads take neighbouring rows, so
// that they read the same inputs, and the teams of a workgroup take neighbouring columns.

{{ bind("input", "vec4<f32>") }}
{{ bind("gradient", "f32") }}
{{ bind("routes", "vec2<f32>") }}

const UNITS = COLUMNS / 32u;
const ROWS = {{ parts[0].rows }}u;
var<workgroup> sums: array<vec2<f32>, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    fill_table0(thread);
    let expert = id.z;
    let first_row = 2u * ((args.first_workgroup + id.y) * TEAM + thread % TEAM);
    let unit = id.x * TEAMS + thread / TEAM;
    let bounded = min(unit, UNITS - 1u);
{% for r in range(2) %}
    let group{{ r }} = unpack0(row0(expert, first_row + {{ r }}u), bounded);
  {% for four in range(8) %}
    let weights{{ r }}_{{ four }} = vec4<f32>(unpack4xI8(group{{ r }}.{{ "low" if four < 4 else "high" }}[{{ four % 4 }}]))
        * group{{ r }}.scales[{{ four // 4 }}] - group{{ r }}.mins[{{ four // 4 }}];
  {% endfor %}
{% endfor %}
    var sum = vec2(0.0);
    for (var route = 0u; route < args.tokens * USED; route++) {
        if {{ "u32(routes[route].x)" if "routes" in bindings else "route % USED" }} == expert {
            var products0 = vec4(0.0);
            var products1 = vec4(0.0);
{% for four in range(8) %}
            let inputs{{ four }} = input[route / SHARING * (COLUMNS / 4u) + 8u * bounded + {{ four }}u];
            products0 += inputs{{ four }} * weights0_{{ four }};
            products1 += inputs{{ four }} * weights1_{{ four }};
{% endfor %}
            sum.x += dot(products0, vec4(gradient[output_at0(route, min(first_row, ROWS - 1u))]));
            sum.y += dot(products1, vec4(gradient[output_at0(route, min(first_row + 1u, ROWS - 1u))]));
        }
    }
    sums[thread] = sum;
    workgroupBarrier();
    if unit < UNITS && unit % UNITS_OF_BLOCK == 0u {
        for (var further = 1u; further < UNITS_OF_BLOCK; further++) {
            sum += sums[thread + further * TEAM];
        }
        for (var row = first_row; row < min(first_row + 2u, ROWS); row++) {
            watch(sum[row - first_row]);
            out0[(output_at0(expert, row) * UNITS + unit) / UNITS_OF_BLOCK] = sum[row - first_row];
        }
    }
}
