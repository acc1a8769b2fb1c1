// A linear recurrence, a chunk of tokens at a time. A head's state has COLUMNS columns of DEPTH values. Columns are
// independent, and PARTS threads hold one in their registers. A chunk's inputs wait in workgroup memory, and the next
// chunk's are fetched meanwhile.
//
// For each token a column decays, gains the key times a strength, and answers the query. The kernel that includes this
// file says where those come from; with RECALLS, the column learns only what it does not already recall for the key.
//
// Within a chunk a column is its value at the start plus a sum of the chunk's keys. So all products with keys and
// queries are taken at once, and only the factors of that sum follow one another.

{{ bind("out", "f32") }}

{% set EACH = (DEPTH + 4 * PARTS - 1) // (4 * PARTS) %}
{% set LOADS = (CHUNK * 2 * EACH * PARTS + THREADS - 1) // THREADS %}
{% set STEP_LOADS = (CHUNK + PARTS - 1) // PARTS %}
const FOURS = {{ EACH }}u * PARTS;
const OWN_COLUMNS = THREADS / PARTS;

// What one token does to one column.
struct Step {
    decay: f32,
    strength: f32,
    value: f32,
}

// For each token of a chunk, its key and then its query.
var<workgroup> vectors: array<vec4<f32>, CHUNK * 2u * FOURS>;
var<workgroup> steps: array<Step, CHUNK * OWN_COLUMNS>;
// The product of each of those vectors with each key.
var<workgroup> overlaps: array<f32, CHUNK * 2u * CHUNK>;

{% macro four_of(buffer, at, four) -%}
    select(vec4(0.0), vec4({% for i in range(4) %}{{ buffer }}[{{ at }} + min(4u * {{ four }} + {{ i }}u, DEPTH - 1u)], {% endfor %}),
        4u * {{ four }} + vec4(0u, 1u, 2u, 3u) < vec4(DEPTH))
{%- endmacro %}

fn fetch_vector(first_token: u32, head: u32, index: u32) -> vec4<f32> {
    let token = min(first_token + index / (2u * FOURS), args.tokens - 1u);
    let at = select(key_at(token, head), query_at(token, head), index / FOURS % 2u == 1u);
    return {{ four_of("source", "at", "(index % FOURS)") }};
}

{% macro fetch_chunk(first) %}
{% for load in range(LOADS) %}
    vector{{ load }} = fetch_vector({{ first }}, head, (thread + {{ load }}u * THREADS) % (CHUNK * 2u * FOURS));
{% endfor %}
{% for load in range(STEP_LOADS) %}
    inputs{{ load }} = step_inputs(min({{ first }} + (part + {{ load }}u * PARTS) % CHUNK, args.tokens - 1u), head, column);
{% endfor %}
{% endmacro %}

// The product of what the threads of a column hold under these two names.
{% macro product(first, second) -%}
    column_sum({% for e in range(EACH) %}{{ " + " if e }}{{ first }}{{ e }} * {{ second }}{{ e }}{% endfor %})
{%- endmacro %}

// Takes the batch through one workgroup's columns. The states of all heads start at `states_at`.
fn recur(states_at: u32, head: u32, workgroup: u32, thread: u32) {
    let part = thread % PARTS;
    let column = min(workgroup * OWN_COLUMNS + thread / PARTS, COLUMNS - 1u);
    let is_real = workgroup * OWN_COLUMNS + thread / PARTS == column;
    let column_at = states_at + (head * COLUMNS + column) * DEPTH;
{% for e in range(EACH) %}
    let four{{ e }} = part + {{ e }}u * PARTS;
    var held{{ e }} = select(vec4(0.0), {{ four_of("state", "column_at", "four" ~ e) }}, args.position > 0u);
{% endfor %}
{% for load in range(LOADS) %}
    var vector{{ load }}: vec4<f32>;
{% endfor %}
{% for load in range(STEP_LOADS) %}
    var inputs{{ load }}: vec3<f32>;
{% endfor %}
    {{ fetch_chunk("0u") }}

    for (var first = 0u; first < args.tokens; first += CHUNK) {
        workgroupBarrier();
{% for load in range(LOADS) %}
        vectors[(thread + {{ load }}u * THREADS) % (CHUNK * 2u * FOURS)] = vector{{ load }};
{% endfor %}
{% for load in range(STEP_LOADS) %}
        let token{{ load }} = (part + {{ load }}u * PARTS) % CHUNK;
        var given{{ load }} = Step(1.0, 0.0, 0.0);
        if first + token{{ load }} < args.tokens {
            given{{ load }} = step_of(inputs{{ load }}, head);
        }
        steps[token{{ load }} * OWN_COLUMNS + thread / PARTS] = given{{ load }};
{% endfor %}
        workgroupBarrier();
{% if CHUNK > 1 %}
        {{ fetch_chunk("first + CHUNK") }}
{% endif %}
        // The threads of each column also take one of the chunk's vectors.
        let own = thread / PARTS % (CHUNK * 2u);
{% for e in range(EACH) %}
        let own_vector{{ e }} = vectors[own * FOURS + four{{ e }}];
{% endfor %}
{% for t in range(CHUNK) %}
{% for e in range(EACH) %}
        let key{{ t }}_{{ e }} = vectors[{{ 2 * t }}u * FOURS + four{{ e }}];
        let query{{ t }}_{{ e }} = vectors[{{ 2 * t + 1 }}u * FOURS + four{{ e }}];
{% endfor %}
        let overlap{{ t }} = {{ product("own_vector", "key" ~ t ~ "_") }};
        if part == 0u {
            overlaps[own * CHUNK + {{ t }}u] = overlap{{ t }};
        }
        var recalled{{ t }} = {{ product("held", "key" ~ t ~ "_") if RECALLS else "0.0" }};
        var answer{{ t }} = {{ product("held", "query" ~ t ~ "_") }};
{% endfor %}
        workgroupBarrier();

        // What is left of the column's value at the start. The gains of earlier tokens decay alike.
        var kept = 1.0;
{% for t in range(CHUNK) %}
        let step{{ t }} = steps[{{ t }}u * OWN_COLUMNS + thread / PARTS];
        kept *= step{{ t }}.decay;
        recalled{{ t }} *= kept;
        answer{{ t }} *= kept;
{% for earlier in range(t) %}
        gain{{ earlier }} *= step{{ t }}.decay;
{% if RECALLS %}
        recalled{{ t }} += gain{{ earlier }} * overlaps[{{ 2 * t * CHUNK + earlier }}u];
{% endif %}
{% endfor %}
        var gain{{ t }} = (step{{ t }}.value - recalled{{ t }}) * step{{ t }}.strength;
{% for earlier in range(t + 1) %}
        answer{{ t }} += gain{{ earlier }} * overlaps[{{ (2 * t + 1) * CHUNK + earlier }}u];
{% endfor %}
        if is_real && part == {{ t % PARTS }}u && first + {{ t }}u < args.tokens {
            out[((first + {{ t }}u) * HEADS + head) * COLUMNS + column] = output_of(answer{{ t }}, step{{ t }}, head);
        }
{% endfor %}
{% for e in range(EACH) %}
        held{{ e }} = held{{ e }} * kept{% for t in range(CHUNK) %} + gain{{ t }} * key{{ t }}_{{ e }}{% endfor %};
{% endfor %}
    }
{% for e in range(EACH) %}
    for (var index = 0u; index < 4u; index++) {
        if is_real && 4u * four{{ e }} + index < DEPTH {
            state[column_at + 4u * four{{ e }} + index] = held{{ e }}[index];
        }
    }
{% endfor %}
}

// The sum over all the threads of a column.
fn column_sum(own: vec4<f32>) -> f32 {
    var sum = (own.x + own.y) + (own.z + own.w);
    {{ across(PARTS, "sum", "plus") }}
    return sum;
}
