// What every kernel starts with. The files of this folder are Jinja templates; `kernels/` fills them in.
{% if FRAGMENT is defined %}
enable f16;
enable wgpu_cooperative_matrix;
{% endif %}

struct Args {
    tokens: u32,
    // Of the first token, in its sequence.
    position: u32,
    // Vectors of the input that come before the first token's.
    first: u32,
    stage: u32,
    cells: u32,
    splits: u32,
    // Where a slice of a launch starts, along the axis that the kernel chooses.
    first_workgroup: u32,
}
var<immediate> args: Args;

{{ declarations }}

// A launch that goes by sequence sees one part of each of its buffers. `Kernel::source` adds that index to every access.
var<private> sequence: u32;

{% macro bind(name, element) %}
{% if name in strides %}
@group(0) @binding({{ bindings[name][0] }}) var<storage, {{ bindings[name][1] }}> {{ name }}:
    array<array<{{ element }}, {{ strides[name] // (4 if "vec4" in element else 2 if "vec2" in element else 1) }}>>;
{% elif name in bindings %}
@group(0) @binding({{ bindings[name][0] }}) var<storage, {{ bindings[name][1] }}> {{ name }}: array<{{ element }}>;
{% endif %}
{% endmacro %}

// The complement of the first fault: twice its stage, plus its kind.
{{ bind("fault", "atomic<u32>") }}

const BEYOND_HALF = 0u;
const NOT_FINITE = 1u;

fn report(kind: u32) {
    atomicMax(&fault[0], ~(2u * args.stage + kind));
}

fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

fn watch(value: f32) {
    if !is_finite(value) {
        report(NOT_FINITE);
    }
}

{% if "constants" in bindings %}
{{ bind("constants", "vec4<u32>") }}

fn constant_word(index: u32) -> u32 {
    return constants[index >> 2u][index & 3u];
}

fn constant_at(index: u32) -> f32 {
    return bitcast<f32>(constant_word(index));
}
{% endif %}

// Combines a variable over each run of `lanes` neighbouring threads, which lie within one subgroup.
{% macro across(lanes, variable, function) %}
{% for step in [1, 2, 4, 8, 16] if step < lanes %}
    {{ variable }} = {{ function }}({{ variable }}, subgroupShuffleXor({{ variable }}, {{ step }}u));
{% endfor %}
{% endmacro %}

fn plus(a: f32, b: f32) -> f32 {
    return a + b;
}

// A team is as many threads as every subgroup of the device has, and at most 32.
const TEAMS = THREADS / TEAM;
var<workgroup> team_results: array<f32, TEAMS>;

{% for name, function in [("sum", "plus"), ("max", "max")] %}
fn team_{{ name }}(value: f32) -> f32 {
    var result = value;
    {{ across(TEAM, "result", function) }}
    return result;
}

fn workgroup_{{ name }}(value: f32, thread: u32) -> f32 {
    let own = team_{{ name }}(value);
    workgroupBarrier();
    if thread % TEAM == 0u {
        team_results[thread / TEAM] = own;
    }
    workgroupBarrier();
    var result = team_results[0];
    for (var team = 1u; team < TEAMS; team++) {
        result = {{ function }}(result, team_results[team]);
    }
    return result;
}
{% endfor %}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

fn softplus(x: f32) -> f32 {
    // The logarithm is not accurate near one.
    let small = exp(-abs(x));
    return max(x, 0.0) + select(log(1.0 + small), small * (1.0 - small * (0.5 - small / 3.0)), small < 0.02);
}

{% if CAP is defined %}
// CAP · tanh(x / CAP). Near zero the difference would lose its digits, so a series takes over.
fn capped(x: f32) -> f32 {
    let square = x * x / (CAP * CAP);
    let series = x * (1.0 - square * (1.0 / 3.0 - square * (2.0 / 15.0)));
    return select(CAP * (2.0 * sigmoid(2.0 * x / CAP) - 1.0), series, square < 0.01);
}

fn capped_four(x: vec4<f32>) -> vec4<f32> {
    return vec4(capped(x.x), capped(x.y), capped(x.z), capped(x.w));
}
{% endif %}

{% if ACTIVATION is defined %}
fn activated(x: f32, linear: f32) -> f32 {
{% if ACTIVATION == 0 %}
    return x * sigmoid(x) * linear;
{% elif ACTIVATION == 1 %}
    // GELU: (1 + tanh u) / 2 equals sigmoid(2u).
    return x * sigmoid(1.5957691 * x * (1.0 + 0.044715 * x * x)) * linear;
{% elif ACTIVATION == 2 %}
    return sigmoid(x) * linear;
{% elif ACTIVATION == 3 %}
    let gate = min(x, 7.0);
    return gate * sigmoid(1.702 * gate) * (clamp(linear, -7.0, 7.0) + 1.0);
{% elif ACTIVATION == 4 %}
    let gate = min(x, LIMIT);
    return gate * sigmoid(gate) * clamp(linear, -LIMIT, LIMIT);
{% elif ACTIVATION == 5 %}
    return select(x * x, 0.0, x < 0.0) * linear;
{% elif ACTIVATION == 8 %}
    return select(x, 0.0, x < 0.0) * linear;
{% elif ACTIVATION == 6 %}
    return softplus(x) * linear;
{% else %}
    return x * linear;
{% endif %}
}
{% endif %}

// Eight values. As f16 they fill a quad: four words.
struct Eight {
    low: vec4<f32>,
    high: vec4<f32>,
}

fn widen(quad: vec4<u32>) -> Eight {
    let low = vec4(unpack2x16float(quad.x), unpack2x16float(quad.y));
    return Eight(low, vec4(unpack2x16float(quad.z), unpack2x16float(quad.w)));
}

fn narrow(values: Eight) -> vec4<u32> {
    let low = vec2(pack2x16float(values.low.xy), pack2x16float(values.low.zw));
    return vec4(low, pack2x16float(values.high.xy), pack2x16float(values.high.zw));
}

// Comparing bits lets a NaN through.
fn largest_bits(values: Eight) -> u32 {
    let four = max(bitcast<vec4<u32>>(abs(values.low)), bitcast<vec4<u32>>(abs(values.high)));
    return max(max(four.x, four.y), max(four.z, four.w));
}

// For values that have no scale. Beyond the range of f16 a device may give infinity, or clamp in silence.
fn narrow_watched(values: Eight) -> vec4<u32> {
    let largest = largest_bits(values);
    if largest > bitcast<u32>(65504.0f) {
        report(select(NOT_FINITE, BEYOND_HALF, is_finite(bitcast<f32>(largest))));
    }
    return narrow(values);
}

fn dot_eight(a: Eight, b: Eight) -> f32 {
    return dot(a.low, b.low) + dot(a.high, b.high);
}

// A tile of f16 in workgroup memory. Metal loads a matrix only from an array of f16, and NVIDIA's
// compiler fails unless it is of f16 or vectors of them.
{% macro tile(name, quads) %}
{% if TYPED_TILES is defined %}
var<workgroup> {{ name }}: array<f16, {{ 8 * quads }}>;

fn set_{{ name }}(index: u32, quad: vec4<u32>) {
    for (var word = 0u; word < 4u; word++) {
        let pair = vec2<f16>(unpack2x16float(quad[word]));
        {{ name }}[8u * index + 2u * word] = pair.x;
        {{ name }}[8u * index + 2u * word + 1u] = pair.y;
    }
}
{% elif FRAGMENT is defined %}
var<workgroup> {{ name }}: array<vec4<f16>, {{ 2 * quads }}>;

fn set_{{ name }}(index: u32, quad: vec4<u32>) {
    {{ name }}[2u * index] = bitcast<vec4<f16>>(quad.xy);
    {{ name }}[2u * index + 1u] = bitcast<vec4<f16>>(quad.zw);
}
{% else %}
var<workgroup> {{ name }}: array<vec4<u32>, {{ quads }}>;

fn set_{{ name }}(index: u32, quad: vec4<u32>) {
    {{ name }}[index] = quad;
}
{% endif %}
{% endmacro %}

// The same for an array that is read and written four values at a time.
{% macro fours(name, element, count) %}
{% if TYPED_TILES is defined %}
var<workgroup> {{ name }}: array<{{ element }}, {{ 4 * count }}>;

fn {{ name }}_four(index: u32) -> vec4<{{ element }}> {
    return vec4({% for i in range(4) %}{{ name }}[4u * index + {{ i }}u], {% endfor %});
}

fn set_{{ name }}(index: u32, four: vec4<{{ element }}>) {
    {% for i in range(4) %}{{ name }}[4u * index + {{ i }}u] = four[{{ i }}];{% endfor %}
}
{% else %}
var<workgroup> {{ name }}: array<vec4<{{ element }}>, {{ count }}>;

fn {{ name }}_four(index: u32) -> vec4<{{ element }}> {
    return {{ name }}[index];
}

fn set_{{ name }}(index: u32, four: vec4<{{ element }}>) {
    {{ name }}[index] = four;
}
{% endif %}
{% endmacro %}

{% if FRAGMENT is defined %}
// The elements of such an array in four values, and those of a tile's in one quad.
const FOUR = {{ 4 if TYPED_TILES is defined else 1 }}u;
const UNIT = 2u * FOUR;
alias Left = coop_mat{{ FRAGMENT }}x{{ FRAGMENT }}<f16, A>;
alias Right = coop_mat{{ FRAGMENT }}x{{ FRAGMENT }}<f16, B>;
alias Sum = coop_mat{{ FRAGMENT }}x{{ FRAGMENT }}<f32, C>;
{% endif %}
