// Matrices times one vector at a time, with the norm before and the activation or sum after.
//
// Each workgroup puts the input in its own memory, rounded to bytes if the weights are quantized.
// Each team then takes ROWS rows, with a lane to a unit: 32 quantized weights or 8 floats.
//
// With JOINED, it also joins so many experts of a token. Their inputs are then one long vector, and their rows one row.

{{ bind("routes", "vec2<f32>") }}
{{ bind("shared_outputs", "f32") }}
{{ bind("shared_gates", "f32") }}
{% set UNITS = (COLUMNS + 7) // 8 if FLOATS else COLUMNS // 32 %}
{% set HELD = [UNITS, SEGMENT] | min %}
const HELD = {{ HELD }}u;

{% if FLOATS %}
var<workgroup> held: array<vec4<f32>, 2u * HELD>;

fn hold(vector: u32, first: u32, unit: u32, squares: ptr<function, f32>) {
    let values = input_eight(vector, first + unit, squares);
    held[unit] = values.low;
    held[HELD + unit] = values.high;
}

fn product(weights: Eight, unit: u32) -> f32 {
    return dot_eight(weights, Eight(held[unit], held[HELD + unit]));
}
{% else %}
// The first halves of the units, then the second: their codes, and their scales and sums.
var<workgroup> held: array<vec4<u32>, 2u * HELD>;
var<workgroup> factors: array<vec2<f32>, 2u * HELD>;

fn dot_bytes(a: vec4<u32>, b: vec4<u32>) -> f32 {
    return f32(dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w));
}

fn hold(vector: u32, first: u32, index: u32, squares: ptr<function, f32>) {
    let a = input_eight(vector, 4u * first + 2u * index, squares);
    let b = input_eight(vector, 4u * first + 2u * index + 1u, squares);
    let largest = bitcast<f32>(max(largest_bits(a), largest_bits(b)));
    let inverse = 1.0 / max(largest, 1e-30);
    let low = vec2(pack4x8snorm(a.low * inverse), pack4x8snorm(a.high * inverse));
    let codes = vec4(low, pack4x8snorm(b.low * inverse), pack4x8snorm(b.high * inverse));
    let at = (index & 1u) * HELD + index / 2u;
    held[at] = codes;
    factors[at] = vec2(1.0, dot_bytes(codes, vec4(ONES))) * (largest / 127.0);
}

fn product(weights: Group, unit: u32) -> f32 {
    let first = factors[unit];
    let second = factors[HELD + unit];
    let dots = vec2(dot_bytes(weights.low, held[unit]), dot_bytes(weights.high, held[HELD + unit]));
    return dot(weights.scales * vec2(first.x, second.x), dots) - dot(weights.mins, vec2(first.y, second.y));
}
{% endif %}

