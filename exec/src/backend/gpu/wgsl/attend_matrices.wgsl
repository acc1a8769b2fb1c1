// Attention in cooperative matrices, with an online softmax. A workgroup takes ROWS queries of one key/value head, and
// one run of positions. Heads that share their keys fill a tile together, so it serves a single token too.
//
// It goes through BLOCK positions at a time: their keys, then their values, each in chunks of CHUNK columns. One chunk
// is fetched while the one before is multiplied. Subgroups form a grid of ROW_GROUPS rows. Along a row they share out
// the positions of the scores, and the columns of the sums.
//
// Sums in cooperative matrices can be rescaled only through workgroup memory. So a query's reference
// score is raised only when a score passes it by SLACK, which keeps weights within the range of f16.

{{ bind("ready", "f16") }}

{% set COLUMN_GROUPS = THREADS // LANES // ROW_GROUPS %}
{# A subgroup has DOWN × WIDE fragments of scores, and DOWN × DEEP fragments of sums for each chunk. #}
{% set DOWN = ROWS // ROW_GROUPS // FRAGMENT %}
{% set WIDE = BLOCK // COLUMN_GROUPS // FRAGMENT %}
{% set DEEP = CHUNK // COLUMN_GROUPS // FRAGMENT %}
{% set CHUNKS = (8 * QUADS + CHUNK - 1) // CHUNK %}
{% set LOADS = (BLOCK * CHUNK // 8 + THREADS - 1) // THREADS %}
{# In the softmax PARTS threads share a query, each taking every PARTS-th four of its scores. #}
{% set PARTS = THREADS // ROWS %}
{% set FOURS = BLOCK // 4 // PARTS %}
{% set PAIR = [PARTS, 2] | min %}
const PARTS = THREADS / ROWS;
const SLACK = 8.0;
// Rows are padded so that they start in different banks. These count quads, quads and fours.
const STRIDE = CHUNK / 8u + 1u;
const WEIGHT_STRIDE = BLOCK / 8u + 1u;
const SCORE_STRIDE = BLOCK / 4u + 2u;

{{ tile("block", BLOCK * (CHUNK // 8 + 1)) }}
{{ fours("weights", "f16", ROWS * (BLOCK // 4 + 2)) }}
{{ fours("scores", "f32", ROWS * (BLOCK // 4 + 2)) }}
// Whether any reference was raised in this block. It takes 16 bytes because NVIDIA's compiler
// packs the arrays together, and then reads matrices from them as if they were so aligned.
var<workgroup> raised: array<u32, 4>;

// Where a thread's load lies in a chunk: its position and its quad.
fn load_place(index: u32) -> vec2<u32> {
    return vec2(index / (CHUNK / 8u) % BLOCK, index % (CHUNK / 8u));
}

{% macro fetch(is_value, start, chunk) %}
{% for load in range(LOADS) %}
    held{{ load }} = cache[cell_at(kv_head, {{ is_value }}u, {{ start }}) + place{{ load }}.x * QUADS
        + min({{ chunk * CHUNK // 8 }}u + place{{ load }}.y, QUADS - 1u)];
{% endfor %}
{% endmacro %}

{% macro place() %}
    workgroupBarrier();
{% for load in range(LOADS) %}
    set_block(place{{ load }}.x * STRIDE + place{{ load }}.y, held{{ load }});
{% endfor %}
{% endmacro %}

{% macro query(d, column) -%}
    coopLoadT<Left>(&ready[8u * ready_at(kv_head, first_row + own_row + {{ d * FRAGMENT }}u, {{ column // 8 }}u)], READY_SIDE)
{%- endmacro %}

{% macro own_scores(d, w) -%}
    &scores[((own_row + {{ d * FRAGMENT }}u) * SCORE_STRIDE + (own_column * {{ WIDE }}u + {{ w }}u) * FRAGMENT / 4u) * FOUR], SCORE_STRIDE * FOUR
{%- endmacro %}

// Passes the sums through `scores`, WIDE of each subgroup's fragments at a time.
{% macro through_scores(loads_back) %}
{% for first in range(0, CHUNKS * DEEP, WIDE) %}
  {% set count = [WIDE, CHUNKS * DEEP - first] | min %}
    workgroupBarrier();
  {% for d in range(DOWN) %}{% for w in range(count) %}
    coopStoreT(sum{{ d }}_{{ first + w }}, {{ own_scores(d, w) }});
  {% endfor %}{% endfor %}
    workgroupBarrier();
    for (var four = part; four < BLOCK / 4u; four += PARTS) {
        let at = row * SCORE_STRIDE + four;
        {{ caller(first) }}
    }
  {% if loads_back %}
    workgroupBarrier();
    {% for d in range(DOWN) %}{% for w in range(count) %}
    sum{{ d }}_{{ first + w }} = coopLoadT<Sum>({{ own_scores(d, w) }});
    {% endfor %}{% endfor %}
  {% endif %}
{% endfor %}
{% endmacro %}

// The column of the head that is at `column` of `scores` while sums pass through it, from fragment `first` on.
fn head_column(first: u32, column: u32) -> u32 {
    let fragment = first + column / FRAGMENT % {{ WIDE }}u;
    let within_chunk = column / FRAGMENT / {{ WIDE }}u * {{ DEEP }}u + fragment % {{ DEEP }}u;
    return fragment / {{ DEEP }}u * CHUNK + within_chunk * FRAGMENT + column % FRAGMENT;
}

{% macro across_parts(variable, function) %}
{% for step in [1, 2, 4, 8, 16] if step < PAIR or PAIR * TEAM // PARTS <= step < TEAM %}
    {{ variable }} = {{ function }}({{ variable }}, subgroupShuffleXor({{ variable }}, {{ step }}u));
{% endfor %}
{% endmacro %}

// Where subgroups are smaller than LANES, the surplus ones repeat the work of others.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let kv_head = FIRST_KV + id.x;
    let last_row = args.tokens * SHARED_BY - 1u;
    // The tokens that see most go first.
    let first_row = (last_row / ROWS - args.first_workgroup - id.y) * ROWS;
    let first_position = args.position + first_row / SHARED_BY;
    let last_position = args.position + min(first_row + ROWS - 1u, last_row) / SHARED_BY;
    let run = run_of_blocks(first_position, last_position, id.z);
{% for load in range(LOADS) %}
    let place{{ load }} = load_place(thread + {{ load }}u * THREADS);
    var held{{ load }}: vec4<u32>;
{% endfor %}
    {{ fetch(0, "min(run.x, run.y)", 0) }}

    let own_row = subgroup % ROW_GROUPS * {{ DOWN }}u * FRAGMENT;
    let own_column = subgroup / ROW_GROUPS % {{ COLUMN_GROUPS }}u;
    // Neighbouring threads take two fours of each of several rows, which lie in different banks.
    let row = thread / TEAM * (TEAM / PARTS) + thread / {{ PAIR }}u % (TEAM / PARTS);
    let part = thread % {{ PAIR }}u + thread % TEAM / {{ PAIR * TEAM // PARTS }}u * {{ PAIR }}u;
    let token = min(first_row + row, last_row) / SHARED_BY;
    let head = kv_head * SHARED_BY + (first_row + row) % SHARED_BY;
    let position = args.position + token;
{% for d in range(DOWN) %}
  {% for column in range(0, 8 * QUADS, FRAGMENT) if HOLDS_QUERIES %}
    let query{{ d }}_{{ column }} = {{ query(d, column) }};
  {% endfor %}
  {% for s in range(CHUNKS * DEEP) %}
    var sum{{ d }}_{{ s }}: Sum;
  {% endfor %}
{% endfor %}
    var zero: Sum;
    var reference = LOWEST;
    var total = 0.0;

    for (var start = run.x; start <= run.y; start += BLOCK) {
{% for d in range(DOWN) %}{% for w in range(WIDE) %}
        var score{{ d }}_{{ w }} = zero;
{% endfor %}{% endfor %}
{% for chunk in range(CHUNKS) %}
        {{ place() }}
        if thread == 0u {
            raised[0] = 0u;
        }
        workgroupBarrier();
        {{ fetch(1, "start", 0) if loop.last else fetch(0, "start", chunk + 1) }}
  {% for column in range(chunk * CHUNK, [(chunk + 1) * CHUNK, 8 * QUADS] | min, FRAGMENT) %}
        {
    {% for d in range(DOWN) if not HOLDS_QUERIES %}
            let query{{ d }}_{{ column }} = {{ query(d, column) }};
    {% endfor %}
    {% for w in range(WIDE) %}
            let key_at{{ w }} = (own_column * {{ WIDE }}u + {{ w }}u) * FRAGMENT * STRIDE + {{ column % CHUNK // 8 }}u;
            let key{{ w }} = coopLoad<Right>(&block[key_at{{ w }} * UNIT], STRIDE * UNIT);
      {% for d in range(DOWN) %}
            score{{ d }}_{{ w }} = coopMultiplyAdd(query{{ d }}_{{ column }}, key{{ w }}, score{{ d }}_{{ w }});
      {% endfor %}
    {% endfor %}
        }
  {% endfor %}
{% endfor %}
{% for d in range(DOWN) %}{% for w in range(WIDE) %}
        coopStoreT(score{{ d }}_{{ w }}, {{ own_scores(d, w) }});
{% endfor %}{% endfor %}
        {{ place() }}
        {{ fetch(1, "start", 1) if CHUNKS > 1 else fetch(0, "min(start + BLOCK, run.y)", 0) }}

{% for f in range(FOURS) %}
        let four{{ f }} = part + {{ f }}u * PARTS;
        var raw{{ f }} = adjusted(scores_four(row * SCORE_STRIDE + four{{ f }}), head, position, start + 4u * four{{ f }});
{% endfor %}
        if start < oldest(last_position) || start + BLOCK > newest(first_position) + 1u {
{% for f in range(FOURS) %}
            raw{{ f }} = masked(raw{{ f }}, position, start + 4u * four{{ f }});
{% endfor %}
        }
        var top = raw0;
{% for f in range(1, FOURS) %}
        top = max(top, raw{{ f }});
{% endfor %}
        var highest = max(max(top.x, top.y), max(top.z, top.w));
        {{ across_parts("highest", "max") }}
        var decay = 1.0;
        if highest > reference + SLACK {
            decay = exp(reference - highest);
            reference = highest;
            if start > run.x && first_row + row <= last_row {
                raised[0] = 1u;
            }
        }
        var added = vec4(0.0);
{% for f in range(FOURS) %}
        let weight{{ f }} = exp(raw{{ f }} - reference);
        added += weight{{ f }};
        set_weights(2u * row * WEIGHT_STRIDE + four{{ f }}, vec4<f16>(weight{{ f }}));
{% endfor %}
        total = total * decay + (added.x + added.y) + (added.z + added.w);
        if workgroupUniformLoad(&raised[0]) != 0u {
            {% call(first) through_scores(true) %}set_scores(at, scores_four(at) * decay);{% endcall %}
        }

{% for chunk in range(CHUNKS) %}
  {% if not loop.first %}
        {{ place() }}
        workgroupBarrier();
        {{ fetch(0, "min(start + BLOCK, run.y)", 0) if loop.last else fetch(1, "start", chunk + 1) }}
  {% endif %}
  {% for cell in range(0, BLOCK, FRAGMENT) %}
        {
    {% for d in range(DOWN) %}
            let left_at{{ d }} = (own_row + {{ d * FRAGMENT }}u) * WEIGHT_STRIDE + {{ cell // 8 }}u;
            let left{{ d }} = coopLoadT<Left>(&weights[left_at{{ d }} * UNIT], WEIGHT_STRIDE * UNIT);
    {% endfor %}
    {% for s in range(chunk * DEEP, (chunk + 1) * DEEP) %}
            let value_at{{ s }} = {{ cell }}u * STRIDE + (own_column * {{ DEEP }}u + {{ s % DEEP }}u) * FRAGMENT / 8u;
            let value{{ s }} = coopLoadT<Right>(&block[value_at{{ s }} * UNIT], STRIDE * UNIT);
      {% for d in range(DOWN) %}
            sum{{ d }}_{{ s }} = coopMultiplyAdd(left{{ d }}, value{{ s }}, sum{{ d }}_{{ s }});
      {% endfor %}
    {% endfor %}
        }
  {% endfor %}
{% endfor %}
    }

    {{ across_parts("total", "plus") }}
    {% call(first) through_scores(false) %}
        let sums = scores_four(at);
        for (var index = 0u; index < 4u; index++) {
            let column = head_column({{ first }}u, 4u * four) + index;
            if first_row + row <= last_row && column < SIZE {
                finish_run(token, head, id.z, column, sums[index], reference, total);
            }
        }
    {% endcall %}
}
