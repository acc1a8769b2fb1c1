// A team takes one head of one token through its window, which is in a ring of `args.cells` rows, and then
// through its entries, with an online softmax. Each vector is both a key and a value.

{{ bind("queries", "f32") }}
{{ bind("recent", "f32") }}
{{ bind("entries", "f32") }}
{{ bind("chosen", "f32") }}
{{ bind("out", "f32") }}

const EACH = (SIZE + TEAM - 1u) / TEAM;

// Adds the vector that starts at `at` in the buffer `source`.
{% macro attend(source) %}
        var key: array<f32, EACH>;
        var score = 0.0;
        for (var each = 0u; each < EACH; each++) {
            key[each] = {{ source }}[at + min(lane + each * TEAM, SIZE - 1u)];
            score += query[each] * key[each];
        }
        score = team_sum(score);
        let top = max(highest, score);
        let decay = exp(highest - top);
        let weight = exp(score - top);
        for (var each = 0u; each < EACH; each++) {
            sums[each] = sums[each] * decay + weight * key[each];
        }
        total = total * decay + weight;
        highest = top;
{% endmacro %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = args.first_workgroup + id.y;
    let head = min(id.x * TEAMS + thread / TEAM, HEADS - 1u);
    let lane = thread % TEAM;
    let head_at = (token * HEADS + head) * SIZE;
    var query: array<f32, EACH>;
    for (var each = 0u; each < EACH; each++) {
        let index = lane + each * TEAM;
        query[each] = select(0.0, queries[head_at + min(index, SIZE - 1u)] * SCALE, index < SIZE);
    }
    // A sink is a score without a value, so it is simply the first one seen.
    var highest = constant_at(SINKS_AT + head);
    var total = 1.0;
    var sums: array<f32, EACH>;

    let visible = args.position + token + 1u;
    for (var position = max(visible, WINDOW) - WINDOW; position < visible; position++) {
        let at = position % args.cells * SIZE;
        {{ attend("recent") }}
    }
{% if RATIO is defined %}
    for (var place = 0u; place < {{ "min(visible / RATIO, CHOSEN)" if CHOSEN is defined else "visible / RATIO" }}; place++) {
        let at = {{ "u32(chosen[token * CHOSEN + place])" if CHOSEN is defined else "place" }} * SIZE;
        {{ attend("entries") }}
    }
{% endif %}
    for (var each = 0u; each < EACH; each++) {
        if id.x * TEAMS + thread / TEAM == head && lane + each * TEAM < SIZE {
            out[head_at + lane + each * TEAM] = sums[each] / total;
        }
    }
}
