// All of attention for a single token. A workgroup takes one query head and one run of positions.
// SPAN lanes share a position and keep an online softmax of their own; those are joined at the end.

const BANDS = THREADS / SPAN;
{% set EACH = (QUADS + SPAN - 1) // SPAN %}
// The token's own query, key and value.
var<workgroup> fresh: array<f32, 3u * PADDED>;
var<workgroup> band_sums: array<vec4<f32>, BANDS * QUADS * 2u>;
var<workgroup> band_weights: array<vec2<f32>, BANDS>;

fn fresh_eight(kind: u32, quad: u32) -> Eight {
    let at = kind * PADDED + 8u * quad;
    let low = vec4(fresh[at], fresh[at + 1u], fresh[at + 2u], fresh[at + 3u]);
    return Eight(low, vec4(fresh[at + 4u], fresh[at + 5u], fresh[at + 6u], fresh[at + 7u]));
}

{% macro fetch() %}
{% for u in range(UNROLL) %}{% for c in range(EACH) %}
    key{{ u }}_{{ c }} = cache[cell_at(kv_head, 0u, min(base + {{ u }}u * BANDS + band, args.position)) + quad{{ c }}];
    value{{ u }}_{{ c }} = cache[cell_at(kv_head, 1u, min(base + {{ u }}u * BANDS + band, args.position)) + quad{{ c }}];
{% endfor %}{% endfor %}
{% endmacro %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let head = FIRST_KV * SHARED_BY + id.x;
    let kv_head = head / SHARED_BY;
    let band = thread / SPAN;
    let run = (args.position - oldest(args.position) + args.splits) / args.splits;
    var base = oldest(args.position) + id.y * run;
    let end = min(base + run, args.position + 1u);
{% for c in range(EACH) %}
    let is_used{{ c }} = thread % SPAN + {{ c }}u * SPAN < QUADS;
    let quad{{ c }} = min(thread % SPAN + {{ c }}u * SPAN, QUADS - 1u);
  {% for u in range(UNROLL) %}
    var key{{ u }}_{{ c }}: vec4<u32>;
    var value{{ u }}_{{ c }}: vec4<u32>;
  {% endfor %}
{% endfor %}
    {{ fetch() }}

    let query_factor = queries_factor(query_at(0u, head), thread % TEAM) * SCALE;
    let key_factor = keys_factor(kv_head * SIZE, thread % TEAM);
    for (var index = thread; index < PADDED; index += THREADS) {
        fresh[index] = queries_rotated(query_at(0u, head), index, args.position) * query_factor;
        fresh[PADDED + index] = keys_rotated(kv_head * SIZE, index, args.position) * key_factor;
        fresh[2u * PADDED + index] = values_rotated(kv_head * SIZE, index, args.position);
    }
    workgroupBarrier();
    // One workgroup stores the new key and value. All take them from `fresh`.
    let stores = head % SHARED_BY == 0u && id.y == 0u && band == 0u;
{% for c in range(EACH) %}
    let query{{ c }} = fresh_eight(0u, quad{{ c }});
    let new_key{{ c }} = narrow_watched(fresh_eight(1u, quad{{ c }}));
    let new_value{{ c }} = narrow_watched(fresh_eight(2u, quad{{ c }}));
    if stores && is_used{{ c }} {
        cache[cell_at(kv_head, 0u, args.position) + quad{{ c }}] = new_key{{ c }};
        cache[cell_at(kv_head, 1u, args.position) + quad{{ c }}] = new_value{{ c }};
    }
    var sum{{ c }}: Eight;
{% endfor %}

    var highest = LOWEST;
    var total = 0.0;
    loop {
        var top = highest;
{% for u in range(UNROLL) %}
        let position{{ u }} = base + {{ u }}u * BANDS + band;
        let is_new{{ u }} = position{{ u }} >= args.position;
        var score{{ u }} = 0.0;
  {% for c in range(EACH) %}
        score{{ u }} += select(0.0, dot_eight(query{{ c }}, widen(select(key{{ u }}_{{ c }}, new_key{{ c }}, is_new{{ u }}))), is_used{{ c }});
  {% endfor %}
        {{ across(SPAN, "score" ~ u, "plus") }}
  {% if CAP is defined %}
        score{{ u }} = capped(score{{ u }});
  {% endif %}
        top = max(top, select(LOWEST, score{{ u }}, position{{ u }} < end));
{% endfor %}
        let decay = exp(highest - top);
        highest = top;
        total *= decay;
{% for c in range(EACH) %}
        sum{{ c }} = Eight(sum{{ c }}.low * decay, sum{{ c }}.high * decay);
{% endfor %}
{% for u in range(UNROLL) %}
        let weight{{ u }} = select(0.0, exp(score{{ u }} - top), position{{ u }} < end);
        total += weight{{ u }};
  {% for c in range(EACH) %}
        let added{{ u }}_{{ c }} = widen(select(value{{ u }}_{{ c }}, new_value{{ c }}, is_new{{ u }}));
        sum{{ c }}.low += added{{ u }}_{{ c }}.low * weight{{ u }};
        sum{{ c }}.high += added{{ u }}_{{ c }}.high * weight{{ u }};
  {% endfor %}
{% endfor %}
        base += UNROLL * BANDS;
        if base >= end {
            break;
        }
        {{ fetch() }}
    }

{% for c in range(EACH) %}
    if is_used{{ c }} {
        band_sums[2u * (band * QUADS + quad{{ c }})] = sum{{ c }}.low;
        band_sums[2u * (band * QUADS + quad{{ c }}) + 1u] = sum{{ c }}.high;
    }
{% endfor %}
    if thread % SPAN == 0u {
        band_weights[band] = vec2(highest, total);
    }
    workgroupBarrier();
    for (var index = thread; index < SIZE; index += THREADS) {
        var top = LOWEST;
        for (var other = 0u; other < BANDS; other++) {
            top = max(top, band_weights[other].x);
        }
        var joined = vec2(0.0);
        for (var other = 0u; other < BANDS; other++) {
            let own = vec2(band_sums[2u * other * QUADS + index / 4u][index % 4u], band_weights[other].y);
            joined += own * exp(band_weights[other].x - top);
        }
        finish_run(0u, head, id.y, index, joined.x, top, joined.y);
    }
}
