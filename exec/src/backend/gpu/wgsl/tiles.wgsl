// Matrices times many vectors. A workgroup makes ROWS × TOKENS results, 64 columns at a time: it
// unpacks the weights into its own memory as f16, beside the inputs, and sums their products in f32.
// The next columns are fetched while it does.

{{ bind("halves", "vec4<u32>") }}
{{ bind("scales", "f32") }}
// For each expert, how many routes lead to it. Then for each, room for a route of every token. Then for each tile of
// routes, its expert plus EXPERTS times its number among that expert's.
{{ bind("lists", "u32") }}

// The quads of a row of a tile: eight, and one that spreads rows over the memory's banks.
const STRIDE = 9u;
{{ tile("weight_tile", ROWS * 9) }}
{{ tile("input_tile", TOKENS * 9) }}

{% set WEIGHT_LOADS = (ROWS * (8 if FLOATS else 2) + THREADS - 1) // THREADS %}
{% set INPUT_LOADS = (TOKENS * 8 + THREADS - 1) // THREADS %}
// The units in a row of a tile, and in a row of a matrix.
const PER_ROW = {{ 8 if FLOATS else 2 }}u;
const UNITS = {{ (COLUMNS + 7) // 8 if FLOATS else COLUMNS // 32 }}u;

{% if FLOATS %}
fn set_weights(unit: u32, weights: Eight) {
    set_weight_tile(unit / 8u * STRIDE + unit % 8u, narrow(weights));
}
{% else %}
// Each byte goes into the fraction of 256.0, which is quicker than a conversion.
fn decoded(codes: u32, factors: vec2<f32>) -> vec4<f32> {
    let moved = vec4(codes << 15u, codes << 7u, codes >> 1u, codes >> 9u);
    return fma(bitcast<vec4<f32>>((moved & vec4(0x7f8000u)) ^ vec4(0x43c00000u)), factors.xxxx, factors.yyyy);
}

fn set_weights(unit: u32, weights: Group) {
    let at = unit / 2u * STRIDE + unit % 2u * 4u;
    let offsets = -384.0 * weights.scales - weights.mins;
    let first = vec2(weights.scales.x, offsets.x);
    let second = vec2(weights.scales.y, offsets.y);
    set_weight_tile(at, narrow(Eight(decoded(weights.low.x, first), decoded(weights.low.y, first))));
    set_weight_tile(at + 1u, narrow(Eight(decoded(weights.low.z, first), decoded(weights.low.w, first))));
    set_weight_tile(at + 2u, narrow(Eight(decoded(weights.high.x, second), decoded(weights.high.y, second))));
    set_weight_tile(at + 3u, narrow(Eight(decoded(weights.high.z, second), decoded(weights.high.w, second))));
}
{% endif %}

fn count_of(expert: u32) -> u32 {
    return {% if "lists" in bindings %}lists[expert]{% else %}args.tokens{% endif %};
}

// The number of an expert's result, or of its last if there are too few.
fn route_of(expert: u32, index: u32) -> u32 {
    let bounded = min(index, count_of(expert) - 1u);
    return {% if "lists" in bindings %}lists[EXPERTS + expert * args.tokens + bounded]{% else %}bounded * USED + expert{% endif %};
}

{% if FRAGMENT is defined %}
  {# A subgroup makes DOWN × ACROSS fragments: tokens by rows. #}
  {% set WARPS = THREADS // LANES %}
  {% set ACROSS = ROWS // ROW_WARPS // FRAGMENT %}
  {% set DOWN = TOKENS // (WARPS // ROW_WARPS) // FRAGMENT %}
const AREA = FRAGMENT * FRAGMENT;
var<workgroup> staging: array<f32, {{ WARPS }}u * AREA>;

// The first token and row of a subgroup's results.
fn corner(warp: u32) -> vec2<u32> {
    return vec2(warp / ROW_WARPS * {{ DOWN }}u, warp % ROW_WARPS * {{ ACROSS }}u) * FRAGMENT;
}
{% else %}
  {# A thread makes DOWN × ACROSS results, its rows SIDE apart and its tokens THREADS / SIDE apart. #}
  {% set ACROSS = 4 %}
  {% set DOWN = TOKENS * ROWS // THREADS // 4 %}
const SIDE = ROWS / 4u;
{% endif %}

// Stores `count` results from `values`, whose tokens and rows are in `places`. All that must be read
// is read first, since a read cannot pass a write to the same buffer.
{% macro finish(p, count) %}
{% for e in range(count) %}
    let route{{ e }} = route_of(expert, places{{ e }}.x);
    let own_row{{ e }} = min(places{{ e }}.y, {{ parts[p].rows - 1 }}u);
    let adjust{{ e }} = adjustment$(expert, own_row{{ e }});
    let place{{ e }} = output_at$(route{{ e }}, own_row{{ e }});
    let product{{ e }} = values{{ e }} * scales[route{{ e }} / SHARING]{% if parts[p].range.gain %} * 0x1p-{{ parts[p].range.gain }}f{% endif %};
    let result{{ e }} = (product{{ e }} * adjust{{ e }}.x + adjust{{ e }}.y) * FACTOR
        {% if ADDS %}+ out$[place{{ e }}]{% endif %};
{% endfor %}
{% for e in range(count) %}
    if places{{ e }}.x < count && places{{ e }}.y == own_row{{ e }} {
        watch(result{{ e }});
        out$[place{{ e }}] = result{{ e }};
    }
{% endfor %}
{% endmacro %}

{% for part in parts %}
{% set p = loop.index0 %}
fn run$(origin: vec2<u32>, expert: u32, thread: u32, warp: u32) {
    let count = count_of(expert);
    fill_table$(thread);
{% if part.range.overflows %}
    report(NOT_FINITE);
{% endif %}
{% for load in range(WEIGHT_LOADS) %}
    let unit{{ load }} = (thread + {{ load }}u * THREADS) % (ROWS * PER_ROW);
    let row_at{{ load }} = row$(expert, origin.y + unit{{ load }} / PER_ROW);
    var weights_{{ load }} = unpack$(row_at{{ load }}, min(unit{{ load }} % PER_ROW, UNITS - 1u));
{% endfor %}
{% for load in range(INPUT_LOADS) %}
    let token{{ load }} = (thread + {{ load }}u * THREADS) / 8u % TOKENS;
    let input_at{{ load }} = route_of(expert, origin.x + token{{ load }}) / SHARING * QUADS + thread % 8u;
    var inputs{{ load }} = halves[input_at{{ load }}];
{% endfor %}
{% for d in range(DOWN) %}{% for a in range(ACROSS) %}
    var sum{{ d }}_{{ a }}: {{ "Sum" if FRAGMENT is defined else "f32" }};
{% endfor %}{% endfor %}

    for (var step = 1u; step <= QUADS / 8u; step++) {
        workgroupBarrier();
{% for load in range(WEIGHT_LOADS) %}
  {% if part.range.gain %}
        weights_{{ load }}.low *= 0x1p{{ part.range.gain }}f;
        weights_{{ load }}.high *= 0x1p{{ part.range.gain }}f;
  {% endif %}
        set_weights(unit{{ load }}, weights_{{ load }});
{% endfor %}
{% for load in range(INPUT_LOADS) %}
        set_input_tile(token{{ load }} * STRIDE + thread % 8u, inputs{{ load }});
{% endfor %}
        workgroupBarrier();
        // Columns past the end repeat the last weights, and their inputs are zero.
{% for load in range(WEIGHT_LOADS) %}
        weights_{{ load }} = unpack$(row_at{{ load }}, min(step * PER_ROW + unit{{ load }} % PER_ROW, UNITS - 1u));
{% endfor %}
{% for load in range(INPUT_LOADS) %}
        inputs{{ load }} = halves[input_at{{ load }} + min(8u * step, QUADS - 8u)];
{% endfor %}
{% if FRAGMENT is defined %}
        let own = corner(warp) * STRIDE;
  {% for quad in range(0, 8, FRAGMENT // 8) %}
        {
    {% for a in range(ACROSS) %}
            let right{{ a }} = coopLoad<Right>(&weight_tile[(own.y + {{ a * FRAGMENT * 9 + quad }}u) * UNIT], STRIDE * UNIT);
    {% endfor %}
    {% for d in range(DOWN) %}
            let left{{ d }} = coopLoadT<Left>(&input_tile[(own.x + {{ d * FRAGMENT * 9 + quad }}u) * UNIT], STRIDE * UNIT);
      {% for a in range(ACROSS) %}
            sum{{ d }}_{{ a }} = coopMultiplyAdd(left{{ d }}, right{{ a }}, sum{{ d }}_{{ a }});
      {% endfor %}
    {% endfor %}
        }
  {% endfor %}
{% else %}
        for (var quad = 0u; quad < 8u; quad++) {
  {% for a in range(ACROSS) %}
            let right{{ a }} = widen(weight_tile[(thread % SIDE + {{ a }}u * SIDE) * STRIDE + quad]);
  {% endfor %}
  {% for d in range(DOWN) %}
            let left{{ d }} = widen(input_tile[(thread / SIDE + {{ d }}u * THREADS / SIDE) * STRIDE + quad]);
    {% for a in range(ACROSS) %}
            sum{{ d }}_{{ a }} += dot_eight(left{{ d }}, right{{ a }});
    {% endfor %}
  {% endfor %}
        }
{% endif %}
    }

{% if FRAGMENT is defined %}
  {% set EACH = FRAGMENT * FRAGMENT // LANES %}
    for (var round = 0u; round < {{ DOWN * ACROSS }}u; round++) {
        workgroupBarrier();
        switch round {
  {% for d in range(DOWN) %}{% for a in range(ACROSS) %}
            case {{ d * ACROSS + a }}u: { coopStoreT(sum{{ d }}_{{ a }}, &staging[warp * AREA], FRAGMENT); }
  {% endfor %}{% endfor %}
            default: {}
        }
        workgroupBarrier();
        let fragment = origin + corner(thread / LANES) + vec2(round / {{ ACROSS }}u, round % {{ ACROSS }}u) * FRAGMENT;
  {% for e in range(EACH) %}
        let element{{ e }} = thread % LANES + {{ e }}u * LANES;
        let places{{ e }} = fragment + vec2(element{{ e }} / FRAGMENT, element{{ e }} % FRAGMENT);
        let values{{ e }} = staging[thread / LANES * AREA + element{{ e }}];
  {% endfor %}
        {{ finish(p, EACH) }}
    }
{% else %}
    var sums = array({% for d in range(DOWN) %}vec4(sum{{ d }}_0, sum{{ d }}_1, sum{{ d }}_2, sum{{ d }}_3), {% endfor %});
    for (var round = 0u; round < {{ DOWN }}u; round++) {
  {% for e in range(4) %}
        let places{{ e }} = origin + vec2(thread / SIDE + round * THREADS / SIDE, thread % SIDE + {{ e }}u * SIDE);
        let values{{ e }} = sums[round][{{ e }}];
  {% endfor %}
        {{ finish(p, 4) }}
    }
{% endif %}
}
{% endfor %}

// Where subgroups are smaller than LANES, the surplus ones repeat the work of others.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32
    {%- if FRAGMENT is defined %}, @builtin(subgroup_id) subgroup: u32{% endif %}) {
    let warp = {% if FRAGMENT is defined %}subgroup % {{ WARPS }}u{% else %}0u{% endif %};
    let row_tile = args.first_workgroup + id.y;
    // Neighbouring workgroups share their weights, so those are read from memory once.
    let tile = {{ "lists[EXPERTS * (1u + args.tokens) + id.x]" if "lists" in bindings else "id.x" }};
    let expert = tile % EXPERTS;
    let first = tile / EXPERTS * TOKENS;
    if first < count_of(expert) {
{% for part in parts | reverse %}
        if row_tile >= {{ part.first_workgroup }}u {
            run{{ loop.revindex0 }}(vec2(first, (row_tile - {{ part.first_workgroup }}u) * ROWS), expert, thread, warp);
        }{{ " else" if not loop.last }}
{% endfor %}
    }
}
