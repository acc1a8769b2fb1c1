// A team chooses the experts of one token, best first. Of equal scores the lower number wins.

{{ bind("scores", "f32") }}
{{ bind("routes", "vec2<f32>") }}

// A choice is a score and an expert.
fn precedes(a: vec2<f32>, b: vec2<f32>) -> bool {
    return a.x > b.x || (a.x == b.x && a.y < b.y);
}

fn better(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    return select(b, a, precedes(a, b));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = min(id.x * TEAMS + thread / TEAM, args.tokens - 1u);
    var chosen: array<vec2<f32>, USED>;
    var latest = vec2(3e38, 0.0);
    var total = 0.0;
    for (var rank = 0u; rank < USED; rank++) {
        var best = vec2(-3e38, f32(rank));
        for (var expert = thread % TEAM; expert < EXPERTS; expert += TEAM) {
            let own = vec2(scores[token * EXPERTS + expert], f32(expert));
            best = select(best, own, precedes(latest, own) && precedes(own, best));
        }
        {{ across(TEAM, "best", "better") }}
        latest = best;
        chosen[rank] = best;
        total += exp(best.x - chosen[0].x);
    }
    if thread % TEAM == 0u && id.x * TEAMS + thread / TEAM == token {
        for (var rank = 0u; rank < USED; rank++) {
            routes[token * USED + rank] = vec2(chosen[rank].y, exp(chosen[rank].x - chosen[0].x) / total);
        }
    }
}