{% if JOINED is defined %}
const UNITS_OF_EXPERT = {{ UNITS // JOINED }}u;
// Each expert's number, and what multiplies its result.
var<workgroup> joined: array<vec2<f32>, JOINED>;

fn joined_product(row: u32, unit: u32, held_unit: u32) -> f32 {
    let own = joined[unit / UNITS_OF_EXPERT];
    return own.y * product(unpack0(row0(u32(own.x), row), unit % UNITS_OF_EXPERT), held_unit);
}
{% endif %}

// A job is the matrices that one workgroup reads: one, or a gate with its linear part.
{% for job in jobs %}
{% set lead = job[0] %}
fn run{{ lead }}(workgroup: u32, thread: u32, route: u32) {
    let lane = thread % TEAM;
    let first_row = (workgroup * TEAMS + thread / TEAM) * ROWS;
    let vector = route / SHARING;
    let expert = {{ "u32(routes[route].x)" if "routes" in bindings and JOINED is not defined else "route % USED" }};
    // Lane r finishes row r. What it needs for that is asked for now.
    let own_row = min(first_row + lane, {{ parts[lead].rows - 1 }}u);
    let place = output_at{{ lead }}(route, own_row);
    var before = {% if ADDS %}out{{ lead }}[place]{% else %}0.0{% endif %};
{% if "shared_outputs" in bindings %}
    before += shared_outputs[place] * FACTOR{{ " * sigmoid(shared_gates[route])" if "shared_gates" in bindings }};
{% endif %}
{% if JOINED is defined %}
    for (var index = thread; index < JOINED; index += THREADS) {
        let own = routes[route * JOINED + index];
        joined[index] = vec2(own.x, adjustment0(u32(own.x), 0u).x{{ " * own.y" if WEIGHS }});
    }
{% endif %}
{% for p in job %}
    fill_table$(thread);
    let adjust$ = {% if JOINED is defined %}vec2(1.0, 0.0){% else %}adjustment$(expert, own_row){% endif %};
  {% for r in range(ROWS) %}
    let row$_{{ r }} = row$(expert, first_row + {{ r }}u);
    var sum$_{{ r }} = 0.0;
  {% endfor %}
{% endfor %}
    var squares = 0.0;
{% for first in range(0, UNITS, HELD) %}
  {% set count = [HELD, UNITS - first] | min %}
  {% set steps = [UNROLL, (count + TEAM - 1) // TEAM] | min %}
  {% if not loop.first %}
    workgroupBarrier();
  {% endif %}
    for (var index = thread; index < {{ count if FLOATS else 2 * count }}u; index += THREADS) {
        hold(vector, {{ first }}u, index, &squares);
    }
  {% if NORM_AT is defined and loop.last %}
    squares = team_sum(squares);
    if lane == 0u {
        team_results[thread / TEAM] = squares;
    }
  {% endif %}
    workgroupBarrier();
    for (var base = 0u; base < {{ count }}u; base += {{ steps }}u * TEAM) {
  {% for step in range(steps) %}
        let unit{{ step }} = base + {{ step }}u * TEAM + lane;
        let bounded{{ step }} = min(unit{{ step }}, {{ count - 1 }}u);
    {% for p in job %}{% for r in range(ROWS) %}
      {% if JOINED is defined %}
        let term$_{{ r }}_{{ step }} = joined_product(first_row + {{ r }}u, {{ first }}u + bounded{{ step }}, bounded{{ step }});
      {% else %}
        let term$_{{ r }}_{{ step }} = product(unpack$(row$_{{ r }}, {{ first }}u + bounded{{ step }}), bounded{{ step }});
      {% endif %}
        sum$_{{ r }} += select(0.0, term$_{{ r }}_{{ step }}, unit{{ step }} < {{ count }}u);
    {% endfor %}{% endfor %}
  {% endfor %}
    }
{% endfor %}
{% if NORM_AT is defined %}
    squares = {% for team in range(THREADS // TEAM) %}team_results[{{ team }}]{{ ";" if loop.last else " + " }}{% endfor %}

{% endif %}
    let factor = norm_factor(squares);
{% for p in job %}
    var value$ = 0.0;
  {% for r in range(ROWS) %}
    value$ = select(value$, team_sum(sum$_{{ r }}), lane == {{ r }}u);
  {% endfor %}
    value$ = (value$ * factor * adjust$.x + adjust$.y) * FACTOR;
{% endfor %}
    if lane < ROWS && first_row + lane == own_row {
{% if ACTIVATION is defined %}
        watch(value0{{ " + value1" if job | length == 2 }});
        out0[place] = activated(value0, {{ "value1" if job | length == 2 else "1.0" }});
{% else %}
        watch(before + value{{ lead }});
        out{{ lead }}[place] = before + value{{ lead }};
{% endif %}
    }
}
{% endfor %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
{% for job in jobs | reverse %}
    if id.x >= {{ parts[job[0]].first_workgroup }}u {
        run{{ job[0] }}(id.x - {{ parts[job[0]].first_workgroup }}u, thread, id.z * USED + id.y);
    }{{ " else" if not loop.last }}
{% endfor %}
}
