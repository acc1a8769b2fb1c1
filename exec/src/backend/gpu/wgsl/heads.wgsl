// What the attention kernels share: making queries and keys ready, the cache's layout, and results.
// A kernel serves KV_COUNT key/value heads from FIRST_KV on, which lie in one buffer.

{{ bind("queries", "f32") }}
{{ bind("keys", "f32") }}
{{ bind("values", "f32") }}
{{ bind("cache", "vec4<u32>") }}
{{ bind("mixed", "f32") }}
// For each token, head and run of positions: the sums, the score that they are relative to, and the total weight.
{{ bind("partials", "f32") }}

const SHARED_BY = HEADS / KV_HEADS;
const PADDED = 8u * QUADS;
const LOWEST = -1e30;

fn query_at(token: u32, head: u32) -> u32 {
    return (token * HEADS + head) * (1u + GATED) * SIZE;
}

{% if "ready" in bindings %}
const READY_SIDE = 16u;

// The quad of a query that is ready as f16. A key/value head has a row for each token and query head, padded to whole
// tiles. The rows are stored in squares, so that a cooperative matrix is one short read.
fn ready_at(kv_head: u32, row: u32, quad: u32) -> u32 {
    let rows = (args.tokens * SHARED_BY + MOST_ROWS - 1u) / MOST_ROWS * MOST_ROWS;
    let band = ((kv_head - FIRST_KV) * rows + row) / READY_SIDE;
    return (band * QUADS + quad / 2u * 2u) * READY_SIDE + row % READY_SIDE * 2u + quad % 2u;
}
{% endif %}

// For each head of the buffer: the keys of all cells as f16, then their values.
fn cell_at(kv_head: u32, is_value: u32, position: u32) -> u32 {
    let cell = position{{ " % args.cells" if WINDOW is defined }};
    return ((2u * (kv_head - FIRST_KV) + is_value) * args.cells + cell) * QUADS;
}

// The first position that the token at `position` sees.
fn oldest(position: u32) -> u32 {
{% if WINDOW is not defined %}
    return 0u;
{% elif CHUNKED is defined %}
    return position / WINDOW * WINDOW;
{% else %}
    return max(position + 1u, WINDOW) - WINDOW;
{% endif %}
}

// And the last.
fn newest(position: u32) -> u32 {
{% if BIDIRECTIONAL is not defined %}
    return position;
{% elif WINDOW is defined %}
    return min(position + WINDOW, args.position + args.tokens) - 1u;
{% else %}
    return args.position + args.tokens - 1u;
{% endif %}
}

{% if BLOCK is defined %}
// Where the first and last blocks of one run start, among all that these tokens see. A late run may have none.
fn run_of_blocks(first_position: u32, last_position: u32, run: u32) -> vec2<u32> {
    let first = oldest(first_position) / BLOCK;
    let last = newest(last_position) / BLOCK;
    let each = (last - first) / args.splits + 1u;
    return vec2(first + run * each, min(first + (run + 1u) * each - 1u, last)) * BLOCK;
}

// The scores of the four keys from `key` on, given their products with a query.
fn adjusted(products: vec4<f32>, head: u32, position: u32, key: u32) -> vec4<f32> {
    let scores = {{ "capped_four(products)" if CAP is defined else "products" }};
  {% if BIASES_AT is defined %}
    let places = max(key + FARTHEST + vec4(0u, 1u, 2u, 3u), vec4(position)) - position;
    let at = BIASES_AT + head * (2u * FARTHEST + 1u) + min(places, vec4(2u * FARTHEST));
    return scores + vec4(constant_at(at.x), constant_at(at.y), constant_at(at.z), constant_at(at.w));
  {% else %}
    return scores;
  {% endif %}
}

// Takes all weight from those keys that the token does not see. One before the oldest wraps round to a large number.
fn masked(scores: vec4<f32>, position: u32, key: u32) -> vec4<f32> {
    let offsets = key - oldest(position) + vec4(0u, 1u, 2u, 3u);
    return select(vec4(2.0 * LOWEST), scores, offsets <= vec4(newest(position) - oldest(position)));
}
{% endif %}

{% for name, norm_at in [("queries", QUERY_NORM_AT), ("keys", KEY_NORM_AT), ("values", undefined)] if name in bindings %}
// What a head is multiplied by before its gains. A whole team calls it.
fn {{ name }}_factor(head_at: u32, lane: u32) -> f32 {
  {% if norm_at is defined %}
    var squares = 0.0;
    for (var index = lane; index < SIZE; index += TEAM) {
        squares += {{ name }}[head_at + index] * {{ name }}[head_at + index];
    }
    squares = team_sum(squares);
    watch(squares);
    return inverseSqrt(squares / f32(SIZE) + EPSILON);
  {% else %}
    return 1.0;
  {% endif %}
}

fn {{ name }}_gained(head_at: u32, index: u32) -> f32 {
    return {{ name }}[head_at + index]{% if norm_at is defined %} * constant_at({{ norm_at }}u + index){% endif %};
}

fn {{ name }}_rotated(head_at: u32, index: u32, position: u32) -> f32 {
    var value = {{ name }}_gained(head_at, min(index, SIZE - 1u));
  {% if PAIRS is defined and (name == "queries" or name == "keys" and ROTATED_KEYS is not defined) %}
    let within = min(index, 2u * PAIRS - 1u);
    let is_second = {{ "(within & 1u) == 1u" if ADJACENT else "within >= PAIRS" }};
    let other = {{ name }}_gained(head_at, {{ "within ^ 1u" if ADJACENT else "(within + PAIRS) % (2u * PAIRS)" }});
    let by = turn({{ "within / 2u" if ADJACENT else "within % PAIRS" }}, position);
    value = select(value, value * by.x + select(-other, other, is_second) * by.y, index == within);
  {% endif %}
    return select(0.0, value, index < SIZE);
}

fn {{ name }}_eight(head_at: u32, quad: u32, position: u32, factor: f32) -> Eight {
    var result: Eight;
    for (var index = 0u; index < 4u; index++) {
        result.low[index] = {{ name }}_rotated(head_at, 8u * quad + index, position) * factor;
        result.high[index] = {{ name }}_rotated(head_at, 8u * quad + 4u + index, position) * factor;
    }
    return result;
}
{% endfor %}

{% if "mixed" in bindings %}
// `sum` and `total` are of weights e^(score − highest).
fn emit(token: u32, head: u32, index: u32, sum: f32, highest: f32, total: f32) {
    var value = sum / (total{% if SINKS_AT is defined %} + exp(min(constant_at(SINKS_AT + head) - highest, 80.0)){% endif %});
  {% if GATED %}
    value *= sigmoid(queries[query_at(token, head) + SIZE + index]);
  {% endif %}
    mixed[(token * HEADS + head) * SIZE + index] = value;
}
{% endif %}

fn partial_at(token: u32, head: u32, run: u32) -> u32 {
    return ((token * HEADS + head) * args.splits + run) * (SIZE + 2u);
}

{% if "cache" in bindings and "mixed" in bindings %}
// Emits the only run, or leaves one of several to be joined.
fn finish_run(token: u32, head: u32, run: u32, index: u32, sum: f32, highest: f32, total: f32) {
  {% if "partials" in bindings %}
    let at = partial_at(token, head, run);
    partials[at + index] = sum;
    if index == 0u {
        partials[at + SIZE] = highest;
        partials[at + SIZE + 1u] = total;
    }
  {% else %}
    emit(token, head, index, sum, highest, total);
  {% endif %}
}
{% endif %}
