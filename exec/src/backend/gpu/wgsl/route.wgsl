// A team chooses the experts of one token, best first. Of equal scores the lower number wins.

{{ bind("scores", "f32") }}
{{ bind("given", "f32") }}
{{ bind("routes", "vec2<f32>") }}

// A choice is a merit and an expert.
fn precedes(a: vec2<f32>, b: vec2<f32>) -> bool {
    return a.x > b.x || (a.x == b.x && a.y < b.y);
}

fn better(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    return select(b, a, precedes(a, b));
}

// For a softmax: the token's highest score, and the sum of e^(score − highest).
var<private> highest: f32;
var<private> divisor: f32;

fn weight(token: u32, expert: u32) -> f32 {
    let score = scores[token * EXPERTS + expert];
{% if GATING == 1 %}
    return exp(score - highest) / divisor;
{% elif GATING == 2 %}
    return sigmoid(score);
{% else %}
    return sqrt(softplus(score));
{% endif %}
}

// What the experts are ranked by.
fn merit(token: u32, expert: u32) -> f32 {
{% if BY_SCORE %}
    return scores[token * EXPERTS + expert];
{% else %}
    return weight(token, expert){{ " + constant_at(BIAS_AT + expert)" if BIAS_AT is defined }};
{% endif %}
}

const GROUP_SIZE = EXPERTS / GROUPS;
const KEPT = (USED + TEAM - 1u) / TEAM;
{% set EACH = (EXPERTS + TEAM - 1) // TEAM %}

// Whether each group is among the best, by the sum of its best two.
fn open_groups(token: u32) -> array<bool, GROUPS> {
    var sums: array<vec2<f32>, GROUPS>;
{% if GROUPS > 1 %}
    for (var group = 0u; group < GROUPS; group++) {
        var best_two = vec2(-1e38);
        for (var expert = group * GROUP_SIZE; expert < (group + 1u) * GROUP_SIZE; expert++) {
            let own = merit(token, expert);
            best_two = max(best_two, vec2(own, min(own, best_two.x)));
        }
        sums[group] = vec2(best_two.x + best_two.y, f32(group));
    }
{% endif %}
    var are_open: array<bool, GROUPS>;
    for (var group = 0u; group < GROUPS; group++) {
        var ahead = 0u;
        for (var other = 0u; other < GROUPS; other++) {
            ahead += u32(precedes(sums[other], sums[group]));
        }
        are_open[group] = ahead < USED_GROUPS;
    }
    return are_open;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = min(id.x * TEAMS + thread / TEAM, args.tokens - 1u);
    let lane = thread % TEAM;
{% if GATING == 1 %}
    var own_highest = -3e38;
    for (var expert = lane; expert < EXPERTS; expert += TEAM) {
        own_highest = max(own_highest, scores[token * EXPERTS + expert]);
    }
    highest = team_max(own_highest);
    var own_sum = 0.0;
    for (var expert = lane; expert < EXPERTS; expert += TEAM) {
        own_sum += exp(scores[token * EXPERTS + expert] - highest);
    }
    divisor = team_sum(own_sum);
{% endif %}
{% if "given" not in bindings %}
    var are_open = open_groups(token);
  {% for e in range(EACH) %}
    let expert{{ e }} = min(lane + {{ e }}u * TEAM, EXPERTS - 1u);
    let own{{ e }} = vec2(select(-3e38, merit(token, expert{{ e }}), are_open[expert{{ e }} / GROUP_SIZE]), f32(expert{{ e }}));
  {% endfor %}
    var latest = vec2(3e38, 0.0);
{% endif %}
    // Each lane keeps every TEAM-th rank.
    var chosen: array<vec2<f32>, KEPT>;
    for (var rank = 0u; rank < USED; rank++) {
{% if "given" in bindings %}
        let expert = given[token * USED + rank];
{% else %}
        var best = vec2(-2e38, f32(rank));
  {% for e in range(EACH) %}
        best = select(best, own{{ e }}, precedes(latest, own{{ e }}) && precedes(own{{ e }}, best));
  {% endfor %}
        {{ across(TEAM, "best", "better") }}
        latest = best;
        let expert = best.y;
{% endif %}
        if rank % TEAM == lane {
            chosen[rank / TEAM].x = expert;
        }
    }
    var total = 0.0;
    for (var kept = 0u; kept < KEPT; kept++) {
        chosen[kept].y = select(0.0, weight(token, u32(chosen[kept].x)), kept * TEAM + lane < USED);
        total += chosen[kept].y;
    }
    let factor = SCALE{{ " / max(team_sum(total), LEAST_TOTAL)" if LEAST_TOTAL is defined }};
    for (var rank = lane; rank < USED && id.x * TEAMS + thread / TEAM == token; rank += TEAM) {
        routes[token * USED + rank] = chosen[rank / TEAM] * vec2(1.0, factor);
    }
}
