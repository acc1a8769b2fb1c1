// Attention for ROWS tokens of one query head, BLOCK positions at a time, with an online softmax.
// PARTS threads share a token, each taking every PARTS-th run of eight scores or values.
//
// Sums in cooperative matrices can be rescaled only through workgroup memory. So a token's reference
// score is raised only when a score passes it by SLACK, which keeps weights within the range of f16.

{{ bind("ready", "vec4<u32>") }}

{% set PARTS = THREADS // ROWS %}
{% set LOADS = (BLOCK * QUADS + THREADS - 1) // THREADS %}
{% set RUNS = BLOCK // 8 // PARTS %}
const PARTS = THREADS / ROWS;
const SLACK = 8.0;
const STRIDE = QUADS + 1u;
const WEIGHT_STRIDE = BLOCK / 8u + 1u;
const SCORE_STRIDE = BLOCK + 4u;

// The keys of a block, then its values; at the start, the queries.
{{ tile("block", ([BLOCK, ROWS] | max) * (QUADS + 1)) }}
{{ tile("weights", ROWS * (BLOCK // 8 + 1)) }}
var<workgroup> scores: array<f32, ROWS * SCORE_STRIDE>;
// Whether any token's reference was raised in this block. It takes 16 bytes because NVIDIA's compiler
// packs the arrays together, and then reads matrices from them as if they were so aligned.
var<workgroup> raised: array<u32, 4>;

fn scores_eight(at: u32) -> Eight {
    let low = vec4(scores[at], scores[at + 1u], scores[at + 2u], scores[at + 3u]);
    let high = vec4(scores[at + 4u], scores[at + 5u], scores[at + 6u], scores[at + 7u]);
    return {{ "Eight(capped_four(low), capped_four(high))" if CAP is defined else "Eight(low, high)" }};
}

{% macro fetch(is_value, start) %}
{% for load in range(LOADS) %}
    held{{ load }} = cache[cell_at(kv_head, {{ is_value }}u, {{ start }}) + (thread + {{ load }}u * THREADS) % (BLOCK * QUADS)];
{% endfor %}
{% endmacro %}

{% macro place() %}
{% for load in range(LOADS) %}
    set_block(block_at(thread + {{ load }}u * THREADS), held{{ load }});
{% endfor %}
{% endmacro %}

fn block_at(index: u32) -> u32 {
    return index % (BLOCK * QUADS) / QUADS * STRIDE + index % QUADS;
}

{% if FRAGMENT is defined %}
{% set DEEP = QUADS * 8 // FRAGMENT %}
{% set WIDE = BLOCK // FRAGMENT %}
// Passes the sums through `scores`, BLOCK columns at a time from column `first`.
{% macro through_scores(loads_back) %}
{% for first in range(0, DEEP, WIDE) %}
    workgroupBarrier();
  {% for d in range(first, [first + WIDE, DEEP] | min) %}
    coopStoreT(sum{{ d }}, &scores[own * SCORE_STRIDE + {{ (d - first) * FRAGMENT }}u], SCORE_STRIDE);
  {% endfor %}
    workgroupBarrier();
    for (var column = part; column < BLOCK; column += PARTS) {
        let at = row * SCORE_STRIDE + column;
        {{ caller(first * FRAGMENT) }}
    }
  {% if loads_back %}
    workgroupBarrier();
    {% for d in range(first, [first + WIDE, DEEP] | min) %}
    sum{{ d }} = coopLoadT<Sum>(&scores[own * SCORE_STRIDE + {{ (d - first) * FRAGMENT }}u], SCORE_STRIDE);
    {% endfor %}
  {% endif %}
{% endfor %}
{% endmacro %}
{% else %}
const EACH = (QUADS + PARTS - 1u) / PARTS;
{% endif %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32
    {%- if FRAGMENT is defined %}, @builtin(subgroup_id) subgroup: u32{% endif %}) {
    let head = FIRST_KV * SHARED_BY + args.first_workgroup + id.x;
    let kv_head = head / SHARED_BY;
    // The tokens that see most go first.
    let first_token = ((args.tokens - 1u) / ROWS - id.y) * ROWS;
    let row = thread / PARTS;
    let part = thread % PARTS;
    let token = min(first_token + row, args.tokens - 1u);
    let position = args.position + token;
    let query = (token * HEADS + head) * QUADS;
    let first_block = oldest(args.position + first_token) / BLOCK * BLOCK;
    let last_block = newest(args.position + min(first_token + ROWS, args.tokens) - 1u) / BLOCK * BLOCK;
{% for load in range(LOADS) %}
    var held{{ load }}: vec4<u32>;
{% endfor %}
    {{ fetch(0, "first_block") }}
{% if FRAGMENT is defined %}
    let own = subgroup % (ROWS / FRAGMENT) * FRAGMENT;
    for (var quad = part; quad < QUADS; quad += PARTS) {
        set_block(row * STRIDE + quad, ready[query + quad]);
    }
    workgroupBarrier();
  {% for d in range(DEEP) %}
    let query{{ d }} = coopLoadT<Left>(&block[(own * STRIDE + {{ d * FRAGMENT // 8 }}u) * UNIT], STRIDE * UNIT);
    var sum{{ d }}: Sum;
  {% endfor %}
    var zero: Sum;
{% else %}
    var sums: array<Eight, EACH>;
{% endif %}
    var reference = LOWEST;
    var total = 0.0;

    for (var start = first_block; start <= last_block; start += BLOCK) {
        workgroupBarrier();
        {{ place() }}
        if thread == 0u {
            raised[0] = 0u;
        }
        workgroupBarrier();
        {{ fetch(1, "start") }}
{% if FRAGMENT is defined %}
  {% for w in range(WIDE) %}
        var score{{ w }} = zero;
    {% for d in range(DEEP) %}
        let key{{ w }}_{{ d }} = coopLoad<Right>(&block[({{ w * FRAGMENT }}u * STRIDE + {{ d * FRAGMENT // 8 }}u) * UNIT], STRIDE * UNIT);
        score{{ w }} = coopMultiplyAdd(query{{ d }}, key{{ w }}_{{ d }}, score{{ w }});
    {% endfor %}
        coopStoreT(score{{ w }}, &scores[own * SCORE_STRIDE + {{ w * FRAGMENT }}u], SCORE_STRIDE);
  {% endfor %}
{% else %}
        for (var first = 8u * part; first < BLOCK; first += 8u * PARTS) {
            var dots = array<f32, 8>();
            for (var quad = 0u; quad < QUADS; quad++) {
                let left = widen(ready[query + quad]);
                for (var index = 0u; index < 8u; index++) {
                    dots[index] += dot_eight(left, widen(block[(first + index) * STRIDE + quad]));
                }
            }
            for (var index = 0u; index < 8u; index++) {
                scores[row * SCORE_STRIDE + first + index] = dots[index];
            }
        }
{% endif %}
        workgroupBarrier();
        {{ place() }}
        {{ fetch(0, "min(start + BLOCK, last_block)") }}

        var highest = LOWEST;
        // A position before the oldest wraps round to a large number.
        let span = vec4(newest(position) - oldest(position));
{% for run in range(RUNS) %}
        let first{{ run }} = 8u * (part + {{ run }}u * PARTS);
        var raw{{ run }} = scores_eight(row * SCORE_STRIDE + first{{ run }});
  {% if BIASES_AT is defined %}
        raw{{ run }}.low += biases_four(head, position, start + first{{ run }});
        raw{{ run }}.high += biases_four(head, position, start + first{{ run }} + 4u);
  {% endif %}
        let offsets{{ run }} = start + first{{ run }} - oldest(position) + vec4(0u, 1u, 2u, 3u);
        let low{{ run }} = select(vec4(2.0 * LOWEST), raw{{ run }}.low, offsets{{ run }} <= span);
        let high{{ run }} = select(vec4(2.0 * LOWEST), raw{{ run }}.high, offsets{{ run }} + 4u <= span);
        let top{{ run }} = max(low{{ run }}, high{{ run }});
        highest = max(highest, max(max(top{{ run }}.x, top{{ run }}.y), max(top{{ run }}.z, top{{ run }}.w)));
{% endfor %}
        {{ across(PARTS, "highest", "max") }}
        var decay = 1.0;
        if highest > reference + SLACK {
            decay = exp(reference - highest);
            reference = highest;
{% if FRAGMENT is defined %}
            if start > first_block {
                raised[0] = 1u;
            }
{% endif %}
        }
        total *= decay;
{% for run in range(RUNS) %}
        let weights{{ run }} = Eight(exp(low{{ run }} - reference), exp(high{{ run }} - reference));
        total += dot(weights{{ run }}.low + weights{{ run }}.high, vec4(1.0));
        set_weights(row * WEIGHT_STRIDE + first{{ run }} / 8u, narrow(weights{{ run }}));
{% endfor %}

{% if FRAGMENT is defined %}
        if workgroupUniformLoad(&raised[0]) != 0u {
            {% call(first) through_scores(true) %}scores[at] *= decay;{% endcall %}
        }
  {% for w in range(WIDE) %}
        let left{{ w }} = coopLoadT<Left>(&weights[(own * WEIGHT_STRIDE + {{ w * FRAGMENT // 8 }}u) * UNIT], WEIGHT_STRIDE * UNIT);
    {% for d in range(DEEP) %}
        let value{{ w }}_{{ d }} = coopLoadT<Right>(&block[({{ w * FRAGMENT }}u * STRIDE + {{ d * FRAGMENT // 8 }}u) * UNIT], STRIDE * UNIT);
        sum{{ d }} = coopMultiplyAdd(left{{ w }}, value{{ w }}_{{ d }}, sum{{ d }});
    {% endfor %}
  {% endfor %}
{% else %}
        workgroupBarrier();
        for (var each = 0u; each < EACH; each++) {
            var sum = Eight(sums[each].low * decay, sums[each].high * decay);
            let quad = min(part + each * PARTS, QUADS - 1u);
            for (var run = 0u; run < BLOCK / 8u; run++) {
                let left = widen(weights[row * WEIGHT_STRIDE + run]);
                for (var index = 0u; index < 4u; index++) {
                    let a = widen(block[(8u * run + index) * STRIDE + quad]);
                    let b = widen(block[(8u * run + 4u + index) * STRIDE + quad]);
                    sum.low += a.low * left.low[index] + b.low * left.high[index];
                    sum.high += a.high * left.low[index] + b.high * left.high[index];
                }
            }
            sums[each] = sum;
        }
{% endif %}
    }

    {{ across(PARTS, "total", "plus") }}
    let is_real = first_token + row == token;
{% if FRAGMENT is defined %}
    {% call(first) through_scores(false) %}
        if is_real && {{ first }}u + column < SIZE {
            emit(token, head, {{ first }}u + column, scores[at], reference, total);
        }
    {% endcall %}
{% else %}
    for (var each = 0u; each < EACH; each++) {
        for (var index = 0u; index < 8u; index++) {
            let column = 8u * (part + each * PARTS) + index;
            if is_real && column < SIZE {
                let four = select(sums[each].low, sums[each].high, index >= 4u);
                emit(token, head, column, four[index % 4u], reference, total);
            }
        }
    }
{% endif %}
}
