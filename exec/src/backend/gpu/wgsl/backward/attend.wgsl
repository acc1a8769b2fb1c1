// A team takes one query of one head. It turns its scores into weights, and the gradient of those into that of the
// scores. With RATIO, every second key is the entry that its token may complete.

{{ bind("scores", "f32") }}
{{ bind("gradient", "f32") }}
{{ bind("chosen", "f32") }}

fn is_seen(token: u32, key: u32) -> bool {
{% if RATIO is defined %}
    let other = key / 2u;
    if key % 2u == 1u {
        var is_chosen = {{ "false" if CHOSEN is defined else "true" }};
  {% if CHOSEN is defined %}
        for (var place = token * CHOSEN; place < (token + 1u) * CHOSEN; place++) {
            is_chosen = is_chosen || chosen[place] == f32(other / RATIO);
        }
  {% endif %}
        return is_chosen && other <= token && (other + 1u) % RATIO == 0u;
    }
{% else %}
    let other = key;
{% endif %}
{% if WINDOW is not defined %}
    return {{ "true" if BIDIRECTIONAL is defined else "other <= token" }};
{% elif CHUNKED is defined %}
    return other <= token && other >= token / WINDOW * WINDOW;
{% else %}
    return other + WINDOW > token && other < token + {{ "WINDOW" if BIDIRECTIONAL is defined else "1u" }};
{% endif %}
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = id.x * TEAMS + thread / TEAM;
    let lane = thread % TEAM;
    let start = (id.y * args.tokens + token) * KEYS;
    let count = select(0u, KEYS, token < args.tokens);
    let sink = {{ "constant_at(SINKS_AT + id.y)" if SINKS_AT is defined else "-1e30" }};
    var highest = sink;
    for (var key = lane; key < count; key += TEAM) {
        var score = {{ "capped(scores[start + key])" if CAP is defined else "scores[start + key]" }};
{% if BIASES_AT is defined %}
        score += constant_at(BIASES_AT + id.y * (2u * FARTHEST + 1u) + min(max(key + FARTHEST, token) - token, 2u * FARTHEST));
{% endif %}
        score = select(-2e30, score, is_seen(token, key));
        scores[start + key] = score;
        highest = max(highest, score);
    }
    highest = team_max(highest);
    var sums = vec2(0.0);
    for (var key = lane; key < count; key += TEAM) {
        sums += exp(scores[start + key] - highest) * vec2(1.0, gradient[start + key]);
    }
    let total = team_sum(sums.x) + exp(sink - highest);
    let along = team_sum(sums.y) / total;
    for (var key = lane; key < count; key += TEAM) {
        let score = scores[start + key];
        let weight = exp(score - highest) / total;
        let slope = {{ "1.0 - pow(min(abs(score), CAP) / CAP + 1e-30, 2.0)" if CAP is defined else "1.0" }};
        scores[start + key] = weight;
        gradient[start + key] = (gradient[start + key] - along) * weight * slope;
    }
}
